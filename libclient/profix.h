/* libprofixclient. Linking it is enough: the program registers for sampling under its file name,
 * and carries on as usual when no daemon answers. Every call here is optional and thread-safe.
 *
 * Those that return int give 0 or a negative errno value, and leave errno alone. They give -EPERM
 * under PROFIX_DISABLE=1 and in set-user-ID programs, where the library does nothing. A missing
 * daemon is not an error. */
#ifndef PROFIX_H
#define PROFIX_H

#ifdef __cplusplus
extern "C" {
#endif

/* Files this process's profile under @name, of 1 to 255 bytes. PROFIX_NAME overrides it. */
int profix_register(const char *name);

/* Consents to counting copies and optimised code, as PROFIX_JIT=1 does. Starts one thread. */
int profix_accept_code(void);

/* Marks the end of one piece of work, such as a request. Trials then compare CPU time per piece.
 * It is one atomic increment, and safe in a signal handler. */
void profix_progress(void);

/* Stops sampling, bursts and trials until profix_resume(). Code that was kept stays in use. */
int profix_pause(void);
int profix_resume(void);

/* Sends the library's messages to @callback, on a thread of their own; NULL stops them.
 * The library prints nothing by itself. */
typedef void profix_log_callback(const char *message, void *data);
int profix_set_log(profix_log_callback *callback, void *data);

#ifdef __cplusplus
}
#endif

#endif
