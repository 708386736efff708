/* ORC links into memory of its own process, so we give it memory at the very address that the
 * application reserved, and send the bytes over. Nothing is executed here. */
#include "jit/link.h"

#include "jit/codegen.h"
#include "jit/counting.h"
#include "jit/object.h"
#include "jit/symbol_file.h"
#include "jit/target.h"
#include "proto/layout.h"

#include <errno.h>
#include <llvm-c/LLJIT.h>
#include <llvm-c/OrcEE.h>
#include <sys/mman.h>

typedef struct {
    const Pfx__Link *request;
    PfxElfObject elf;
    Pfx__Image *image;
    uint8_t *memory;
    uint64_t text_used, data_used;
    uint64_t *section_offsets; /* In the image, for text sections; else UINT64_MAX. */
} Linking;

typedef struct {
    uint64_t address;
    LLVMErrorRef failure;
} Answer;

static uint8_t *allocate(const Linking *linking, uint64_t *used, uint64_t end, uintptr_t size,
                         unsigned alignment) {
    uint64_t start = (*used + MAX(alignment, 1) - 1) / MAX(alignment, 1) * MAX(alignment, 1);

    if (start + size > end)
        return NULL;
    *used = start + size;
    return linking->memory + start;
}

static uint8_t *allocate_text(void *data, uintptr_t size, unsigned alignment, unsigned id,
                              const char *name) {
    Linking *linking = data;
    uint8_t *text =
        allocate(linking, &linking->text_used, linking->image->text_size, size, alignment);

    for (size_t i = 0; text && i < linking->elf.section_count; i++)
        if (g_str_equal(linking->elf.section_names + linking->elf.sections[i].sh_name, name))
            linking->section_offsets[i] = text - linking->memory;
    return text;
}

/* Variables stay in the application, so what ORC thinks writable is only relocated. */
static uint8_t *allocate_data(void *data, uintptr_t size, unsigned alignment, unsigned id,
                              const char *name, LLVMBool read_only) {
    Linking *linking = data;
    Pfx__Image *image = linking->image;
    uint8_t *bytes = allocate(linking, &linking->data_used, image->text_size + image->data_size,
                              size, alignment);

    if (bytes && g_str_equal(name, ".eh_frame"))
        image->eh_frame = bytes - linking->memory;
    return bytes;
}

static void *same_context(void *data) {
    return data;
}

static void do_nothing(void *data) {}

static LLVMBool leave_protection(void *data, char **message) {
    return false;
}

static LLVMOrcObjectLayerRef create_layer(void *data, LLVMOrcExecutionSessionRef session,
                                          const char *triple) {
    return LLVMOrcCreateRTDyldObjectLinkingLayerWithMCJITMemoryManagerLikeCallbacks(
        session, data, same_context, do_nothing, allocate_text, allocate_data, leave_protection,
        do_nothing);
}

/* An absent weak symbol is 0, which the linker refuses; UINT64_MAX leaves its slot at 0. */
static LLVMOrcCSymbolMapPair symbol_at(LLVMOrcExecutionSessionRef session, const char *name,
                                       uint64_t address) {
    return (LLVMOrcCSymbolMapPair){ LLVMOrcExecutionSessionIntern(session, name),
                                    { .Address = address ? address : UINT64_MAX } };
}

static bool define_imports(const Linking *linking, LLVMOrcExecutionSessionRef session,
                           LLVMOrcJITDylibRef library, GError **error) {
    const Pfx__Link *request = linking->request;
    size_t count = request->object->n_imports;
    g_autofree LLVMOrcCSymbolMapPair *symbols = g_new0(LLVMOrcCSymbolMapPair, count + 2);
    uint64_t counters = request->start + linking->image->text_size + linking->image->data_size;

    for (size_t i = 0; i < count; i++)
        symbols[i] = symbol_at(session, request->object->imports[i]->name, request->addresses[i]);
    symbols[count++] = symbol_at(session, PFX_COUNTERS_SYMBOL, counters);
    symbols[count++] =
        symbol_at(session, PFX_ESCAPES_SYMBOL, counters + linking->image->counters_size);
    return pfx_llvm_succeeded(
        LLVMOrcJITDylibDefine(library, LLVMOrcAbsoluteSymbols(symbols, count)), error);
}

typedef void RelocationVisitor(Linking *linking, size_t section, Elf64_Rela *relocation,
                               const char *symbol, void *data);

