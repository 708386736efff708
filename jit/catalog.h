/* What the plugin's records say about one binary: its modules, its symbols as the linker resolved
 * them, and a graph for each function. */
#pragma once

#include "jit/ir.h"
#include "jit/records.h"
#include "profile/graph.h"

typedef struct PfxFunction PfxFunction;

typedef struct {
    char *name;                     /* Unique in the binary. */
    uint64_t slots[PFX_SLOT_KINDS]; /* Link addresses, or 0. */
    PfxFunction *function;          /* Its body, if a module has one. */
    bool is_library_function;       /* The dynamic linker knows it by name. */
    bool has_effects;               /* A function whose calls the optimiser must keep. */
    bool is_emitted;                /* A module both defines it and has a slot for it. */
    bool is_constant;               /* A module has its initialiser. */
    bool copies_are_equal;          /* Whichever definition is used, it means the same. */
    bool is_interposed;             /* The process uses another binary's definition. */
    bool is_opaque;                 /* New code may assume nothing about its contents or effects. */
} PfxSymbol;

typedef struct {
    const void *compressed;
    size_t compressed_size;
    uint32_t number;
    GPtrArray *symbols; /* By symbol number; NULL for reserved ones. */
} PfxModule;

typedef struct {
    uint32_t block;
    PfxSymbol *callee;
} PfxCall;

struct PfxFunction {
    uint64_t id; /* Module number << 32 | symbol number. */
    PfxModule *module;
    PfxSymbol *symbol;
    uint64_t body;  /* Link address of its code, or 0. */
    uint64_t entry; /* The same, if that can be patched. */
    bool is_weak;
    char *source_name; /* As debug information has it. */
    PfxGraph *graph;
    GArray *calls;       /* PfxCall, the direct ones. */
    GPtrArray *needs;    /* The PfxSymbols in its code that the binary has no address for. */
    const char *blocker; /* Why it must not be recompiled, or NULL. */
    bool is_pure;        /* Calls of it may be merged or dropped. */

    /* Evidence and what is made of it; NULL where there is none. */
    PfxBlockSamples *samples;
    double samples_in_counted_callers; /* Inlined where bursts do enter, so that they saw it too. */
    const Pfx__FunctionCounts *bursts;
    double *counts;     /* Each block, then each select's true side. */
    double value_scale; /* From the counts in @bursts to those in @counts; 0 if unused. */
    bool is_hot;        /* Sampled inside a hot symbol. */
};

/* A place in a function's IR. Places with the same source location form a list. */
typedef struct PfxPlace {
    uint64_t location;
    PfxFunction *function;
    uint32_t block;
    struct PfxPlace *next;
} PfxPlace;

typedef struct {
    uint64_t pointer, body;
} PfxBinding;

typedef struct {
    const PfxBinary *binary;
    GPtrArray *modules, *symbols, *functions;
    GPtrArray *dead_functions; /* Not among the functions. */
    GArray *bindings;          /* PfxBinding: what a process must confirm before it takes code. */
    bool has_interposed, libc_is_overridden;
    GHashTable *function_by_id, *symbol_by_name, *symbol_by_address;
    GHashTable *places; /* From a location's hash to its first PfxPlace. */
    uint64_t register_frame;
} PfxCatalog;

/* The catalog points into @binary. @request, which may be NULL, says what is interposed. */
PfxCatalog *pfx_catalog_read(PfxBinary *binary, const Pfx__Compile *request, GError **error);
void pfx_catalog_free(PfxCatalog *catalog);
G_DEFINE_AUTOPTR_CLEANUP_FUNC(PfxCatalog, pfx_catalog_free)

uint64_t pfx_function_entry(const PfxFunction *function); /* Where to patch it, or 0. */
bool pfx_symbol_has_address(const PfxSymbol *symbol);
PfxFunction *pfx_catalog_function_at(const PfxCatalog *catalog, uint64_t address);
