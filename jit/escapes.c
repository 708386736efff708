#include "jit/escapes.h"

#include "jit/liveness.h"
#include "jit/loops.h"
#include "jit/object.h"
#include "jit/polls.h"
#include "proto/layout.h"

#include <llvm-c/BitWriter.h>
#include <zstd.h>

#define NUMBER_METADATA "profix.escape"

enum { UNARMED_WEIGHT = 1 << 24, COMPRESSION_LEVEL = 1 };

typedef struct {
    LLVMModuleRef module;
    LLVMContextRef context;
    LLVMBuilderRef builder;
    LLVMTypeRef i64;
    GArray *polls;
} Insertion;

static unsigned metadata_kind(LLVMContextRef context, const char *name) {
    return LLVMGetMDKindIDInContext(context, name, strlen(name));
}

static LLVMMetadataRef number_metadata(LLVMContextRef context, uint32_t number) {
    return LLVMValueAsMetadata(LLVMConstInt(LLVMInt32TypeInContext(context), number, false));
}

static void set_metadata(LLVMValueRef instruction, const char *kind, LLVMMetadataRef *items,
                         size_t count) {
    LLVMContextRef context = LLVMGetTypeContext(LLVMTypeOf(instruction));

    LLVMSetMetadata(instruction, metadata_kind(context, kind),
                    LLVMMetadataAsValue(context, LLVMMDNodeInContext2(context, items, count)));
}

int64_t pfx_escape_number(LLVMBasicBlockRef block) {
    LLVMValueRef end = LLVMGetBasicBlockTerminator(block), number;
    LLVMValueRef node =
        LLVMGetMetadata(end, metadata_kind(LLVMGetTypeContext(LLVMTypeOf(end)), NUMBER_METADATA));

    if (!node)
        return -1;
    LLVMGetMDNodeOperands(node, &number);
    return (int64_t)LLVMConstIntGetZExtValue(number);
}

static bool is_tied_to_frame(LLVMValueRef call, LLVMValueRef function) {
    if (pfx_ir_calls(call, "llvm.stackrestore"))
        return !pfx_ir_calls(LLVMGetOperand(call, 0), "llvm.stacksave");
    return LLVMIsACallInst(call) && LLVMGetTailCallKind(call) == LLVMTailCallKindMustTail &&
           LLVMIsFunctionVarArg(LLVMGlobalGetValueType(function));
}

static void add_blocks_before(GHashTable *blocks, LLVMBasicBlockRef last, bool since_landing) {
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    g_autoptr(GPtrArray) pending = g_ptr_array_new();

    g_ptr_array_add(pending, last);
    while (pending->len > 0) {
        LLVMBasicBlockRef block = g_ptr_array_steal_index_fast(pending, pending->len - 1);

        g_hash_table_add(blocks, block);
        if (g_hash_table_add(seen, block) && !(since_landing && pfx_is_landing_pad(block)))
            g_ptr_array_extend_and_steal(pending, pfx_predecessors(block));
    }
}

static void add_all_blocks(GHashTable *blocks, LLVMValueRef function) {
    PFX_EACH_BLOCK(block, function)
        g_hash_table_add(blocks, block);
}

static void bar_frame_users(GHashTable *barred, LLVMValueRef function) {
    g_autoptr(PfxLabels) labels = pfx_labels_of(function);
    bool is_tied = !labels->are_tracked;

    PFX_EACH_BLOCK(block, function)
        PFX_EACH_INSTRUCTION(at, block) {
            if (pfx_ir_calls(at, "llvm.va_start"))
                add_blocks_before(barred, block, false);
            /* Each function numbers the types that it catches in its own way. */
            if (pfx_ir_calls(at, "llvm.eh.typeid.for"))
                add_blocks_before(barred, block, true);
            is_tied |= LLVMGetTypeKind(LLVMTypeOf(at)) == LLVMTokenTypeKind ||
                       (pfx_ir_is_call(at) && is_tied_to_frame(at, function));
        }
    if (is_tied)
        add_all_blocks(barred, function);
}

