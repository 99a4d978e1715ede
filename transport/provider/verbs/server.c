/* Listens, and accepts links. */
#include "transport/provider/verbs/device.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { BACKLOG = 1024 };

struct rfs_verbs_listener {
    struct rfs_endpoint endpoint; /* in no list, and without steps */
    struct rfs_verbs_gate *gate;
};

/* The card answers its READs, so it needs no thread, and its completion queue stays empty. */
struct served_link {
    struct rfs_served_link base;
    struct rfs_endpoint endpoint;
    struct rfs_gate *gate;
    struct ibv_cq *queue;
    uint8_t responder_resources;
    bool established;
};

static struct served_link *from_endpoint(struct rfs_endpoint *endpoint)
{
    return container_of(endpoint, struct served_link, endpoint);
}

static void end(struct rfs_served_link *base)
{
    rfs_endpoint_close(&container_of(base, struct served_link, base)->endpoint);
}

static void link_event(struct rfs_endpoint *endpoint, const struct rfs_cm_event *event)
{
    from_endpoint(endpoint)->established |= event->type == RDMA_CM_EVENT_ESTABLISHED;
}

/* A client reports its own links, but it cannot know why this side did not accept one. */
static bool is_worth_a_report(const struct served_link *link, const struct rfs_error *cause)
{
    /* These mean that the client has withdrawn its request, or has gone. */
    return !link->established && cause->code != EINVAL && cause->code != ECONNREFUSED &&
           cause->code != ECONNABORTED && cause->code != ECONNRESET;
}

static void link_failed(struct rfs_endpoint *endpoint, const struct rfs_error *cause)
{
    struct served_link *link = from_endpoint(endpoint);

    if (is_worth_a_report(link, cause))
        rfs_error_report(cause);
    link->gate->link_ended(link->gate, &link->base);
    rfs_endpoint_close(endpoint);
}

static void destroy_queue(struct rfs_endpoint *endpoint)
{
    if (from_endpoint(endpoint)->queue)
        ibv_destroy_cq(from_endpoint(endpoint)->queue);
}

static void link_closed(struct rfs_endpoint *endpoint)
{
    free(from_endpoint(endpoint));
}

static int accept_link(struct rfs_endpoint *endpoint, struct rfs_error *error)
{
    struct served_link *link = from_endpoint(endpoint);
    const struct rfs_domain *domain = endpoint->domain;
    uint8_t bytes[sizeof(uint32_t)];
    struct rfs_encoder encoder = RFS_ENCODER(bytes);
    struct rdma_conn_param parameters = {
        .private_data = bytes,
        .private_data_len = sizeof(bytes),
        .responder_resources =
            (uint8_t)rfs_min(link->responder_resources, (uint64_t)domain->limits.max_qp_rd_atom),
    };

    link->queue = ibv_create_cq(domain->context, 2, NULL, NULL, 0);
    if (rfs_endpoint_create_queue_pair(endpoint, link->queue, 1, error) ||
        rfs_endpoint_activate(endpoint, parameters.responder_resources, error))
        return -error->code;
    rfs_put_u32(&encoder, domain->number);
    parameters.qp_num = endpoint->queue_pair->qp_num;
    if (rdma_accept(endpoint->id, &parameters))
        return rfs_fail_errno(error, RFS_RDMA, errno, "cannot accept a link");
    return 0;
}

static void joined(struct rfs_endpoint *endpoint)
{
    rfs_endpoint_run(endpoint, accept_link, NULL);
}

static void handle_request(struct rfs_endpoint *listening, const struct rfs_cm_event *request)
{
    static const struct rfs_endpoint_operations operations = { link_event, link_failed,
                                                               destroy_queue, link_closed };
    struct rfs_verbs_gate *gate =
        container_of(listening, struct rfs_verbs_listener, endpoint)->gate;
    struct served_link *link = calloc(1, sizeof(*link));
    union rfs_address local;

    if (!link) {
        rdma_destroy_id(request->id);
        return;
    }
    memcpy(&local, rdma_get_local_addr(request->id), sizeof(local));
    rfs_endpoint_init(&link->endpoint, listening->verbs, &operations, &local);
    link->endpoint.id = request->id;
    request->id->context = &link->endpoint;
    link->base.end = end;
    link->gate = gate->gate;
    link->responder_resources = request->responder_resources;
    /* The wildcard also hears devices without a node GUID, for which librdmacm has no context. */
    if (request->id->verbs && rfs_verbs_allows(listening->verbs, request->id) &&
        gate->serves(gate, &local) &&
        link->gate->admit(link->gate, &request->private_data, &link->base))
        rfs_endpoint_join(&link->endpoint, joined);
    else
        rfs_endpoint_close(&link->endpoint);
}

/* A scan shows the owner that the address or its device has changed. */
static void ignore_failure(struct rfs_endpoint *endpoint, const struct rfs_error *cause)
{
    (void)endpoint;
    (void)cause;
}

static int start_listening(struct rfs_endpoint *endpoint, struct rfs_error *error)
{
    int own_family_only = 1;

    if (rfs_endpoint_create_id(endpoint, error))
        return -error->code;
    if (rdma_set_option(endpoint->id, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &own_family_only,
                        sizeof(own_family_only)) ||
        rdma_bind_addr(endpoint->id, &endpoint->local.any) || rdma_listen(endpoint->id, BACKLOG))
        return rfs_fail_errno(error, RFS_RDMA, errno, "cannot listen for verbs on %s",
                              rfs_address_text(&endpoint->local).text);
    return 0;
}

int rfs_verbs_listen(struct rfs_verbs *verbs, struct rfs_verbs_gate *gate,
                     const union rfs_address *address, struct rfs_verbs_listener **out,
                     struct rfs_error *error)
{
    static const struct rfs_endpoint_operations operations = { .handle = handle_request,
                                                               .fail = ignore_failure };
    struct rfs_verbs_listener *listener = calloc(1, sizeof(*listener));

    if (!listener)
        return rfs_fail_memory(error);
    listener->endpoint =
        (struct rfs_endpoint){ .operations = &operations, .verbs = verbs, .local = *address };
    listener->gate = gate;
    if (start_listening(&listener->endpoint, error)) {
        rfs_verbs_listener_destroy(listener);
        return -error->code;
    }
    *out = listener;
    return 0;
}

void rfs_verbs_listener_destroy(struct rfs_verbs_listener *listener)
{
    if (listener->endpoint.id)
        rdma_destroy_id(listener->endpoint.id);
    free(listener);
}
