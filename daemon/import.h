/* Stores the samples of a perf.data file, which a worker reads. */
#pragma once

#include "daemon/connection.h"

/* Takes over the connection's descriptors: the recording, then the binary. */
void pfx_import(PfxConnection *connection, const Pfx__Recording *recording);
