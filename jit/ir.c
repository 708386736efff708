#include "jit/ir.h"

#include <stdlib.h>
#include <string.h>

static size_t list_symbols(LLVMModuleRef module, LLVMValueRef *symbols) {
    static const struct {
        LLVMValueRef (*first)(LLVMModuleRef);
        LLVMValueRef (*next)(LLVMValueRef);
    } lists[] = {
        { LLVMGetFirstFunction, LLVMGetNextFunction },
        { LLVMGetFirstGlobal, LLVMGetNextGlobal },
        { LLVMGetFirstGlobalAlias, LLVMGetNextGlobalAlias },
        { LLVMGetFirstGlobalIFunc, LLVMGetNextGlobalIFunc },
    };
    size_t count = 0;

    for (size_t i = 0; i < sizeof lists / sizeof *lists; i++)
        for (LLVMValueRef symbol = lists[i].first(module); symbol; symbol = lists[i].next(symbol)) {
            if (symbols)
                symbols[count] = symbol;
            count++;
        }
    return count;
}

void *pfx_ir_allocate(size_t count, size_t size) {
    void *memory = calloc(count + 1, size);

    if (!memory)
        abort(); /* As LLVM does without memory. */
    return memory;
}

LLVMValueRef *pfx_ir_symbols(LLVMModuleRef module, size_t *count) {
    LLVMValueRef *symbols = pfx_ir_allocate(list_symbols(module, NULL), sizeof(LLVMValueRef));

    *count = list_symbols(module, symbols);
    return symbols;
}

const char *pfx_ir_name(LLVMValueRef value) {
    return LLVMGetValueName2(value, &(size_t){ 0 });
}

void pfx_ir_rename(LLVMValueRef value, const char *name) {
    LLVMSetValueName2(value, name, strlen(name));
}

static bool name_starts_with(LLVMValueRef value, const char *prefix) {
    return strncmp(pfx_ir_name(value), prefix, strlen(prefix)) == 0;
}

bool pfx_ir_is_reserved(LLVMValueRef global) {
    return name_starts_with(global, "llvm.");
}

bool pfx_ir_is_local(LLVMValueRef global) {
    LLVMLinkage linkage = LLVMGetLinkage(global);

    return linkage == LLVMInternalLinkage || linkage == LLVMPrivateLinkage;
}

bool pfx_ir_is_defined_here(LLVMValueRef global) {
    return !LLVMIsDeclaration(global) && LLVMGetLinkage(global) != LLVMAvailableExternallyLinkage;
}

bool pfx_ir_is_code(LLVMValueRef global) {
    return LLVMGetTypeKind(LLVMGlobalGetValueType(global)) == LLVMFunctionTypeKind;
}

bool pfx_ir_is_thread_local(LLVMValueRef global) {
    return LLVMIsAGlobalVariable(global) && LLVMIsThreadLocal(global);
}

bool pfx_ir_is_call(LLVMValueRef instruction) {
    return LLVMIsACallInst(instruction) || LLVMIsAInvokeInst(instruction);
}

bool pfx_ir_calls(LLVMValueRef instruction, const char *name_prefix) {
    return pfx_ir_is_call(instruction) && LLVMIsAFunction(LLVMGetCalledValue(instruction)) &&
           name_starts_with(LLVMGetCalledValue(instruction), name_prefix);
}

bool pfx_ir_has_module_flag(LLVMModuleRef module, const char *name) {
    return LLVMGetModuleFlag(module, name, strlen(name)) != NULL;
}

bool pfx_ir_is_for_lto(LLVMModuleRef module) {
    return pfx_ir_has_module_flag(module, "EnableSplitLTOUnit");
}

static unsigned attribute_kind(const char *name) {
    return LLVMGetEnumAttributeKindForName(name, strlen(name));
}

LLVMAttributeRef pfx_ir_attribute(LLVMContextRef context, const char *name, uint64_t value) {
    return LLVMCreateEnumAttribute(context, attribute_kind(name), value);
}

void pfx_ir_add_attribute(LLVMValueRef function, const char *name, uint64_t value) {
    LLVMContextRef context = LLVMGetTypeContext(LLVMTypeOf(function));

    LLVMAddAttributeAtIndex(function, LLVMAttributeFunctionIndex,
                            pfx_ir_attribute(context, name, value));
}

bool pfx_ir_has_attribute(LLVMValueRef function, const char *name) {
    unsigned kind = attribute_kind(name);

    if (kind)
        return LLVMGetEnumAttributeAtIndex(function, LLVMAttributeFunctionIndex, kind);
    return LLVMGetStringAttributeAtIndex(function, LLVMAttributeFunctionIndex, name, strlen(name));
}

char *pfx_ir_string_attribute(LLVMValueRef function, const char *name) {
    LLVMAttributeRef attribute =
        LLVMGetStringAttributeAtIndex(function, LLVMAttributeFunctionIndex, name, strlen(name));
    unsigned length = 0;
    const char *value = attribute ? LLVMGetStringAttributeValue(attribute, &length) : "";

    return memcpy(pfx_ir_allocate(length + 1, 1), value, length);
}

bool pfx_ir_calls_dynamic_linker(LLVMValueRef instruction) {
    return pfx_ir_calls(instruction, "dlopen") || pfx_ir_calls(instruction, "dlmopen") ||
           pfx_ir_calls(instruction, "dlsym") || pfx_ir_calls(instruction, "dlvsym");
}
