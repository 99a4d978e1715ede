/* The requests of a relay's sessions. The functions are as in struct rfs_backend.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_SERVER_RELAY_QUEUE_H
#define RFS_SERVER_RELAY_QUEUE_H

#include "server/relay/origin.h"

struct rfs_request_queue *rfs_relay_queue_create(struct rfs_export *export);
void rfs_relay_queue_destroy(struct rfs_request_queue *common);
int rfs_relay_queue_submit(struct rfs_request_queue *common, struct rfs_request *request);
void rfs_relay_queue_resume(struct rfs_request_queue *common);
void rfs_relay_queue_drop(struct rfs_request_queue *common);

/* Has the requests that are under way begin again, soon. */
void rfs_relay_queues_restart(struct rfs_relay *relay);

#endif
