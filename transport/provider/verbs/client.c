#include "transport/provider/verbs/device.h"

#include "common/event/thread.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum { RESOLVE_MS = 5000, RETRIES = 7, BATCH = 16, PHYSICAL_LINK_UP = 5 };

static_assert((int)RFS_WR_FLUSH_ERR == IBV_WC_WR_FLUSH_ERR &&
                  (int)RFS_GENERAL_ERR == IBV_WC_GENERAL_ERR,
              "enum rfs_status follows enum ibv_wc_status");

struct verbs_link {
    struct rfs_link base;
    struct rfs_endpoint endpoint;
    struct rfs_ticket ticket;
    struct ibv_comp_channel *completions;
    struct ibv_cq *queue;
    int stop_fd;
    pthread_t thread;
    bool thread_running;
    struct rfs_task stopped;
    struct rfs_timer disrupted;
};

static struct verbs_link *from_base(struct rfs_link *base)
{
    return container_of(base, struct verbs_link, base);
}

static struct rfs_verbs *verbs_of(struct rfs_provider *provider)
{
    return container_of(provider, struct rfs_verbs, provider);
}

/* An interface is marked down before its RDMA port hears of it. */
static bool interface_is_down(struct rdma_cm_id *id)
{
    struct rfs_interface interfaces[RFS_MAX_INTERFACES];
    union rfs_address local;

    memcpy(&local, rdma_get_local_addr(id), sizeof(local));
    rfs_address_set_port(&local, 0);
    for (size_t i = rfs_interfaces_list(interfaces, RFS_MAX_INTERFACES); i-- > 0;) {
        if (rfs_address_equal(&interfaces[i].address, &local))
            return false;
    }
    return true;
}

static bool port_is_down(struct rdma_cm_id *id)
{
    struct ibv_port_attr port;

    if (ibv_query_port(id->verbs, id->port_num, &port) || interface_is_down(id))
        return true;
    return port.state != IBV_PORT_ACTIVE ||
           (port.phys_state && port.phys_state != PHYSICAL_LINK_UP);
}

static enum rfs_status translate(const struct verbs_link *link, enum ibv_wc_status status)
{
    if (status == IBV_WC_LOC_QP_OP_ERR && port_is_down(link->endpoint.id))
        return RFS_PORT_DOWN;
    return status <= IBV_WC_GENERAL_ERR ? (enum rfs_status)status : RFS_GENERAL_ERR;
}

static void reap_queue(struct verbs_link *link)
{
    struct ibv_wc completions[BATCH];
    int count;

    while ((count = ibv_poll_cq(link->queue, BATCH, completions)) > 0) {
        for (int i = 0; i < count; i++) {
            /* NOLINTNEXTLINE(performance-no-int-to-ptr): verbs carry the pointer as a number. */
            struct rfs_wr *wr = (struct rfs_wr *)(uintptr_t)completions[i].wr_id;

            rfs_link_reap(wr, translate(link, completions[i].status));
        }
    }
}

/* Returns false once the link is disconnected. */
static bool await_completions(struct verbs_link *link)
{
    struct pollfd sources[] = { { .fd = link->stop_fd, .events = POLLIN },
                                { .fd = link->completions->fd, .events = POLLIN } };
    struct ibv_cq *queue;
    void *context;

    poll(sources, RFS_COUNT_OF(sources), -1);
    if (sources[0].revents)
        return false;
    if (ibv_get_cq_event(link->completions, &queue, &context) == 0)
        ibv_ack_cq_events(queue, 1);
    else if (errno != EAGAIN && errno != EINTR)
        poll(sources, 1, -1); /* The device is gone, and the loop will hear of it. */
    return true;
}

static void *reap_all(void *argument)
{
    struct verbs_link *link = argument;

    do {
        ibv_req_notify_cq(link->queue, 0);
        reap_queue(link);
    } while (await_completions(link));
    reap_queue(link);
    rfs_loop_post(link->base.provider->loop, &link->stopped);
    return NULL;
}

static void release_resources(struct verbs_link *link)
{
    if (link->endpoint.id && link->endpoint.id->qp)
        rdma_destroy_qp(link->endpoint.id);
    if (link->queue)
        ibv_destroy_cq(link->queue);
    if (link->completions)
        ibv_destroy_comp_channel(link->completions);
    rfs_endpoint_close(&link->endpoint);
    if (link->stop_fd >= 0)
        close(link->stop_fd);
}

static void stopped(struct rfs_task *task)
{
    struct verbs_link *link = container_of(task, struct verbs_link, stopped);

    if (link->thread_running)
        pthread_join(link->thread, NULL);
    /* With the queue pair destroyed, the device lets go of what it did not flush. */
    release_resources(link);
    rfs_link_report_closed(&link->base);
    free(link);
}

static int create_queues(struct verbs_link *link, struct rfs_error *error)
{
    struct ibv_context *device = link->endpoint.id->verbs;
    int vector = link->stop_fd % (device->num_comp_vectors > 0 ? device->num_comp_vectors : 1);

    if (rfs_endpoint_join(&link->endpoint, verbs_of(link->base.provider), error))
        return -error->code;
    link->completions = ibv_create_comp_channel(device);
    if (link->completions && fcntl(link->completions->fd, F_SETFL, O_NONBLOCK) == 0)
        link->queue = ibv_create_cq(device, RFS_LINK_DEPTH + 1, NULL, link->completions, vector);
    return rfs_endpoint_create_queue_pair(&link->endpoint, link->queue, RFS_LINK_DEPTH, error);
}

