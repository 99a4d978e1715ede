#include "transport/provider/verbs/device.h"

#include "common/fork.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>

/* 4.096 us << 14 is 67 ms; with 7 retries a silent path fails in about half a second. */
enum { ACK_TIMEOUT = 14 };

const char *rfs_domain_device_name(const struct rfs_domain *domain)
{
    return ibv_get_device_name(domain->anchor.id->verbs->device);
}

static void destroy_domain(struct rfs_domain *domain)
{
    struct rfs_provider *provider = &domain->verbs->provider;

    rfs_timer_stop(&domain->retire);
    rfs_watch_stop(provider->loop, &domain->async_watch);
    rfs_list_remove(&domain->in_verbs);
    rfs_domain_deregister_all(domain);
    if (domain->protection)
        ibv_dealloc_pd(domain->protection);
    if (domain->anchor.id)
        rdma_destroy_id(domain->anchor.id);
    free(domain);
}

static void retire(struct rfs_timer *timer)
{
    struct rfs_domain *domain = container_of(timer, struct rfs_domain, retire);

    if (!rfs_list_empty(&domain->endpoints) || domain->batches)
        return;
    destroy_domain(domain);
    rfs_verbs_forget_removed_devices();
}

/* Fails the endpoints on a port, or with a queue pair; all of them if neither is given. */
static void fail_endpoints(struct rfs_domain *domain, int port, const struct ibv_qp *queue_pair,
                           const char *what)
{
    struct rfs_error cause;

    rfs_fail(&cause, RFS_HARDWARE, ENETDOWN, "device %s: %s", rfs_domain_device_name(domain), what);
    RFS_LIST_EACH (&domain->endpoints, endpoint, struct rfs_endpoint, in_domain) {
        if ((!port || endpoint->id->port_num == port) &&
            (!queue_pair || endpoint->id->qp == queue_pair))
            endpoint->fail(endpoint, &cause);
    }
}

static void remove_domain(struct rfs_domain *domain, const char *why)
{
    domain->removed = true;
    rfs_watch_stop(domain->verbs->provider.loop, &domain->async_watch);
    rfs_timer_soon(domain->verbs->provider.loop, &domain->retire);
    fail_endpoints(domain, 0, NULL, why);
}

static void anchor_event(struct rfs_endpoint *anchor, const struct rfs_cm_event *event)
{
    if (event->type == RDMA_CM_EVENT_DEVICE_REMOVAL)
        remove_domain(container_of(anchor, struct rfs_domain, anchor), "it was removed");
}

static void async_event_ready(struct rfs_watch *watch, uint32_t events)
{
    struct rfs_domain *domain = container_of(watch, struct rfs_domain, async_watch);
    struct ibv_async_event event;
    const char *what;

    (void)events;
    if (ibv_get_async_event(domain->anchor.id->verbs, &event)) {
        if (errno != EAGAIN && errno != EINTR)
            remove_domain(domain, "it has stopped answering");
        return;
    }
    ibv_ack_async_event(&event);
    what = ibv_event_type_str(event.event_type);
    if (event.event_type == IBV_EVENT_DEVICE_FATAL)
        remove_domain(domain, what);
    else if (event.event_type == IBV_EVENT_PORT_ERR)
        fail_endpoints(domain, event.element.port_num, NULL, "the port is down");
    else if (event.event_type == IBV_EVENT_QP_FATAL)
        fail_endpoints(domain, 0, event.element.qp, what);
}

static int open_domain(struct rfs_domain *domain, struct rdma_cm_id *user, struct rfs_error *error)
{
    union rfs_address local;
    int result;

    memcpy(&local, rdma_get_local_addr(user), sizeof(local));
    rfs_address_set_port(&local, 0);
    if (rfs_endpoint_open(&domain->anchor, domain->verbs, error))
        return -error->code;
    if (rdma_bind_addr(domain->anchor.id, &local.any) || domain->anchor.id->verbs != user->verbs)
        return rfs_fail(error, RFS_HARDWARE, ENODEV, "the RDMA device of %s has changed",
                        rfs_address_text(&local).text);
    domain->protection = ibv_alloc_pd(user->verbs);
    result = domain->protection ? -ibv_query_device(user->verbs, &domain->limits) : -errno;
    domain->async_watch.fd = user->verbs->async_fd;
    if (result == 0 && fcntl(domain->async_watch.fd, F_SETFL, O_NONBLOCK))
        result = -errno;
    if (result == 0)
        result = rfs_watch_start(domain->verbs->provider.loop, &domain->async_watch, EPOLLIN);
    return result ? rfs_fail_errno(error, RFS_RDMA, -result, "cannot open device %s",
                                   rfs_domain_device_name(domain))
                  : 0;
}

static struct rfs_domain *get_domain(struct rfs_verbs *verbs, struct rdma_cm_id *user,
                                     struct rfs_error *error)
{
    size_t region_count = rfs_memory_region_count(verbs->provider.memory);
    struct rfs_domain *domain;

    RFS_LIST_EACH (&verbs->domains, known, struct rfs_domain, in_verbs) {
        if (known->anchor.id->verbs == user->verbs && !known->removed)
            return known;
    }
    domain = calloc(1, sizeof(*domain) + region_count * sizeof(struct ibv_mr *));
    if (!domain) {
        rfs_fail_memory(error);
        return NULL;
    }
    domain->verbs = verbs;
    domain->number = ++verbs->last_domain_number;
    domain->anchor.handle = anchor_event;
    domain->async_watch.ready = async_event_ready;
    domain->retire.fire = retire;
    rfs_list_init(&domain->endpoints);
    rfs_list_init(&domain->user_mrs);
    if (open_domain(domain, user, error)) {
        destroy_domain(domain);
        return NULL;
    }
    rfs_list_append(&verbs->domains, &domain->in_verbs);
    return domain;
}

