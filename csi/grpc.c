#include "csi/grpc.h"

#include "common/event/stream.h"
#include "common/text.h"
#include "common/units.h"

#include <arpa/inet.h>
#include <assert.h>
#include <errno.h>
#include <nghttp2/nghttp2.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define LONGEST_REQUEST (64 * RFS_KIB)
#define CONTENT_TYPE "application/grpc"

/* A message follows a flag for compression and its length. */
enum { PREFIX_SIZE = 5 };
enum { MAX_CONNECTIONS = 512, MAX_CALLS_EACH = 32, TIMEOUT_DIGITS = 8 };

enum status {
    INVALID_ARGUMENT = 3,
    NOT_FOUND = 5,
    ALREADY_EXISTS = 6,
    PERMISSION_DENIED = 7,
    RESOURCE_EXHAUSTED = 8,
    FAILED_PRECONDITION = 9,
    ABORTED = 10,
    UNIMPLEMENTED = 12,
    INTERNAL = 13,
    UNAVAILABLE = 14,
};

struct connection {
    struct rfs_grpc_server *server;
    struct rfs_limited_conn limited;
    struct rfs_stream stream;
    nghttp2_session *session;
    struct rfs_timer flush;
    struct rfs_list calls;
};

struct rfs_grpc_call {
    struct connection *connection;
    struct rfs_list in_connection;
    int32_t id;
    char path[128];
    const struct rfs_grpc_method *method;
    bool is_grpc;
    uint64_t deadline_us;
    struct rfs_grpc_pending *pending;
    bool answered;
    /* The request, and later the reply. */
    uint8_t *body;
    size_t length;
    size_t sent;
};

static enum status status_of(const struct rfs_error *error)
{
    switch (error->category == RFS_INTERNAL ? 0 : error->code) {
    case EINVAL:
    case ELOOP:
    case ENAMETOOLONG:
        return INVALID_ARGUMENT;
    case ENOENT:
        return NOT_FOUND;
    case EEXIST:
        return ALREADY_EXISTS;
    case EACCES:
        return PERMISSION_DENIED;
    case EAGAIN:
    case EMFILE:
    case EMSGSIZE:
    case ENFILE:
    case ENOMEM:
        return RESOURCE_EXHAUSTED;
    case ENOTSUP:
        return FAILED_PRECONDITION;
    case EINPROGRESS:
        return ABORTED;
    case ENOSYS:
        return UNIMPLEMENTED;
    case EIO:
    case ENOTCONN:
    case ESTALE:
    case ETIMEDOUT:
        return UNAVAILABLE;
    default:
        return INTERNAL;
    }
}

static nghttp2_nv header(const char *name, const char *value)
{
    return (nghttp2_nv){ (uint8_t *)name, (uint8_t *)value, strlen(name), strlen(value),
                         NGHTTP2_NV_FLAG_NONE };
}

static void answer(struct rfs_grpc_call *call, const nghttp2_nv *headers, size_t count,
                   const nghttp2_data_provider *body)
{
    struct connection *connection = call->connection;

    assert(!call->answered);
    call->answered = true;
    if (call->pending)
        call->pending->call = NULL;
    call->pending = NULL;
    if (nghttp2_submit_response(connection->session, call->id, headers, count, body))
        rfs_stream_fail(&connection->stream, ENOMEM);
    rfs_timer_soon(connection->stream.loop, &connection->flush);
}

/* `out` has room for three times the text. */
static void percent_encode(char *out, const char *text)
{
    for (const uint8_t *at = (const uint8_t *)text; *at; at++) {
        /* HTTP/2 forbids a space at either end of a value. */
        bool is_inside = at != (const uint8_t *)text && at[1];
        bool is_plain = *at == ' ' ? is_inside : *at > ' ' && *at <= '~' && *at != '%';

        rfs_text_format(out, sizeof("%00"), is_plain ? "%c" : "%%%02X", *at);
        out += strlen(out);
    }
    *out = '\0';
}

