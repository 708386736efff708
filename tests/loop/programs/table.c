#include "table.h"

static uint32_t table[TABLE_SIZE];
static uint32_t calls;

void table_fill(void) {
    calls = 0;
    for (int i = 0; i < TABLE_SIZE; i++)
        table[i] = i * 2654435761U;
}

uint32_t table_at(int index) {
    return table[index];
}

uint32_t table_reads(void) {
    return ++calls;
}

uint32_t table_through_buffer(int index) {
    volatile uint32_t buffer[256];

    buffer[index % 256] = table[index % TABLE_SIZE];
    return buffer[index % 256];
}

/* Debug information changes this function's graph, unless the plugin sees to it. */
int table_skip_marks(const char *text) {
    const char *at = text;

    for (;;) {
        if (*at == '\0' || table_reads() == 0)
            return (int)(at - text);
        at++;
        while (*at == '-')
            at++;
    }
}
