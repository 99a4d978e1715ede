/* The one error type, shared by logs, counters, the wire and the control socket.
 *
 * A function that takes a `struct rfs_error *` fills it exactly when it fails.
 * Any thread may call these.
 */
#ifndef RFS_COMMON_ERROR_H
#define RFS_COMMON_ERROR_H

#include "common/basics.h"

#include <jansson.h>

/* These numbers cross the wire. */
enum rfs_category {
    RFS_HARDWARE,
    RFS_RESOURCE,
    RFS_RDMA,
    RFS_SESSION,
    RFS_IPC,
    RFS_REQUEST,
    RFS_CAPACITY,
    RFS_SECURITY,
    RFS_NETWORK,
    RFS_IO,
    RFS_INTERNAL,
    RFS_CATEGORY_COUNT
};

struct rfs_error {
    enum rfs_category category;
    int code;         /* a positive errno */
    bool recoverable; /* the same thing may work later, with nobody's help */
    char message[400];
};

/* Fills `error` and returns -code. The category sets `recoverable`; the caller may overrule it. */
int rfs_fail(struct rfs_error *error, enum rfs_category category, int code, const char *format, ...)
    RFS_PRINTF(4, 5);

/* The same, with ": " and the description of `code` after the message. */
int rfs_fail_errno(struct rfs_error *error, enum rfs_category category, int code,
                   const char *format, ...) RFS_PRINTF(4, 5);

int rfs_fail_memory(struct rfs_error *error);

/* Puts the formatted words and ": " in front of the message. Returns -error->code. */
int rfs_error_prefix(struct rfs_error *error, const char *format, ...) RFS_PRINTF(2, 3);

/* Counts the error, keeps it among the recent ones and logs it (at most 50 lines a second). */
void rfs_error_report(const struct rfs_error *error);

/* {"category", "message", "recoverable"}; NULL without memory. */
json_t *rfs_error_json(const struct rfs_error *error);

/* Adds "errors" and "recent_errors", for this whole process, to a stats object. */
void rfs_error_add_stats(json_t *stats);

#endif
