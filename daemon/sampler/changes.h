/* Tells at once when a thread under watch starts a process or maps code. A process's mappings can
 * be read only while it lives, which may not be until its first samples are drained. */
#pragma once

#include "daemon/daemon.h"

typedef struct PfxChanges PfxChanges;

/* Watches @threads and whatever they start. Calls @on_change when there is something to read. */
PfxChanges *pfx_changes_open(const GArray *threads, void (*on_change)(void *data), void *data,
                             GError **error);
void pfx_changes_free(PfxChanges *changes);

/* Returns the set of pids that are new or have new code. It holds 0 if some news was lost. */
GHashTable *pfx_changes_read(PfxChanges *changes);
