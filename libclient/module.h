/* The executable and the libraries that have taken code. A library can be unloaded at any moment,
 * so its memory is touched only while it is held. */
#pragma once

#include "libclient/client.h"

#include <link.h>

typedef struct PfxImage PfxImage;

/* A patchable entry, and where it should jump; 0 leaves it running the original code. */
typedef struct {
    uintptr_t site, target;
} PfxRoute;

typedef struct PfxModule {
    struct PfxModule *older;
    uintptr_t address; /* By which the daemon knows it. */
    struct dl_phdr_info object;
    bool is_unloaded;

    /* A site with the aim that we last gave it. A library that was loaded again lacks that. */
    PfxRoute witness;

    uint8_t *reserved; /* For its next image. */
    size_t reserved_size;
    PfxRoute *sites; /* Sorted. */
    size_t site_count;
    const PfxImage *kept;
} PfxModule;

PfxModule *pfx_module_find(uintptr_t address); /* The latest that was opened there, or NULL. */

/* The module that is at @address now. One of @entries, by link address, must be patchable. */
int pfx_module_open(uintptr_t address, const uint64_t *entries, size_t count, PfxModule **module);

/* Runs @action, which must not call the dynamic linker. Returns -ESTALE if the module has gone. */
typedef int PfxModuleAction(PfxModule *module, void *data);
int pfx_module_hold(PfxModule *module, PfxModuleAction *action, void *data);

/* While it is held: @size bytes at a link address, if a segment with @flags has them. */
void *pfx_module_bytes(const PfxModule *module, uint64_t address, size_t size, unsigned flags);

/* While it is held: the site of the function at a link address, if nobody has patched it. */
uintptr_t pfx_module_site(const PfxModule *module, uint64_t function);
PfxRoute *pfx_module_known_site(const PfxModule *module, uintptr_t site);

/* While it is held: replaces the reservation by one that direct jumps reach from all of it. */
int pfx_module_reserve(PfxModule *module, size_t size);
