#include "common/log.h"

#include "common/clock.h"
#include "common/text.h"

#include <errno.h>
#include <limits.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <syslog.h>
#include <unistd.h>

#define MAX_LINE_SIZE 2048
#define SPARING_LINES_A_SECOND 16

static atomic_bool use_syslog;

static struct {
    atomic_bool active;
    pthread_mutex_t lock; /* guards the rest */
    void (*sink)(void *context, const char *line);
    void *context;
} redirection = { .lock = PTHREAD_MUTEX_INITIALIZER };

/* A fork cannot wait for the lock, because the sink may need something that the caller holds. */
static void unlock_in_child(void)
{
    pthread_mutex_init(&redirection.lock, NULL);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, unlock_in_child);
}

void rfs_log_redirect(void (*sink)(void *context, const char *line), void *context)
{
    pthread_mutex_lock(&redirection.lock);
    redirection.sink = sink;
    redirection.context = context;
    redirection.active = true;
    pthread_mutex_unlock(&redirection.lock);
}

static void redirect(const char *line)
{
    pthread_mutex_lock(&redirection.lock);
    if (redirection.sink)
        redirection.sink(redirection.context, line);
    pthread_mutex_unlock(&redirection.lock);
}

/* stdio is not used, because a write that hangs would hold a lock that exit() wants. */
void rfs_log_write(const char *line)
{
    char text[MAX_LINE_SIZE + NAME_MAX + sizeof(": \n")];

    if (use_syslog) {
        syslog(LOG_NOTICE, "%s", line);
        return;
    }
    rfs_text_format(text, sizeof(text), "%s: %s\n", program_invocation_short_name, line);
    for (const char *rest = text; *rest;) {
        ssize_t length = write(STDERR_FILENO, rest, strlen(rest));

        if (length <= 0)
            return;
        rest += length;
    }
}

RFS_PRINTF(1, 0) static void log_list(const char *format, va_list arguments)
{
    char message[1024];
    char escaped[MAX_LINE_SIZE];

    (void)vsnprintf(message, sizeof(message), format, arguments);
    rfs_text_escape(escaped, sizeof(escaped), message);
    if (redirection.active)
        redirect(escaped);
    else
        rfs_log_write(escaped);
}

void rfs_log(const char *format, ...)
{
    va_list arguments;

    va_start(arguments, format);
    log_list(format, arguments);
    va_end(arguments);
}

/* Each client has one thread, so a thread's count is a client's. */
void rfs_log_sparingly(const char *format, ...)
{
    static _Thread_local uint64_t since_us;
    static _Thread_local unsigned lines;
    va_list arguments;

    if (rfs_now_us() - since_us >= RFS_SECOND) {
        since_us = rfs_now_us();
        lines = 0;
    }
    if (lines++ == SPARING_LINES_A_SECOND)
        rfs_log("too many servers have news to log this second; the stats show each one's state");
    if (lines > SPARING_LINES_A_SECOND)
        return;
    va_start(arguments, format);
    log_list(format, arguments);
    va_end(arguments);
}

void rfs_log_use_syslog(void)
{
    /* openlog would wait for a syslog call that hangs. */
    if (use_syslog)
        return;
    openlog(program_invocation_short_name, LOG_PID, LOG_DAEMON);
    use_syslog = true;
}
