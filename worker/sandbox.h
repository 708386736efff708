#pragma once

#include "common/common.h"

/* Gives up, for good, all but computing and the descriptors that are open or arrive later. */
bool pfx_enter_sandbox(uint64_t address_space, GError **error);
