/* Reads what a burst added to the counters that a process shares with us. */
#pragma once

#include "store/batch.h"

typedef struct PfxCounterReader PfxCounterReader;

/* Takes over @fd. @object must outlive the reader. */
PfxCounterReader *pfx_counter_reader_new(int fd, const Pfx__Object *object, uint64_t load_bias);
void pfx_counter_reader_free(PfxCounterReader *reader);

/* Whether the layout that a worker gave for the counters makes sense. */
bool pfx_counter_layout_is_valid(const Pfx__Object *object);

/* Adds the ids of the functions that ran to the set @running. */
void pfx_counter_reader_collect(PfxCounterReader *reader, uint64_t burst_ns, PfxBatch *batch,
                                PfxFile *binary, GHashTable *running);
