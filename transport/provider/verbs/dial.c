/* Connects a client's links, and closes them. */
#include "transport/provider/verbs/client.h"

#include <errno.h>
#include <stdlib.h>

enum { RESOLVE_MS = 5000, RETRIES = 7 };

struct dial {
    struct rfs_verbs_link link;
    struct rfs_ticket ticket;
};

static struct rfs_verbs_link *from_base(struct rfs_link *base)
{
    return container_of(base, struct rfs_verbs_link, base);
}

static struct rfs_verbs *verbs_of(struct rfs_provider *provider)
{
    return container_of(provider, struct rfs_verbs, provider);
}

static void release_resources(struct rfs_verbs_link *link)
{
    if (link->endpoint.id && link->endpoint.id->qp)
        rdma_destroy_qp(link->endpoint.id);
    rfs_verbs_link_destroy_queue(link);
    rfs_endpoint_close(&link->endpoint);
}

static void stopped(struct rfs_task *task)
{
    struct rfs_verbs_link *link = container_of(task, struct rfs_verbs_link, stopped);

    /* With the queue pair destroyed, the device lets go of what it did not flush. */
    release_resources(link);
    rfs_link_report_closed(&link->base);
    free(container_of(link, struct dial, link));
}

static int request_connection(struct rfs_verbs_link *link, struct rfs_error *error)
{
    struct rdma_conn_param parameters = { .private_data =
                                              container_of(link, struct dial, link)->ticket.bytes,
                                          .private_data_len = RFS_TICKET_SIZE,
                                          .retry_count = RETRIES };

    if (rfs_endpoint_join(&link->endpoint, verbs_of(link->base.provider), error) ||
        rfs_endpoint_create_queue_pair(&link->endpoint, rfs_verbs_link_create_queue(link),
                                       RFS_LINK_DEPTH, error))
        return -error->code;
    parameters.initiator_depth = (uint8_t)rfs_min(
        (uint64_t)link->endpoint.domain->limits.max_qp_init_rd_atom, RFS_LINK_DEPTH);
    if (rdma_connect(link->endpoint.id, &parameters))
        return rfs_fail_errno(error, RFS_RDMA, errno, "cannot connect");
    return 0;
}

static int establish(struct rfs_verbs_link *link, const struct rfs_cm_event *event,
                     struct rfs_error *error)
{
    struct rfs_decoder decoder = { .data = event->private_data.bytes, .left = RFS_TICKET_SIZE };

    if (rfs_verbs_link_start(link, error))
        return -error->code;
    link->base.events->connected(link->base.owner, rfs_get_u32(&decoder));
    return 0;
}

static int advance(struct rfs_verbs_link *link, const struct rfs_cm_event *event,
                   struct rfs_error *error)
{
    switch (event->type) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        if (rdma_resolve_route(link->endpoint.id, RESOLVE_MS))
            return rfs_fail_errno(error, RFS_RDMA, errno, "cannot resolve the route");
        return 0;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        return request_connection(link, error);
    case RDMA_CM_EVENT_ESTABLISHED:
        return establish(link, event, error);
    case RDMA_CM_EVENT_DISCONNECTED:
        return rfs_fail(error, RFS_RDMA, ECONNRESET, "the server disconnected the queue pair");
    case RDMA_CM_EVENT_DEVICE_REMOVAL:
        return rfs_fail(error, RFS_HARDWARE, ENODEV, "the device was removed");
    default:
        return rfs_fail(error, RFS_RDMA, ECONNABORTED, "%s (status %d)",
                        rdma_event_str(event->type), event->status);
    }
}

static void handle(struct rfs_endpoint *endpoint, const struct rfs_cm_event *event)
{
    struct rfs_verbs_link *link = container_of(endpoint, struct rfs_verbs_link, endpoint);
    struct rfs_error error;

    if (!link->base.silent && advance(link, event, &error))
        rfs_link_report_broken(&link->base, &error);
}

static void fail(struct rfs_endpoint *endpoint, const struct rfs_error *cause)
{
    rfs_link_report_broken(&container_of(endpoint, struct rfs_verbs_link, endpoint)->base, cause);
}

/* A queue pair with nothing posted goes to the error state without a completion to show it. */
static void report_disrupted(struct rfs_timer *timer)
{
    struct rfs_verbs_link *link = container_of(timer, struct rfs_verbs_link, disrupted);
    struct rfs_error cause;

    rfs_fail(&cause, RFS_RDMA, ECONNABORTED, "the queue pair is in the error state");
    rfs_link_report_broken(&link->base, &cause);
}

static int resolve(struct rfs_verbs_link *link, struct rfs_rail rail, struct rfs_error *error)
{
    if (rfs_endpoint_open(&link->endpoint, verbs_of(link->base.provider), error))
        return -error->code;
    if (rdma_resolve_addr(link->endpoint.id, &rail.local.any, &rail.remote.any, RESOLVE_MS))
        return rfs_fail_errno(error, RFS_RDMA, errno, "cannot use %s on device %s",
                              rfs_address_text(&rail.local).text, rail.device);
    return 0;
}

static int verbs_connect(struct rfs_provider *provider, const struct rfs_connect_params *params,
                         struct rfs_link **out, struct rfs_error *error)
{
    struct dial *dial = calloc(1, sizeof(*dial));
    struct rfs_verbs_link *link;

    if (!dial)
        return rfs_fail_memory(error);
    link = &dial->link;
    rfs_link_init(&link->base, provider, params);
    dial->ticket = params->ticket;
    link->endpoint.handle = handle;
    link->endpoint.fail = fail;
    link->stopped.run = stopped;
    link->disrupted.fire = report_disrupted;
    if (resolve(link, params->rail, error)) {
        release_resources(link);
        free(container_of(link, struct dial, link));
        return -error->code;
    }
    *out = &link->base;
    return 0;
}

static void enter_error_state(struct rfs_verbs_link *link)
{
    struct ibv_qp_attr attributes = { .qp_state = IBV_QPS_ERR };

    if (link->endpoint.id->qp)
        ibv_modify_qp(link->endpoint.id->qp, &attributes, IBV_QP_STATE);
}

static void verbs_disrupt(struct rfs_link *base)
{
    struct rfs_verbs_link *link = from_base(base);

    enter_error_state(link);
    rfs_timer_soon(base->provider->loop, &link->disrupted);
}

static void verbs_disconnect(struct rfs_link *base)
{
    struct rfs_verbs_link *link = from_base(base);

    base->silent = true;
    rfs_timer_stop(&link->disrupted);
    enter_error_state(link);
    rfs_verbs_link_stop(link);
}

const struct rfs_provider_operations rfs_verbs_operations = {
    .name = "verbs",
    .connect = verbs_connect,
    .post = rfs_verbs_link_post,
    .disrupt = verbs_disrupt,
    .disconnect = verbs_disconnect,
};
