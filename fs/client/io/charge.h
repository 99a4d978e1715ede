/* When a step of a fetch ends, charges its time to the waiters for the fetch's blocks
 * (fs/client/core/account.h).
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_FS_CLIENT_IO_CHARGE_H
#define RFS_FS_CLIENT_IO_CHARGE_H

#include "fs/client/core/account.h"
#include "fs/client/io/buffer.h"

/* `replica` is the server that was waited for, or NULL. */
void rfs_charge(struct rfs_account *account, enum rfs_cause cause,
                const struct rfs_replica *replica, double share_us);
void rfs_charge_waiters(struct rfs_buffer *buffer, uint32_t blocks, enum rfs_cause cause,
                        const struct rfs_replica *replica);
/* The lease has been answered: divides the time among the server's disk, its memory and the
 * network, as the grant says. */
void rfs_charge_lease(struct rfs_buffer *buffer, uint32_t blocks, const struct rfs_lease *lease);

#endif
