/* What a session needs in order to go dormant: the handles that it has open on the server, and the
 * messages that wait while it is woken. No I/O but for the flush.
 */
#ifndef RFS_TRANSPORT_CLIENT_DORMANCY_H
#define RFS_TRANSPORT_CLIENT_DORMANCY_H

#include "common/table.h"
#include "transport/proto/channel.h"

struct rfs_dormancy {
    struct rfs_table handles; /* that have had an OPEN, and no CLOSE since */
    struct rfs_list unsent;
};

void rfs_dormancy_init(struct rfs_dormancy *dormancy);
void rfs_dormancy_finish(struct rfs_dormancy *dormancy);

/* The next two return 0 or -ENOMEM. `body` may be NULL. */
/* Follows the handles. Show it each message for the server, even one that cannot be sent. */
int rfs_dormancy_note(struct rfs_dormancy *dormancy, enum rfs_message type, uint64_t id,
                      const struct rfs_encoder *body);
int rfs_dormancy_queue(struct rfs_dormancy *dormancy, enum rfs_message type, uint64_t id,
                       const struct rfs_encoder *body);
/* Sends the queued messages in their order, or drops them if `channel` is NULL. */
void rfs_dormancy_flush(struct rfs_dormancy *dormancy, struct rfs_channel *channel);

#endif
