#include "jit/labels.h"

#include "jit/loops.h"

#include <llvm-c/Target.h>

static bool is_pointer(LLVMValueRef value) {
    return LLVMGetTypeKind(LLVMTypeOf(value)) == LLVMPointerTypeKind;
}

static bool only_consumes(LLVMValueRef user) {
    return LLVMIsAIndirectBrInst(user) || LLVMIsAICmpInst(user) ||
           (LLVMIsALoadInst(user) && (LLVMGetTypeKind(LLVMTypeOf(user)) == LLVMIntegerTypeKind ||
                                      LLVMGetTypeKind(LLVMTypeOf(user)) == LLVMDoubleTypeKind));
}

static bool passes_on(LLVMValueRef user, LLVMValueRef function) {
    if (LLVMIsAInstruction(user))
        return LLVMGetBasicBlockParent(LLVMGetInstructionParent(user)) == function &&
               is_pointer(user) &&
               (LLVMIsAGetElementPtrInst(user) || LLVMIsALoadInst(user) || LLVMIsAPHINode(user) ||
                LLVMIsASelectInst(user) || LLVMIsAFreezeInst(user));
    if (LLVMIsAGlobalValue(user))
        return LLVMIsAGlobalVariable(user) && LLVMIsGlobalConstant(user);
    return !LLVMIsAConstantExpr(user) || LLVMGetConstOpcode(user) == LLVMGetElementPtr;
}

static void find_holders(PfxLabels *labels, LLVMValueRef function) {
    g_autoptr(GPtrArray) pending = g_ptr_array_copy(labels->labels, NULL, NULL);

    while (pending->len > 0) {
        LLVMValueRef value = g_ptr_array_steal_index_fast(pending, pending->len - 1);

        PFX_EACH_USE(use, value) {
            LLVMValueRef user = LLVMGetUser(use);

            if (only_consumes(user))
                continue;
            if (!passes_on(user, function))
                labels->are_tracked = false;
            else if (g_hash_table_add(labels->holders, user))
                g_ptr_array_add(pending, user);
        }
    }
}

static bool is_jumped_to(LLVMBasicBlockRef block) {
    PFX_EACH_USE(use, LLVMBasicBlockAsValue(block))
        if (LLVMIsAIndirectBrInst(LLVMGetUser(use)))
            return true;
    return false;
}

static bool has_label(LLVMBasicBlockRef block) {
    PFX_EACH_USE(use, LLVMBasicBlockAsValue(block))
        if (LLVMIsABlockAddress(LLVMGetUser(use)) && LLVMGetFirstUse(LLVMGetUser(use)))
            return true;
    return false;
}

PfxLabels *pfx_labels_of(LLVMValueRef function) {
    PfxLabels *labels = g_new(PfxLabels, 1);

    *labels =
        (PfxLabels){ g_ptr_array_new(), g_ptr_array_new(), g_hash_table_new(NULL, NULL), true };
    PFX_EACH_BLOCK(block, function)
        if (is_jumped_to(block))
            g_ptr_array_add(labels->labels, LLVMBlockAddress(function, block));
        else if (has_label(block))
            labels->are_tracked = false;
    if (labels->labels->len == 0)
        return labels;
    find_holders(labels, function);
    for (LLVMValueRef at = LLVMGetFirstGlobal(LLVMGetGlobalParent(function)); at;
         at = LLVMGetNextGlobal(at))
        if (g_hash_table_contains(labels->holders, at))
            g_ptr_array_add(labels->tables, at);
    return labels;
}

void pfx_labels_free(PfxLabels *labels) {
    g_ptr_array_unref(labels->labels);
    g_ptr_array_unref(labels->tables);
    g_hash_table_unref(labels->holders);
    g_free(labels);
}

LLVMTypeRef pfx_label_code_type(LLVMContextRef context) {
    LLVMTypeRef i64 = LLVMInt64TypeInContext(context);

    return LLVMStructTypeInContext(context, (LLVMTypeRef[]){ i64, i64 }, 2, false);
}

static GPtrArray *list_bases(const PfxLabels *labels, LLVMContextRef context) {
    GPtrArray *bases = g_ptr_array_new();

    g_ptr_array_add(bases, LLVMConstNull(LLVMPointerTypeInContext(context, 0)));
    g_ptr_array_extend(bases, labels->tables, NULL, NULL);
    g_ptr_array_extend(bases, labels->labels, NULL, NULL);
    return bases;
}

