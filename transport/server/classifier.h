/* Accepts TCP connections and reads the greeting that says what each is for.
 *
 * Connections that say nothing, or something else, are dropped. Threads: the loop's thread only.
 */
#ifndef RFS_TRANSPORT_SERVER_CLASSIFIER_H
#define RFS_TRANSPORT_SERVER_CLASSIFIER_H

#include "common/event/acceptor.h"
#include "transport/proto/auth.h"
#include "transport/proto/wire.h"

/* Connections that have not yet proved anything; past the limit the oldest goes. The limit holds
 * before the greeting, and again in the handshake. */
size_t rfs_max_pending_conns(void);
#define RFS_PENDING_CONN_TIME_US (10 * RFS_SECOND)

struct rfs_classifier;

/* Takes the socket: a link with its ticket, or a control connection with NULL. */
typedef void rfs_classified(struct rfs_classifier *classifier, int fd,
                            const struct rfs_ticket *ticket);

struct rfs_classifier {
    struct rfs_loop *loop;
    uint8_t tos;
    rfs_classified *classified;
    rfs_classified *classified_for_ucx; /* the owner's to set; while NULL, UCX links are dropped */
    struct rfs_classifier_socket {
        struct rfs_acceptor acceptor;
        struct rfs_classifier *classifier;
    } sockets[RFS_MAX_ADDRESSES];
    size_t socket_count;
    struct rfs_list pending_conns; /* oldest first */
    size_t pending_conn_count;
    size_t max_pending_conns;
    uint64_t pending_conn_time_us;
    struct rfs_timer sweep;
};

void rfs_classifier_init(struct rfs_classifier *classifier, struct rfs_loop *loop, uint8_t tos,
                         rfs_classified *classified);
int rfs_classifier_listen(struct rfs_classifier *classifier, const union rfs_address *address,
                          struct rfs_error *error);
void rfs_classifier_stop(struct rfs_classifier *classifier);

#endif
