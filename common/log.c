#include "common/log.h"

#include "common/text.h"

#include <errno.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <syslog.h>

static atomic_bool use_syslog;

void rfs_log(const char *format, ...)
{
    char message[1024];
    char escaped[2048];
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    rfs_text_escape(escaped, sizeof(escaped), message);
    if (use_syslog)
        syslog(LOG_NOTICE, "%s", escaped);
    else
        (void)fprintf(stderr, "%s: %s\n", program_invocation_short_name, escaped);
}

void rfs_log_use_syslog(void)
{
    openlog(program_invocation_short_name, LOG_PID, LOG_DAEMON);
    use_syslog = true;
}
