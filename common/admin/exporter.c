#include "common/admin/exporter.h"

#include "common/address.h"
#include "common/event/acceptor.h"
#include "common/event/conn_limit.h"
#include "common/log.h"
#include "common/text.h"

#include <errno.h>
#include <microhttpd.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define MAX_CONNECTIONS 16
#define CONNECTION_TIMEOUT_US (10 * RFS_SECOND)
#define MEMORY_PER_CONNECTION (16 * RFS_KIB)
/* However often it is asked for, the page is made no more often than this. */
#define PAGE_LASTS_US (100 * RFS_MILLISECOND)
#define BIND_EVERY_US (250 * RFS_MILLISECOND)
#define PAGE_TYPE "text/plain; version=0.0.4; charset=utf-8"

/* One connection, which gets one answer. */
struct http_conn {
    struct rfs_limited_conn limited;
    int fd;
};

struct rfs_exporter {
    struct rfs_exporter_settings settings;
    struct rfs_loop *loop;
    union rfs_address address;
    struct rfs_acceptor acceptor;
    struct rfs_timer rebind;

    struct MHD_Daemon *http;
    struct rfs_watch http_watch;
    struct rfs_timer http_timer;
    struct rfs_conn_limit connections;

    struct MHD_Response *page;
    uint64_t page_made_us;
};

static struct MHD_Response *make_response(const char *text)
{
    struct MHD_Response *response =
        MHD_create_response_from_buffer(strlen(text), (void *)text, MHD_RESPMEM_MUST_COPY);

    if (response) {
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, PAGE_TYPE);
        MHD_add_response_header(response, MHD_HTTP_HEADER_CONNECTION, "close");
    }
    return response;
}

static struct MHD_Response *make_page(const struct rfs_exporter_settings *settings)
{
    json_t *stats = settings->stats(settings->context);
    struct MHD_Response *page = NULL;
    char *text = NULL;
    size_t length;
    FILE *out = stats ? open_memstream(&text, &length) : NULL;

    if (out) {
        bool complete;

        rfs_metrics_write(out, settings->prefix, settings->table, stats);
        complete = !ferror(out);
        if (fclose(out) == 0 && complete && text)
            page = make_response(text);
    }
    free(text);
    json_decref(stats);
    return page;
}

static enum MHD_Result send_page(struct rfs_exporter *exporter, struct MHD_Connection *connection)
{
    if (!exporter->page || rfs_now_us() - exporter->page_made_us >= PAGE_LASTS_US) {
        if (exporter->page)
            MHD_destroy_response(exporter->page);
        exporter->page = make_page(&exporter->settings);
        exporter->page_made_us = rfs_now_us();
    }
    return exporter->page ? MHD_queue_response(connection, MHD_HTTP_OK, exporter->page) : MHD_NO;
}

static enum MHD_Result refuse(struct MHD_Connection *connection, unsigned status)
{
    struct MHD_Response *response = make_response("rdmafs answers only GET /metrics\n");
    enum MHD_Result result;

    if (!response)
        return MHD_NO;
    MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, "GET, HEAD");
    result = MHD_queue_response(connection, status, response);
    MHD_destroy_response(response);
    return result;
}

static enum MHD_Result answer(void *context, struct MHD_Connection *connection, const char *path,
                              const char *method, const char *version, const char *upload,
                              size_t *upload_size, void **state)
{
    (void)version;
    (void)upload;
    (void)upload_size;
    (void)state;
    if (strcmp(method, MHD_HTTP_METHOD_GET) != 0 && strcmp(method, MHD_HTTP_METHOD_HEAD) != 0)
        return refuse(connection, MHD_HTTP_METHOD_NOT_ALLOWED);
    if (strcmp(path, "/metrics") != 0)
        return refuse(connection, MHD_HTTP_NOT_FOUND);
    return send_page(context, connection);
}

