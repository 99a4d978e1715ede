/* One end of a connection: its steps off the loop, its events and its queue pair. */
#include "transport/provider/verbs/device.h"

#include <assert.h>
#include <errno.h>
#include <string.h>

#define REWATCH_US (100 * RFS_MILLISECOND)

/* InfiniBand's reason for a rejection that the listening program made, and not its kernel. */
enum { REJECTED_BY_CONSUMER = 28 };

void rfs_endpoint_init(struct rfs_endpoint *endpoint, struct rfs_verbs *verbs,
                       const struct rfs_endpoint_operations *operations,
                       const union rfs_address *local)
{
    *endpoint = (struct rfs_endpoint){ .operations = operations, .verbs = verbs, .local = *local };
    rfs_list_append(&verbs->endpoints, &endpoint->in_verbs);
}

void rfs_endpoint_fail(struct rfs_endpoint *endpoint, const struct rfs_error *cause)
{
    if (!endpoint->closing)
        endpoint->operations->fail(endpoint, cause);
}

static int destroy(struct rfs_endpoint *endpoint, struct rfs_error *error)
{
    (void)error;
    if (endpoint->queue_pair)
        ibv_destroy_qp(endpoint->queue_pair);
    /* This also rejects a request, or disconnects. It waits until the loop has acknowledged the
     * id's events, so no event outlives its endpoint. */
    if (endpoint->id)
        rdma_destroy_id(endpoint->id);
    endpoint->operations->destroy_queue(endpoint);
    return 0;
}

static void run_step(struct rfs_work *work)
{
    struct rfs_endpoint *endpoint = container_of(work, struct rfs_endpoint, work);

    endpoint->result = endpoint->step(endpoint, &endpoint->error);
}

static void deliver(struct rfs_endpoint *endpoint, struct rfs_cm_event event)
{
    if (endpoint->step)
        endpoint->deferred = event;
    else if (!endpoint->closing)
        endpoint->operations->handle(endpoint, &event);
}

static void start_next_step(struct rfs_domain *domain)
{
    struct rfs_endpoint *next =
        RFS_LIST_POP(&domain->waiting_steps, struct rfs_endpoint, in_waiting_steps);

    assert(domain->step_count > 0);
    domain->step_count--;
    if (next)
        rfs_verbs_submit(next->verbs, &next->work);
}

static void step_done(struct rfs_work *work)
{
    struct rfs_endpoint *endpoint = container_of(work, struct rfs_endpoint, work);
    struct rfs_cm_event deferred = endpoint->deferred;
    bool destroyed = endpoint->step == destroy;

    if (endpoint->domain)
        start_next_step(endpoint->domain);
    endpoint->step = NULL;
    endpoint->deferred.id = NULL;
    if (destroyed) {
        rfs_endpoint_leave(endpoint);
        rfs_list_remove(&endpoint->in_verbs);
        endpoint->operations->closed(endpoint);
    } else if (endpoint->closing) {
        rfs_endpoint_run(endpoint, destroy, NULL);
    } else if (endpoint->result) {
        struct rfs_error cause = endpoint->error;

        rfs_endpoint_fail(endpoint, &cause);
    } else {
        if (endpoint->then)
            endpoint->then(endpoint);
        if (deferred.id)
            deliver(endpoint, deferred);
    }
}

void rfs_endpoint_run(struct rfs_endpoint *endpoint, rfs_endpoint_step *step,
                      rfs_endpoint_callback *then)
{
    assert(!endpoint->step && (!endpoint->closing || step == destroy));
    endpoint->step = step;
    endpoint->then = then;
    endpoint->work = (struct rfs_work){ .run = run_step, .done = step_done };
    if (endpoint->domain && endpoint->domain->step_count++ >= RFS_STEPS_A_DEVICE)
        rfs_list_append(&endpoint->domain->waiting_steps, &endpoint->in_waiting_steps);
    else
        rfs_verbs_submit(endpoint->verbs, &endpoint->work);
}

void rfs_endpoint_close(struct rfs_endpoint *endpoint)
{
    assert(!endpoint->closing);
    endpoint->closing = true;
    if (!endpoint->step)
        rfs_endpoint_run(endpoint, destroy, NULL);
}

/* Fails for an event that ends a connection. */
static int judge(const struct rdma_cm_event *event, struct rfs_error *cause)
{
    switch (event->event) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
    case RDMA_CM_EVENT_CONNECT_REQUEST:
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
    case RDMA_CM_EVENT_ESTABLISHED:
        return 0;
    case RDMA_CM_EVENT_DISCONNECTED:
        return rfs_fail(cause, RFS_RDMA, ECONNRESET, "the server disconnected the queue pair");
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
        return rfs_fail(cause, RFS_HARDWARE, ENODEV, "the device was removed");
    default:
        return rfs_fail(cause, RFS_RDMA,
                        event->event == RDMA_CM_EVENT_REJECTED &&
                                event->status == REJECTED_BY_CONSUMER
                            ? ECONNREFUSED
                            : ECONNABORTED,
                        "%s (status %d)", rdma_event_str(event->event), event->status);
    }
}

static void dispatch(const struct rdma_cm_event *original)
{
    const struct rdma_conn_param *peer = &original->param.conn;
    /* The new id of a connection request starts with its listener's context. */
    struct rfs_endpoint *endpoint = original->id->context;
    struct rfs_cm_event event = { .type = original->event,
                                  .id = original->id,
                                  .responder_resources = peer->responder_resources };
    struct rfs_error cause;

    if (peer->private_data)
        memcpy(event.private_data.bytes, peer->private_data,
               rfs_min(peer->private_data_len, RFS_TICKET_SIZE));
    if (judge(original, &cause))
        rfs_endpoint_fail(endpoint, &cause);
    else
        deliver(endpoint, event);
}

