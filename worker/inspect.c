/* Tells the daemon what a binary offers, and what it lacks. */
#include "worker/jobs.h"
#include "worker/subject.h"

#include <llvm-c/TargetMachine.h>

bool pfx_job_inspect(int file, int debug_file, Pfx__Result *result, GError **error) {
    g_autoptr(PfxBinary) binary = pfx_binary_open(file, error);

    if (!binary)
        return false;
    Pfx__Inspection *inspection = result->inspection =
        pfx_message_new(&pfx__inspection__descriptor);
    g_autofree char *cpu = LLVMGetHostCPUName(), *features = LLVMGetHostCPUFeatures();
    g_autoptr(GError) lack = NULL;

    inspection->cpu = g_strjoin(" ", cpu, features, NULL);
    inspection->has_records = pfx_has_records(binary);
    inspection->debug_link = g_strdup(pfx_binary_debug_link(binary));
    inspection->build_id = pfx_binary_build_id(binary);
    inspection->text_offset = pfx_binary_text_offset(binary);
    if (debug_file < 0 || pfx_binary_add_debug_file(binary, debug_file, &lack))
        pfx_check_profilable(binary, &lack);
    inspection->needs_debug_file =
        inspection->has_records ? lack != NULL : pfx_binary_is_stripped(binary);
    if (lack) {
        inspection->lack = g_strdup(lack->message);
        return true;
    }
    const GArray *functions = pfx_binary_functions(binary);
    for (guint i = 0; i < functions->len; i++) {
        const PfxElfSymbol *function = &g_array_index(functions, PfxElfSymbol, i);
        Pfx__Symbol *symbol = pfx_message_new(&pfx__symbol__descriptor);

        symbol->offset = function->offset;
        symbol->size = function->size;
        PFX_APPEND(result->inspection, symbols, symbol);
    }
    return true;
}