/* libmicrohttpd's own timeout starts again with every byte, and at its own limit new connections
 * would wait behind idle ones. So we shut the oldest down, and it then finds them closed. */
static void evict(struct rfs_conn_limit *limit, struct rfs_limited_conn *conn)
{
    shutdown(container_of(conn, struct http_conn, limited)->fd, SHUT_RDWR);
    rfs_conn_limit_remove(limit, conn);
}

static void track_connection(void *context, struct MHD_Connection *connection, void **state,
                             enum MHD_ConnectionNotificationCode event)
{
    struct rfs_exporter *exporter = context;
    struct http_conn *conn = *state;

    if (event == MHD_CONNECTION_NOTIFY_STARTED) {
        int fd = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;

        conn = calloc(1, sizeof(*conn));
        *state = conn;
        if (!conn) {
            shutdown(fd, SHUT_RDWR);
            return;
        }
        conn->fd = fd;
        rfs_conn_limit_add(&exporter->connections, &conn->limited);
    } else if (conn) {
        rfs_conn_limit_remove(&exporter->connections, &conn->limited);
        free(conn);
    }
}

static void run_http(struct rfs_exporter *exporter)
{
    MHD_UNSIGNED_LONG_LONG wait_ms;

    MHD_run(exporter->http);
    if (MHD_get_timeout(exporter->http, &wait_ms) == MHD_YES)
        rfs_timer_advance(exporter->loop, &exporter->http_timer,
                          rfs_now_us() + rfs_max(wait_ms, 1) * RFS_MILLISECOND);
}

static void http_ready(struct rfs_watch *watch, uint32_t events)
{
    (void)events;
    run_http(container_of(watch, struct rfs_exporter, http_watch));
}

static void http_due(struct rfs_timer *timer)
{
    run_http(container_of(timer, struct rfs_exporter, http_timer));
}

static void accepted(struct rfs_acceptor *acceptor, int fd)
{
    struct rfs_exporter *exporter = container_of(acceptor, struct rfs_exporter, acceptor);
    union rfs_address peer = rfs_socket_peer(fd);

    /* This closes the descriptor if it fails. */
    MHD_add_connection(exporter->http, fd, &peer.any, rfs_address_length(&peer));
    run_http(exporter);
}

static int start_http(struct rfs_exporter *exporter, struct rfs_error *error)
{
    int result;

    exporter->http = MHD_start_daemon(MHD_USE_EPOLL | MHD_USE_NO_LISTEN_SOCKET, 0, NULL, NULL,
                                      answer, exporter, MHD_OPTION_NOTIFY_CONNECTION,
                                      track_connection, exporter, MHD_OPTION_CONNECTION_LIMIT,
                                      2U * MAX_CONNECTIONS, MHD_OPTION_CONNECTION_MEMORY_LIMIT,
                                      (size_t)MEMORY_PER_CONNECTION, MHD_OPTION_END);
    if (!exporter->http)
        return rfs_fail_errno(error, RFS_RESOURCE, errno, "cannot start the metrics service");
    exporter->http_watch.fd =
        MHD_get_daemon_info(exporter->http, MHD_DAEMON_INFO_EPOLL_FD)->epoll_fd;
    result = rfs_watch_start(exporter->loop, &exporter->http_watch, EPOLLIN);
    return result ? rfs_fail_errno(error, RFS_RESOURCE, -result, "cannot start the metrics service")
                  : 0;
}

static int claim_port(struct rfs_exporter *exporter)
{
    const union rfs_address *address = &exporter->address;
    int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    int result;

    if (fd < 0)
        return -errno;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){ 1 }, sizeof(int));
    if (bind(fd, &address->any, rfs_address_length(address)) == 0)
        return rfs_acceptor_start(&exporter->acceptor, exporter->loop, fd);
    result = -errno;
    close(fd);
    return result;
}

