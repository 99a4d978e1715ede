/* The data path of a client's link: posts READs, and reaps their completions. */
#include "transport/provider/verbs/client.h"

#include "common/event/thread.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <unistd.h>

enum { BATCH = 16, PHYSICAL_LINK_UP = 5 };

static_assert((int)RFS_WR_FLUSH_ERR == IBV_WC_WR_FLUSH_ERR &&
                  (int)RFS_GENERAL_ERR == IBV_WC_GENERAL_ERR,
              "enum rfs_status follows enum ibv_wc_status");

/* An interface is marked down before its RDMA port hears of it. */
static bool interface_is_down(union rfs_address local)
{
    struct rfs_interface interfaces[RFS_MAX_INTERFACES];

    rfs_address_set_port(&local, 0);
    for (size_t i = rfs_interfaces_list(interfaces, RFS_MAX_INTERFACES); i-- > 0;) {
        if (rfs_address_equal(&interfaces[i].address, &local))
            return false;
    }
    return true;
}

static bool port_is_down(const struct rfs_endpoint *endpoint)
{
    struct ibv_port_attr port;

    if (ibv_query_port(endpoint->domain->context, endpoint->port, &port) ||
        interface_is_down(endpoint->local))
        return true;
    return port.state != IBV_PORT_ACTIVE ||
           (port.phys_state && port.phys_state != PHYSICAL_LINK_UP);
}

static enum rfs_status translate(const struct rfs_verbs_link *link, enum ibv_wc_status status)
{
    if (status == IBV_WC_LOC_QP_OP_ERR && port_is_down(&link->endpoint))
        return RFS_PORT_DOWN;
    return status <= IBV_WC_GENERAL_ERR ? (enum rfs_status)status : RFS_GENERAL_ERR;
}

static void reap_queue(struct rfs_verbs_link *link)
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
static bool await_completions(struct rfs_verbs_link *link)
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
    struct rfs_verbs_link *link = argument;

    do {
        ibv_req_notify_cq(link->queue, 0);
        reap_queue(link);
    } while (await_completions(link));
    reap_queue(link);
    rfs_loop_post(link->base.provider->loop, &link->stopped);
    return NULL;
}

struct ibv_cq *rfs_verbs_link_create_queue(struct rfs_verbs_link *link)
{
    struct ibv_context *device = link->endpoint.domain->context;
    int vector_count = device->num_comp_vectors > 0 ? device->num_comp_vectors : 1;

    link->completions = ibv_create_comp_channel(device);
    if (link->completions && fcntl(link->completions->fd, F_SETFL, O_NONBLOCK) == 0)
        link->queue = ibv_create_cq(device, RFS_LINK_DEPTH + 1, NULL, link->completions,
                                    link->completions->fd % vector_count);
    return link->queue;
}

int rfs_verbs_link_start(struct rfs_verbs_link *link, struct rfs_error *error)
{
    int result;

    link->stop_fd = eventfd(0, EFD_CLOEXEC);
    if (link->stop_fd < 0)
        return rfs_fail_errno(error, RFS_RESOURCE, errno, "cannot create a link");
    result = rfs_thread_start(&link->thread, "verbs-link", reap_all, link);
    if (result) {
        close(link->stop_fd);
        return rfs_fail_errno(error, RFS_RESOURCE, -result, "cannot start a link's thread");
    }
    link->thread_running = true;
    return 0;
}

int rfs_verbs_link_post(struct rfs_link *base, struct rfs_wr *wr)
{
    struct rfs_verbs_link *link = container_of(base, struct rfs_verbs_link, base);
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
    result = ibv_post_send(link->endpoint.queue_pair, &request, &refused);
    /* Some drivers fail after queueing the request, so the buffer is ours again only once the
     * queue pair is gone. The queue is never full: the caller keeps within its depth. */
    if (result)
        rfs_timer_soon(base->provider->loop, &link->disrupted);
    return 0;
}

void rfs_verbs_link_stop(struct rfs_verbs_link *link)
{
    eventfd_write(link->stop_fd, 1);
}

void rfs_verbs_link_destroy_queue(struct rfs_verbs_link *link)
{
    if (link->thread_running) {
        pthread_join(link->thread, NULL);
        close(link->stop_fd);
    }
    if (link->queue)
        ibv_destroy_cq(link->queue);
    if (link->completions)
        ibv_destroy_comp_channel(link->completions);
}
