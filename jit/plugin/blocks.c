/* A function's block has slots for the function and for what its optimised code refers to. So a
 * block keeps nothing alive that the function does not. A constant that holds addresses has a block
 * too, since new code may fold a load from it. */
#include "jit/plugin/blocks.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct Global {
    LLVMValueRef value;
    const PfxSurvivor *survivor; /* NULL unless it can have slots. */
    size_t last_walk;
    bool is_reached_by_code, has_targets;
    LLVMValueRef targets[PFX_SLOT_KINDS];
    struct Global **references; /* What its block is about; ends with NULL. */
    LLVMValueRef block;
} Global;

typedef struct {
    LLVMModuleRef module;
    LLVMContextRef context;
    PfxRecordKey key;
    const PfxSurvivor *survivors;
    Global *globals; /* Sorted by value. */
    size_t global_count, sections;
    LLVMValueRef root;

    size_t walk, found_count;
    Global **found; /* By the current walk, each once. */
} Writer;

static int compare_globals(const void *left, const void *right) {
    uintptr_t a = (uintptr_t)((const Global *)left)->value;
    uintptr_t b = (uintptr_t)((const Global *)right)->value;

    return (a > b) - (a < b);
}

static Global *find_global(const Writer *writer, LLVMValueRef value) {
    return bsearch(&(Global){ .value = value }, writer->globals, writer->global_count,
                   sizeof(Global), compare_globals);
}

static void start_walk(Writer *writer) {
    writer->walk++;
    writer->found_count = 0;
}

static void walk_constant(Writer *writer, LLVMValueRef constant) {
    if (LLVMIsAGlobalValue(constant)) {
        Global *global = find_global(writer, constant);

        if (global && global->last_walk != writer->walk) {
            global->last_walk = writer->walk;
            writer->found[writer->found_count++] = global;
        }
    } else if (LLVMIsAConstant(constant) && !LLVMIsABlockAddress(constant)) {
        for (int i = 0; i < LLVMGetNumOperands(constant); i++)
            walk_constant(writer, LLVMGetOperand(constant, i));
    }
}

static void walk_function(Writer *writer, LLVMValueRef function) {
    walk_constant(writer, function);
    if (LLVMHasPersonalityFn(function))
        walk_constant(writer, LLVMGetPersonalityFn(function));
    PFX_EACH_BLOCK(block, function)
        PFX_EACH_INSTRUCTION(instruction, block)
            for (int i = 0; i < LLVMGetNumOperands(instruction); i++)
                walk_constant(writer, LLVMGetOperand(instruction, i));
}

static Global **copy_found(const Writer *writer) {
    Global **copy = pfx_ir_allocate(writer->found_count + 1, sizeof(Global *));

    return memcpy(copy, writer->found, writer->found_count * sizeof(Global *));
}

/* A comdat that is never merged is the one way to get a section for a single global. */
static LLVMValueRef isolate(Writer *writer, LLVMValueRef global) {
    char name[64];

    snprintf(name, sizeof name, "profix.%08" PRIx32 "%08" PRIx32 ".%zu", writer->key.words[0],
             writer->key.words[1], writer->sections++);
    LLVMComdatRef comdat = LLVMGetOrInsertComdat(writer->module, name);
    LLVMSetComdatSelectionKind(comdat, LLVMNoDeduplicateComdatSelectionKind);
    LLVMSetComdat(global, comdat);
    LLVMSetLinkage(global, LLVMPrivateLinkage);
    return global;
}

static LLVMValueRef add_pointer_to(Writer *writer, LLVMValueRef global) {
    LLVMValueRef pointer = LLVMAddGlobal(writer->module, LLVMTypeOf(global), "profix.pointer");

    LLVMSetGlobalConstant(pointer, true);
    LLVMSetInitializer(pointer, global);
    return isolate(writer, pointer);
}

/* Only the static linker can relocate thread-local accesses, so new code calls this instead. */
static LLVMValueRef add_accessor(Writer *writer, LLVMValueRef variable) {
    static const char name[] = "llvm.threadlocal.address";
    LLVMTypeRef pointer = LLVMTypeOf(variable);
    LLVMValueRef address = LLVMGetIntrinsicDeclaration(
        writer->module, LLVMLookupIntrinsicID(name, strlen(name)), &pointer, 1);
    LLVMValueRef accessor = LLVMAddFunction(writer->module, "profix.accessor",
                                            LLVMFunctionType(pointer, NULL, 0, false));
    LLVMBuilderRef builder = LLVMCreateBuilderInContext(writer->context);

    LLVMPositionBuilderAtEnd(builder, LLVMAppendBasicBlockInContext(writer->context, accessor, ""));
    LLVMBuildRet(builder, LLVMBuildCall2(builder, LLVMGlobalGetValueType(address), address,
                                         &variable, 1, ""));
    LLVMDisposeBuilder(builder);
    return isolate(writer, accessor);
}

