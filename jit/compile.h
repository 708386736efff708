#pragma once

#include "jit/region.h"

/* Compiles @region, as counting copies or with the catalog's counts as its profile. */
Pfx__Object *pfx_compile(const PfxCatalog *catalog, const PfxRegion *region, bool counting,
                         GError **error);
