/* From IR to graphs. LLVM's own instrumentation pass says where clang counts. */
#pragma once

#include "jit/modules.h"

/* Splits edges and inserts the llvm.instrprof markers, as -fprofile-generate does. */
bool pfx_add_clang_counters(PfxSession *session, LLVMModuleRef module, GError **error);

typedef enum {
    PFX_NO_MARKER,
    PFX_BLOCK_MARKER,  /* (name, hash, counters, index) */
    PFX_SELECT_MARKER, /* (name, hash, counters, index, condition) */
    PFX_VALUE_MARKER,  /* (name, hash, value, kind, index) */
} PfxMarker;

PfxMarker pfx_marker_of(LLVMValueRef instruction);
uint64_t pfx_marker_argument(LLVMValueRef marker, unsigned index);

/* Of a function that has those markers. */
PfxGraph *pfx_graph_of(LLVMValueRef function);
