#include "libclient/measure.h"
#include "libclient/patch.h"

#include <errno.h>
#include <string.h>

static int keep(const Pfx__Keep *command) {
    PfxModule *module = pfx_module_find(command->module);
    const PfxImage *image = pfx_image_find(command->image);

    if (!module || (command->image && (!image || image->module != module)))
        return -ESTALE;
    int result = pfx_patch_keep(module, image);
    if (result == 0 && image)
        pfx_log("keeping %zu new functions", image->entry_count);
    else if (result == 0)
        pfx_log("back to the original code");
    return result;
}

static int run(const Pfx__Envelope *command, const PfxFds *fds, Pfx__Outcome *outcome) {
    if (command->version != PFX_PROTOCOL_VERSION)
        return -EPROTONOSUPPORT;
    switch (command->body_case) {
    case PFX__ENVELOPE__BODY_RESERVE:
        return pfx_image_reserve(command->reserve, outcome);
    case PFX__ENVELOPE__BODY_IMAGE:
        if (!command->image->rescued &&
            !(command->image->has_quiet_text ? pfx_settings.allows_counting
                                             : pfx_settings.allows_optimised))
            return -EPERM;
        return pfx_image_load(command->image, fds, outcome);
    case PFX__ENVELOPE__BODY_BURST:
        return pfx_run_burst(command->burst, outcome);
    case PFX__ENVELOPE__BODY_TRIAL:
        return pfx_run_trial(command->trial, outcome);
    case PFX__ENVELOPE__BODY_PROBE:
        return pfx_run_probe(command->probe, outcome);
    case PFX__ENVELOPE__BODY_KEEP:
        return keep(command->keep);
    default:
        return -EOPNOTSUPP;
    }
}

Pfx__Outcome *pfx_obey(const Pfx__Envelope *command, const PfxFds *fds) {
    Pfx__Outcome *outcome = pfx_new_message(&pfx__outcome__descriptor);

    if (!outcome)
        return NULL;
    pfx_patch_lock();
    int result = run(command, fds, outcome);
    pfx_patch_unlock();
    if (result < 0 && !*outcome->error)
        pfx_outcome_fail(outcome, result, "%s",
                         result == -ESTALE ? "the library was unloaded" : strerrordesc_np(-result));
    if (result < 0)
        pfx_log("%s", outcome->error);
    outcome->is_stale = result == -ESTALE;
    outcome->marks_progress = pfx_progress > 0;
    return outcome;
}
