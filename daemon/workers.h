/* Runs jobs in profix-worker processes, a few at a time. */
#pragma once

#include "daemon/daemon.h"

PfxWorkers *pfx_workers_new(void);

/* Takes over @result, which is never NULL; its error is set if the job failed in any way. */
typedef void PfxWorkerDone(Pfx__Result *result, void *data);

/* Takes over @job and @files, which may be NULL. Calls @done exactly once. */
void pfx_workers_run(PfxWorkers *workers, Pfx__Job *job, PfxFds *files, PfxWorkerDone *done,
                     void *data);

/* Makes the compiles with this @data fail soon. */
void pfx_workers_cancel(PfxWorkers *workers, const void *data);
