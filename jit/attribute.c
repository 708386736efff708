#include "jit/attribute.h"

#include "binary/inline_stacks.h"

#include <llvm-c/DebugInfo.h>

/* One copy of one block in machine code. */
typedef struct {
    uint64_t key;
    PfxBlockSamples *block;
    float samples, bytes;
} Copy;

typedef struct {
    PfxCatalog *catalog;
    uint64_t *addresses;
    const double *samples;
    bool *is_hot;
    size_t count;
    GHashTable *copies, *counted_names;
    double attributed;

    /* Code without a location, such as a spill, counts towards the code before it. */
    const PfxPlace *previous;
    uint64_t previous_copy;
    double unplaced_samples; /* Or, at the start of a function, towards the code after it. */
    bool unplaced_are_hot;
} Attribution;

static uint64_t mix(uint64_t hash, uint64_t value) {
    hash = (hash ^ value) * UINT64_C(0x9e3779b97f4a7c15);
    return hash ^ hash >> 32;
}

static uint64_t mix_text(uint64_t hash, const char *text, size_t length) {
    for (size_t i = 0; i < length; i++)
        hash = mix(hash, (unsigned char)text[i]);
    return hash;
}

static uint64_t mix_frame(uint64_t hash, const char *function, size_t length, unsigned line,
                          unsigned column, unsigned discriminator) {
    hash = mix_text(hash, function, length);
    if (line == 0)
        return hash;
    hash = mix(hash, (uint64_t)line << 32 | column);
    return mix(hash, pfx_llvm_base_discriminator(discriminator));
}

static uint64_t mix_dwarf_frame(uint64_t hash, const PfxFrame *frame) {
    return mix_frame(hash, frame->function, strlen(frame->function), frame->line, frame->column,
                     frame->discriminator);
}

static const char *unit_name(LLVMModuleRef module, unsigned *length) {
    LLVMValueRef unit;

    *length = 0;
    if (LLVMGetNamedMetadataNumOperands(module, "llvm.dbg.cu") != 1)
        return "";
    LLVMGetNamedMetadataOperands(module, "llvm.dbg.cu", &unit);
    const char *path = LLVMDIFileGetFilename(LLVMDIScopeGetFile(LLVMValueAsMetadata(unit)), length);
    const char *slash = memrchr(path, '/', *length), *name = slash ? slash + 1 : path;

    *length -= name - path;
    return name;
}

static void add_place(PfxCatalog *catalog, uint64_t location, PfxFunction *function,
                      uint32_t block) {
    PfxPlace *first = g_hash_table_lookup(catalog->places, &location);
    const PfxPlace *latest = first && first->next ? first->next : first;

    if (latest && latest->function == function && latest->block == block)
        return;
    PfxPlace *place = g_new(PfxPlace, 1);
    *place = (PfxPlace){ location, function, block, first ? first->next : NULL };
    if (first)
        first->next = place;
    else
        g_hash_table_insert(catalog->places, &place->location, place);
}

void pfx_index_places(PfxCatalog *catalog, PfxFunction *function, LLVMValueRef body) {
    unsigned unit_length = 0;
    /* Static functions in different files can share a name, and even a header. */
    const char *unit =
        pfx_ir_is_local(body) ? unit_name(LLVMGetGlobalParent(body), &unit_length) : "";
    uint32_t number = 0;

    PFX_EACH_BLOCK(block, body) {
        PFX_EACH_INSTRUCTION(instruction, block) {
            LLVMMetadataRef at = LLVMInstructionGetDebugLoc(instruction);
            const char *name = NULL;
            uint64_t location = 0, inner = 0;
            size_t length = 0;

            if (!at || LLVMDILocationGetLine(at) == 0 || LLVMIsAPHINode(instruction) ||
                pfx_ir_calls(instruction, "llvm.lifetime.") ||
                pfx_ir_calls(instruction, "llvm.instrprof."))
                continue;
            for (; at; at = LLVMDILocationGetInlinedAt(at)) {
                name = pfx_llvm_location_function(at, &length);
                inner = location;
                location =
                    mix_frame(location, name, length, LLVMDILocationGetLine(at),
                              LLVMDILocationGetColumn(at), pfx_llvm_location_discriminator(at));
            }
            if (!function->source_name)
                function->source_name = g_strndup(name, length);
            add_place(catalog, mix_text(location, unit, unit_length), function, number);
            /* Where two inlined calls were merged, the machine code no longer says which it was. */
            if (inner)
                add_place(catalog,
                          mix_text(mix_frame(inner, name, length, 0, 0, 0), unit, unit_length),
                          function, number);
        }
        number++;
    }
}

/* The pre-inliner put some frames into the IR already, so the longest known run of inner frames
 * is the place. Sets @used to its length. */
static const PfxPlace *find_place(const PfxCatalog *catalog, const PfxFrame *frames, size_t depth,
                                  size_t *used) {
    const PfxPlace *best = NULL;
    uint64_t location = 0;

    *used = 1;
    for (size_t i = 0; i < depth; i++) {
        location = mix_dwarf_frame(location, &frames[i]);
        uint64_t in_unit = mix_text(location, frames[i].unit, strlen(frames[i].unit));
        const PfxPlace *place = g_hash_table_lookup(catalog->places, &in_unit);

        if (place || (place = g_hash_table_lookup(catalog->places, &location))) {
            best = place;
            *used = i + 1;
        }
    }
    return best;
}

static PfxBlockSamples *samples_at(const PfxPlace *place, bool is_hot) {
    PfxFunction *function = place->function;

    if (!function->samples)
        function->samples = g_new0(PfxBlockSamples, function->graph->block_count);
    function->is_hot |= is_hot;
    return &function->samples[place->block];
}

