/* The client: names and file data from a set of replica servers, with no FUSE in it.
 *
 * Threads: everything under fs/client belongs to the loop's thread. Links have threads of their
 * own, and a finished read's bytes may be used from any thread until it is released.
 */
#ifndef RFS_FS_CLIENT_CLIENT_H
#define RFS_FS_CLIENT_CLIENT_H

#include "fs/client/core/account.h"
#include "fs/client/io/buffer.h"
#include "fs/client/names/node.h"
#include "fs/client/prefetch/models.h"
#include "fs/client/replica/replica.h"

/* Is told of what a successor would have to know, before any reader gets bytes that rest on it. */
struct rfs_client_observer {
    void (*node_disowned)(struct rfs_client_observer *observer, const struct rfs_node *node);
    /* Its origin, its digest or its proven sources may have changed. */
    void (*file_changed)(struct rfs_client_observer *observer, const struct rfs_file *file);
    void (*extent_fixed)(struct rfs_client_observer *observer, const struct rfs_extent *extent);
    void (*session_joined)(struct rfs_client_observer *observer, const struct rfs_session *session);
};

struct rfs_client {
    struct rfs_loop *loop;
    const struct rfs_client_settings *settings;
    struct rfs_network network;
    struct rfs_replicas replicas;
    struct rfs_nodes nodes;
    struct rfs_buffers buffers;
    struct rfs_models models;
    struct rfs_caching *caching;          /* NULL without a disk cache */
    struct rfs_client_observer *observer; /* or NULL */
    bool stopping;

    /* query.c */
    struct rfs_list waiting_queries;
    struct rfs_timer query_timer;
    struct rfs_space last_space;

    /* file.c and source.c */
    struct rfs_list open_files;
    struct rfs_table sources; /* by handle */
    uint64_t last_handle;

    /* fetch.c */
    struct rfs_list throttled; /* fetches that max_rate holds back */
    struct rfs_timer throttle_timer;
    struct rfs_timer path_probe_timer;
    uint64_t throttled_until_us;
    size_t fetch_count;

    /* read.c */
    struct rfs_list reads;
    struct rfs_list starved_reads;
    struct rfs_timer read_watchdog;
    struct rfs_timer feed_timer;

    /* prefetch.c */
    struct rfs_list streams; /* those that are moving */

    struct rfs_account account;
    struct rfs_client_counters {
        uint64_t cache_bytes;
        uint64_t delivered_bytes;
        uint64_t direct_bytes; /* those of them that arrived in place, and were not copied */
        uint64_t lease_expiries;
        uint64_t takeovers;
    } counters;
};

/* `settings` must outlive the client. Resolves host names, so it may block. */
int rfs_client_create(struct rfs_loop *loop, const struct rfs_client_settings *settings,
                      struct rfs_client **out, struct rfs_error *error);
/* Turns the loop until the root can be read, or it is clear that it cannot, or *stop is set. */
int rfs_client_connect(struct rfs_client *client, const bool *stop, struct rfs_error *error);
/* For a client that carries on from another, and may have work that needs no server: turns the
 * loop until every server is ready or in trouble, but only briefly. */
void rfs_client_reconnect(struct rfs_client *client, const bool *stop);
/* Queries and reads must be over, and files closed. Turns the loop until the rest has ended. */
void rfs_client_destroy(struct rfs_client *client);

/* Whether every server is known to be out of reach. */
bool rfs_client_is_cut_off(const struct rfs_client *client);
/* Whether READs may go over verbs, so that the memory they land in is registered. */
bool rfs_client_may_use_verbs(const struct rfs_client *client);

/* A replica's session or path has come or gone: whatever waits for one tries again. */
void rfs_client_review(struct rfs_client *client);

int rfs_client_inject(struct rfs_client *client, const struct rfs_fault *fault,
                      struct rfs_error *error);
void rfs_client_add_stats(struct rfs_client *client, json_t *stats);

#endif
