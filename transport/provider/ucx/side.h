/* The messages of a link's side channel; docs/protocol.md gives their layout.
 *
 * Both ends use it from the link's thread, on a socket that blocks.
 */
#ifndef RFS_TRANSPORT_PROVIDER_UCX_SIDE_H
#define RFS_TRANSPORT_PROVIDER_UCX_SIDE_H

#include "common/codec.h"
#include "common/error.h"

#define RFS_UCX_VERSION 1
#define RFS_UCX_LONGEST_MESSAGE (16 * RFS_KIB)

enum rfs_ucx_message_type {
    RFS_UCX_WELCOME = 1,
    RFS_UCX_REFUSAL = 2,
    RFS_UCX_READY = 3,
    RFS_UCX_ASK_KEY = 4,
    RFS_UCX_KEY = 5,
    RFS_UCX_NO_KEY = 6,
};

struct rfs_ucx_message {
    uint32_t type;
    struct rfs_decoder body;
    uint8_t bytes[RFS_UCX_LONGEST_MESSAGE];
};

/* `body` may be NULL. Never waits: a peer that does not read is treated as disconnected. */
int rfs_ucx_send(int socket, enum rfs_ucx_message_type type, const struct rfs_encoder *body,
                 struct rfs_error *error);
/* Sends the client the reason why it gets no link, if the socket allows. */
void rfs_ucx_send_refusal(int socket, const struct rfs_error *cause);

/* Waits for a whole message. A refusal comes back as its error. */
int rfs_ucx_receive(int socket, struct rfs_ucx_message *message, struct rfs_error *error);

/* Bytes that only UCX understands. A decoded blob points into the message. */
void rfs_ucx_put_blob(struct rfs_encoder *encoder, const void *bytes, size_t size);
const void *rfs_ucx_get_blob(struct rfs_decoder *decoder);

#endif
