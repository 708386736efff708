#include "jit/attribute.h"

#include "binary/inline_stacks.h"
#include "jit/tally.h"
#include "jit/target.h"

#include <llvm-c/DebugInfo.h>

typedef struct {
    PfxCatalog *catalog;
    PfxBinary *binary;
    uint64_t *addresses;
    const double *samples;
    bool *is_hot;
    size_t count;
    GHashTable *counted_names;
    LLVMDisasmContextRef disassembler;
    PfxTally *tally;
    double attributed;

    /* Of the machine function under way. */
    const char *name;
    GArray *code;    /* PfxInstruction */
    GArray *origins; /* An Origin for each. */
    GArray *sites;   /* PfxSite */
} Attribution;

/* The sites of an instruction: its own, then those of the calls through which it was inlined. */
typedef struct {
    uint32_t first, count;
    bool is_placed; /* Otherwise its own is missing. */
    bool is_hot;
} Origin;

static uint64_t mix_text(uint64_t hash, const char *text, size_t length) {
    for (size_t i = 0; i < length; i++)
        hash = pfx_mix(hash, (unsigned char)text[i]);
    return hash;
}

static uint64_t mix_frame(uint64_t hash, const char *function, size_t length, unsigned line,
                          unsigned column, unsigned discriminator) {
    hash = mix_text(hash, function, length);
    if (line == 0)
        return hash;
    hash = pfx_mix(hash, (uint64_t)line << 32 | column);
    return pfx_mix(hash, pfx_llvm_base_discriminator(discriminator));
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

static Origin find_origin(Attribution *attribution, const PfxCodeRun *run) {
    Origin origin = { .first = attribution->sites->len };

    for (size_t inner = 0, used; inner < run->depth; inner += used) {
        PfxSite site = {
            .place =
                find_place(attribution->catalog, run->frames + inner, run->depth - inner, &used),
            .repeats = (float)pfx_llvm_duplication_factor(run->frames[inner].discriminator),
        };

        if (!site.place)
            continue;
        for (size_t i = inner + used; i < run->depth; i++)
            site.copy = mix_dwarf_frame(site.copy, &run->frames[i]);
        g_array_append_val(attribution->sites, site);
        origin.is_placed |= inner == 0;
        origin.count++;
    }
    return origin;
}

/* Code without a location, such as a spill, counts towards the code before it; at the start of a
 * stretch, towards the code after it. Returns for each instruction the origin that stands in. */
static const Origin **choose_stand_ins(const PfxInstruction *code, const Origin *origins,
                                       size_t count) {
    const Origin **chosen = g_new0(const Origin *, count + 1);

    for (size_t i = 0; i < count; i++)
        if (origins[i].is_placed)
            chosen[i] = &origins[i];
        else if (i > 0 && code[i - 1].stretch == code[i].stretch)
            chosen[i] = chosen[i - 1];
    for (size_t i = count; i-- > 1;)
        if (!chosen[i - 1] && code[i - 1].stretch == code[i].stretch)
            chosen[i - 1] = chosen[i];
    for (size_t i = 1; i < count; i++)
        if (!chosen[i])
            chosen[i] = chosen[i - 1];
    return chosen;
}

static void mark_hot(const PfxSite *site) {
    for (const PfxPlace *place = site->place; place; place = place->next)
        place->function->is_hot = true;
}

static void finish_function(Attribution *attribution) {
    PfxInstruction *code = (PfxInstruction *)attribution->code->data;
    const Origin *origins = (const Origin *)attribution->origins->data;
    const PfxSite *sites = (const PfxSite *)attribution->sites->data;
    size_t count = attribution->code->len;

    pfx_find_stretches(code, count);
    g_autofree const Origin **stand_ins = choose_stand_ins(code, origins, count);
    bool is_counted = count && g_hash_table_contains(attribution->counted_names, attribution->name);

    for (size_t i = 0; i < count; i++) {
        for (uint32_t call = origins[i].is_placed; call < origins[i].count; call++) {
            pfx_tally_inlined(attribution->tally, &sites[origins[i].first + call], &code[i]);
            if (origins[i].is_hot)
                mark_hot(&sites[origins[i].first + call]);
        }
        if (!stand_ins[i])
            continue;
        const PfxSite *own = &sites[stand_ins[i]->first];
        PfxFunction *inner = own->place->function;

        pfx_tally_own(attribution->tally, own, &code[i], origins[i].is_placed);
        if (origins[i].is_hot)
            mark_hot(own);
        attribution->attributed += code[i].samples;
        if (is_counted && g_strcmp0(inner->source_name, attribution->name) != 0)
            inner->samples_in_counted_callers += code[i].samples;
    }
    pfx_tally_flush(attribution->tally);
    g_array_set_size(attribution->code, 0);
    g_array_set_size(attribution->origins, 0);
    g_array_set_size(attribution->sites, 0);
}

static void attribute_run(const PfxCodeRun *run, void *data) {
    Attribution *attribution = data;
    const uint8_t *bytes = pfx_binary_code(attribution->binary, run->address, run->size);
    size_t next =
        pfx_count_below(attribution->addresses, attribution->count, sizeof(uint64_t), run->address);

    if (run->starts_function)
        finish_function(attribution);
    attribution->name = run->frames[run->depth - 1].function;
    Origin origin = find_origin(attribution, run);
    for (uint64_t done = 0; bytes && done < run->size;) {
        PfxInstruction instruction = pfx_target_decode(attribution->disassembler, bytes + done,
                                                       run->size - done, run->address + done);

        done += instruction.size;
        origin.is_hot = false;
        for (; next < attribution->count && attribution->addresses[next] < run->address + done;
             next++) {
            instruction.samples += (float)attribution->samples[next];
            origin.is_hot |= attribution->is_hot[next];
        }
        g_array_append_val(attribution->code, instruction);
        g_array_append_val(attribution->origins, origin);
    }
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
    g_autoptr(GHashTable) counted_names = names_of_counted(catalog);
    g_autoptr(PfxTally) tally = pfx_tally_new();
    g_autoptr(GArray) code = g_array_new(FALSE, FALSE, sizeof(PfxInstruction));
    g_autoptr(GArray) origins = g_array_new(FALSE, FALSE, sizeof(Origin));
    g_autoptr(GArray) sites = g_array_new(FALSE, FALSE, sizeof(PfxSite));
    Attribution attribution = { catalog,
                                binary,
                                addresses,
                                samples,
                                is_hot,
                                .counted_names = counted_names,
                                .disassembler = pfx_target_disassembler(),
                                .tally = tally,
                                .code = code,
                                .origins = origins,
                                .sites = sites };

    for (size_t i = 0; i < evidence->n_offsets; i++) {
        uint64_t offset = evidence->offsets[i], address = pfx_binary_address(binary, offset);

        if (address == UINT64_MAX)
            continue;
        addresses[attribution.count] = address;
        samples[attribution.count] = (double)evidence->cpu_ns[i] / period_ns;
        is_hot[attribution.count++] = evidence->origin || is_in_hot_symbol(binary, offset, compile);
    }
    pfx_walk_code(binary, addresses, attribution.count, attribute_run, &attribution);
    finish_function(&attribution);
    LLVMDisasmDispose(attribution.disassembler);
    return attribution.attributed;
}
