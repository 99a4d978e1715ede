#include "transport/provider/verbs/device.h"

#include <errno.h>
#include <stdlib.h>

enum { BACKLOG = 1024 };

struct rfs_verbs_listener {
    struct rfs_endpoint endpoint;
    struct rfs_verbs *verbs;
    struct rfs_gate *gate;
};

/* The card answers its READs, so it needs no thread, and its completion queue stays empty. */
struct served_link {
    struct rfs_served_link base;
    struct rfs_endpoint endpoint;
    struct rfs_gate *gate;
    struct ibv_cq *queue;
};

static void end(struct rfs_served_link *base)
{
    struct served_link *link = container_of(base, struct served_link, base);

    if (link->endpoint.id->qp)
        rdma_destroy_qp(link->endpoint.id);
    if (link->queue)
        ibv_destroy_cq(link->queue);
    rfs_endpoint_close(&link->endpoint);
    free(link);
}

static void link_failed(struct rfs_endpoint *endpoint, const struct rfs_error *cause)
{
    struct served_link *link = container_of(endpoint, struct served_link, endpoint);

    (void)cause;
    link->gate->link_ended(link->gate, &link->base);
    end(&link->base);
}

static void link_event(struct rfs_endpoint *endpoint, const struct rfs_cm_event *event)
{
    if (event->type != RDMA_CM_EVENT_ESTABLISHED)
        link_failed(endpoint, NULL);
}

static int accept_link(struct served_link *link, struct rfs_verbs *verbs,
                       const struct rfs_cm_event *request, struct rfs_error *error)
{
    uint8_t bytes[sizeof(uint32_t)];
    struct rfs_encoder encoder = RFS_ENCODER(bytes);
    struct rdma_conn_param parameters = { .private_data = bytes,
                                          .private_data_len = sizeof(bytes) };

    if (rfs_endpoint_join(&link->endpoint, verbs, error))
        return -error->code;
    link->queue = ibv_create_cq(request->id->verbs, 2, NULL, NULL, 0);
    if (rfs_endpoint_create_queue_pair(&link->endpoint, link->queue, 1, error))
        return -error->code;
    rfs_put_u32(&encoder, link->endpoint.domain->number);
    parameters.responder_resources = (uint8_t)rfs_min(
        request->responder_resources, (uint64_t)link->endpoint.domain->limits.max_qp_rd_atom);
    if (rdma_accept(request->id, &parameters))
        return rfs_fail_errno(error, RFS_RDMA, errno, "cannot accept a link");
    return 0;
}

static void handle_request(struct rfs_verbs_listener *listener, const struct rfs_cm_event *request)
{
    struct served_link *link = calloc(1, sizeof(*link));
    struct rfs_error error;

    if (link) {
        link->base.end = end;
        link->gate = listener->gate;
        link->endpoint =
            (struct rfs_endpoint){ .handle = link_event, .fail = link_failed, .id = request->id };
        request->id->context = &link->endpoint;
    }
    if (!link || !listener->gate->admit(listener->gate, &request->private_data, &link->base)) {
        rdma_reject(request->id, NULL, 0);
        rdma_destroy_id(request->id);
        free(link);
    } else if (accept_link(link, listener->verbs, request, &error)) {
        /* EINVAL means that the client has withdrawn its request. */
        if (error.code != EINVAL)
            rfs_error_report(&error);
        link_failed(&link->endpoint, &error);
    }
}

static void listener_event(struct rfs_endpoint *endpoint, const struct rfs_cm_event *event)
{
    if (event->type == RDMA_CM_EVENT_CONNECT_REQUEST) {
        handle_request(container_of(endpoint, struct rfs_verbs_listener, endpoint), event);
        return;
    }
    rfs_endpoint_close(endpoint);
    rfs_verbs_forget_removed_devices();
}

static int start_listening(struct rfs_verbs_listener *listener, union rfs_address address,
                           struct rfs_error *error)
{
    if (rfs_endpoint_open(&listener->endpoint, listener->verbs, error))
        return -error->code;
    if (rdma_bind_addr(listener->endpoint.id, &address.any) ||
        rdma_listen(listener->endpoint.id, BACKLOG))
        return rfs_fail_errno(error, RFS_RDMA, errno, "cannot listen for verbs on %s",
                              rfs_address_text(&address).text);
    return 0;
}

int rfs_verbs_listen(struct rfs_verbs *verbs, struct rfs_gate *gate,
                     const union rfs_address *address, struct rfs_verbs_listener **out,
                     struct rfs_error *error)
{
    struct rfs_verbs_listener *listener = calloc(1, sizeof(*listener));

    if (!listener)
        return rfs_fail_memory(error);
    listener->endpoint.handle = listener_event;
    listener->verbs = verbs;
    listener->gate = gate;
    if (start_listening(listener, *address, error)) {
        rfs_verbs_listener_destroy(listener);
        return -error->code;
    }
    *out = listener;
    return 0;
}

void rfs_verbs_listener_destroy(struct rfs_verbs_listener *listener)
{
    rfs_endpoint_close(&listener->endpoint);
    free(listener);
}

bool rfs_verbs_listener_alive(const struct rfs_verbs_listener *listener)
{
    return listener->endpoint.id != NULL;
}
