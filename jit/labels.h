/* Each version of a function has its own labels and its own tables of them. A call that moves to
 * another version takes such an address along as the number of a base and an offset from it. */
#pragma once

#include "common/common.h"
#include "jit/ir.h"

typedef struct {
    GPtrArray *labels, *tables; /* In the order of the code, which bitcode and clones preserve. */
    GHashTable *holders;        /* The values that may hold the address of either. */
    bool are_tracked;           /* False if one goes where we cannot follow, such as to memory. */
} PfxLabels;

PfxLabels *pfx_labels_of(LLVMValueRef function);
void pfx_labels_free(PfxLabels *labels);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PfxLabels, pfx_labels_free)

LLVMTypeRef pfx_label_code_type(LLVMContextRef context);

/* An @address that is neither a label nor in a table comes through unchanged. */
LLVMValueRef pfx_label_encode(const PfxLabels *labels, LLVMBuilderRef builder,
                              LLVMValueRef address);
LLVMValueRef pfx_label_decode(const PfxLabels *labels, LLVMBuilderRef builder, LLVMValueRef code);

/* A copy of @function, with copies of its tables. */
LLVMValueRef pfx_clone_with_labels(LLVMValueRef function);