static void each_text_relocation(Linking *linking, RelocationVisitor *visit, void *data) {
    const PfxElfObject *elf = &linking->elf;

    for (size_t i = 0; i < elf->section_count; i++) {
        const Elf64_Shdr *table = &elf->sections[i];
        Elf64_Rela *relocations =
            (Elf64_Rela *)(linking->request->object->elf.data + table->sh_offset);

        if (table->sh_type != SHT_RELA || !(elf->sections[table->sh_info].sh_flags & SHF_EXECINSTR))
            continue;
        for (size_t j = 0; j < table->sh_size / sizeof *relocations; j++)
            visit(linking, table->sh_info, &relocations[j],
                  elf->symbol_names + elf->symbols[ELF64_R_SYM(relocations[j].r_info)].st_name,
                  data);
    }
}

/* This linker sends every call of an import through a stub, but the program's text is in reach. */
static void call_directly(Linking *linking, size_t section, Elf64_Rela *relocation,
                          const char *symbol, void *near_names) {
    if (g_hash_table_contains(near_names, symbol))
        relocation->r_info = ELF64_R_INFO(ELF64_R_SYM(relocation->r_info),
                                          pfx_target_direct_call(ELF64_R_TYPE(relocation->r_info)));
}

static void silence(Linking *linking, size_t section, Elf64_Rela *relocation, const char *symbol,
                    void *quiet_text) {
    if (g_str_equal(symbol, PFX_COUNTERS_SYMBOL) && linking->section_offsets[section] != UINT64_MAX)
        pfx_target_silence(quiet_text, linking->image->text_size,
                           linking->section_offsets[section] + relocation->r_offset);
}

static void on_symbols_found(LLVMErrorRef failure, LLVMOrcCSymbolMapPairs found, size_t count,
                             void *data) {
    Answer *answer = data;

    answer->failure = failure;
    answer->address = count > 0 ? found[0].Sym.Address : 0;
}

/* Without threads, ORC answers before the call returns. */
static Pfx__Route *find_route(const Linking *linking, LLVMOrcExecutionSessionRef session,
                              LLVMOrcJITDylibRef library, const Pfx__Export *export,
                              GError **error) {
    LLVMOrcCJITDylibSearchOrderElement order = { library,
                                                 LLVMOrcJITDylibLookupFlagsMatchAllSymbols };
    LLVMOrcCLookupSetElement wanted = { LLVMOrcExecutionSessionIntern(session, export->symbol),
                                        LLVMOrcSymbolLookupFlagsRequiredSymbol };
    Answer answer = { 0 };

    LLVMOrcExecutionSessionLookup(session, LLVMOrcLookupKindStatic, &order, 1, &wanted, 1,
                                  on_symbols_found, &answer);
    LLVMOrcReleaseSymbolStringPoolEntry(wanted.Name);
    if (!pfx_llvm_succeeded(answer.failure, error))
        return NULL;
    Pfx__Route *route = pfx_message_new(&pfx__route__descriptor);
    route->function = export->function;
    route->target = answer.address - linking->request->start;
    return route;
}

static bool run_orc(Linking *linking, LLVMOrcLLJITRef orc, GError **error) {
    const Pfx__Object *object = linking->request->object;
    LLVMOrcExecutionSessionRef session = LLVMOrcLLJITGetExecutionSession(orc);
    /* The main library would bind missing names to the worker's own libc. */
    LLVMOrcJITDylibRef library = LLVMOrcExecutionSessionCreateBareJITDylib(session, "application");
    LLVMMemoryBufferRef file = LLVMCreateMemoryBufferWithMemoryRangeCopy(
        (const char *)object->elf.data, object->elf.len, "generation");

    if (!define_imports(linking, session, library, error) ||
        !pfx_llvm_succeeded(LLVMOrcLLJITAddObjectFile(orc, library, file), error))
        return false;
    for (size_t i = 0; i < object->n_entries + object->n_units; i++) {
        bool is_entry = i < object->n_entries;
        Pfx__Route *route =
            find_route(linking, session, library,
                       is_entry ? object->entries[i] : object->units[i - object->n_entries], error);
        if (!route)
            return false;
        if (is_entry)
            PFX_APPEND(linking->image, entries, route);
        else
            PFX_APPEND(linking->image, units, route);
    }
    return true;
}

static void add_placements(const Linking *linking, uint64_t text_in_file, Pfx__Result *result) {
    for (size_t i = 0; i < linking->elf.section_count; i++) {
        if (linking->section_offsets[i] == UINT64_MAX)
            continue;
        Pfx__Placement *placement = pfx_message_new(&pfx__placement__descriptor);
        placement->image_offset = text_in_file + linking->section_offsets[i];
        placement->object_offset = linking->elf.sections[i].sh_offset;
        placement->size = linking->elf.sections[i].sh_size;
        PFX_APPEND(result, placements, placement);
    }
}