static int request_connection(struct verbs_link *link, struct rfs_error *error)
{
    struct rdma_conn_param parameters = { .private_data = link->ticket.bytes,
                                          .private_data_len = RFS_TICKET_SIZE,
                                          .retry_count = RETRIES };

    if (create_queues(link, error))
        return -error->code;
    parameters.initiator_depth = (uint8_t)rfs_min(
        (uint64_t)link->endpoint.domain->limits.max_qp_init_rd_atom, RFS_LINK_DEPTH);
    if (rdma_connect(link->endpoint.id, &parameters))
        return rfs_fail_errno(error, RFS_RDMA, errno, "cannot connect");
    return 0;
}

static int establish(struct verbs_link *link, const struct rfs_cm_event *event,
                     struct rfs_error *error)
{
    struct rfs_decoder decoder = { .data = event->private_data.bytes, .left = RFS_TICKET_SIZE };
    int result = rfs_thread_start(&link->thread, "verbs-link", reap_all, link);

    if (result)
        return rfs_fail_errno(error, RFS_RESOURCE, -result, "cannot start a link's thread");
    link->thread_running = true;
    link->base.events->connected(link->base.owner, rfs_get_u32(&decoder));
    return 0;
}

static int advance(struct verbs_link *link, const struct rfs_cm_event *event,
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
    struct verbs_link *link = container_of(endpoint, struct verbs_link, endpoint);
    struct rfs_error error;

    if (!link->base.silent && advance(link, event, &error))
        rfs_link_report_broken(&link->base, &error);
}

static void fail(struct rfs_endpoint *endpoint, const struct rfs_error *cause)
{
    rfs_link_report_broken(&container_of(endpoint, struct verbs_link, endpoint)->base, cause);
}

/* A queue pair with nothing posted goes to the error state without a completion to show it. */
static void report_disrupted(struct rfs_timer *timer)
{
    struct verbs_link *link = container_of(timer, struct verbs_link, disrupted);
    struct rfs_error cause;

    rfs_fail(&cause, RFS_RDMA, ECONNABORTED, "the queue pair is in the error state");
    rfs_link_report_broken(&link->base, &cause);
}

static int resolve(struct verbs_link *link, struct rfs_rail rail, struct rfs_error *error)
{
    link->stop_fd = eventfd(0, EFD_CLOEXEC);
    if (link->stop_fd < 0)
        return rfs_fail_errno(error, RFS_RESOURCE, errno, "cannot create a link");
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
    struct verbs_link *link = calloc(1, sizeof(*link));

    if (!link)
        return rfs_fail_memory(error);
    rfs_link_init(&link->base, provider, params);
    link->ticket = params->ticket;
    link->endpoint.handle = handle;
    link->endpoint.fail = fail;
    link->stopped.run = stopped;
    link->disrupted.fire = report_disrupted;
    if (resolve(link, params->rail, error)) {
        release_resources(link);
        free(link);
        return -error->code;
    }
    *out = &link->base;
    return 0;
}

static int verbs_post(struct rfs_link *base, struct rfs_wr *wr)
{
    struct verbs_link *link = from_base(base);
    const struct ibv_mr *registration = rfs_domain_register(link->endpoint.domain, wr->local);
    struct ibv_sge sink = { .addr = (uintptr_t)wr->local, .length = wr->length };
    struct ibv_send_wr request = {
        .wr_id = (uintptr_t)wr,
        .sg_list = &sink,
        .num_sge = 1,
        .opcode = IBV_WR_RDMA_READ,
        .send_flags = IBV_SEND_SIGNALED,
        .wr.rdma = { .remote_addr = wr->remote, .rkey = wr->key },
    };
    struct ibv_send_wr *refused = NULL;
    int result;

    if (!registration)
        return -ENOMEM;
    sink.lkey = registration->lkey;
    rfs_link_track(base, wr);
    result = ibv_post_send(link->endpoint.id->qp, &request, &refused);
    /* Some drivers fail after queueing the request, so the buffer is ours again only once the
     * queue pair is gone. The queue is never full: the caller keeps within its depth. */
    if (result)
        rfs_timer_soon(base->provider->loop, &link->disrupted);
    return 0;
}

static void enter_error_state(struct verbs_link *link)
{
    struct ibv_qp_attr attributes = { .qp_state = IBV_QPS_ERR };

    if (link->endpoint.id->qp)
        ibv_modify_qp(link->endpoint.id->qp, &attributes, IBV_QP_STATE);
}

static void verbs_disrupt(struct rfs_link *base)
{
    struct verbs_link *link = from_base(base);

    enter_error_state(link);
    rfs_timer_soon(base->provider->loop, &link->disrupted);
}

static void verbs_disconnect(struct rfs_link *base)
{
    struct verbs_link *link = from_base(base);

    base->silent = true;
    rfs_timer_stop(&link->disrupted);
    enter_error_state(link);
    if (link->thread_running)
        eventfd_write(link->stop_fd, 1);
    else
        rfs_loop_post(base->provider->loop, &link->stopped);
}

const struct rfs_provider_operations rfs_verbs_operations = {
    .name = "verbs",
    .connect = verbs_connect,
    .post = verbs_post,
    .disrupt = verbs_disrupt,
    .disconnect = verbs_disconnect,
};