static bool is_exported_by_library(LLVMValueRef global) {
    LLVMModuleRef module = LLVMGetGlobalParent(global);

    return pfx_ir_has_module_flag(module, "PIC Level") &&
           !pfx_ir_has_module_flag(module, "PIE Level") && !pfx_ir_is_local(global) &&
           LLVMGetVisibility(global) != LLVMHiddenVisibility;
}

static bool is_strong_definition(LLVMValueRef global) {
    return LLVMGetLinkage(global) == LLVMExternalLinkage && !LLVMIsDeclaration(global);
}

static bool binds_at_link_time(LLVMValueRef global) {
    if (LLVMGetLinkage(global) == LLVMExternalWeakLinkage || LLVMIsAGlobalIFunc(global))
        return false;
    return pfx_ir_is_local(global) || LLVMGetVisibility(global) == LLVMHiddenVisibility ||
           (pfx_llvm_is_dso_local(global) && !is_exported_by_library(global) &&
            pfx_ir_is_defined_here(global));
}

/* With -fno-semantic-interposition or protected visibility, a library's code goes straight to its
 * own definition. Linkers let data do that only under a local name. */
static LLVMValueRef as_code_sees_it(const Writer *writer, LLVMValueRef global) {
    if (!is_exported_by_library(global) || !pfx_llvm_is_dso_local(global) ||
        !is_strong_definition(global) || LLVMIsAGlobalIFunc(global))
        return global;
    LLVMValueRef alias =
        LLVMAddAlias2(writer->module, LLVMGlobalGetValueType(global), 0, global, "profix.local");
    LLVMSetLinkage(alias, LLVMPrivateLinkage);
    return alias;
}

static void choose_targets(Writer *writer, Global *global) {
    LLVMValueRef value = global->value, *targets = global->targets;

    global->has_targets = true;
    if (pfx_ir_is_thread_local(value)) {
        targets[PFX_SLOT_ACCESSOR] = add_accessor(writer, value);
        return;
    }
    if (LLVMIsAGlobalAlias(value) && !pfx_ir_is_code(value))
        return;
    /* A pointer to a function that is only called would bind it eagerly. A library's own function
     * needs one all the same, to show whether another was put in its place. */
    bool needs_address = !LLVMIsAFunction(value) || pfx_llvm_is_address_taken(value) ||
                         (is_exported_by_library(value) && is_strong_definition(value));

    /* Calls are the same either way. But without PIC, a slot for a function that seems local would
     * make its PLT entry its address in the whole process. */
    if (!needs_address && LLVMIsDeclaration(value) &&
        LLVMGetVisibility(value) == LLVMDefaultVisibility)
        pfx_llvm_set_dso_local(value, false);
    value = as_code_sees_it(writer, value);
    if (pfx_ir_is_code(value) && !LLVMIsAGlobalIFunc(value) &&
        LLVMGetLinkage(value) != LLVMExternalWeakLinkage)
        targets[PFX_SLOT_CALL] = pfx_llvm_dso_local_equivalent(value);
    if (targets[PFX_SLOT_CALL] && !needs_address)
        return;
    if (binds_at_link_time(value))
        targets[PFX_SLOT_ADDRESS] = value;
    else
        targets[PFX_SLOT_POINTER] = add_pointer_to(writer, value);
}

/* A slot must not point into a comdat group that the linker may drop. */
static bool can_have_slots(LLVMValueRef global) {
    return !pfx_ir_is_reserved(global) &&
           !(LLVMIsAGlobalObject(global) && pfx_ir_is_local(global) && LLVMGetComdat(global)) &&
           LLVMGetPointerAddressSpace(LLVMTypeOf(global)) == 0;
}

static bool is_table(const Global *global) {
    return global->references && LLVMIsAGlobalVariable(global->value);
}

static size_t count_slots(Writer *writer, Global **references) {
    size_t count = 0;

    for (; *references; references++) {
        Global *global = *references;

        if (global->survivor && !global->has_targets)
            choose_targets(writer, global);
        for (int kind = 0; kind < PFX_SLOT_KINDS; kind++)
            count += global->targets[kind] != NULL;
        count += is_table(global);
    }
    return count;
}