static bool reveals_address(LLVMValueRef user) {
    if (LLVMIsAICmpInst(user))
        return !LLVMIsAConstantPointerNull(LLVMGetOperand(user, 1));
    return LLVMIsAPtrToIntInst(user) ||
           (LLVMIsAConstantExpr(user) && LLVMGetConstOpcode(user) == LLVMPtrToInt);
}

/* A continuation has its own copy of a constant that the binary has no address for. It could not
 * compare a pointer into the old copy with one into that. */
static void bar_users_if_compared(GHashTable *barred, LLVMValueRef constant) {
    g_autoptr(GHashTable) seen = g_hash_table_new(NULL, NULL);
    g_autoptr(GHashTable) users = g_hash_table_new(NULL, NULL);
    g_autoptr(GPtrArray) pending = g_ptr_array_new();
    bool is_compared = false;

    g_ptr_array_add(pending, constant);
    while (pending->len > 0) {
        LLVMValueRef value = g_ptr_array_steal_index_fast(pending, pending->len - 1);

        PFX_EACH_USE(use, value) {
            LLVMValueRef user = LLVMGetUser(use);

            is_compared |= reveals_address(user);
            if (LLVMIsAInstruction(user))
                g_hash_table_add(users, LLVMGetBasicBlockParent(LLVMGetInstructionParent(user)));
            if ((LLVMIsAConstantExpr(user) || LLVMIsAGetElementPtrInst(user) ||
                 LLVMIsAPHINode(user) || LLVMIsASelectInst(user)) &&
                g_hash_table_add(seen, user))
                g_ptr_array_add(pending, user);
        }
    }
    g_autoptr(GList) functions = is_compared ? g_hash_table_get_keys(users) : NULL;
    for (const GList *function = functions; function; function = function->next)
        add_all_blocks(barred, function->data);
}

/* The blocks from which a call could not go on in another frame and image. */
static GHashTable *find_barred_blocks(LLVMModuleRef module) {
    GHashTable *barred = g_hash_table_new(NULL, NULL);

    PFX_EACH_FUNCTION(function, module)
        bar_frame_users(barred, function);
    for (LLVMValueRef at = LLVMGetFirstGlobal(module); at; at = LLVMGetNextGlobal(at))
        if (pfx_ir_is_local(at))
            bar_users_if_compared(barred, at);
    return barred;
}

static uint32_t number_loops(const Insertion *insertion) {
    g_autoptr(GHashTable) barred = find_barred_blocks(insertion->module);
    uint32_t count = 0;

    for (guint i = 0; i < insertion->polls->len; i++) {
        LLVMBasicBlockRef header = g_array_index(insertion->polls, PfxPoll, i).header;

        if (!g_hash_table_contains(barred, header) && pfx_escape_number(header) < 0)
            set_metadata(LLVMGetBasicBlockTerminator(header), NUMBER_METADATA,
                         &(LLVMMetadataRef){ number_metadata(insertion->context, count++) }, 1);
    }
    return count;
}

static void save_module(LLVMModuleRef module, ProtobufCBinaryData *saved) {
    LLVMMemoryBufferRef bitcode = LLVMWriteBitcodeToMemoryBuffer(module);
    size_t capacity = ZSTD_compressBound(LLVMGetBufferSize(bitcode));

    saved->data = g_malloc(capacity);
    saved->len = ZSTD_compress(saved->data, capacity, LLVMGetBufferStart(bitcode),
                               LLVMGetBufferSize(bitcode), COMPRESSION_LEVEL);
    if (ZSTD_isError(saved->len))
        saved->len = 0;
    LLVMDisposeMemoryBuffer(bitcode);
}

LLVMModuleRef pfx_load_saved_module(PfxSession *session, const Pfx__Object *object,
                                    GError **error) {
    PfxModule saved = { .compressed = object->bitcode.data,
                        .compressed_size = object->bitcode.len };
    LLVMModuleRef module = pfx_module_load(session, &saved, error);

    if (!module ||
        !pfx_session_check(session, !pfx_llvm_materialize(module), "cannot read IR", error))
        return NULL;
    return module;
}

