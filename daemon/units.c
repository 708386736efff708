#include "daemon/units.h"

#include "daemon/session.h"

#include <fts.h>
#include <mntent.h>
#include <unistd.h>

enum { MAX_UNITS_PER_USER = 200 };

typedef struct {
    PfxDaemon *daemon;
    uid_t owner;
    char *name, *program;
    char *cgroup; /* A restart makes it anew, in the same place. */
    uv_timer_t *timer;
    /* Sets of pids. A process is taken in only at first sight, so that later commands stand. */
    GHashTable *members, *earlier_members;
    bool has_followed;
    GError *failure; /* The first. */
} Unit;

typedef void CgroupVisitor(const FTSENT *cgroup, Unit *unit);

static void each_cgroup(const char *root, CgroupVisitor *visit, Unit *unit) {
    FTS *tree =
        fts_open((char *[]){ (char *)root, NULL }, FTS_PHYSICAL | FTS_NOCHDIR | FTS_NOSTAT, NULL);

    if (!tree)
        return;
    for (const FTSENT *entry; (entry = fts_read(tree));)
        if (entry->fts_info == FTS_D)
            visit(entry, unit);
    fts_close(tree);
}

/* Users' units, and those of containers, lie deeper than the system's. */
static void prefer_nearest(const FTSENT *cgroup, Unit *unit) {
    struct stat status;

    if (g_str_equal(cgroup->fts_name, unit->name) && stat(cgroup->fts_path, &status) == 0 &&
        (status.st_uid == 0 || status.st_uid == unit->owner) &&
        (!unit->cgroup || cgroup->fts_pathlen < strlen(unit->cgroup))) {
        g_free(unit->cgroup);
        unit->cgroup = g_strdup(cgroup->fts_path);
    }
}

static void find_cgroup(Unit *unit) {
    FILE *mounts = setmntent("/proc/self/mounts", "re");

    for (const struct mntent *mount; mounts && !unit->cgroup && (mount = getmntent(mounts));)
        if (g_str_equal(mount->mnt_type, "cgroup2"))
            each_cgroup(mount->mnt_dir, prefer_nearest, unit);
    if (mounts)
        endmntent(mounts);
}

static void take_in(Unit *unit, pid_t pid) {
    PfxProcess *process = pfx_follow_process(unit->daemon, pid, unit->owner, 0,
                                             unit->failure ? NULL : &unit->failure);

    if (process && process->owner == unit->owner && !g_str_equal(process->program, unit->program))
        pfx_name_process(process, unit->program, PFX_NAMED_BY_OPERATOR);
    unit->has_followed |= process && process->owner == unit->owner;
}

static void follow_members(const FTSENT *cgroup, Unit *unit) {
    g_autofree char *path = g_build_filename(cgroup->fts_path, "cgroup.procs", NULL), *text = NULL;
    g_auto(GStrv) lines =
        g_strsplit(g_file_get_contents(path, &text, NULL, NULL) ? text : "", "\n", -1);

    for (char **line = lines; *line; line++) {
        pid_t pid = (pid_t)g_ascii_strtoll(*line, NULL, 10);

        if (pid > 0 && pid != getpid() && g_hash_table_add(unit->members, GINT_TO_POINTER(pid)) &&
            !g_hash_table_contains(unit->earlier_members, GINT_TO_POINTER(pid)))
            take_in(unit, pid);
    }
}

static void on_timer(uv_timer_t *timer) {
    Unit *unit = timer->data;

    unit->earlier_members = unit->members;
    unit->members = g_hash_table_new(NULL, NULL);
    each_cgroup(unit->cgroup, follow_members, unit);
    g_clear_pointer(&unit->earlier_members, g_hash_table_unref);
}

void pfx_units_look_now(PfxDaemon *daemon) {
    for (guint i = 0; i < daemon->units->len; i++)
        on_timer(((Unit *)daemon->units->pdata[i])->timer);
}

static void free_unit(Unit *unit) {
    g_clear_pointer(&unit->timer, pfx_handle_close);
    g_hash_table_unref(unit->members);
    g_clear_error(&unit->failure);
    g_free(unit->name);
    g_free(unit->program);
    g_free(unit->cgroup);
    g_free(unit);
}

static char *full_name(const char *name) {
    bool has_type = g_str_has_suffix(name, ".service") || g_str_has_suffix(name, ".scope") ||
                    g_str_has_suffix(name, ".slice");

    return g_strconcat(name, has_type ? "" : ".service", NULL);
}

bool pfx_unfollow_units(PfxDaemon *daemon, const char *program, uid_t caller) {
    guint before = daemon->units->len;

    for (guint i = before; i-- > 0;) {
        const Unit *unit = daemon->units->pdata[i];

        if ((caller == 0 || caller == unit->owner) && g_str_equal(unit->program, program))
            free_unit(g_ptr_array_steal_index(daemon->units, i));
    }
    return daemon->units->len < before;
}

static bool start_following(Unit *unit, GError **error) {
    const GPtrArray *units = unit->daemon->units;
    unsigned followed = 0;

    for (guint i = 0; i < units->len; i++)
        followed += ((Unit *)units->pdata[i])->owner == unit->owner;
    if (followed >= MAX_UNITS_PER_USER)
        return pfx_fail(error, "a user can follow at most %d units", MAX_UNITS_PER_USER);
    find_cgroup(unit);
    if (!unit->cgroup)
        return pfx_fail(error, "no unit named '%s' is running", unit->name);
    unit->timer = pfx_timer_new(unit);
    uv_timer_start(unit->timer, on_timer, PFX_DRAIN_INTERVAL_MS, PFX_DRAIN_INTERVAL_MS);
    on_timer(unit->timer);
    return unit->has_followed || g_hash_table_size(unit->members) == 0 ||
           pfx_fail(error, "%s: %s", unit->name,
                    unit->failure ? unit->failure->message : "another user is profiling it");
}

const char *pfx_follow_unit(PfxDaemon *daemon, const char *name, const char *program, uid_t caller,
                            GError **error) {
    Unit *unit = g_new(Unit, 1);

    *unit = (Unit){ daemon, caller, full_name(name), g_utf8_make_valid(program, -1),
                    .members = g_hash_table_new(NULL, NULL) };
    if (!start_following(unit, error)) {
        free_unit(unit);
        return NULL;
    }
    for (guint i = daemon->units->len; i-- > 0;) {
        const Unit *other = daemon->units->pdata[i];

        if (other->owner == caller && g_strcmp0(other->cgroup, unit->cgroup) == 0)
            free_unit(g_ptr_array_steal_index(daemon->units, i));
    }
    g_ptr_array_add(daemon->units, unit);
    return unit->name;
}
