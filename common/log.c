#include "common/log.h"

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

void rfs_log(const char *format, ...)
{
    char message[1024];
    char escaped[MAX_LINE_SIZE];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    rfs_text_escape(escaped, sizeof(escaped), message);
    if (redirection.active)
        redirect(escaped);
    else
        rfs_log_write(escaped);
}

void rfs_log_use_syslog(void)
{
    /* openlog would wait for a syslog call that hangs. */
    if (use_syslog)
        return;
    openlog(program_invocation_short_name, LOG_PID, LOG_DAEMON);
    use_syslog = true;
}
