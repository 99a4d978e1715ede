/* rdmafsctl: what its commands share.
 *
 * A command returns 0 or -errno. An error of category `request` with code EINVAL is wrong usage.
 */
#ifndef RFS_TOOLS_CTL_CORE_CTL_H
#define RFS_TOOLS_CTL_CORE_CTL_H

#include "common/error.h"

#include <stdio.h>

struct rfs_ctl {
    const char *socket_path; /* -s */
    const char *mountpoint;  /* -m */
    bool json;
    unsigned timeout_seconds; /* for each answer; 0 for a command that may take any time */
    /* Unless it is NULL, this runs each second that an answer takes, and may fail the request. */
    int (*check_progress)(struct rfs_ctl *ctl, struct rfs_error *error);
    FILE *replies; /* the connection, once there is one */
};

/* Which kind of daemon a command goes to, when the user named none. */
enum rfs_daemon_kind { RFS_FOR_MOUNT, RFS_FOR_SERVER, RFS_FOR_EITHER };

/* connection.c. Connects, unless it has already. */
int rfs_ctl_connect(struct rfs_ctl *ctl, enum rfs_daemon_kind daemon_kind, struct rfs_error *error);
void rfs_ctl_disconnect(struct rfs_ctl *ctl);
/* Takes the request, which may be NULL for lack of memory. Returns the reply, or NULL with
 * `error` set. With --json a refusal is printed too. */
json_t *rfs_ctl_ask(struct rfs_ctl *ctl, json_t *request, struct rfs_error *error);
/* Connects to a mount or a server, and sends a command that has no fields and a quick answer. */
json_t *rfs_ctl_query(struct rfs_ctl *ctl, const char *command, struct rfs_error *error);
/* The same for `stats`, with the answer to `activity` under "activity". */
json_t *rfs_ctl_snapshot(struct rfs_ctl *ctl, struct rfs_error *error);
/* Visits the control socket of each daemon of that kind that can be found. For a mount that is dead
 * or hangs, `path` is NULL and `trouble` says so. */
void rfs_ctl_find_all(enum rfs_daemon_kind daemon_kind,
                      void (*visit)(void *context, const char *path, const char *trouble),
                      void *context);
/* One line with --json, else indented. */
void rfs_ctl_print(const struct rfs_ctl *ctl, const json_t *value);

/* walk.c. Visits each regular file at or under the paths, following symlinks, until one fails. */
typedef int rfs_file_visitor(void *context, const char *path, uint64_t size,
                             struct rfs_error *error);
int rfs_ctl_walk(char *const *paths, int count, rfs_file_visitor *visit, void *context,
                 struct rfs_error *error);
/* The same for one path. Without `follows_links`, symlinks below it are left out. */
int rfs_ctl_walk_tree(char *path, bool follows_links, rfs_file_visitor *visit, void *context,
                      struct rfs_error *error);

/* node.c. Connects to the mount that `path` is on, if it is on one and the user named none. */
int rfs_ctl_connect_for(struct rfs_ctl *ctl, const char *path, struct rfs_error *error);
bool rfs_ctl_is_on_mount(const char *path);
/* As rfs_ctl_ask, with the node of a path on the mount added to the request. */
json_t *rfs_ctl_ask_about(struct rfs_ctl *ctl, json_t *request, const char *path,
                          struct rfs_error *error);

typedef int rfs_ctl_command(struct rfs_ctl *ctl, int count, char **arguments,
                            struct rfs_error *error);

/* commands.c */
rfs_ctl_command rfs_ctl_stats;
rfs_ctl_command rfs_ctl_fault;
rfs_ctl_command rfs_ctl_upgrade;
rfs_ctl_command rfs_ctl_prepare;
rfs_ctl_command rfs_ctl_keygen;

/* bench.c and get.c, which need no mount. */
rfs_ctl_command rfs_ctl_bench;
rfs_ctl_command rfs_ctl_get;

/* publish/ */
rfs_ctl_command rfs_ctl_publish;
rfs_ctl_command rfs_ctl_rollback;
rfs_ctl_command rfs_ctl_revisions;

/* sync/command.c and compare/diff.c, which need no mount either. */
rfs_ctl_command rfs_ctl_sync;
rfs_ctl_command rfs_ctl_diff;

/* reload.c and drain.c */
rfs_ctl_command rfs_ctl_reload;
rfs_ctl_command rfs_ctl_drain;

/* status.c */
rfs_ctl_command rfs_ctl_status;
struct rfs_short_text {
    char text[160];
};
/* "verbs mlx5_0 > 10.0.0.1:7471", for a link as stats have it. */
struct rfs_short_text rfs_ctl_rail_text(const json_t *link);
/* The "Resident" line of a mount's stats; nothing if it was not asked to have resident files. */
void rfs_ctl_print_resident(const json_t *stats);
/* "python3 (pid 4242)", for anything with a "process" and a "pid". */
struct rfs_short_text rfs_ctl_reader_text(const json_t *reader);
/* The place of a client's key among its server's, or "-". */
const char *rfs_ctl_key_text(const json_t *client);

/* top.c and doctor.c */
rfs_ctl_command rfs_ctl_top;
rfs_ctl_command rfs_ctl_doctor;

/* warm.c and cache.c */
rfs_ctl_command rfs_ctl_warm;
rfs_ctl_command rfs_ctl_cache;

#endif
