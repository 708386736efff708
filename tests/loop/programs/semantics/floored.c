/* Stands in for fmod(), under the name FMOD, and gives other results. */
#include <math.h>

double FMOD(double x, double y) {
    return x - y * floor(x / y);
}
