/* The control socket: one JSON object a line in, one a line out.
 *
 * Threads: the loop's thread only. A connection has one command running at a time.
 */
#ifndef RFS_COMMON_ADMIN_CONTROL_H
#define RFS_COMMON_ADMIN_CONTROL_H

#include "common/error.h"
#include "common/event/loop.h"

#include <sys/un.h>

struct rfs_control;
struct rfs_control_call;

struct rfs_control_command {
    const char *name;
    /* Must answer `call` exactly once, now or later. `request` lasts until then. */
    void (*run)(void *context, struct rfs_control_call *call, json_t *request);
};

/* Listens at `path` with mode 0600, replacing a socket that nobody answers on. Makes its directory
 * if that is missing. `commands` ends with a row without a name. */
int rfs_control_create(struct rfs_loop *loop, const char *path,
                       const struct rfs_control_command *commands, void *context,
                       struct rfs_control **out, struct rfs_error *error);
/* The same; but with no `path` the socket is NAME.sock in rfs_control_directory, and failing to
 * make that one is only logged, leaving *out NULL. */
int rfs_control_start(struct rfs_loop *loop, const char *path, const char *name,
                      const struct rfs_control_command *commands, void *context,
                      struct rfs_control **out, struct rfs_error *error);
/* No command starts after this, but the socket and its connections stay open. */
void rfs_control_stop(struct rfs_control *control);
/* Removes the socket. Calls that are still running may be answered afterwards, to no effect. */
void rfs_control_destroy(struct rfs_control *control);

const char *rfs_control_path(const struct rfs_control *control);

/* Answers with "ok": true and the given fields, which it takes. NULL stands for no memory. */
void rfs_control_reply(struct rfs_control_call *call, json_t *fields);
void rfs_control_refuse(struct rfs_control_call *call, const struct rfs_error *error);

/* Whether the caller has hung up, so that a long command may give up (it must still answer). */
bool rfs_control_abandoned(const struct rfs_control_call *call);

/* The caller's connection, for another process to answer on if this one ends first; or -1. */
int rfs_control_descriptor(const struct rfs_control_call *call);

/* Connects to a control socket; returns a blocking descriptor. */
int rfs_control_connect(const char *path, struct rfs_error *error);

/* Where this user's sockets are by default; made, with mode 0700, if `create`. */
int rfs_control_directory(char *path, size_t size, bool create, struct rfs_error *error);

#endif
