/* Plain code for calls that are stuck in a counting copy or in a version that lost. */
#pragma once

#include "common/common.h"

/* Continues some of the loops that passed. Ask again for those that still pass afterwards. */
Pfx__Object *pfx_rescue(const Pfx__Rescue *request, GError **error);
