#include "transport/provider/ucx/getter.h"

#include "transport/proto/wire.h"
#include "transport/provider/ucx/side.h"
#include "transport/provider/ucx/worker.h"

#include <errno.h>
#include <stdlib.h>
#include <sys/eventfd.h>

/* How long cancelled requests get to come back before the worker is destroyed under them. */
#define PURGE_TIME_US (200 * RFS_MILLISECOND)

/* A region of the server's memory that this link has a remote key to. */
struct window {
    uint64_t start;
    uint64_t size;
    uint32_t key; /* the grant's, with which it was asked for */
    ucp_rkey_h remote_key;
    struct rfs_list in_getter;
};

struct getter {
    struct rfs_ucx_link *link;
    struct rfs_ucx_worker worker;
    ucp_ep_h endpoint;
    struct rfs_list windows; /* most recently used first */
    struct flight {
        struct getter *getter; /* NULL while the place is free */
        struct rfs_wr *wr;     /* NULL for the probe */
    } flights[RFS_LINK_DEPTH];
    unsigned flight_count;
    size_t next_in_queue;
    struct rfs_wr *keyless;   /* the server has been asked for its key; others wait behind it */
    struct rfs_error failure; /* the first one */
};

static bool failed(const struct getter *getter)
{
    return getter->failure.code != 0;
}

/* Returns whether the link has had no failure so far. */
static bool check(struct getter *getter, ucs_status_t status, const char *what)
{
    if (status != UCS_OK && !failed(getter)) {
        rfs_ucx_fail(&getter->failure, status, what);
        /* UCX does not always count a failure as progress, and the thread would go to sleep. */
        eventfd_write(getter->link->wake_fd, 1);
    }
    return !failed(getter);
}

static void endpoint_failed(void *getter, ucp_ep_h endpoint, ucs_status_t status)
{
    (void)endpoint;
    check(getter, status, "reach the server");
}

static void land(struct flight *flight, ucs_status_t status)
{
    struct getter *getter = flight->getter;

    flight->getter = NULL;
    getter->flight_count--;
    if (check(getter, status, "finish a READ") && flight->wr)
        rfs_link_reap(flight->wr, RFS_SUCCESS);
}

static void request_finished(void *request, ucs_status_t status, void *flight)
{
    land(flight, status);
    rfs_ucx_calls.ucp_request_free(request);
}

/* UCX registers any other memory for the time of the READ. */
static int add_registration(struct getter *getter, void *local, ucp_request_param_t *parameters)
{
    const struct rfs_memory *memory = getter->link->base.provider->memory;
    struct rfs_region region;

    if (local != memory->scratch && !rfs_memory_holds(memory, (uintptr_t)local, 1))
        return 0;
    region = rfs_memory_region(memory, local);
    parameters->op_attr_mask |= UCP_OP_ATTR_FIELD_MEMH;
    return rfs_ucx_context_register(getter->worker.context, &region, &parameters->memh,
                                    &getter->failure);
}

/* Without a READ, it probes the window's first byte. */
static void get(struct getter *getter, struct rfs_wr *wr, const struct window *window)
{
    void *local = wr ? wr->local : getter->link->base.provider->memory->scratch;
    ucp_request_param_t parameters = { .op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
                                                       UCP_OP_ATTR_FIELD_USER_DATA |
                                                       UCP_OP_ATTR_FIELD_MEMORY_TYPE,
                                       .cb.send = request_finished,
                                       .memory_type = UCS_MEMORY_TYPE_HOST };
    struct flight *flight = getter->flights;
    ucs_status_ptr_t request;

    if (add_registration(getter, local, &parameters))
        return;
    while (flight->getter)
        flight++;
    *flight = (struct flight){ getter, wr };
    getter->flight_count++;
    parameters.user_data = flight;
    request =
        rfs_ucx_calls.ucp_get_nbx(getter->endpoint, local, wr ? wr->length : 1,
                                  wr ? wr->remote : window->start, window->remote_key, &parameters);
    if (!UCS_PTR_IS_PTR(request))
        land(flight, UCS_PTR_STATUS(request));
}

