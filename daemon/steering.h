#pragma once

#include "daemon/connection.h"

/* `profixctl jit`. Replies once the processes have followed suit. */
void pfx_steer(PfxConnection *connection, const Pfx__Steer *steer);
