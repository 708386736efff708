/* From symbols to the names that people know. */
#pragma once

#include <stddef.h>

/* The length of @symbol without the suffixes that compilers give to clones and pieces. */
size_t pfx_stem_length(const char *symbol);

char *pfx_demangle(const char *symbol); /* Its stem, as C++ or Rust spell it. */
