/* The TCP provider: the READ of verbs, served over a stream for machines without RDMA. */
#ifndef RFS_TRANSPORT_PROVIDER_TCP_TCP_H
#define RFS_TRANSPORT_PROVIDER_TCP_TCP_H

#include "transport/proto/wire.h"
#include "transport/provider/gate.h"
#include "transport/provider/link.h"
#include "transport/provider/tcp/pollers.h"

#define RFS_TCP_DOMAIN 0
#define RFS_TCP_REQUEST_SIZE 16
#define RFS_TCP_ANSWER_SIZE 8

/* The client's side. Once its links are closed it needs no cleanup. */
struct rfs_tcp_client {
    struct rfs_provider provider;
    struct rfs_pollers pollers;
};

void rfs_tcp_client_init(struct rfs_tcp_client *client, struct rfs_loop *loop,
                         const struct rfs_memory *memory, uint8_t tos);

/* The server's side. */
struct rfs_tcp_server {
    struct rfs_gate *gate;
    struct rfs_pollers pollers;
    uint32_t key;
    size_t link_count;
    size_t piped_link_count;
    size_t max_piped_links;
};

void rfs_tcp_server_init(struct rfs_tcp_server *server, struct rfs_gate *gate);
/* Every link must have been ended. Turns the loop until their threads are gone. */
void rfs_tcp_server_finish(struct rfs_tcp_server *server);
/* Takes a socket that does not block, and whose greeting and ticket have been read. */
void rfs_tcp_serve(struct rfs_tcp_server *server, int fd, const struct rfs_ticket *ticket);

/* For both sides. */

/* On a socket that blocks, waits until `length` bytes have arrived. Returns 0 or -errno, which is
 * -ECONNRESET at the end of the stream. */
int rfs_tcp_receive(int fd, void *buffer, size_t length);
/* Makes closing a connected socket discard what is unsent, and tunes it. */
int rfs_tcp_prepare(int fd);
/* Sends a link's first bytes on a socket that has just connected, and prepares it. */
int rfs_tcp_introduce(int fd, const char *greeting, const struct rfs_ticket *ticket);
/* When data last arrived on a TCP socket, to within the kernel's tick; 0 if that is unknown. */
uint64_t rfs_tcp_heard_us(int fd);
/* Replaces BBR, and nothing else, on a connection whose round trip is under `short_path_us`. BBR
 * sets a timer for every segment, which costs more CPU time than sending it; and what it is good
 * at, long and lossy paths, is not found inside a cluster. */
void rfs_tcp_avoid_pacing(int fd, uint64_t short_path_us);

#endif