static void rebind(struct rfs_timer *timer)
{
    struct rfs_exporter *exporter = container_of(timer, struct rfs_exporter, rebind);

    if (claim_port(exporter))
        rfs_timer_start(exporter->loop, timer, rfs_now_us() + BIND_EVERY_US);
    else
        rfs_log("now serving metrics on %s", exporter->settings.address);
}

static int start_listening(struct rfs_exporter *exporter, struct rfs_error *error)
{
    int result = claim_port(exporter);

    if (result == -EADDRINUSE && exporter->settings.waits_for_port) {
        rfs_log("the metrics address %s is in use; it will be taken as soon as it is free",
                exporter->settings.address);
        rfs_timer_start(exporter->loop, &exporter->rebind, rfs_now_us() + BIND_EVERY_US);
        return 0;
    }
    if (result)
        return rfs_fail_errno(error, RFS_NETWORK, -result,
                              "cannot serve metrics on %s (it must be an address of this machine, "
                              "with a free port)",
                              exporter->settings.address);
    return 0;
}

static int split(const char *address, char *host, uint16_t *port, struct rfs_error *error)
{
    const char *colon = strrchr(address, ':');

    if (colon && !strchr(colon, ']') && rfs_address_split(address, host, port, error) == 0)
        return 0;
    return rfs_fail(error, RFS_REQUEST, EINVAL,
                    "bad value '%s' for metrics: expected ADDR:PORT, such as 127.0.0.1:9471, or "
                    "0.0.0.0:9471 for every interface",
                    address);
}

int rfs_exporter_check_address(const char *address, struct rfs_error *error)
{
    char host[RFS_HOST_SIZE];
    uint16_t port;

    return address ? split(address, host, &port, error) : 0;
}

static int resolve(struct rfs_exporter *exporter, struct rfs_error *error)
{
    char host[RFS_HOST_SIZE];
    uint16_t port = 0;

    if (split(exporter->settings.address, host, &port, error))
        return -error->code;
    if (rfs_address_resolve(host, port, &exporter->address, 1, error) < 0)
        return rfs_error_prefix(error, "metrics");
    return 0;
}

int rfs_exporter_create(struct rfs_loop *loop, const struct rfs_exporter_settings *settings,
                        struct rfs_exporter **out, struct rfs_error *error)
{
    struct rfs_exporter *exporter;

    if (!settings->address)
        return 0;
    exporter = malloc(sizeof(*exporter));
    if (!exporter)
        return rfs_fail_memory(error);
    *exporter = (struct rfs_exporter){ .settings = *settings,
                                       .loop = loop,
                                       .acceptor.accepted = accepted,
                                       .rebind.fire = rebind,
                                       .http_watch.ready = http_ready,
                                       .http_timer.fire = http_due };
    rfs_conn_limit_init(&exporter->connections, loop, MAX_CONNECTIONS, CONNECTION_TIMEOUT_US,
                        evict);
    if (resolve(exporter, error) || start_http(exporter, error) ||
        start_listening(exporter, error)) {
        rfs_exporter_destroy(exporter);
        return -error->code;
    }
    *out = exporter;
    return 0;
}

void rfs_exporter_destroy(struct rfs_exporter *exporter)
{
    if (!exporter)
        return;
    rfs_acceptor_stop(&exporter->acceptor);
    rfs_timer_stop(&exporter->rebind);
    rfs_timer_stop(&exporter->http_timer);
    rfs_watch_stop(exporter->loop, &exporter->http_watch);
    if (exporter->http)
        MHD_stop_daemon(exporter->http);
    if (exporter->page)
        MHD_destroy_response(exporter->page);
    free(exporter);
}

json_t *rfs_exporter_stats(const struct rfs_exporter *exporter)
{
    if (!exporter)
        return json_null();
    return json_pack("{s:o, s:b}", "address", rfs_text_json(exporter->settings.address),
                     "listening", exporter->acceptor.loop != NULL);
}
