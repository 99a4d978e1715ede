/* A way through a model's file: the header, then every tensor, in one order.
 *
 * A position counts bytes along the route. Each byte of the file has exactly one, so a loader that
 * takes tensors in the route's order is a sequential reader of positions. Offsets and positions
 * that are passed in must be below the file's size.
 */
#ifndef RFS_FS_MODEL_ROUTE_H
#define RFS_FS_MODEL_ROUTE_H

#include "fs/model/header.h"

enum rfs_order { RFS_BY_OFFSET, RFS_BY_NAME, RFS_ORDER_COUNT };

/* Bytes that are neighbours both in the file and on the route. */
struct rfs_span {
    uint64_t position;
    uint64_t offset;
    uint64_t length;
};

struct rfs_route;

/* Reorders the header's tensors, and keeps nothing of it. NULL without memory; free() ends it. */
struct rfs_route *rfs_route_create(struct rfs_header *header, enum rfs_order order);
size_t rfs_route_memory(const struct rfs_route *route);
/* Whether every position is its own offset. */
bool rfs_route_straight(const struct rfs_route *route);

/* The longest span that starts there. */
struct rfs_span rfs_route_from_position(const struct rfs_route *route, uint64_t position);
struct rfs_span rfs_route_from_offset(const struct rfs_route *route, uint64_t offset);

/* Where the tensor at a position ends, and where its layer does. A layer is a row of tensors whose
 * names agree up to their last number, so each expert of a mixture is one too. */
uint64_t rfs_route_tensor_end(const struct rfs_route *route, uint64_t position);
uint64_t rfs_route_layer_end(const struct rfs_route *route, uint64_t position);

#endif