/* librdmacm opens a device, and allocates a protection domain, inside this call. */
static void fetch_event(struct rfs_work *work)
{
    struct rfs_verbs *verbs = container_of(work, struct rfs_verbs, fetch);

    if (rdma_get_cm_event(verbs->channel, &verbs->fetched))
        verbs->fetched = NULL;
}

static void watch_again(struct rfs_timer *timer)
{
    struct rfs_verbs *verbs = container_of(timer, struct rfs_verbs, rewatch);

    if (!verbs->stopping && rfs_watch_start(verbs->provider.loop, &verbs->channel_watch, EPOLLIN))
        rfs_timer_start(verbs->provider.loop, timer, rfs_now_us() + REWATCH_US);
}

static void event_fetched(struct rfs_work *work)
{
    struct rfs_verbs *verbs = container_of(work, struct rfs_verbs, fetch);

    if (verbs->fetched) {
        dispatch(verbs->fetched);
        rdma_ack_cm_event(verbs->fetched);
    }
    watch_again(&verbs->rewatch);
}

static void event_ready(struct rfs_watch *watch, uint32_t events)
{
    struct rfs_verbs *verbs = container_of(watch, struct rfs_verbs, channel_watch);

    (void)events;
    rfs_watch_stop(verbs->provider.loop, watch);
    rfs_verbs_submit(verbs, &verbs->fetch);
}

int rfs_verbs_watch_channel(struct rfs_verbs *verbs)
{
    verbs->fetch = (struct rfs_work){ .run = fetch_event, .done = event_fetched };
    verbs->rewatch.fire = watch_again;
    verbs->channel_watch = (struct rfs_watch){ .fd = verbs->channel->fd, .ready = event_ready };
    return rfs_watch_start(verbs->provider.loop, &verbs->channel_watch, EPOLLIN);
}

int rfs_endpoint_create_id(struct rfs_endpoint *endpoint, struct rfs_error *error)
{
    uint8_t tos = endpoint->verbs->settings.tos;

    if (rdma_create_id(endpoint->verbs->channel, &endpoint->id, endpoint, RDMA_PS_TCP))
        return rfs_fail_errno(error, RFS_RDMA, errno, "cannot create an RDMA connection");
    if (tos && rdma_set_option(endpoint->id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, sizeof(tos)))
        return rfs_fail_errno(error, RFS_RDMA, errno, "cannot set the traffic class to %u", tos);
    return 0;
}

/* Cards of one maker agree on options, such as for congestion control, by enhanced connection
 * establishment (ECE). A card without it fails the query. */
static void offer_ece(struct rfs_endpoint *endpoint)
{
    struct ibv_ece own = { 0 };

    if (ibv_query_ece(endpoint->queue_pair, &own) == 0 && own.vendor_id)
        rdma_set_local_ece(endpoint->id, &own);
}

static int take_ece(struct rfs_endpoint *endpoint)
{
    struct ibv_ece own = { 0 };
    struct ibv_ece peer = { 0 };
    int result;

    if (ibv_query_ece(endpoint->queue_pair, &own) || !own.vendor_id)
        return 0;
    rdma_get_remote_ece(endpoint->id, &peer);
    own.options = peer.vendor_id == own.vendor_id ? peer.options : 0;
    result = ibv_set_ece(endpoint->queue_pair, &own);
    return result == EOPNOTSUPP ? 0 : -result;
}

int rfs_endpoint_create_queue_pair(struct rfs_endpoint *endpoint, struct ibv_cq *queue,
                                   uint32_t depth, struct rfs_error *error)
{
    struct ibv_qp_init_attr attributes = {
        .send_cq = queue,
        .recv_cq = queue,
        .qp_type = IBV_QPT_RC,
        .cap = { .max_send_wr = depth, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
    };

    if (queue)
        endpoint->queue_pair = ibv_create_qp(endpoint->domain->protection, &attributes);
    if (!endpoint->queue_pair)
        return rfs_fail_errno(error, RFS_RDMA, errno, "cannot create a queue pair on %s",
                              endpoint->domain->name);
    if (!endpoint->verbs->settings.serving)
        offer_ece(endpoint);
    return 0;
}

/* The connection manager knows the path and the peer's numbers. Its mask says which of our own
 * values apply in this state. */
static int enter_state(struct rfs_endpoint *endpoint, enum ibv_qp_state state,
                       uint8_t responder_resources)
{
    const struct rfs_verbs_settings *settings = &endpoint->verbs->settings;
    struct ibv_qp_attr attributes = { .qp_state = state };
    int mask;

    if (rdma_init_qp_attr(endpoint->id, &attributes, &mask))
        return -errno;
    attributes.max_dest_rd_atomic = responder_resources;
    if (settings->serving)
        attributes.max_rd_atomic = 0;
    else
        attributes.timeout = settings->ack_timeout;
    return -ibv_modify_qp(endpoint->queue_pair, &attributes, mask);
}

int rfs_endpoint_activate(struct rfs_endpoint *endpoint, uint8_t responder_resources,
                          struct rfs_error *error)
{
    static const enum ibv_qp_state states[] = { IBV_QPS_INIT, IBV_QPS_RTR, IBV_QPS_RTS };
    int result = take_ece(endpoint);

    for (size_t i = 0; result == 0 && i < RFS_COUNT_OF(states); i++)
        result = enter_state(endpoint, states[i], responder_resources);
    if (result)
        return rfs_fail_errno(error, RFS_RDMA, -result, "cannot connect a queue pair on %s",
                              endpoint->domain->name);
    if (endpoint->verbs->settings.serving)
        offer_ece(endpoint);
    return 0;
}
