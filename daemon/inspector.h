/* Has a worker look at each binary once, and finds the separate debug file of one that needs it. */
#pragma once

#include "daemon/process.h"

PfxInspector *pfx_inspector_new(void);
bool pfx_inspector_is_idle(const PfxInspector *inspector);

/* Does nothing if the file is known or has no contents. When the answer comes, processes that
 * accept code are updated. */
void pfx_inspect(const PfxProcess *process, PfxFile *file);

/* NULL until then. Valid until the loop runs again. Its `lack` also says why inspection failed. */
const Pfx__Inspection *pfx_inspection_of(const PfxProcess *process, const PfxFile *file);
