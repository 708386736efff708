#pragma once

#include <stdint.h>

enum { TABLE_SIZE = 2048 };

void table_fill(void);
uint32_t table_at(int index);
uint32_t table_reads(void); /* Counts its own calls in a static named like one in features.c. */
uint32_t table_through_buffer(int index);
int table_skip_marks(const char *text);
