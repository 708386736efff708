/* One hot function, which does what KIND names, and a driver that calls it. */
#pragma clang optimize off /* Which also keeps the driver from being recompiled. */
#include "../harness.h"
#pragma clang optimize on

#include <fcntl.h>
#include <unistd.h>

#ifndef KIND
#define KIND arithmetic
#endif

enum { LENGTH = 4096 };

uint32_t numbers[LENGTH];
volatile uint32_t sink;

__attribute__((noinline)) uint64_t arithmetic(void) {
    uint64_t sum = 0;

    sink = 0;
    for (int i = 0; i < LENGTH; i++)
        sum = sum * 3 + numbers[i] * (numbers[i] >> 3);
    return sum;
}

__attribute__((noinline)) uint64_t branches(void) {
    for (int i = 0; i < LENGTH; i++) {
        if (numbers[i] & 1)
            sink = 1;
        if (numbers[i] & 16)
            sink = 2;
        if (numbers[i] & 256)
            sink = 3;
    }
    return 0;
}

__attribute__((optnone, noinline)) static int same(int value) {
    return value;
}

__attribute__((noinline)) uint64_t calls(void) {
    uint64_t sum = 0;

    for (int i = 0; i < LENGTH; i++)
        sum += same(i) + same((int)sink);
    return sum;
}

static int null_device;

__attribute__((noinline)) void flush(uint64_t value) {
    if (write(null_device, &value, sizeof value) < 0)
        _exit(1);
}

/* The compiler inlines this loop, so the only way into it is through a function that writes. */
static uint64_t checksum(void) {
    uint64_t sum = 0;

    for (int i = 0; i < LENGTH; i++)
        sum = sum * 31 + numbers[i];
    return sum;
}

__attribute__((noinline)) void flush_checksum(void) {
    uint64_t value = checksum();

    if (write(null_device, &value, sizeof value) < 0)
        _exit(1);
}

__attribute__((noinline)) uint64_t output(void) {
    for (int i = 0; i < 10; i++)
        flush(i);
    flush_checksum();
    return 0;
}

__attribute__((optnone, noinline)) int main(void) {
    null_device = open("/dev/null", O_WRONLY);
    for (int i = 0; i < LENGTH; i++)
        numbers[i] = i * 2654435761U;
    return repeat_until_told(KIND);
}
