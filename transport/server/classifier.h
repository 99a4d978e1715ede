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
size_t rfs_most_strangers(void);
#define RFS_STRANGER_TIME_US (10 * RFS_SECOND)

struct rfs_greeter;

/* Takes the socket: a link with its ticket, or a control connection with NULL. */
typedef void rfs_greeted(struct rfs_greeter *greeter, int fd, const struct rfs_ticket *ticket);

struct rfs_greeter {
    struct rfs_loop *loop;
    uint8_t tos;
    rfs_greeted *greeted;
    rfs_greeted *greeted_for_ucx; /* the owner's to set; while NULL, UCX links are dropped */
    struct rfs_greeter_socket {
        struct rfs_acceptor acceptor;
        struct rfs_greeter *greeter;
    } sockets[RFS_MOST_ADDRESSES];
    size_t socket_count;
    struct rfs_list strangers; /* oldest first */
    size_t stranger_count;
    size_t most_strangers;
    uint64_t stranger_time_us;
    struct rfs_timer sweep;
};

void rfs_greeter_init(struct rfs_greeter *greeter, struct rfs_loop *loop, uint8_t tos,
                      rfs_greeted *greeted);
int rfs_greeter_listen(struct rfs_greeter *greeter, const union rfs_address *address,
                       struct rfs_error *error);
void rfs_greeter_stop(struct rfs_greeter *greeter);

#endif