void rfs_grpc_refuse(struct rfs_grpc_call *call, const struct rfs_error *error)
{
    char text[2 * sizeof(error->message)];
    char encoded[3 * sizeof(text)];
    char status[4];

    if (!call)
        return;
    rfs_error_report(error);
    percent_encode(encoded, rfs_text_escape(text, sizeof(text), error->message));
    rfs_text_format(status, sizeof(status), "%d", status_of(error));

    const nghttp2_nv headers[] = { header(":status", call->is_grpc ? "200" : "415"),
                                   header("content-type", CONTENT_TYPE),
                                   header("grpc-status", status), header("grpc-message", encoded) };

    answer(call, headers, RFS_COUNT_OF(headers), NULL);
}

static ssize_t read_reply(nghttp2_session *session, int32_t id, uint8_t *buffer, size_t room,
                          uint32_t *flags, nghttp2_data_source *source, void *connection)
{
    struct rfs_grpc_call *call = source->ptr;
    size_t length = rfs_min(room, call->length - call->sent);
    const nghttp2_nv trailer = header("grpc-status", "0");

    (void)connection;
    memcpy(buffer, call->body + call->sent, length);
    call->sent += length;
    if (call->sent < call->length)
        return (ssize_t)length;
    *flags |= NGHTTP2_DATA_FLAG_EOF | NGHTTP2_DATA_FLAG_NO_END_STREAM;
    return nghttp2_submit_trailer(session, id, &trailer, 1) ? NGHTTP2_ERR_CALLBACK_FAILURE
                                                            : (ssize_t)length;
}

void rfs_grpc_reply(struct rfs_grpc_call *call, const ProtobufCMessage *reply)
{
    const nghttp2_nv headers[] = { header(":status", "200"), header("content-type", CONTENT_TYPE) };
    size_t length = reply ? protobuf_c_message_get_packed_size(reply) : 0;
    uint32_t announced = htonl((uint32_t)length);
    struct rfs_error error;

    if (!call)
        return;
    free(call->body);
    call->length = PREFIX_SIZE + length;
    call->body = calloc(1, call->length);
    if (!call->body) {
        rfs_fail_memory(&error);
        rfs_grpc_refuse(call, &error);
        return;
    }
    memcpy(call->body + 1, &announced, sizeof(announced));
    if (reply)
        protobuf_c_message_pack(reply, call->body + PREFIX_SIZE);
    answer(call, headers, RFS_COUNT_OF(headers),
           &(nghttp2_data_provider){ .source.ptr = call, .read_callback = read_reply });
}

void rfs_grpc_defer(struct rfs_grpc_call *call, struct rfs_grpc_pending *pending)
{
    assert(!pending->call);
    call->pending = pending;
    pending->call = call;
}

uint64_t rfs_grpc_wait_until_us(const struct rfs_grpc_call *call, uint64_t duration_us)
{
    return rfs_min(rfs_now_us() + duration_us, call->deadline_us);
}

static void destroy_call(struct rfs_grpc_call *call)
{
    struct rfs_grpc_pending *pending = call->pending;

    rfs_list_remove(&call->in_connection);
    free(call->body);
    free(call);
    if (pending)
        pending->call = NULL;
    if (pending && pending->cancelled)
        pending->cancelled(pending);
}

static int call_begun(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    struct connection *connection = context;
    struct rfs_grpc_call *call;

    if (frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;
    call = calloc(1, sizeof(*call));
    if (!call)
        return NGHTTP2_ERR_TEMPORAL_CALLBACK_FAILURE;
    call->connection = connection;
    call->id = frame->hd.stream_id;
    call->deadline_us = RFS_NEVER;
    rfs_list_append(&connection->calls, &call->in_connection);
    nghttp2_session_set_stream_user_data(session, call->id, call);
    return 0;
}

/* A tenth of the caller's time is left for the answer. A malformed timeout counts as none. */
static uint64_t deadline_of(const char *timeout)
{
    static const char units[] = "HMSmun";
    static const uint64_t unit_us[] = {
        3600 * RFS_SECOND, 60 * RFS_SECOND, RFS_SECOND, RFS_MILLISECOND, 1, 0
    };
    size_t digits = strspn(timeout, "0123456789");
    const char *unit = timeout[digits] ? strchr(units, timeout[digits]) : NULL;
    uint64_t count = strtoull(timeout, NULL, 10);

    if (!unit || digits == 0 || digits > TIMEOUT_DIGITS)
        return RFS_NEVER;
    return rfs_now_us() + (*unit == 'n' ? count / 1000 : count * unit_us[unit - units]) / 10 * 9;
}

/* nghttp2 ends each name and value with a NUL. */
static int header_received(nghttp2_session *session, const nghttp2_frame *frame,
                           const uint8_t *name, size_t name_length, const uint8_t *value,
                           size_t value_length, uint8_t flags, void *connection)
{
    struct rfs_grpc_call *call = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);
    const char *text = (const char *)value;

    (void)name_length, (void)value_length, (void)flags, (void)connection;
    if (!call || frame->headers.cat != NGHTTP2_HCAT_REQUEST)
        return 0;
    if (strcmp((const char *)name, ":path") == 0)
        rfs_text_format(call->path, sizeof(call->path), "%s", text);
    else if (strcmp((const char *)name, "content-type") == 0)
        call->is_grpc = strncmp(text, CONTENT_TYPE, strlen(CONTENT_TYPE)) == 0;
    else if (strcmp((const char *)name, "grpc-timeout") == 0)
        call->deadline_us = deadline_of(text);
    return 0;
}