static LLVMValueRef declare_block(Writer *writer, size_t size) {
    LLVMTypeRef word = LLVMInt32TypeInContext(writer->context);
    LLVMValueRef block = LLVMAddGlobal(
        writer->module, LLVMArrayType2(word, (sizeof(PfxBlockHeader) + size) / sizeof(uint32_t)),
        "profix.block");

    LLVMSetGlobalConstant(block, true);
    LLVMSetAlignment(block, sizeof(uint32_t));
    pfx_llvm_suggest_section(block, PFX_BLOCK_SECTION);
    return isolate(writer, block);
}

typedef struct {
    LLVMValueRef block, *words;
    size_t count;
} Contents;

static void add_word(Contents *contents, uint64_t word) {
    LLVMTypeRef type = LLVMGetElementType(LLVMGlobalGetValueType(contents->block));

    contents->words[contents->count++] = LLVMConstInt(type, word, false);
}

static void add_offset(Contents *contents, LLVMValueRef target) {
    LLVMContextRef context = LLVMGetTypeContext(LLVMTypeOf(target));
    LLVMTypeRef wide = LLVMInt64TypeInContext(context);
    LLVMValueRef distance =
        LLVMConstSub(LLVMConstPtrToInt(target, wide), LLVMConstPtrToInt(contents->block, wide));

    contents->words[contents->count++] = LLVMConstTrunc(distance, LLVMInt32TypeInContext(context));
}

static void add_slot(Contents *contents, size_t symbol, PfxSlotKind kind, LLVMValueRef target) {
    add_word(contents, symbol << PFX_SLOT_KIND_BITS | kind);
    add_offset(contents, target);
}

/* With -static-libgcc the program unwinds with its own copy, which must hear of new code too. */
static LLVMValueRef add_pointer_to_unwinder(Writer *writer) {
    static const char name[] = "__register_frame_info";
    LLVMValueRef function = LLVMGetNamedFunction(writer->module, name);

    if (!function) {
        function = LLVMAddFunction(
            writer->module, name,
            LLVMFunctionType(LLVMVoidTypeInContext(writer->context), NULL, 0, false));
        LLVMSetLinkage(function, LLVMExternalWeakLinkage);
    }
    return add_pointer_to(writer, function);
}

static void fill_block(Writer *writer, LLVMValueRef block, Global **references) {
    LLVMTypeRef type = LLVMGlobalGetValueType(block);
    Contents contents = { block, pfx_ir_allocate(LLVMGetArrayLength2(type), sizeof(LLVMValueRef)),
                          0 };

    add_word(&contents, count_slots(writer, references) + (block == writer->root));
    if (block == writer->root) {
        add_word(&contents, 0);
        add_word(&contents, writer->key.words[0]);
        add_word(&contents, writer->key.words[1]);
        add_slot(&contents, 0, PFX_SLOT_UNWINDER, add_pointer_to_unwinder(writer));
    } else {
        add_offset(&contents, writer->root);
    }
    for (; *references; references++) {
        const Global *global = *references;

        for (int kind = 0; kind < PFX_SLOT_KINDS; kind++)
            if (global->targets[kind])
                add_slot(&contents, global->survivor - writer->survivors, kind,
                         global->targets[kind]);
        if (is_table(global))
            add_slot(&contents, 0, PFX_SLOT_BLOCK, global->block);
    }
    LLVMSetInitializer(block,
                       LLVMConstArray2(LLVMGetElementType(type), contents.words, contents.count));
    free(contents.words);
}

/* A relocation that changes no byte. If LTO inlines the function, it moves along. */
static void refer_to_block(const Writer *writer, LLVMValueRef function, LLVMValueRef block) {
    enum { ONLY_INACCESSIBLE_MEMORY = 0xc };
    static const char code[] = ".reloc ., BFD_RELOC_NONE, ${0:c}", constraints[] = "i";
    LLVMTypeRef pointer = LLVMTypeOf(block);
    LLVMTypeRef type = LLVMFunctionType(LLVMVoidTypeInContext(writer->context), &pointer, 1, false);
    LLVMValueRef assembly =
        LLVMGetInlineAsm(type, code, strlen(code), constraints, strlen(constraints), true, false,
                         LLVMInlineAsmDialectATT, false);
    LLVMBuilderRef builder = LLVMCreateBuilderInContext(writer->context);
    LLVMAttributeRef attributes[] = {
        pfx_ir_attribute(writer->context, "memory", ONLY_INACCESSIBLE_MEMORY),
        pfx_ir_attribute(writer->context, "nounwind", 0),
        pfx_ir_attribute(writer->context, "willreturn", 0),
    };

    LLVMPositionBuilderBefore(builder, LLVMGetFirstInstruction(LLVMGetEntryBasicBlock(function)));
    LLVMValueRef call = LLVMBuildCall2(builder, type, assembly, &block, 1, "");
    for (size_t i = 0; i < sizeof attributes / sizeof(LLVMAttributeRef); i++)
        LLVMAddCallSiteAttribute(call, LLVMAttributeFunctionIndex, attributes[i]);
    LLVMDisposeBuilder(builder);
}

