#include "jit/tally.h"

static const float IDLE_COPY_WEIGHT = 0.01F;

/* One copy of one block. Its sums are over instructions, until the flush divides them. */
typedef struct {
    uint64_t key;
    PfxBlockSamples *block;
    PfxBlockSamples sums;
    float unrolled_instructions, locations;
} Copy;

/* One source location in one copy, which the compiler may have duplicated. */
typedef struct {
    uint64_t key;
    Copy *copy;
    float share;
    uint32_t last_stretch;
    PfxDensity density;
} Location;

struct PfxTally {
    GHashTable *copies, *locations;
};

PfxTally *pfx_tally_new(void) {
    PfxTally *tally = g_new(PfxTally, 1);

    tally->copies = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    tally->locations = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    return tally;
}

void pfx_tally_free(PfxTally *tally) {
    g_hash_table_unref(tally->copies);
    g_hash_table_unref(tally->locations);
    g_free(tally);
}

/* Finds or makes a struct that begins with its key. */
static void *item_at(GHashTable *table, uint64_t key, size_t size) {
    uint64_t *item = g_hash_table_lookup(table, &key);

    if (!item) {
        item = g_malloc0(size);
        *item = key;
        g_hash_table_add(table, item);
    }
    return item;
}

static Copy *copy_at(PfxTally *tally, const PfxSite *site, const PfxPlace *place) {
    PfxFunction *function = place->function;
    uint64_t key = pfx_mix(pfx_mix(site->copy, function->id), place->block);
    Copy *copy = item_at(tally->copies, key, sizeof *copy);

    if (!function->samples)
        function->samples = g_new0(PfxBlockSamples, function->graph->block_count);
    copy->block = &function->samples[place->block];
    return copy;
}

static void add_density(PfxDensity *sum, PfxDensity more, float factor) {
    sum->mean += more.mean * factor;
    sum->even += more.even * factor;
    sum->trimmed += more.trimmed * factor;
    sum->floor += more.floor * factor;
}

static void add_to_location(PfxTally *tally, Copy *copy, const PfxSite *site,
                            const PfxInstruction *instruction, float share) {
    Location *location =
        item_at(tally->locations, pfx_mix(copy->key, site->place->location), sizeof *location);

    if (!location->copy || location->last_stretch != instruction->stretch)
        add_density(&location->density, instruction->density, site->repeats);
    location->copy = copy;
    location->share = share;
    location->last_stretch = instruction->stretch;
}

void pfx_tally_own(PfxTally *tally, const PfxSite *site, const PfxInstruction *instruction,
                   bool is_certain) {
    float sharers = 0;

    for (const PfxPlace *place = site->place; place; place = place->next)
        sharers++;
    for (const PfxPlace *place = site->place; place; place = place->next) {
        Copy *copy = copy_at(tally, site, place);
        PfxBlockSamples *sums = &copy->sums;
        float share = 1 / sharers, weight = share / site->repeats;

        copy->unrolled_instructions += share;
        sums->instructions += weight;
        sums->ambiguous += is_certain && sharers == 1 ? 0 : weight;
        sums->samples += instruction->samples * share;
        sums->skid_density += instruction->skid_samples * share;
        add_density(&sums->stretch, instruction->density, share);
        for (int kind = 0; kind < PFX_CODE_KINDS; kind++) {
            if (pfx_is(instruction, kind))
                sums->kinds[kind] += weight;
            if (instruction->kinds_before >> kind & 1)
                sums->samples_after[kind] += instruction->samples * share;
        }
        if (is_certain && !pfx_is(instruction, PFX_CODE_PADDING))
            add_to_location(tally, copy, site, instruction, share);
    }
}

void pfx_tally_inlined(PfxTally *tally, const PfxSite *call, const PfxInstruction *instruction) {
    for (const PfxPlace *place = call->place; place; place = place->next) {
        PfxBlockSamples *sums = &copy_at(tally, call, place)->sums;

        if (sums->inlined_instructions == 0)
            sums->inlined_start_density = instruction->density.mean;
        sums->inlined_instructions++;
        sums->inlined_samples += instruction->samples;
    }
}

