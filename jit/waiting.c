#include "jit/waiting.h"

#include "jit/work.h"

/* Even a system call that returns at once takes as long as a thousand instructions. */
static const double MAX_WORK_PER_WAIT = 100;

/* Buffered calls such as fwrite() are not here, since they seldom reach the kernel. */
static bool waits(const PfxSymbol *callee) {
    static GRegex *names;

    if (!names)
        names = g_regex_new(
            "^(__)?(p?(read|write)v?|(recv|send)(from|to|m?msg)?|sendfile|splice|accept4?|connect|"
            "open(at)?|f(data)?sync|msync|fflush|p?poll|p?select|epoll_p?wait2?|"
            "(u|nano|clock_nano)?sleep|pause|sig(timed)?wait(info)?|wait(pid|id|4)?|"
            "pthread_(join|cond_(timed|clock)?wait)|sem_(timed|clock)?wait|"
            "io_getevents|io_uring_enter)(64)?(_chk)?$",
            G_REGEX_OPTIMIZE, 0, NULL);
    return !callee->function && g_regex_match(names, callee->name, 0, NULL);
}

static double waiting_calls(const PfxFunction *function) {
    double total = 0;

    for (guint i = 0; function->counts && i < function->calls->len; i++) {
        PfxCall call = g_array_index(function->calls, PfxCall, i);

        if (function->counts[call.block] > 0 && waits(call.callee))
            total += function->counts[call.block];
    }
    return total;
}

static bool is_hidden(const PfxFunction *function, void *inlined) {
    return pfx_is_hidden(function, inlined);
}

bool pfx_mostly_waits(const PfxFunction *function, GHashTable *inlined) {
    if (function->value_scale == 0 || !pfx_function_entry(function))
        return false; /* Samples cannot say how often it calls, or it is part of its callers. */
    return pfx_cost_with_callees(function, pfx_own_work, is_hidden, inlined) <
           MAX_WORK_PER_WAIT * pfx_cost_with_callees(function, waiting_calls, is_hidden, inlined);
}