/* NULL after a failure. */
static struct window *add_window(struct getter *getter, struct rfs_decoder *body, uint32_t key)
{
    struct window given = { .key = key };
    struct window *window;
    const void *packed;

    given.start = rfs_get_u64(body);
    given.size = rfs_get_u64(body);
    packed = rfs_ucx_get_blob(body);
    if (body->failed) {
        rfs_fail_malformed(&getter->failure, "UCX key");
        return NULL;
    }
    if (!check(getter,
               rfs_ucx_calls.ucp_ep_rkey_unpack(getter->endpoint, packed, &given.remote_key),
               "unpack a remote key"))
        return NULL;
    window = malloc(sizeof(*window));
    if (!window) {
        rfs_ucx_calls.ucp_rkey_destroy(given.remote_key);
        rfs_fail_memory(&getter->failure);
        return NULL;
    }
    *window = given;
    rfs_list_prepend(&getter->windows, &window->in_getter);
    return window;
}

/* Where UCX emulates RMA, this is all that keeps a READ inside the server's arena. */
static bool covers(const struct window *window, const struct rfs_wr *wr)
{
    uint64_t offset = wr->remote - window->start;

    return window->key == wr->key && offset < window->size && wr->length <= window->size - offset;
}

static struct window *find_window(struct getter *getter, const struct rfs_wr *wr)
{
    RFS_LIST_EACH (&getter->windows, window, struct window, in_getter) {
        if (!covers(window, wr))
            continue;
        rfs_list_remove(&window->in_getter);
        rfs_list_prepend(&getter->windows, &window->in_getter);
        return window;
    }
    return NULL;
}

static void ask_for_key(struct getter *getter, struct rfs_wr *wr)
{
    uint8_t bytes[sizeof(uint64_t) + 2 * sizeof(uint32_t)];
    struct rfs_encoder body = RFS_ENCODER(bytes);

    rfs_put_u64(&body, wr->remote);
    rfs_put_u32(&body, wr->key);
    rfs_put_u32(&body, wr->length);
    getter->keyless = wr;
    rfs_ucx_send(getter->link->socket.fd, RFS_UCX_ASK_KEY, &body, &getter->failure);
}

static void start_queued_reads(struct getter *getter)
{
    while (!getter->keyless && !failed(getter)) {
        struct rfs_wr *wr = atomic_exchange(&getter->link->queue[getter->next_in_queue], NULL);
        const struct window *window;

        if (!wr)
            return;
        getter->next_in_queue = (getter->next_in_queue + 1) % RFS_LINK_DEPTH;
        window = find_window(getter, wr);
        if (window)
            get(getter, wr, window);
        else
            ask_for_key(getter, wr);
    }
}

static void handle_key(struct getter *getter, struct rfs_ucx_message *message)
{
    struct rfs_wr *wr = getter->keyless;
    const struct window *window =
        message->type == RFS_UCX_KEY ? add_window(getter, &message->body, wr->key) : NULL;

    getter->keyless = NULL;
    if (window && covers(window, wr)) {
        get(getter, wr, window);
    } else if (!failed(getter)) {
        rfs_fail(&getter->failure, RFS_RDMA, EACCES, "the server gave no key for a READ");
        rfs_link_reap(wr, RFS_REM_ACCESS_ERR);
    }
}

/* Returns whether the server has sealed its ports. */
static bool handle_message(struct getter *getter)
{
    struct rfs_ucx_message message;

    if (failed(getter) || rfs_ucx_receive(getter->link->socket.fd, &message, &getter->failure))
        return false;
    if (getter->keyless && (message.type == RFS_UCX_KEY || message.type == RFS_UCX_NO_KEY))
        handle_key(getter, &message);
    else if (message.type != RFS_UCX_READY)
        rfs_fail_malformed(&getter->failure, "message on UCX's side channel");
    return message.type == RFS_UCX_READY;
}

