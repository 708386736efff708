/* From samples in machine code to blocks of IR. Both sides name a place by its inline stack. */
#pragma once

#include "jit/catalog.h"

void pfx_index_places(PfxCatalog *catalog, PfxFunction *function, LLVMValueRef body);

/* Adds @evidence from @binary, which is the catalog's own or was compiled from its IR, to the
 * functions' samples, one for each @period_ns. With @compile, marks those in its hot symbols.
 * The functions must have their bursts already. Returns how many samples found a block. */
double pfx_attribute_samples(PfxCatalog *catalog, PfxBinary *binary, const Pfx__Evidence *evidence,
                             double period_ns, const Pfx__Compile *compile);
