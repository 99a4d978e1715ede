/* One line a message, to standard error or to syslog. Any thread may log. */
#ifndef RFS_COMMON_LOG_H
#define RFS_COMMON_LOG_H

#include "common/basics.h"

/* Escapes the message as rfs_text_escape does. */
void rfs_log(const char *format, ...) RFS_PRINTF(1, 2);
/* For a message that may come for each of hundreds of servers at once. Such messages together get a
 * few lines a second, and then one that says that more were left out. */
void rfs_log_sparingly(const char *format, ...) RFS_PRINTF(1, 2);

/* Sends later messages to syslog, for a process that has left its terminal. */
void rfs_log_use_syslog(void);

/* Sends later messages to `sink`, one at a time, or nowhere if it is NULL. */
void rfs_log_redirect(void (*sink)(void *context, const char *line), void *context);
/* For a sink: writes its line where it would have gone without one. */
void rfs_log_write(const char *line);

#endif