static bool turn(struct getter *getter)
{
    return rfs_ucx_worker_turn(&getter->worker, getter->link->wake_fd, RFS_NEVER) &&
           handle_message(getter);
}

/* Makes the endpoint, and starts a probe: UCX connects only when it has something to do. */
static void handle_welcome(struct getter *getter, struct rfs_ucx_message *welcome)
{
    ucp_ep_params_t parameters = { .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                                 UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                                 UCP_EP_PARAM_FIELD_ERR_HANDLER,
                                   .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                                   .err_handler = { endpoint_failed, getter } };
    uint16_t version = rfs_get_u16(&welcome->body);
    const struct window *window;

    parameters.address = rfs_ucx_get_blob(&welcome->body);
    if (welcome->type != RFS_UCX_WELCOME || version != RFS_UCX_VERSION || welcome->body.failed) {
        rfs_fail_malformed(&getter->failure, "welcome to a UCX link");
        return;
    }
    if (rfs_ucx_worker_start(&getter->worker, &getter->failure) ||
        !check(getter,
               rfs_ucx_calls.ucp_ep_create(getter->worker.handle, &parameters, &getter->endpoint),
               "connect to the server's worker"))
        return;
    window = add_window(getter, &welcome->body, 0);
    if (window)
        get(getter, NULL, window);
}

static void connect_to_server(struct getter *getter)
{
    struct rfs_ucx_link *link = getter->link;
    struct rfs_ucx_message welcome;

    if (rfs_ucx_worker_prepare(&getter->worker, link->ucx, link->socket.fd, &getter->failure) ||
        rfs_ucx_receive(link->socket.fd, &welcome, &getter->failure))
        return;
    handle_welcome(getter, &welcome);
    while (getter->flight_count && !failed(getter))
        turn(getter);
    if (failed(getter) || rfs_ucx_ports_seal(&getter->worker.ports, &getter->failure) ||
        rfs_ucx_send(link->socket.fd, RFS_UCX_READY, NULL, &getter->failure))
        return;
    while (!failed(getter) && !turn(getter))
        continue;
    if (failed(getter))
        return;
    rfs_ucx_context_announce(getter->worker.context, getter->endpoint);
    rfs_loop_post(link->base.provider->loop, &link->connected);
}

/* A forced close asks nothing of the server. */
static void purge(struct getter *getter)
{
    const ucp_request_param_t by_force = { .op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                           .flags = UCP_EP_CLOSE_FLAG_FORCE };
    uint64_t due_us = rfs_now_us() + PURGE_TIME_US;
    ucs_status_ptr_t request = rfs_ucx_calls.ucp_ep_close_nbx(getter->endpoint, &by_force);

    if (UCS_PTR_IS_PTR(request))
        rfs_ucx_calls.ucp_request_free(request);
    while (rfs_ucx_calls.ucp_worker_progress(getter->worker.handle) || getter->flight_count) {
        if (rfs_now_us() > due_us)
            return;
        sched_yield();
    }
}

void rfs_ucx_run_reads(struct rfs_ucx_link *link, struct rfs_error *cause)
{
    struct getter getter = { .link = link };

    rfs_list_init(&getter.windows);
    connect_to_server(&getter);
    while (!failed(&getter)) {
        start_queued_reads(&getter);
        if (!failed(&getter))
            turn(&getter);
    }
    if (getter.endpoint)
        purge(&getter);
    RFS_LIST_EACH (&getter.windows, window, struct window, in_getter) {
        rfs_ucx_calls.ucp_rkey_destroy(window->remote_key);
        free(window);
    }
    rfs_ucx_worker_stop(&getter.worker);
    *cause = getter.failure;
}