static void find_references(Writer *writer, Global *global) {
    LLVMValueRef value = global->value;

    if (!pfx_ir_is_defined_here(value) || pfx_ir_is_reserved(value))
        return;
    start_walk(writer);
    if (LLVMIsAFunction(value) && !pfx_ir_has_attribute(value, "naked"))
        walk_function(writer, value);
    else if (LLVMIsAGlobalVariable(value) && LLVMIsGlobalConstant(value))
        walk_constant(writer, LLVMGetInitializer(value));
    if (writer->found_count > 0)
        global->references = copy_found(writer);
}

static void mark_what_code_reaches(Writer *writer) {
    start_walk(writer);
    PFX_EACH_FUNCTION(function, writer->module)
        walk_constant(writer, function);
    for (size_t i = 0; i < writer->found_count; i++) {
        writer->found[i]->is_reached_by_code = true;
        for (Global **at = writer->found[i]->references; at && *at; at++)
            walk_constant(writer, (*at)->value);
    }
}

static bool leads_only_to_own_data(Writer *writer, LLVMValueRef variable) {
    start_walk(writer);
    walk_constant(writer, variable);
    for (size_t i = 0; i < writer->found_count; i++) {
        LLVMValueRef value = writer->found[i]->value;

        if (!LLVMIsAGlobalVariable(value) || !pfx_ir_is_defined_here(value))
            return false;
        walk_constant(writer, LLVMGetInitializer(value));
    }
    return true;
}

/* New code may still make an access that the optimiser found needless. The root keeps such
 * variables, unless that would keep code alive or need another symbol. */
static Global **find_forgotten_variables(Writer *writer, Global **candidates) {
    Global **forgotten = pfx_ir_allocate(writer->global_count + 1, sizeof(Global *));
    size_t count = 0;

    for (; *candidates; candidates++) {
        Global *global = *candidates;

        if (global->survivor && global->survivor->is_shared_data && !global->is_reached_by_code &&
            leads_only_to_own_data(writer, global->value))
            forgotten[count++] = global;
    }
    return forgotten;
}

void pfx_add_blocks(LLVMModuleRef module, PfxRecordKey key, const PfxSurvivor *survivors,
                    size_t count) {
    size_t total;
    LLVMValueRef *values = pfx_ir_symbols(module, &total);
    Global **in_order = pfx_ir_allocate(total + 1, sizeof(Global *));
    Writer writer = { module,
                      LLVMGetModuleContext(module),
                      key,
                      survivors,
                      pfx_ir_allocate(total, sizeof(Global)),
                      total,
                      .found = pfx_ir_allocate(total, sizeof(Global *)) };

    for (size_t i = 0; i < total; i++)
        writer.globals[i].value = values[i];
    qsort(writer.globals, total, sizeof(Global), compare_globals);
    for (size_t i = 0; i < total; i++) /* Addresses must not decide the output's order. */
        in_order[i] = find_global(&writer, values[i]);
    for (size_t i = 0; i < count; i++)
        if (survivors[i].global && can_have_slots(survivors[i].global))
            find_global(&writer, survivors[i].global)->survivor = &survivors[i];

    for (Global **at = in_order; *at; at++)
        find_references(&writer, *at);
    mark_what_code_reaches(&writer);
    Global **forgotten = find_forgotten_variables(&writer, in_order);
    writer.root = declare_block(&writer, sizeof key + (count_slots(&writer, forgotten) + 1) *
                                                          sizeof(PfxSlot));
    for (Global **at = in_order; *at; at++)
        if ((*at)->references)
            (*at)->block =
                declare_block(&writer, count_slots(&writer, (*at)->references) * sizeof(PfxSlot));

    fill_block(&writer, writer.root, forgotten);
    for (Global **at = in_order; *at; at++) {
        if (!(*at)->references)
            continue;
        fill_block(&writer, (*at)->block, (*at)->references);
        if (LLVMIsAFunction((*at)->value))
            refer_to_block(&writer, (*at)->value, (*at)->block);
    }

    for (size_t i = 0; i < total; i++)
        free(writer.globals[i].references);
    free(forgotten);
    free(writer.found);
    free(writer.globals);
    free(in_order);
    free(values);
}