static void add_to_copies(Attribution *attribution, const PfxPlace *first, uint64_t copy_key,
                          float samples, float bytes, bool is_hot) {
    float sharers = 0;

    for (const PfxPlace *place = first; place; place = place->next)
        sharers++;
    for (const PfxPlace *place = first; place; place = place->next) {
        uint64_t key = mix(mix(copy_key, place->function->id), place->block);
        Copy *copy = g_hash_table_lookup(attribution->copies, &key);

        if (!copy) {
            copy = g_new0(Copy, 1);
            copy->key = key;
            g_hash_table_add(attribution->copies, copy);
        }
        copy->block = samples_at(place, is_hot);
        copy->samples += samples / sharers;
        copy->bytes += bytes / sharers;
    }
}

static void attribute_run(const PfxCodeRun *run, void *data) {
    Attribution *attribution = data;
    size_t index =
        pfx_count_below(attribution->addresses, attribution->count, sizeof(uint64_t), run->address);
    double samples = 0;
    bool is_hot = false;
    size_t used;

    for (; index < attribution->count && attribution->addresses[index] < run->address + run->size;
         index++) {
        samples += attribution->samples[index];
        is_hot |= attribution->is_hot[index];
    }

    const PfxPlace *place = find_place(attribution->catalog, run->frames, run->depth, &used);
    if (place || run->starts_function) {
        attribution->previous = place;
        attribution->previous_copy = 0;
        for (size_t i = used; i < run->depth; i++)
            attribution->previous_copy =
                mix_dwarf_frame(attribution->previous_copy, &run->frames[i]);
    }
    if (run->starts_function) {
        attribution->unplaced_samples = 0;
        attribution->unplaced_are_hot = false;
    }
    attribution->unplaced_samples += samples;
    attribution->unplaced_are_hot |= is_hot;
    if (attribution->previous) {
        /* Unrolled code holds several executions of its block. */
        float bytes =
            (float)run->size / (float)pfx_llvm_duplication_factor(run->frames[0].discriminator);

        add_to_copies(attribution, attribution->previous, attribution->previous_copy,
                      (float)attribution->unplaced_samples, bytes, attribution->unplaced_are_hot);
        attribution->attributed += attribution->unplaced_samples;
        attribution->unplaced_samples = 0;
        attribution->unplaced_are_hot = false;
    }

    for (size_t outer = used; samples > 0 && outer < run->depth; outer += used)
        for (place =
                 find_place(attribution->catalog, run->frames + outer, run->depth - outer, &used);
             place; place = place->next)
            samples_at(place, is_hot)->inlined_samples += (float)samples;

    PfxFunction *inner = attribution->previous ? attribution->previous->function : NULL;
    const char *outermost = run->frames[run->depth - 1].function;
    if (inner && g_strcmp0(inner->source_name, outermost) != 0 &&
        g_hash_table_contains(attribution->counted_names, outermost))
        inner->samples_in_counted_callers += samples;
}

static GHashTable *names_of_counted(const PfxCatalog *catalog) {
    GHashTable *names = g_hash_table_new(g_str_hash, g_str_equal);

    for (guint i = 0; i < catalog->functions->len; i++) {
        const PfxFunction *function = catalog->functions->pdata[i];

        if (function->source_name && function->bursts && function->bursts->n_counts > 0)
            g_hash_table_add(names, function->source_name);
    }
    return names;
}

static bool is_in_hot_symbol(PfxBinary *binary, uint64_t offset, const Pfx__Compile *compile) {
    const PfxElfSymbol *symbol = pfx_binary_function_at(binary, offset);

    return symbol && compile && compile->n_hot > 0 &&
           bsearch(&symbol->offset, compile->hot, compile->n_hot, sizeof *compile->hot,
                   pfx_compare_u64);
}

double pfx_attribute_samples(PfxCatalog *catalog, PfxBinary *binary, const Pfx__Evidence *evidence,
                             double period_ns, const Pfx__Compile *compile) {
    g_autofree uint64_t *addresses = g_new(uint64_t, evidence->n_offsets + 1);
    g_autofree double *samples = g_new(double, evidence->n_offsets + 1);
    g_autofree bool *is_hot = g_new(bool, evidence->n_offsets + 1);
    g_autoptr(GHashTable) copies = g_hash_table_new_full(g_int64_hash, g_int64_equal, g_free, NULL);
    g_autoptr(GHashTable) counted_names = names_of_counted(catalog);
    Attribution attribution = { catalog, addresses,        samples,
                                is_hot,  .copies = copies, .counted_names = counted_names };
    GHashTableIter iterator;
    Copy *copy;

    for (size_t i = 0; i < evidence->n_offsets; i++) {
        uint64_t offset = evidence->offsets[i], address = pfx_binary_address(binary, offset);

        if (address == UINT64_MAX)
            continue;
        addresses[attribution.count] = address;
        samples[attribution.count] = (double)evidence->cpu_ns[i] / period_ns;
        is_hot[attribution.count++] = evidence->origin || is_in_hot_symbol(binary, offset, compile);
    }
    pfx_walk_code(binary, addresses, attribution.count, attribute_run, &attribution);

    g_hash_table_iter_init(&iterator, copies);
    while (g_hash_table_iter_next(&iterator, (void **)&copy, NULL)) {
        copy->block->samples += copy->samples;
        copy->block->density += copy->samples / copy->bytes;
        copy->block->code_bytes = MAX(copy->block->code_bytes, copy->bytes);
    }
    return attribution.attributed;
}