int rfs_endpoint_open(struct rfs_endpoint *endpoint, struct rfs_verbs *verbs,
                      struct rfs_error *error)
{
    uint8_t tos = verbs->provider.tos;

    if (rdma_create_id(verbs->channel, &endpoint->id, endpoint, RDMA_PS_TCP))
        return rfs_fail_errno(error, RFS_RDMA, errno, "cannot create an RDMA connection");
    if (tos && rdma_set_option(endpoint->id, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &tos, sizeof(tos)))
        return rfs_fail_errno(error, RFS_RDMA, errno, "cannot set the traffic class to %u", tos);
    return 0;
}

int rfs_endpoint_join(struct rfs_endpoint *endpoint, struct rfs_verbs *verbs,
                      struct rfs_error *error)
{
    endpoint->domain = get_domain(verbs, endpoint->id, error);
    if (!endpoint->domain)
        return -error->code;
    rfs_list_append(&endpoint->domain->endpoints, &endpoint->in_domain);
    return 0;
}

int rfs_endpoint_create_queue_pair(struct rfs_endpoint *endpoint, struct ibv_cq *queue,
                                   uint32_t depth, struct rfs_error *error)
{
    uint8_t timeout = ACK_TIMEOUT;
    struct ibv_qp_init_attr attributes = {
        .send_cq = queue,
        .recv_cq = queue,
        .qp_type = IBV_QPT_RC,
        .cap = { .max_send_wr = depth, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1 },
    };

    /* Where this is refused, the longer default applies and our own deadline comes first. */
    rdma_set_option(endpoint->id, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout,
                    sizeof(timeout));
    if (!queue || rdma_create_qp(endpoint->id, endpoint->domain->protection, &attributes))
        return rfs_fail_errno(error, RFS_RDMA, errno, "cannot create a queue pair on %s",
                              rfs_domain_device_name(endpoint->domain));
    return 0;
}

void rfs_endpoint_close(struct rfs_endpoint *endpoint)
{
    struct rfs_domain *domain = endpoint->domain;

    if (endpoint->id)
        rdma_destroy_id(endpoint->id);
    rfs_list_remove(&endpoint->in_domain);
    if (domain && domain->removed)
        rfs_timer_soon(domain->verbs->provider.loop, &domain->retire);
    endpoint->id = NULL;
    endpoint->domain = NULL;
}

static void cm_event_ready(struct rfs_watch *watch, uint32_t events)
{
    struct rfs_verbs *verbs = container_of(watch, struct rfs_verbs, channel_watch);
    struct rdma_cm_event *original;
    struct rfs_endpoint *endpoint;
    struct rfs_cm_event event;

    (void)events;
    if (rdma_get_cm_event(verbs->channel, &original))
        return;
    event = (struct rfs_cm_event){ .type = original->event,
                                   .status = original->status,
                                   .id = original->id,
                                   .responder_resources =
                                       (uint8_t)rfs_max(original->param.conn.responder_resources,
                                                        original->param.conn.initiator_depth) };
    if (original->param.conn.private_data)
        memcpy(event.private_data.bytes, original->param.conn.private_data,
               rfs_min(original->param.conn.private_data_len, RFS_TICKET_SIZE));
    /* The new id of a connection request starts with its listener's context. */
    endpoint = event.id->context;
    rdma_ack_cm_event(original);
    endpoint->handle(endpoint, &event);
}

int rfs_verbs_create(struct rfs_loop *loop, const struct rfs_memory *memory, uint8_t tos,
                     bool serving, struct rfs_verbs **out, struct rfs_error *error)
{
    struct rfs_verbs *verbs = calloc(1, sizeof(*verbs));

    if (!verbs)
        return rfs_fail_memory(error);
    verbs->provider = (struct rfs_provider){ &rfs_verbs_operations, loop, memory, tos };
    verbs->serving = serving;
    rfs_list_init(&verbs->domains);
    /* A child's copy would keep the connections up after this process has died. */
    rfs_fork_forbid();
    verbs->channel = rdma_create_event_channel();
    if (verbs->channel)
        rfs_fork_close_in_child(verbs->channel->fd);
    rfs_fork_allow();
    verbs->channel_watch.fd = verbs->channel ? verbs->channel->fd : -1;
    verbs->channel_watch.ready = cm_event_ready;
    if (!verbs->channel || fcntl(verbs->channel->fd, F_SETFL, O_NONBLOCK) ||
        rfs_watch_start(loop, &verbs->channel_watch, EPOLLIN)) {
        rfs_fail_errno(error, RFS_RDMA, errno, "cannot open the RDMA connection manager");
        rfs_verbs_destroy(verbs);
        return -error->code;
    }
    *out = verbs;
    return 0;
}

void rfs_verbs_destroy(struct rfs_verbs *verbs)
{
    RFS_LIST_EACH (&verbs->domains, domain, struct rfs_domain, in_verbs)
        destroy_domain(domain);
    rfs_watch_stop(verbs->provider.loop, &verbs->channel_watch);
    if (verbs->channel) {
        rfs_fork_forbid();
        rfs_fork_forget(verbs->channel->fd);
        rdma_destroy_event_channel(verbs->channel);
        rfs_fork_allow();
    }
    free(verbs);
}

struct rfs_provider *rfs_verbs_provider(struct rfs_verbs *verbs)
{
    return &verbs->provider;
}
