/* Accepts TCP connections and reads the greeting that says what each is for.
 *
 * Connections that say nothing, or something else, are dropped. Threads: the loop's thread only.
 */
#ifndef RFS_TRANSPORT_SERVER_CLASSIFIER_H
#define RFS_TRANSPORT_SERVER_CLASSIFIER_H

#include "common/event/acceptor.h"
#include "common/event/conn_limit.h"
#include "transport/proto/auth.h"
#include "transport/proto/wire.h"

/* Sets up the limit on pending connections: those whose peer has not yet proved anything. One such
 * limit holds before the greeting, and the server has another for the handshake. */
void rfs_pending_conns_init(struct rfs_conn_limit *limit, struct rfs_loop *loop,
                            rfs_conn_evict *evict);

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
    struct rfs_conn_limit pending_conns;
};

void rfs_classifier_init(struct rfs_classifier *classifier, struct rfs_loop *loop, uint8_t tos,
                         rfs_classified *classified);
int rfs_classifier_listen(struct rfs_classifier *classifier, const union rfs_address *address,
                          struct rfs_error *error);
void rfs_classifier_stop(struct rfs_classifier *classifier);

#endif
