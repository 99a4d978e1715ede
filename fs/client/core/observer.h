/* Events that travel up from the client's lower parts to the parts above and to its user.
 *
 * A lower part never calls a higher one by name. It raises an event here, and every observer that
 * has a callback for the event hears of it at once, in the order in which they were attached.
 *
 * Threads:  the loop's thread only.
 * Lifetime: an observer is embedded in its owner. A callback may detach its own observer.
 */
#ifndef RFS_FS_CLIENT_CORE_OBSERVER_H
#define RFS_FS_CLIENT_CORE_OBSERVER_H

#include "common/list.h"

struct rfs_buffer;
struct rfs_client;
struct rfs_decoder;
struct rfs_extent;
struct rfs_extent_sums;
struct rfs_file;
struct rfs_node;
struct rfs_read;
struct rfs_replica;
struct rfs_session;
struct rfs_survey;

struct rfs_observer {
    const struct rfs_observer_ops *ops;
    struct rfs_list in_client;
};

/* Any callback may be NULL. */
struct rfs_observer_ops {
    /* A server has given the client a new session, and has not resumed an old one. */
    void (*session_joined)(struct rfs_observer *observer, const struct rfs_session *session);
    /* What rfs_server_disk_export gives for the session's server has changed. */
    void (*server_disk_changed)(struct rfs_observer *observer, const struct rfs_session *session);
    /* A replica's session, or its path for data, has come or gone. */
    void (*replica_changed)(struct rfs_observer *observer, const struct rfs_replica *replica);
    /* Its server has begun to drain, has asked for a new report, or is in service again. */
    void (*drain_changed)(struct rfs_observer *observer, const struct rfs_replica *replica);
    /* The client no longer uses the replica. Drop every pointer to it. */
    void (*replica_removed)(struct rfs_observer *observer, const struct rfs_replica *replica);
    /* A server has sent the digest of the file that is open there under `handle`. */
    void (*digest_received)(struct rfs_observer *observer, const struct rfs_replica *replica,
                            uint64_t handle, struct rfs_decoder *notice);
    /* A relay has said which relays it reads from. */
    void (*chain_received)(struct rfs_observer *observer, const struct rfs_replica *replica,
                           struct rfs_decoder *notice);

    /* The node is still in use, but its name now leads elsewhere. */
    void (*node_disowned)(struct rfs_observer *observer, const struct rfs_node *node);
    /* The node is about to be freed. */
    void (*node_destroyed)(struct rfs_observer *observer, struct rfs_node *node);
    /* Another directory has taken this one's path. */
    void (*directory_swapped)(struct rfs_observer *observer, struct rfs_node *directory);
    /* The copies that the directory relies on, its authority or its model's files have changed. */
    void (*directory_changed)(struct rfs_observer *observer, const struct rfs_node *directory);
    /* The replicas have listed a directory. The survey lasts only for the call. */
    void (*directory_surveyed)(struct rfs_observer *observer, struct rfs_survey *survey);
    /* The model has a successor, which is to prove that it has the bytes that were delivered. */
    void (*successor_chosen)(struct rfs_observer *observer, struct rfs_node *directory);
    /* A server has contradicted a saved name, or has confirmed it again. */
    void (*saved_name_corrected)(struct rfs_observer *observer, uint64_t key, uint8_t flags);

    /* The first open of a file that was closed, and the last close. */
    void (*file_opened)(struct rfs_observer *observer, struct rfs_file *file);
    void (*file_closed)(struct rfs_observer *observer, struct rfs_file *file);
    /* The file and its extents are about to be freed. */
    void (*file_destroyed)(struct rfs_observer *observer, struct rfs_file *file);
    /* The file's sources have been looked at again: one may have answered, or be late. */
    void (*file_reviewed)(struct rfs_observer *observer, struct rfs_file *file);
    /* Reads need not wait for a source any longer: there is one, or there never will be. */
    void (*file_unblocked)(struct rfs_observer *observer, struct rfs_file *file);
    /* The file's digest has become known. */
    void (*digest_learned)(struct rfs_observer *observer, struct rfs_file *file);
    /* A failover has made the file another server's version. */
    void (*origin_changed)(struct rfs_observer *observer, struct rfs_file *file);
    /* The file's origin, its digest, its sources or its named copy may have changed. This event and
     * the next come before any reader gets bytes that depend on the change. */
    void (*file_changed)(struct rfs_observer *observer, const struct rfs_file *file);
    /* The extent has got its hash, which never changes afterwards. */
    void (*extent_fixed)(struct rfs_observer *observer, const struct rfs_extent *extent);

    /* A reader's read is about to be served. The client's own reads raise no event. */
    void (*read_started)(struct rfs_observer *observer, const struct rfs_read *read);
    /* Verified blocks have come from a server into a buffer whose blocks are for the disk cache. */
    void (*blocks_fetched)(struct rfs_observer *observer, struct rfs_buffer *buffer,
                           uint32_t blocks, const struct rfs_extent_sums *sums);
};

void rfs_observer_attach(struct rfs_observer *observer, struct rfs_client *client,
                         const struct rfs_observer_ops *ops);
/* Does nothing to an observer that is not attached. */
void rfs_observer_detach(struct rfs_observer *observer);

#endif
