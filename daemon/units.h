/* Follows systemd units: whatever runs in a unit's cgroup is sampled, across its restarts. */
#pragma once

#include "daemon/daemon.h"

/* Returns the unit's full name. Following it again only changes the @program that it is filed
 * under. */
const char *pfx_follow_unit(PfxDaemon *daemon, const char *name, const char *program, uid_t caller,
                            GError **error);

/* Of the units that are filed under @program and that @caller may steer. Returns whether there were
 * any. Their present processes are still sampled. */
bool pfx_unfollow_units(PfxDaemon *daemon, const char *program, uid_t caller);

/* Takes in their new processes at once, so that one that registers itself is already its unit's. */
void pfx_units_look_now(PfxDaemon *daemon);
