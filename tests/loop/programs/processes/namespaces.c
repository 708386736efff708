#include "swapped.h"

#include <sched.h>

int main(void) {
    puts(unshare(CLONE_NEWUSER) == 0 ? "entered" : "refused");
    return repeat_until_told(work);
}
