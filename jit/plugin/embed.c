#include "jit/plugin/embed.h"

#include "jit/arithmetic.h"
#include "jit/plugin/blocks.h"
#include "proto/layout.h"

#include <llvm-c/BitWriter.h>
#include <llvm-c/DebugInfo.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <zstd.h>

enum { COMPRESSION_LEVEL = 6 };

typedef struct {
    PfxWatch *watch;
    unsigned calling_convention;
    bool is_shared_data;
} Symbol;

struct PfxSnapshot {
    Symbol *symbols;
    size_t symbol_count;
    PfxRecordHeader *record;
    PfxPins *pins;
};

static bool is_supported(LLVMModuleRef module) {
    /* Slots are 32-bit offsets, and entries are x86-64 code. */
    return strncmp(LLVMGetTarget(module), "x86_64", strlen("x86_64")) == 0 &&
           !pfx_ir_has_module_flag(module, "Code Model") &&
           !strstr(LLVMGetModuleInlineAsm(module, &(size_t){ 0 }), PFX_RECORD_SECTION);
}

static bool holds_only_locations(LLVMValueRef loop) {
    unsigned count = LLVMGetMDNodeNumOperands(loop);
    LLVMValueRef operands[3]; /* The node itself, and the loop's start and end. */

    if (count > sizeof operands / sizeof(LLVMValueRef))
        return false;
    LLVMGetMDNodeOperands(loop, operands);
    for (unsigned i = 1; i < count; i++)
        if (!operands[i] ||
            LLVMGetMetadataKind(LLVMValueAsMetadata(operands[i])) != LLVMDILocationMetadataKind)
            return false;
    return true;
}

/* With debug information every loop has metadata, which keeps LLVM from merging some blocks. The
 * function's hash would then not be that of a plain rebuild. A build with -g of its own is left
 * alone, as its rebuild will have that too. */
void pfx_forget_loop_locations(LLVMModuleRef module) {
    unsigned kind =
        LLVMGetMDKindIDInContext(LLVMGetModuleContext(module), "llvm.loop", strlen("llvm.loop"));

    if (!pfx_llvm_has_only_line_tables(module))
        return;
    PFX_EACH_FUNCTION(function, module)
        PFX_EACH_BLOCK(block, function) {
            LLVMValueRef branch = LLVMGetBasicBlockTerminator(block),
                         loop = LLVMGetMetadata(branch, kind);

            if (loop && holds_only_locations(loop))
                LLVMSetMetadata(branch, kind, NULL);
        }
}

static PfxRecordKey hash_of(const uint8_t *bytes, size_t size) {
    uint64_t hash = UINT64_C(0xcbf29ce484222325); /* FNV-1a */

    for (size_t i = 0; i < size; i++)
        hash = (hash ^ bytes[i]) * UINT64_C(0x100000001b3);
    return (PfxRecordKey){ { (uint32_t)hash, hash >> 32 } };
}

static PfxRecordHeader *make_record(LLVMModuleRef module) {
    LLVMMemoryBufferRef bitcode = LLVMWriteBitcodeToMemoryBuffer(module);
    size_t capacity = ZSTD_compressBound(LLVMGetBufferSize(bitcode));
    PfxRecordHeader *record = pfx_ir_allocate(sizeof *record + capacity, 1);
    size_t size = ZSTD_compress(record + 1, capacity, LLVMGetBufferStart(bitcode),
                                LLVMGetBufferSize(bitcode), COMPRESSION_LEVEL);

    if (ZSTD_isError(size))
        abort(); /* With that capacity, only for want of memory. */
    *record = (PfxRecordHeader){ PFX_RECORD_MAGIC, PFX_RECORD_VERSION, PFX_LLVM_MAJOR, size,
                                 hash_of((const uint8_t *)(record + 1), size) };
    LLVMDisposeMemoryBuffer(bitcode);
    return record;
}

/* As a jump, such a call would show the dynamic linker a caller in generated code. */
static void keep_calls_of_dynamic_linker(LLVMValueRef function) {
    PFX_EACH_BLOCK(block, function)
        PFX_EACH_INSTRUCTION(at, block)
            if (LLVMIsACallInst(at) && pfx_ir_calls_dynamic_linker(at) &&
                LLVMGetTailCallKind(at) != LLVMTailCallKindMustTail)
                LLVMSetTailCallKind(at, LLVMTailCallKindNoTail);
}