static LLVMValueRef escapes_field(const Insertion *insertion, size_t offset) {
    LLVMTypeRef i8 = LLVMInt8TypeInContext(insertion->context);
    LLVMValueRef escapes = LLVMGetNamedGlobal(insertion->module, PFX_ESCAPES_SYMBOL);

    if (!escapes) {
        escapes = LLVMAddGlobal(insertion->module, LLVMArrayType2(i8, 0), PFX_ESCAPES_SYMBOL);
        LLVMSetVisibility(escapes, LLVMHiddenVisibility);
    }
    return LLVMConstGEP2(i8, escapes,
                         &(LLVMValueRef){ LLVMConstInt(insertion->i64, offset, false) }, 1);
}

static LLVMValueRef loop_field(const Insertion *insertion, LLVMBasicBlockRef header,
                               size_t offset) {
    return escapes_field(insertion, offsetof(PfxEscapes, loops) +
                                        pfx_escape_number(header) * sizeof(PfxEscape) + offset);
}

static LLVMValueRef load_volatile(const Insertion *insertion, LLVMValueRef field) {
    LLVMValueRef value = LLVMBuildLoad2(insertion->builder, insertion->i64, field, "");

    LLVMSetVolatile(value, true);
    return value;
}

static void branch_if_set(const Insertion *insertion, LLVMValueRef value, LLVMBasicBlockRef rarely,
                          LLVMBasicBlockRef usually) {
    LLVMContextRef context = insertion->context;
    LLVMMetadataRef weights[] = {
        LLVMMDStringInContext2(context, "branch_weights", strlen("branch_weights")),
        number_metadata(context, 1), number_metadata(context, UNARMED_WEIGHT)
    };
    LLVMValueRef is_set = LLVMBuildIsNotNull(insertion->builder, value, "");

    set_metadata(LLVMBuildCondBr(insertion->builder, is_set, rarely, usually), "prof", weights,
                 G_N_ELEMENTS(weights));
}

/* The block that calls the continuation. Its phis are the header's, then the address to call. */
static LLVMBasicBlockRef build_exit(const Insertion *insertion, const PfxLiveValues *live,
                                    const PfxLabels *labels) {
    LLVMBuilderRef builder = insertion->builder;
    LLVMBasicBlockRef exit = LLVMAppendBasicBlockInContext(
        insertion->context, LLVMGetBasicBlockParent(live->header), "");
    LLVMTypeRef type = pfx_continuation_type(live, labels);
    g_autoptr(GPtrArray) arguments = g_ptr_array_copy(live->passed, NULL, NULL);

    LLVMPositionBuilderAtEnd(builder, exit);
    guint phis = 0;
    PFX_EACH_INSTRUCTION(at, live->header)
        if (LLVMIsAPHINode(at))
            arguments->pdata[phis++] = LLVMBuildPhi(builder, LLVMTypeOf(at), "");
    LLVMValueRef resume = LLVMBuildPhi(builder, insertion->i64, "");
    for (guint i = 0; i < arguments->len; i++)
        if (g_hash_table_contains(labels->holders, live->passed->pdata[i]))
            arguments->pdata[i] = pfx_label_encode(labels, builder, arguments->pdata[i]);

    resume =
        LLVMBuildIntToPtr(builder, resume, LLVMPointerTypeInContext(insertion->context, 0), "");
    LLVMValueRef result =
        LLVMBuildCall2(builder, type, resume, (LLVMValueRef *)arguments->pdata, arguments->len, "");
    if (LLVMGetTypeKind(LLVMGetReturnType(type)) == LLVMVoidTypeKind)
        LLVMBuildRetVoid(builder);
    else
        LLVMBuildRet(builder, result);
    return exit;
}

static LLVMValueRef incoming_value(LLVMValueRef phi, LLVMBasicBlockRef from) {
    unsigned index = 0;

    while (LLVMGetIncomingBlock(phi, index) != from)
        index++;
    return LLVMGetIncomingValue(phi, index);
}

