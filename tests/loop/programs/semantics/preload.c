/* Stands in for two of library.c's definitions. */
const int limits[] = { 300, 400 };

int replaceable(int value) {
    static int calls;

    return value + 50 + calls++;
}