PfxSnapshot *pfx_snapshot_take(LLVMModuleRef module) {
    if (!is_supported(module))
        return NULL;
    PfxSnapshot *snapshot = pfx_ir_allocate(1, sizeof *snapshot);
    LLVMValueRef *globals = pfx_ir_symbols(module, &snapshot->symbol_count);
    size_t pinned = 0;

    snapshot->record = make_record(module);
    snapshot->symbols = pfx_ir_allocate(snapshot->symbol_count, sizeof(Symbol));
    for (size_t i = 0; i < snapshot->symbol_count; i++) {
        LLVMValueRef global = globals[i];
        Symbol *symbol = &snapshot->symbols[i];

        symbol->watch = pfx_llvm_watch(global);
        if (LLVMIsAFunction(global)) {
            symbol->calling_convention = LLVMGetFunctionCallConv(global);
            /* This makes the definition inexact, as an inline function's is: callers may still
             * inline it, but learn nothing else (unused arguments, memory effects) from a body
             * that we may replace. */
            if (pfx_ir_is_defined_here(global))
                pfx_ir_add_attribute(global, "nobuiltin", 0);
            pfx_fix_rounding(global);
            keep_calls_of_dynamic_linker(global);
        } else if (LLVMIsAGlobalVariable(global) && pfx_ir_is_defined_here(global) &&
                   !LLVMIsGlobalConstant(global) && !pfx_ir_is_reserved(global)) {
            symbol->is_shared_data = pfx_llvm_is_used(global);
            globals[pinned++] = global;
        }
    }
    /* Old and new code share them as they are now. */
    snapshot->pins = pfx_llvm_pin(module, globals, pinned);
    free(globals);
    return snapshot;
}

static void make_patchable(LLVMValueRef function) {
    LLVMModuleRef module = LLVMGetGlobalParent(function);
    const char *entry = pfx_ir_has_module_flag(module, "cf-protection-branch")
                            ? PFX_X86_ENDBR PFX_X86_ENTRY
                            : PFX_X86_ENTRY;

    if (!LLVMHasPrologueData(function) && !pfx_ir_has_attribute(function, "naked") &&
        !pfx_ir_has_attribute(function, "patchable-function-entry"))
        LLVMSetPrologueData(function, LLVMConstStringInContext2(LLVMGetModuleContext(module), entry,
                                                                strlen(entry), true));
}

/* Only assembly can ask for a section that is not loaded. */
static void add_record(LLVMModuleRef module, const PfxRecordHeader *record) {
    const uint8_t *bytes = (const uint8_t *)record;
    char *text;
    size_t length;
    FILE *assembly = open_memstream(&text, &length);

    if (!assembly)
        abort(); /* As LLVM does without memory. */
    fputs(".pushsection " PFX_RECORD_SECTION ",\"\",@progbits\n.balign 4\n.ascii \"", assembly);
    for (size_t i = 0; i < sizeof *record + record->compressed_size; i++) {
        char octal[] = { '\\', (char)('0' + bytes[i] / 64), (char)('0' + bytes[i] / 8 % 8),
                         (char)('0' + bytes[i] % 8) };

        fwrite_unlocked(octal, 1, sizeof octal, assembly);
    }
    fputs("\"\n.balign 4\n.popsection\n", assembly);
    if (fclose(assembly) != 0)
        abort();
    LLVMAppendModuleInlineAsm(module, text, length);
    free(text);
}

void pfx_snapshot_embed(PfxSnapshot *snapshot, LLVMModuleRef module) {
    if (!snapshot)
        return;
    PfxSurvivor *survivors = pfx_ir_allocate(snapshot->symbol_count, sizeof *survivors);

    for (size_t i = 0; i < snapshot->symbol_count; i++) {
        /* A pass that changes a function's signature makes a new function, so the watch is
         * empty; the calling convention alone is changed in place. */
        const Symbol *symbol = &snapshot->symbols[i];
        LLVMValueRef global = pfx_llvm_unwatch(symbol->watch);
        bool is_function = global && LLVMIsAFunction(global);

        if (is_function && LLVMGetFunctionCallConv(global) != symbol->calling_convention)
            continue;
        if (is_function && pfx_ir_is_defined_here(global))
            make_patchable(global);
        survivors[i] = (PfxSurvivor){ global, symbol->is_shared_data };
    }
    pfx_add_blocks(module, snapshot->record->key, survivors, snapshot->symbol_count);
    /* From here on, slots hold the variables. Pins would keep ThinLTO from importing functions. */
    pfx_llvm_unpin(module, snapshot->pins);
    add_record(module, snapshot->record);
    free(survivors);
    free(snapshot->symbols);
    free(snapshot->record);
    free(snapshot);
}
