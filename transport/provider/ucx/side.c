#include "transport/provider/ucx/side.h"

#include "transport/provider/tcp/tcp.h"

#include <errno.h>
#include <sys/socket.h>

enum { HEADER_SIZE = 8 };

static int fail_socket(struct rfs_error *error, int code)
{
    return rfs_fail_errno(error, RFS_NETWORK, code, "UCX's side channel");
}

int rfs_ucx_send(int socket, enum rfs_ucx_message_type type, const struct rfs_encoder *body,
                 struct rfs_error *error)
{
    uint8_t bytes[HEADER_SIZE];
    struct rfs_encoder header = RFS_ENCODER(bytes);
    struct iovec parts[] = { { bytes, sizeof(bytes) },
                             { body ? body->data : NULL, body ? body->used : 0 } };
    const struct msghdr message = { .msg_iov = parts, .msg_iovlen = RFS_COUNT_OF(parts) };
    ssize_t sent;

    if (body && body->failed)
        return fail_socket(error, EMSGSIZE);
    rfs_put_u32(&header, type);
    rfs_put_u32(&header, (uint32_t)parts[1].iov_len);
    sent = sendmsg(socket, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
    if (sent < 0)
        return fail_socket(error, errno);
    return (size_t)sent == sizeof(bytes) + parts[1].iov_len ? 0 : fail_socket(error, ENOBUFS);
}

void rfs_ucx_send_refusal(int socket, const struct rfs_error *cause)
{
    uint8_t bytes[2 * sizeof(*cause)];
    struct rfs_encoder body = RFS_ENCODER(bytes);
    struct rfs_error ignored;

    rfs_put_error(&body, cause);
    rfs_ucx_send(socket, RFS_UCX_REFUSAL, &body, &ignored);
}

int rfs_ucx_receive(int socket, struct rfs_ucx_message *message, struct rfs_error *error)
{
    uint8_t bytes[HEADER_SIZE] = { 0 };
    struct rfs_decoder header = { .data = bytes, .left = sizeof(bytes) };
    int result = rfs_tcp_receive(socket, bytes, sizeof(bytes));

    message->type = rfs_get_u32(&header);
    message->body = (struct rfs_decoder){ .data = message->bytes, .left = rfs_get_u32(&header) };
    if (result == 0 && message->body.left > sizeof(message->bytes))
        return rfs_fail_malformed(error, "message on UCX's side channel");
    if (result == 0)
        result = rfs_tcp_receive(socket, message->bytes, message->body.left);
    if (result)
        return fail_socket(error, -result);
    if (message->type != RFS_UCX_REFUSAL)
        return 0;
    rfs_get_error(&message->body, error);
    return rfs_error_prefix(error, "the server says");
}

void rfs_ucx_put_blob(struct rfs_encoder *encoder, const void *bytes, size_t size)
{
    size_t start = rfs_begin_record(encoder);

    rfs_put_bytes(encoder, bytes, size);
    rfs_end_record(encoder, start);
}

const void *rfs_ucx_get_blob(struct rfs_decoder *decoder)
{
    struct rfs_decoder blob = rfs_get_record(decoder);

    decoder->failed |= blob.failed || blob.left == 0;
    return blob.data;
}