static void write_code(Linking *linking, Pfx__Result *result) {
    const Pfx__Image *image = linking->image;
    const PfxElfObject *elf = &linking->elf;
    uint64_t size = image->text_size + image->data_size;

    result->code.len = size + (image->has_quiet_text ? image->text_size : 0);
    result->code.data = g_malloc(result->code.len);
    memcpy(result->code.data, linking->memory, size);
    add_placements(linking, 0, result);
    if (!image->has_quiet_text)
        return;

    uint8_t *quiet = memcpy(result->code.data + size, linking->memory, image->text_size);
    each_text_relocation(linking, silence, quiet);
    for (size_t i = 0; i < elf->symbol_count; i++)
        if (g_str_equal(elf->symbol_names + elf->symbols[i].st_name, PFX_COUNTING_FLAG))
            quiet[linking->section_offsets[elf->symbols[i].st_shndx] + elf->symbols[i].st_value] =
                0;
    add_placements(linking, size, result);
}

static void describe(const Linking *linking) {
    const PfxElfObject *elf = &linking->elf;
    g_autofree uint64_t *addresses = g_new0(uint64_t, elf->section_count);

    for (size_t i = 0; i < elf->section_count; i++)
        if (linking->section_offsets[i] != UINT64_MAX)
            addresses[i] = linking->request->start + linking->section_offsets[i];
        else if (g_str_equal(elf->section_names + elf->sections[i].sh_name, ".eh_frame"))
            addresses[i] = linking->request->start + linking->image->eh_frame;
    pfx_describe_image(elf, linking->request->object->elf.data, addresses, linking->image);
}

static bool link_in_memory(Linking *linking, Pfx__Result *result, GError **error) {
    const Pfx__Object *object = linking->request->object;
    g_autoptr(GHashTable) near_names = g_hash_table_new(g_str_hash, g_str_equal);
    LLVMOrcLLJITBuilderRef builder = LLVMOrcCreateLLJITBuilder();
    LLVMOrcLLJITRef orc;

    for (size_t i = 0; i < object->n_imports; i++)
        if (object->imports[i]->address && !object->imports[i]->indirect)
            g_hash_table_add(near_names, object->imports[i]->name);
    each_text_relocation(linking, call_directly, near_names);

    LLVMOrcLLJITBuilderSetObjectLinkingLayerCreator(builder, create_layer, linking);
    if (!pfx_llvm_succeeded(LLVMOrcCreateLLJIT(&orc, builder), error))
        return false;
    bool ok = run_orc(linking, orc, error);
    if (ok) {
        write_code(linking, result);
        describe(linking);
    }
    LLVMConsumeError(LLVMOrcDisposeLLJIT(orc));
    return ok;
}

bool pfx_link(const Pfx__Link *request, Pfx__Result *result, GError **error) {
    const Pfx__Object *object = request->object;
    Pfx__Image *image = result->image = pfx_message_new(&pfx__image__descriptor);
    PfxElfObject elf = pfx_object_parse(object);
    g_autofree uint64_t *section_offsets = g_new(uint64_t, elf.section_count);

    if (request->n_addresses != object->n_imports)
        return pfx_fail(error, "the process gave %zu addresses for %zu symbols",
                        request->n_addresses, object->n_imports);
    pfx_codegen_init();
    memset(section_offsets, 0xff, elf.section_count * sizeof *section_offsets);
    image->text_size = pfx_object_part_size(object, true);
    image->data_size = pfx_object_part_size(object, false);
    image->counters_size = pfx_round_to_pages(object->counters_size);
    image->escapes = object->escapes;
    image->escapes_size = pfx_round_to_pages(PFX_ESCAPES_BYTES(object->escapes));
    image->has_quiet_text = object->n_counted > 0;
    image->register_frame = object->register_frame;

    size_t size = image->text_size + image->data_size;
    void *memory = mmap(GSIZE_TO_POINTER(request->start), size, PROT_READ | PROT_WRITE,
                        MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
    if (memory == MAP_FAILED)
        return pfx_fail_errno(error, errno, "cannot link at the address that the process reserved");
    Linking linking = { request,
                        elf,
                        image,
                        memory,
                        .data_used = image->text_size,
                        .section_offsets = section_offsets };
    bool ok = link_in_memory(&linking, result, error);
    munmap(memory, size);
    return ok;
}