static void add_copy(const Copy *copy) {
    PfxBlockSamples *block = copy->block;
    const PfxBlockSamples *sums = &copy->sums;

    block->inlined_samples += sums->inlined_samples;
    block->inlined_instructions = MAX(block->inlined_instructions, sums->inlined_instructions);
    block->inlined_start_density += sums->inlined_start_density;
    if (sums->instructions == 0)
        return;

    float density = sums->samples / sums->instructions;
    block->samples += sums->samples;
    block->copies++;
    block->density += density;
    block->skid_density += sums->skid_density / sums->instructions;
    add_density(&block->stretch, sums->stretch, 1 / copy->unrolled_instructions);
    if (copy->locations > 0)
        add_density(&block->place, sums->place, 1 / copy->locations);
    block->peak_density += sums->peak_density;

    float weight =
        (density + IDLE_COPY_WEIGHT) / (block->density + IDLE_COPY_WEIGHT * block->copies);
    block->instructions += weight * (sums->instructions - block->instructions);
    block->ambiguous += weight * (sums->ambiguous / sums->instructions - block->ambiguous);
    for (int kind = 0; kind < PFX_CODE_KINDS; kind++) {
        block->samples_after[kind] += sums->samples_after[kind];
        block->kinds[kind] += weight * (sums->kinds[kind] - block->kinds[kind]);
    }
}

void pfx_tally_flush(PfxTally *tally) {
    GHashTableIter iterator;
    Location *location;
    Copy *copy;

    g_hash_table_iter_init(&iterator, tally->locations);
    while (g_hash_table_iter_next(&iterator, (void **)&location, NULL)) {
        PfxBlockSamples *sums = &location->copy->sums;

        location->copy->locations += location->share;
        add_density(&sums->place, location->density, location->share);
        sums->peak_density = MAX(sums->peak_density, location->density.mean * location->share);
    }
    g_hash_table_iter_init(&iterator, tally->copies);
    while (g_hash_table_iter_next(&iterator, (void **)&copy, NULL))
        add_copy(copy);
    g_hash_table_remove_all(tally->locations);
    g_hash_table_remove_all(tally->copies);
}

static PfxFunction *callee_at(const PfxFunction *caller, guint call, PfxBlockSamples **block) {
    PfxCall found = g_array_index(caller->calls, PfxCall, call);

    *block = &caller->samples[found.block];
    return found.callee->function;
}

void pfx_tally_calls(const PfxCatalog *catalog) {
    g_autoptr(GHashTable) mass_of = g_hash_table_new_full(NULL, NULL, NULL, g_free);
    PfxFunction *callee;
    PfxBlockSamples *block;

    for (guint i = 0; i < catalog->functions->len; i++) {
        const PfxFunction *caller = catalog->functions->pdata[i];

        if (!pfx_was_sampled(caller->graph, caller->samples, true))
            continue;
        double mass = pfx_sample_mass(caller->graph, caller->samples);
        g_hash_table_insert(mass_of, (void *)caller, g_memdup2(&mass, sizeof mass));
        for (guint j = 0; j < caller->calls->len; j++)
            if ((callee = callee_at(caller, j, &block)) && callee->samples) {
                callee->samples[0].callers++;
                callee->samples[0].caller_density +=
                    MAX(block->place.mean, block->inlined_start_density);
            }
    }
    for (guint i = 0; i < catalog->functions->len; i++) {
        const PfxFunction *caller = catalog->functions->pdata[i];

        for (guint j = 0; g_hash_table_contains(mass_of, caller) && j < caller->calls->len; j++) {
            callee = callee_at(caller, j, &block);
            const double *mass = g_hash_table_lookup(mass_of, callee);

            if (callee && callee->samples && mass) {
                const PfxBlockSamples *entry = &callee->samples[0];

                block->callee_samples += (float)*mass / entry->callers;
                block->callee_entry_density += entry->place.mean / entry->callers;
            } else if (callee) {
                block->unsampled_callees++;
            }
        }
    }
}