/* Keeps @block from being merged away, so that it gets its own copy of a computed goto. */
static void keep_block(const Insertion *insertion, LLVMBasicBlockRef block) {
    unsigned id = LLVMLookupIntrinsicID("llvm.donothing", strlen("llvm.donothing"));
    LLVMValueRef nothing = LLVMGetIntrinsicDeclaration(insertion->module, id, NULL, 0);

    LLVMPositionBuilderBefore(insertion->builder, LLVMGetBasicBlockTerminator(block));
    LLVMBuildCall2(insertion->builder, LLVMGlobalGetValueType(nothing), nothing, NULL, 0, "");
}

static void build_poll(const Insertion *insertion, PfxPoll poll, LLVMBasicBlockRef exit) {
    LLVMBuilderRef builder = insertion->builder;
    LLVMBasicBlockRef onward = pfx_llvm_split_edges(&poll.from, 1, poll.header);
    LLVMBasicBlockRef check = pfx_llvm_split_edges(&poll.from, 1, onward);
    LLVMBasicBlockRef armed = LLVMInsertBasicBlockInContext(insertion->context, exit, "");

    if (!pfx_can_split_edges_from(poll.header))
        keep_block(insertion, onward);
    LLVMInstructionEraseFromParent(LLVMGetBasicBlockTerminator(check));
    LLVMPositionBuilderAtEnd(builder, check);
    branch_if_set(
        insertion,
        load_volatile(insertion, escapes_field(insertion, offsetof(PfxEscapes, is_armed))), armed,
        onward);

    LLVMPositionBuilderAtEnd(builder, armed);
    LLVMValueRef passes = loop_field(insertion, poll.header, offsetof(PfxEscape, passes));
    LLVMValueRef one_more = LLVMBuildAdd(builder, load_volatile(insertion, passes),
                                         LLVMConstInt(insertion->i64, 1, false), "");
    LLVMSetVolatile(LLVMBuildStore(builder, one_more, passes), true);
    LLVMValueRef resume =
        load_volatile(insertion, loop_field(insertion, poll.header, offsetof(PfxEscape, resume)));
    branch_if_set(insertion, resume, exit, onward);

    LLVMValueRef phi = LLVMGetFirstInstruction(exit);
    PFX_EACH_INSTRUCTION(at, poll.header)
        if (LLVMIsAPHINode(at)) {
            LLVMAddIncoming(phi, &(LLVMValueRef){ incoming_value(at, onward) }, &armed, 1);
            phi = LLVMGetNextInstruction(phi);
        }
    LLVMAddIncoming(phi, &resume, &armed, 1);
}

static void add_to_function(const Insertion *insertion, LLVMValueRef function) {
    g_autoptr(GPtrArray) headers = g_ptr_array_new();

    PFX_EACH_BLOCK(block, function)
        if (pfx_escape_number(block) >= 0)
            g_ptr_array_add(headers, block);
    if (headers->len == 0)
        return;

    g_autoptr(PfxLabels) labels = pfx_labels_of(function);
    g_autoptr(GPtrArray) all_live = pfx_live_values(function, headers);
    for (guint i = 0; i < all_live->len; i++) {
        const PfxLiveValues *live = all_live->pdata[i];

        LLVMSetCurrentDebugLocation2(insertion->builder, NULL);
        LLVMBasicBlockRef exit = build_exit(insertion, live, labels);
        for (guint j = 0; j < insertion->polls->len; j++)
            if (g_array_index(insertion->polls, PfxPoll, j).header == live->header)
                build_poll(insertion, g_array_index(insertion->polls, PfxPoll, j), exit);
        for (guint j = 0; j < live->pinned_locals->len; j++)
            pfx_erase_lifetime_markers(live->pinned_locals->pdata[j]);
    }
}

void pfx_add_escapes(LLVMModuleRef module, Pfx__Object *object) {
    LLVMContextRef context = LLVMGetModuleContext(module);
    g_autoptr(GArray) polls = pfx_choose_polls(module);
    Insertion insertion = { module, context, LLVMCreateBuilderInContext(context),
                            LLVMInt64TypeInContext(context), polls };

    object->escapes = number_loops(&insertion);
    if (object->escapes > 0)
        save_module(module, &object->bitcode);
    PFX_EACH_FUNCTION(function, module)
        add_to_function(&insertion, function);
    LLVMDisposeBuilder(insertion.builder);
}