static int append(struct rfs_grpc_call *call, const uint8_t *data, size_t length,
                  struct rfs_error *error)
{
    uint8_t *body;

    if (call->length + length > PREFIX_SIZE + LONGEST_REQUEST)
        return rfs_fail(error, RFS_CAPACITY, EMSGSIZE, "a request may be at most %s long",
                        rfs_size_text(LONGEST_REQUEST).text);
    body = realloc(call->body, call->length + length);
    if (!body)
        return rfs_fail_memory(error);
    memcpy(body + call->length, data, length);
    call->body = body;
    call->length += length;
    return 0;
}

static int data_received(nghttp2_session *session, uint8_t flags, int32_t id, const uint8_t *data,
                         size_t length, void *connection)
{
    struct rfs_grpc_call *call = nghttp2_session_get_stream_user_data(session, id);
    struct rfs_error error;

    (void)flags, (void)connection;
    if (call && !call->answered && length && append(call, data, length, &error))
        rfs_grpc_refuse(call, &error);
    return 0;
}

static const struct rfs_grpc_method *find_method(const struct rfs_grpc_call *call,
                                                 struct rfs_error *error)
{
    if (!call->is_grpc) {
        rfs_fail(error, RFS_REQUEST, EPROTO, "this socket speaks only gRPC");
        return NULL;
    }
    for (const struct rfs_grpc_method *method = call->connection->server->methods; method->path;
         method++) {
        if (strcmp(method->path, call->path) == 0)
            return method;
    }
    rfs_fail(error, RFS_REQUEST, ENOSYS, "%s is not implemented", call->path);
    return NULL;
}

static int run(struct rfs_grpc_call *call, struct rfs_error *error)
{
    ProtobufCMessage *request;
    uint32_t announced = 0;

    if (call->length >= PREFIX_SIZE)
        memcpy(&announced, call->body + 1, sizeof(announced));
    if (call->length != PREFIX_SIZE + (size_t)ntohl(announced))
        return rfs_fail(error, RFS_REQUEST, EPROTO, "%s takes exactly one message", call->path);
    if (call->body[0])
        return rfs_fail(error, RFS_REQUEST, ENOSYS, "compressed requests are not implemented");
    request = protobuf_c_message_unpack(call->method->request, NULL, call->length - PREFIX_SIZE,
                                        call->body + PREFIX_SIZE);
    if (!request)
        return rfs_fail(error, RFS_REQUEST, EPROTO, "the request to %s is malformed", call->path);
    call->method->run(call->connection->server->context, call, request);
    assert(call->answered || call->pending);
    protobuf_c_message_free_unpacked(request, NULL);
    return 0;
}

static int frame_received(nghttp2_session *session, const nghttp2_frame *frame, void *connection)
{
    struct rfs_grpc_call *call = nghttp2_session_get_stream_user_data(session, frame->hd.stream_id);
    struct rfs_error error;

    (void)connection;
    if (!call || call->answered || call->pending ||
        (frame->hd.type != NGHTTP2_HEADERS && frame->hd.type != NGHTTP2_DATA))
        return 0;
    if (!call->method)
        call->method = find_method(call, &error);
    if (!call->method || ((frame->hd.flags & NGHTTP2_FLAG_END_STREAM) && run(call, &error)))
        rfs_grpc_refuse(call, &error);
    return 0;
}

