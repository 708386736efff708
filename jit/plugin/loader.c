/* The file that clang loads. It links no LLVM, so that a clang of another version reads a
 * message from us instead of crashing in the real passes. */
#include <dlfcn.h>
#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct { /* llvm::PassPluginLibraryInfo */
    uint32_t api_version;
    const char *name, *version;
    void (*register_passes)(void *builder);
} PluginInfo;

PluginInfo llvmGetPassPluginInfo(void) {
    void (*get_version)(unsigned *, unsigned *, unsigned *) = dlsym(RTLD_DEFAULT, "LLVMGetVersion");
    unsigned major = 0;
    char path[PATH_MAX];
    Dl_info self;

    if (get_version) /* Absent before LLVM 16. */
        get_version(&major, NULL, NULL);
    if (major != PFX_LLVM_MAJOR) {
        fprintf(stderr, "profix: this plugin needs clang %d; compile with clang-%d or clang++-%d\n",
                PFX_LLVM_MAJOR, PFX_LLVM_MAJOR, PFX_LLVM_MAJOR);
        exit(EXIT_FAILURE);
    }

    static const char anchor;
    dladdr(&anchor, &self);
    const char *slash = strrchr(self.dli_fname, '/');
    snprintf(path, sizeof path, "%.*sprofix-passes.so",
             slash ? (int)(slash + 1 - self.dli_fname) : 0, self.dli_fname);
    void *passes = dlopen(path, RTLD_NOW);
    if (!passes) {
        fprintf(stderr, "profix: %s\n", dlerror());
        exit(EXIT_FAILURE);
    }
    return (PluginInfo){ 1, "profix", PFX_VERSION, dlsym(passes, "pfx_register_passes") };
}
