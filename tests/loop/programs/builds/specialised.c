/* Clang specialises apply() before it counts edges, unless the build uses LTO. */
__attribute__((noinline)) static int apply(int (*function)(int), int count) {
    int sum = 0;

    for (int i = 0; i < count; i++)
        sum += function(i);
    return sum;
}

static int triple(int value) {
    return value * 3;
}

static int raise_by_nine(int value) {
    return value + 9;
}

int apply_both(int count) {
    return apply(triple, count) + apply(raise_by_nine, count);
}