static int call_closed(nghttp2_session *session, int32_t id, uint32_t code, void *connection)
{
    struct rfs_grpc_call *call = nghttp2_session_get_stream_user_data(session, id);

    (void)code, (void)connection;
    if (call)
        destroy_call(call);
    return 0;
}

static void drop(struct connection *connection)
{
    struct rfs_grpc_call *call;

    nghttp2_session_del(connection->session);
    while ((call = RFS_LIST_POP(&connection->calls, struct rfs_grpc_call, in_connection)))
        destroy_call(call);
    rfs_stream_close(&connection->stream);
    rfs_timer_stop(&connection->flush);
    rfs_conn_limit_remove(&connection->server->connections, &connection->limited);
    free(connection);
}

/* This runs from a timer, because nghttp2 must not be asked to send from inside its callbacks. */
static void flush(struct rfs_timer *timer)
{
    struct connection *connection = container_of(timer, struct connection, flush);
    const uint8_t *data;
    ssize_t length;

    while ((length = nghttp2_session_mem_send(connection->session, &data)) > 0)
        rfs_stream_send(&connection->stream, data, (size_t)length);
    if (length < 0)
        drop(connection);
    else if (!nghttp2_session_want_read(connection->session) &&
             !nghttp2_session_want_write(connection->session))
        rfs_stream_finish(&connection->stream);
}

static size_t received(struct rfs_stream *stream, const uint8_t *data, size_t length)
{
    struct connection *connection = container_of(stream, struct connection, stream);

    if (nghttp2_session_mem_recv(connection->session, data, length) < 0)
        rfs_stream_fail(stream, EPROTO);
    else
        rfs_timer_soon(stream->loop, &connection->flush);
    return length;
}

static void ended(struct rfs_stream *stream, int code)
{
    (void)code;
    drop(container_of(stream, struct connection, stream));
}

/* A connection with a call on it is spared. */
static void evict(struct rfs_conn_limit *limit, struct rfs_limited_conn *conn)
{
    struct connection *connection = container_of(conn, struct connection, limited);

    (void)limit;
    if (rfs_list_empty(&connection->calls))
        drop(connection);
}

static bool start_session(struct connection *connection)
{
    const nghttp2_settings_entry limit = { NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS,
                                           MAX_CALLS_EACH };
    nghttp2_session_callbacks *callbacks = NULL;
    nghttp2_option *options = NULL;
    bool started = false;

    if (nghttp2_session_callbacks_new(&callbacks) == 0 && nghttp2_option_new(&options) == 0) {
        nghttp2_session_callbacks_set_on_begin_headers_callback(callbacks, call_begun);
        nghttp2_session_callbacks_set_on_header_callback(callbacks, header_received);
        nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, data_received);
        nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, frame_received);
        nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, call_closed);
        /* Some clients give the socket's path as the authority, which HTTP does not allow. */
        nghttp2_option_set_no_http_messaging(options, true);
        started =
            nghttp2_session_server_new2(&connection->session, callbacks, connection, options) == 0;
    }
    nghttp2_option_del(options);
    nghttp2_session_callbacks_del(callbacks);
    return started &&
           nghttp2_submit_settings(connection->session, NGHTTP2_FLAG_NONE, &limit, 1) == 0;
}

void rfs_grpc_serve(struct rfs_grpc_server *server, int fd)
{
    struct connection *connection = calloc(1, sizeof(*connection));
    struct rfs_loop *loop = server->connections.loop;

    if (!connection) {
        close(fd);
        return;
    }
    connection->server = server;
    connection->flush.fire = flush;
    connection->stream = (struct rfs_stream){ .received = received,
                                              .ended = ended,
                                              .input_limit = LONGEST_REQUEST,
                                              .output_limit = LONGEST_REQUEST };
    rfs_list_init(&connection->calls);
    if (rfs_stream_open(&connection->stream, loop, fd) || !start_session(connection)) {
        drop(connection);
        return;
    }
    rfs_timer_soon(loop, &connection->flush);
    rfs_conn_limit_add(&server->connections, &connection->limited);
}

void rfs_grpc_init(struct rfs_grpc_server *server, struct rfs_loop *loop,
                   const struct rfs_grpc_method *methods, void *context)
{
    server->methods = methods;
    server->context = context;
    rfs_conn_limit_init(&server->connections, loop, MAX_CONNECTIONS, RFS_NEVER, evict);
}
