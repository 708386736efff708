/* From repaired counts to the profile that `clang -fprofile-use` reads. */
#pragma once

#include "jit/catalog.h"

/* How finely the sizes of memcpy() and its like are given. */
typedef enum { PFX_CLANG_SIZES, PFX_EXACT_SIZES } PfxSizes;

/* Adds a record for each function that has counts. */
void pfx_profdata_add_catalog(PfxProfdata *profdata, const PfxCatalog *catalog, PfxSizes sizes);