static uint64_t extent_of(LLVMValueRef base) {
    if (LLVMIsABlockAddress(base))
        return 1;
    return LLVMABISizeOfType(LLVMGetModuleDataLayout(LLVMGetGlobalParent(base)),
                             LLVMGlobalGetValueType(base));
}

LLVMValueRef pfx_label_encode(const PfxLabels *labels, LLVMBuilderRef builder,
                              LLVMValueRef address) {
    LLVMContextRef context = LLVMGetTypeContext(LLVMTypeOf(address));
    LLVMTypeRef i64 = LLVMInt64TypeInContext(context);
    g_autoptr(GPtrArray) bases = list_bases(labels, context);
    LLVMValueRef absolute = LLVMBuildPtrToInt(builder, address, i64, "");
    LLVMValueRef number = LLVMConstNull(i64), offset = absolute;

    for (guint i = 1; i < bases->len; i++) {
        LLVMValueRef distance =
            LLVMBuildSub(builder, absolute, LLVMConstPtrToInt(bases->pdata[i], i64), "");
        LLVMValueRef is_inside =
            LLVMBuildICmp(builder, LLVMIntULT, distance,
                          LLVMConstInt(i64, extent_of(bases->pdata[i]), false), "");

        number = LLVMBuildSelect(builder, is_inside, LLVMConstInt(i64, i, false), number, "");
        offset = LLVMBuildSelect(builder, is_inside, distance, offset, "");
    }
    LLVMValueRef code = LLVMGetPoison(pfx_label_code_type(context));
    code = LLVMBuildInsertValue(builder, code, number, 0, "");
    return LLVMBuildInsertValue(builder, code, offset, 1, "");
}

LLVMValueRef pfx_label_decode(const PfxLabels *labels, LLVMBuilderRef builder, LLVMValueRef code) {
    LLVMModuleRef module =
        LLVMGetGlobalParent(LLVMGetBasicBlockParent(LLVMGetInsertBlock(builder)));
    LLVMContextRef context = LLVMGetModuleContext(module);
    LLVMTypeRef pointer = LLVMPointerTypeInContext(context, 0);
    LLVMTypeRef i64 = LLVMInt64TypeInContext(context);
    g_autoptr(GPtrArray) bases = list_bases(labels, context);
    LLVMValueRef list = LLVMConstArray2(pointer, (LLVMValueRef *)bases->pdata, bases->len);
    LLVMValueRef table = LLVMAddGlobal(module, LLVMTypeOf(list), "profix.labels");

    LLVMSetInitializer(table, list);
    LLVMSetGlobalConstant(table, true);
    LLVMSetLinkage(table, LLVMPrivateLinkage);
    LLVMValueRef number = LLVMBuildExtractValue(builder, code, 0, "");
    LLVMValueRef base =
        LLVMBuildLoad2(builder, i64, LLVMBuildGEP2(builder, pointer, table, &number, 1, ""), "");
    LLVMValueRef offset = LLVMBuildExtractValue(builder, code, 1, "");
    return LLVMBuildIntToPtr(builder, LLVMBuildAdd(builder, base, offset, ""), pointer, "");
}

LLVMValueRef pfx_clone_with_labels(LLVMValueRef function) {
    g_autoptr(PfxLabels) labels = pfx_labels_of(function);
    g_autoptr(GPtrArray) copies = g_ptr_array_new();

    for (guint i = 0; i < labels->tables->len; i++) {
        LLVMValueRef table = labels->tables->pdata[i];
        LLVMValueRef copy = LLVMAddGlobal(LLVMGetGlobalParent(function),
                                          LLVMGlobalGetValueType(table), "profix.table");

        LLVMSetGlobalConstant(copy, true);
        LLVMSetLinkage(copy, LLVMPrivateLinkage);
        LLVMSetAlignment(copy, LLVMGetAlignment(table));
        g_ptr_array_add(copies, copy);
    }
    return pfx_llvm_clone_function(function, (LLVMValueRef *)labels->tables->pdata,
                                   (LLVMValueRef *)copies->pdata, copies->len);
}
