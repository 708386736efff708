#include "daemon/log.h"

#include "common/common.h"

#include <poll.h>
#include <unistd.h>

enum { MAX_LINE = 2000 }; /* A pipe that is writable has room for this. */

void pfx_daemon_log(const char *format, ...) {
    va_list arguments;

    va_start(arguments, format);
    g_autofree char *line = g_strdup_vprintf(format, arguments);
    va_end(arguments);
    g_autofree char *printable = pfx_printable(line);

    if (poll(&(struct pollfd){ STDERR_FILENO, POLLOUT, 0 }, 1, 0) > 0)
        fprintf(stderr, "profixd: %.*s\n", MAX_LINE, printable);
}
