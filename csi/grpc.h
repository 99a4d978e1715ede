/* A gRPC server for unary calls, on nghttp2 and protobuf-c.
 *
 * Threads:  the loop's thread only.
 * Lifetime: a call lasts until it is answered, or until its `cancelled` runs.
 */
#ifndef RFS_CSI_GRPC_H
#define RFS_CSI_GRPC_H

#include "common/error.h"
#include "common/event/conn_limit.h"

#include <protobuf-c/protobuf-c.h>

struct rfs_grpc_call;

struct rfs_grpc_method {
    const char *path; /* "/package.Service/Method" */
    const ProtobufCMessageDescriptor *request;
    /* Answers the call, or else defers it. `request` lasts until this returns. */
    void (*run)(void *context, struct rfs_grpc_call *call, const void *request);
};

struct rfs_grpc_server {
    const struct rfs_grpc_method *methods; /* ends with a row without a path */
    void *context;
    struct rfs_conn_limit connections;
};

/* Where a deferred call waits for its answer. */
struct rfs_grpc_pending {
    struct rfs_grpc_call *call; /* NULL once it is answered or cancelled */
    /* The caller has given up or gone. May be NULL. */
    void (*cancelled)(struct rfs_grpc_pending *pending);
};

void rfs_grpc_init(struct rfs_grpc_server *server, struct rfs_loop *loop,
                   const struct rfs_grpc_method *methods, void *context);
/* Takes a connected socket. */
void rfs_grpc_serve(struct rfs_grpc_server *server, int fd);

void rfs_grpc_defer(struct rfs_grpc_call *call, struct rfs_grpc_pending *pending);
/* When a wait of `duration_us` that starts now must end, for the answer to reach the caller before
 * its deadline. */
uint64_t rfs_grpc_wait_until_us(const struct rfs_grpc_call *call, uint64_t duration_us);

/* These two do nothing to a NULL call. A NULL reply is an empty message. */
void rfs_grpc_reply(struct rfs_grpc_call *call, const ProtobufCMessage *reply);
/* Reports the error too. Its code chooses the status (see status_of), unless its category is
 * RFS_INTERNAL. */
void rfs_grpc_refuse(struct rfs_grpc_call *call, const struct rfs_error *error);

#endif
