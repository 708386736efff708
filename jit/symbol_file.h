/* Names for linked code, in the forms that debuggers and perf read. */
#pragma once

#include "jit/object.h"

/* @addresses has one for each section: where text and .eh_frame lie, readable here, else 0.
 * Sets the image's symbol_file and perf_map. */
void pfx_describe_image(const PfxElfObject *elf, const void *file, const uint64_t *addresses,
                        Pfx__Image *image);
