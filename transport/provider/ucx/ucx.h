/* The UCX provider: ucp_get from a worker that the server makes for each admitted link.
 *
 * A link starts as a TCP connection, its side channel, which carries the ticket, the worker's
 * address and the remote keys, and whose end is the link's end. docs/ucx.md says what UCX cannot
 * promise. One struct rfs_ucx serves either side. Threads: the loop's thread only.
 */
#ifndef RFS_TRANSPORT_PROVIDER_UCX_UCX_H
#define RFS_TRANSPORT_PROVIDER_UCX_UCX_H

#include "transport/provider/gate.h"
#include "transport/provider/link.h"

struct rfs_ucx;

/* Loads libucp, once for the process; fails, saying what is missing. `devices` lists the RDMA
 * devices that may be used, and NULL allows all. It and `memory` must outlive the result. */
int rfs_ucx_create(struct rfs_loop *loop, const struct rfs_memory *memory, const char *devices,
                   uint8_t tos, struct rfs_ucx **out, struct rfs_error *error);
/* Every link must be closed or ended. Turns the loop until the threads of served ones are gone. */
void rfs_ucx_destroy(struct rfs_ucx *ucx);

/* Its links use the keys of RFS_TCP_DOMAIN. */
struct rfs_provider *rfs_ucx_provider(struct rfs_ucx *ucx);

/* Takes a socket whose greeting and ticket have been read. READs must carry `key`. */
void rfs_ucx_serve(struct rfs_ucx *ucx, struct rfs_gate *gate, uint32_t key, int fd,
                   const struct rfs_ticket *ticket);

#endif
