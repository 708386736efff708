/* Compiled to bitcode and linked into optimised code that calls fmod(). */
#include <math.h>
#include <stdint.h>

enum { FRACTION_BITS = 52, SPARE_BITS = 63 - FRACTION_BITS, NOT_FINITE = 0x7ff };

typedef union {
    double value;
    uint64_t bits;
} Double;

static int exponent_of(Double number) {
    return (int)(number.bits >> FRACTION_BITS & NOT_FINITE);
}

static uint64_t significand_of(Double number) {
    return (number.bits << SPARE_BITS | UINT64_C(1) << 63) >> SPARE_BITS;
}

/* A remainder is exact, so one integer division gives the library's very bits wherever both numbers
 * fit 64 bits on one scale. No step rounds, so none raises a floating-point exception. */
double profix_fmod(double x, double y) {
    Double dividend = { x }, divisor = { y };
    int exponent = exponent_of(divisor), gap = exponent_of(dividend) - exponent;
    int zeros = __builtin_ctzll(significand_of(divisor));

    if (__builtin_expect(exponent <= FRACTION_BITS || exponent == NOT_FINITE ||
                             exponent_of(dividend) == NOT_FINITE || gap > zeros + SPARE_BITS,
                         0))
        return fmod(x, y);
    if (gap < 0)
        return x;
    int dropped = gap < zeros ? gap : zeros;
    uint64_t units =
        (significand_of(dividend) << (gap - dropped)) % (significand_of(divisor) >> dropped);
    Double unit = { .bits = (dividend.bits & UINT64_C(1) << 63) |
                            (uint64_t)(exponent + dropped - FRACTION_BITS) << FRACTION_BITS };

    return (double)(int64_t)units * unit.value;
}
