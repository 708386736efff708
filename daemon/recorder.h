/* Gathers evidence in memory and runs the store on a thread of its own, one task at a time. */
#pragma once

#include "daemon/daemon.h"
#include "store/store.h"

PfxRecorder *pfx_recorder_new(const char *state_dir, GError **error);
void pfx_recorder_finish(PfxRecorder *recorder); /* Waits until everything is on disk. */
bool pfx_recorder_is_idle(const PfxRecorder *recorder);
const char *
pfx_recorder_write_failure(const PfxRecorder *recorder); /* NULL while writes succeed. */

/* The batch is the recorder's, and valid until the next flush. */
PfxBatch *pfx_recorder_batch(PfxRecorder *recorder, uid_t owner, const char *program,
                             uint64_t period_ns);
void pfx_recorder_flush(PfxRecorder *recorder);

/* Flushes, runs @work on the store's thread, then @done on the loop. @failure is NULL on success.
 */
typedef bool PfxStoreWork(PfxStore *store, void *data, GError **error);
typedef void PfxStoreDone(void *data, const GError *failure);
void pfx_recorder_run(PfxRecorder *recorder, PfxStoreWork *work, PfxStoreDone *done, void *data);
