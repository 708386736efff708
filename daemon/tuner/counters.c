#include "daemon/tuner/counters.h"

#include "profile/counts.h"
#include "proto/layout.h"

#include <unistd.h>

enum { MAX_COUNTER_BYTES = 32 << 20 };

struct PfxCounterReader {
    int fd;
    const Pfx__Object *object;
    uint64_t load_bias;
    PfxCounters *before;
};

bool pfx_counter_layout_is_valid(const Pfx__Object *object) {
    uint64_t counters = 0, sites = 0;

    for (size_t i = 0; i < object->n_counted; i++) {
        if (object->counted[i]->first_counter != counters ||
            object->counted[i]->first_site != sites)
            return false;
        counters += object->counted[i]->counters;
        sites += object->counted[i]->n_site_is_call;
    }
    return object->counters_size <= MAX_COUNTER_BYTES &&
           (object->n_counted == 0 ||
            sizeof(PfxCounters) + counters * sizeof(uint64_t) <= object->counters_size);
}

PfxCounterReader *pfx_counter_reader_new(int fd, const Pfx__Object *object, uint64_t load_bias) {
    return g_memdup2(&(PfxCounterReader){ fd, object, load_bias, g_malloc0(object->counters_size) },
                     sizeof(PfxCounterReader));
}

void pfx_counter_reader_free(PfxCounterReader *reader) {
    close(reader->fd);
    g_free(reader->before);
    g_free(reader);
}

/* Racing threads can put back an older count. */
static uint64_t growth(uint64_t now, uint64_t before) {
    return now > before ? now - before : 0;
}

static void add_value(const PfxCounterReader *reader, Pfx__FunctionCounts **functions, uint64_t key,
                      uint64_t count) {
    const Pfx__Object *object = reader->object;
    uint64_t site = (key >> PFX_VALUE_BITS) - 1, value = key & PFX_VALUE_MASK;
    size_t low = 0;

    for (size_t high = object->n_counted; high - low > 1;) {
        size_t middle = (low + high) / 2;

        *(object->counted[middle]->first_site <= site ? &low : &high) = middle;
    }
    site -= object->counted[low]->first_site;
    if (site >= object->counted[low]->n_site_is_call)
        return;
    /* Targets in libraries move from run to run and have no IR here; they all count as 0. */
    if (object->counted[low]->site_is_call[site])
        value = value - reader->load_bias <= INT32_MAX ? value - reader->load_bias : 0;
    pfx_counts_add_value(functions[low], site, value, count);
}

static Pfx__FunctionCounts *counts_of(const Pfx__CountedFunction *counted, const PfxCounters *now,
                                      const PfxCounters *before) {
    Pfx__FunctionCounts *counts = pfx_message_new(&pfx__function_counts__descriptor);
    const uint64_t *after = now->counts + counted->first_counter,
                   *earlier = before->counts + counted->first_counter;

    counts->function = counted->function;
    counts->hash = counted->hash;
    if (memcmp(after, earlier, counted->counters * sizeof *after) == 0)
        return counts;
    counts->n_counts = counted->counters;
    counts->counts = g_new(uint64_t, counted->counters);
    for (size_t i = 0; i < counted->counters; i++)
        counts->counts[i] = growth(after[i], earlier[i]);
    return counts;
}

void pfx_counter_reader_collect(PfxCounterReader *reader, uint64_t burst_ns, PfxBatch *batch,
                                PfxFile *binary, GHashTable *running) {
    const Pfx__Object *object = reader->object;
    g_autofree PfxCounters *now = g_malloc(object->counters_size);
    g_autoptr(GPtrArray) functions = g_ptr_array_new_with_free_func(pfx_message_free);

    if (burst_ns == 0 ||
        pread(reader->fd, now, object->counters_size, 0) != (ssize_t)object->counters_size)
        return;
    for (size_t i = 0; i < object->n_counted; i++)
        g_ptr_array_add(functions, counts_of(object->counted[i], now, reader->before));
    for (size_t i = 0; i < PFX_VALUE_SLOTS; i++) {
        uint64_t count = growth(now->values[i].count, reader->before->values[i].count);

        if (count > 0)
            add_value(reader, (Pfx__FunctionCounts **)functions->pdata, now->values[i].key, count);
    }
    for (guint i = 0; i < functions->len; i++) {
        Pfx__FunctionCounts *counts = functions->pdata[i];

        counts->exposure_ns = burst_ns;
        pfx_batch_add_counts(batch, binary, counts);
        if (counts->n_counts > 0)
            g_hash_table_add(running, g_memdup2(&counts->function, sizeof counts->function));
    }
    batch->bursts++;
    batch->burst_ns += burst_ns;
    g_free(reader->before);
    reader->before = g_steal_pointer(&now);
}
