#include "jit/plugin/embed.h"

#include "jit/ir.h"
#include "jit/record.h"
#include "proto/layout.h"

#include <llvm-c/BitWriter.h>
#include <llvm-c/DebugInfo.h>
#include <stdlib.h>
#include <string.h>
#include <zstd.h>

#define RECORD_NAME "profix.record"

enum { COMPRESSION_LEVEL = 6 };

typedef struct {
    PfxWatch *watch;
    unsigned calling_convention;
} Symbol;

struct PfxSnapshot {
    Symbol *symbols;
    size_t symbol_count;
    char *compressed;
    size_t compressed_size;
};

typedef struct {
    uint32_t symbol_and_kind;
    LLVMValueRef target;
} Slot;

typedef struct {
    LLVMModuleRef module;
    LLVMContextRef context;
    Slot *slots;
    size_t slot_count;
} Table;

static void *allocate(size_t count, size_t size) {
    void *memory = calloc(count + 1, size);

    if (!memory)
        abort(); /* As LLVM does without memory. */
    return memory;
}

static bool is_supported(LLVMModuleRef module) {
    /* Slots are 32-bit offsets, and entries are x86-64 code. */
    return strncmp(LLVMGetTarget(module), "x86_64", strlen("x86_64")) == 0 &&
           !pfx_ir_has_module_flag(module, "Code Model") &&
           !LLVMGetNamedGlobal(module, RECORD_NAME);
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

static void compress_module(PfxSnapshot *snapshot, LLVMModuleRef module) {
    LLVMMemoryBufferRef bitcode = LLVMWriteBitcodeToMemoryBuffer(module);
    size_t capacity = ZSTD_compressBound(LLVMGetBufferSize(bitcode));

    snapshot->compressed = allocate(capacity + sizeof(uint32_t), 1);
    snapshot->compressed_size =
        ZSTD_compress(snapshot->compressed, capacity, LLVMGetBufferStart(bitcode),
                      LLVMGetBufferSize(bitcode), COMPRESSION_LEVEL);
    if (ZSTD_isError(snapshot->compressed_size))
        abort(); /* With that capacity, only for want of memory. */
    memset(snapshot->compressed + snapshot->compressed_size, 0, sizeof(uint32_t));
    LLVMDisposeMemoryBuffer(bitcode);
}

static bool is_defined_here(LLVMValueRef global) {
    return !LLVMIsDeclaration(global) && LLVMGetLinkage(global) != LLVMAvailableExternallyLinkage;
}

PfxSnapshot *pfx_snapshot_take(LLVMModuleRef module) {
    if (!is_supported(module))
        return NULL;
    PfxSnapshot *snapshot = allocate(1, sizeof *snapshot);
    LLVMValueRef *globals = pfx_ir_symbols(module, &snapshot->symbol_count);
    size_t variables = 0;

    compress_module(snapshot, module);
    snapshot->symbols = allocate(snapshot->symbol_count, sizeof(Symbol));
    for (size_t i = 0; i < snapshot->symbol_count; i++) {
        LLVMValueRef global = globals[i];

        snapshot->symbols[i].watch = pfx_llvm_watch(global);
        if (LLVMIsAFunction(global)) {
            snapshot->symbols[i].calling_convention = LLVMGetFunctionCallConv(global);
            /* This makes the definition inexact, as an inline function's is: callers may still
             * inline it, but learn nothing more (unused arguments, memory effects) from an
             * optimised body that we may replace. */
            if (is_defined_here(global))
                pfx_ir_add_attribute(global, "nobuiltin", 0);
        } else if (LLVMIsAGlobalVariable(global) && is_defined_here(global) &&
                   !LLVMIsGlobalConstant(global) && !pfx_ir_is_reserved(global)) {
            globals[variables++] = global;
        }
    }
    pfx_llvm_pin(module, globals, variables); /* Old and new code share them as they are now. */
    free(globals);
    return snapshot;
}

static void add_slot(Table *table, size_t symbol, PfxSlotKind kind, LLVMValueRef target) {
    table->slots[table->slot_count++] = (Slot){ symbol << PFX_SLOT_KIND_BITS | kind, target };
}

static LLVMValueRef add_pointer_to(Table *table, LLVMValueRef global) {
    LLVMValueRef pointer = LLVMAddGlobal(table->module, LLVMTypeOf(global), "profix.pointer");

    LLVMSetLinkage(pointer, LLVMPrivateLinkage);
    LLVMSetGlobalConstant(pointer, true);
    LLVMSetInitializer(pointer, global);
    return pointer;
}

/* Only the static linker can relocate thread-local accesses, so new code calls this instead. */
static LLVMValueRef add_accessor(Table *table, LLVMValueRef variable) {
    static const char name[] = "llvm.threadlocal.address";
    LLVMTypeRef pointer = LLVMTypeOf(variable);
    LLVMValueRef address = LLVMGetIntrinsicDeclaration(
        table->module, LLVMLookupIntrinsicID(name, strlen(name)), &pointer, 1);
    LLVMValueRef accessor = LLVMAddFunction(table->module, "profix.accessor",
                                            LLVMFunctionType(pointer, NULL, 0, false));
    LLVMBuilderRef builder = LLVMCreateBuilderInContext(table->context);

    LLVMSetLinkage(accessor, LLVMPrivateLinkage);
    LLVMPositionBuilderAtEnd(builder, LLVMAppendBasicBlockInContext(table->context, accessor, ""));
    LLVMBuildRet(builder, LLVMBuildCall2(builder, LLVMGlobalGetValueType(address), address,
                                         &variable, 1, ""));
    LLVMDisposeBuilder(builder);
    return accessor;
}

static bool binds_at_link_time(LLVMModuleRef module, LLVMValueRef global) {
    bool may_be_library =
        pfx_ir_has_module_flag(module, "PIC Level") && !pfx_ir_has_module_flag(module, "PIE Level");

    if (LLVMGetLinkage(global) == LLVMExternalWeakLinkage)
        return false;
    return pfx_ir_is_local(global) || LLVMGetVisibility(global) == LLVMHiddenVisibility ||
           (pfx_llvm_is_dso_local(global) && !may_be_library && is_defined_here(global));
}

static void make_patchable(Table *table, LLVMValueRef function) {
    const char *entry = pfx_ir_has_module_flag(table->module, "cf-protection-branch")
                            ? PFX_X86_ENDBR PFX_X86_ENTRY
                            : PFX_X86_ENTRY;

    if (!LLVMHasPrologueData(function) && !pfx_ir_has_attribute(function, "naked") &&
        !pfx_ir_has_attribute(function, "patchable-function-entry"))
        LLVMSetPrologueData(function,
                            LLVMConstStringInContext2(table->context, entry, strlen(entry), true));
}

/* A slot must not make the linker look for a symbol that the optimised module can do without,
 * nor point into a comdat group that the linker may drop. */
static bool can_have_slot(LLVMValueRef global) {
    if (pfx_ir_is_reserved(global) ||
        (LLVMIsAGlobalObject(global) && pfx_ir_is_local(global) && LLVMGetComdat(global)))
        return false;
    if (LLVMIsAGlobalVariable(global) && LLVMGetPointerAddressSpace(LLVMTypeOf(global)) != 0)
        return false;
    return pfx_llvm_is_used(global) || (is_defined_here(global) && !pfx_ir_is_local(global) &&
                                        LLVMGetLinkage(global) != LLVMLinkOnceODRLinkage);
}

static void add_symbol(Table *table, size_t number, LLVMValueRef global) {
    bool is_function = LLVMIsAFunction(global);

    if (pfx_ir_is_thread_local(global)) {
        add_slot(table, number, PFX_SLOT_ACCESSOR, add_accessor(table, global));
        return;
    }
    if (LLVMIsAGlobalAlias(global) && !pfx_ir_is_code(global))
        return;
    if (is_function && is_defined_here(global))
        make_patchable(table, global);
    if (pfx_ir_is_code(global) && !LLVMIsAGlobalIFunc(global) &&
        LLVMGetLinkage(global) != LLVMExternalWeakLinkage) {
        /* A pointer to a function that is only called would bind it eagerly. */
        bool only_called = is_function && !pfx_llvm_is_address_taken(global);

        add_slot(table, number, PFX_SLOT_CALL, pfx_llvm_dso_local_equivalent(global));
        if (only_called)
            return;
    }
    if (binds_at_link_time(table->module, global) && !LLVMIsAGlobalIFunc(global))
        add_slot(table, number, PFX_SLOT_ADDRESS, global);
    else
        add_slot(table, number, PFX_SLOT_POINTER, add_pointer_to(table, global));
}

/* With -static-libgcc the program unwinds with its own copy, which must hear of new code too. */
static void add_unwinder(Table *table) {
    static const char name[] = "__register_frame_info";
    LLVMValueRef function = LLVMGetNamedFunction(table->module, name);

    if (!function) {
        function = LLVMAddFunction(
            table->module, name,
            LLVMFunctionType(LLVMVoidTypeInContext(table->context), NULL, 0, false));
        LLVMSetLinkage(function, LLVMExternalWeakLinkage);
    }
    add_slot(table, 0, PFX_SLOT_UNWINDER, add_pointer_to(table, function));
}

static void add_record(const Table *table, const PfxSnapshot *snapshot) {
    LLVMTypeRef i32 = LLVMInt32TypeInContext(table->context);
    LLVMTypeRef i64 = LLVMInt64TypeInContext(table->context);
    PfxRecordHeader header = { PFX_RECORD_MAGIC, PFX_RECORD_VERSION, PFX_LLVM_MAJOR,
                               table->slot_count, snapshot->compressed_size };
    size_t word_count = 2 * table->slot_count;
    LLVMValueRef *words = allocate(word_count, sizeof(LLVMValueRef));
    LLVMValueRef parts[] = {
        LLVMConstStringInContext2(table->context, (const char *)&header, sizeof header, true),
        LLVMConstNull(LLVMArrayType2(i32, word_count)),
        LLVMConstStringInContext2(table->context, snapshot->compressed,
                                  (snapshot->compressed_size + 3) & ~(size_t)3, true),
    };
    LLVMValueRef record = LLVMAddGlobal(
        table->module, LLVMTypeOf(LLVMConstStructInContext(table->context, parts, 3, true)),
        RECORD_NAME);

    for (size_t i = 0; i < table->slot_count; i++) {
        LLVMValueRef distance = LLVMConstSub(LLVMConstPtrToInt(table->slots[i].target, i64),
                                             LLVMConstPtrToInt(record, i64));

        words[2 * i] = LLVMConstInt(i32, table->slots[i].symbol_and_kind, false);
        words[2 * i + 1] = LLVMConstTrunc(distance, i32);
    }
    parts[1] = LLVMConstArray2(i32, words, word_count);
    LLVMSetInitializer(record, LLVMConstStructInContext(table->context, parts, 3, true));
    LLVMSetLinkage(record, LLVMInternalLinkage);
    LLVMSetGlobalConstant(record, true);
    LLVMSetSection(record, PFX_RECORD_SECTION);
    LLVMSetAlignment(record, sizeof(uint32_t));
    pfx_llvm_retain(table->module, record);
    free(words);
}

void pfx_snapshot_embed(PfxSnapshot *snapshot, LLVMModuleRef module) {
    if (!snapshot)
        return;
    Table table = { module, LLVMGetModuleContext(module),
                    allocate(2 * snapshot->symbol_count + 1, sizeof(Slot)), 0 };

    for (size_t i = 0; i < snapshot->symbol_count; i++) {
        /* A pass that changes a function's signature makes a new function, so the watch is
         * empty; the calling convention alone is changed in place. */
        LLVMValueRef global = pfx_llvm_unwatch(snapshot->symbols[i].watch);

        if (global && can_have_slot(global) &&
            (!LLVMIsAFunction(global) ||
             LLVMGetFunctionCallConv(global) == snapshot->symbols[i].calling_convention))
            add_symbol(&table, i, global);
    }
    add_unwinder(&table);
    add_record(&table, snapshot);
    free(table.slots);
    free(snapshot->symbols);
    free(snapshot->compressed);
    free(snapshot);
}
