/* From repaired counts to the profile that `clang -fprofile-use` reads. */
#pragma once

#include "jit/catalog.h"

/* Adds a record for each function that has counts. */
void pfx_profdata_add_catalog(PfxProfdata *profdata, const PfxCatalog *catalog);
