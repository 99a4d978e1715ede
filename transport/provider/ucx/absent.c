/* Stands in for the rest of this folder in a build without UCX's headers. */
#include "transport/provider/ucx/ucx.h"

#include <errno.h>
#include <stdlib.h>

int rfs_ucx_create(struct rfs_loop *loop, const struct rfs_memory *memory, const char *devices,
                   uint8_t tos, struct rfs_ucx **out, struct rfs_error *error)
{
    (void)loop, (void)memory, (void)devices, (void)tos, (void)out;
    return rfs_fail(error, RFS_REQUEST, ENOSYS,
                    "this program was built without UCX's headers; install them (libucx-dev on "
                    "Debian) and build it again");
}

/* Nobody can have a struct rfs_ucx to call these with. */

void rfs_ucx_destroy(struct rfs_ucx *ucx)
{
    (void)ucx;
    abort();
}

struct rfs_provider *rfs_ucx_provider(struct rfs_ucx *ucx)
{
    (void)ucx;
    abort();
}

void rfs_ucx_serve(struct rfs_ucx *ucx, struct rfs_gate *gate, uint32_t key, int fd,
                   const struct rfs_ticket *ticket)
{
    (void)ucx, (void)gate, (void)key, (void)fd, (void)ticket;
    abort();
}
