#pragma once

#include "common/common.h"

/* Has ORC link an object for the addresses of one process. Fills in the result's image, code and
 * placements. Changes the object's relocations. */
bool pfx_link(const Pfx__Link *request, Pfx__Result *result, GError **error);
