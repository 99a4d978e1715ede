/* The data path of a client's link: posts READs, and has the device's reaper take their
 * completions. */
#include "transport/provider/verbs/client.h"

#include <assert.h>
#include <errno.h>

enum { PHYSICAL_LINK_UP = 5 };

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

static enum rfs_status translate(struct rfs_reaped_queue *queue, enum ibv_wc_status status)
{
    const struct rfs_verbs_link *link = container_of(queue, struct rfs_verbs_link, queue);

    if (status == IBV_WC_LOC_QP_OP_ERR && port_is_down(&link->endpoint))
        return RFS_PORT_DOWN;
    return status <= IBV_WC_GENERAL_ERR ? (enum rfs_status)status : RFS_GENERAL_ERR;
}

struct ibv_cq *rfs_verbs_link_create_queue(struct rfs_verbs_link *link)
{
    link->queue.translate = translate;
    rfs_reaped_queue_create(&link->queue, link->endpoint.domain->reaper);
    return link->queue.completions;
}

int rfs_verbs_link_post(struct rfs_link *base, struct rfs_wr *wr)
{
    struct rfs_verbs_link *link = container_of(base, struct rfs_verbs_link, base);
    int result = rfs_domain_local_key(link->endpoint.domain, wr->local, &wr->local_key);

    return result ? result : rfs_link_enqueue(base, wr);
}

void rfs_verbs_link_send(struct rfs_link *base, struct rfs_list *chain)
{
    struct rfs_verbs_link *link = container_of(base, struct rfs_verbs_link, base);
    struct ibv_send_wr requests[RFS_LINK_DEPTH];
    struct ibv_sge sinks[RFS_LINK_DEPTH];
    struct ibv_send_wr *refused = NULL;
    struct rfs_error cause;
    struct rfs_wr *wr;
    int code;

    for (size_t i = 0; (wr = RFS_LIST_POP(chain, struct rfs_wr, in_queue)); i++) {
        assert(i < RFS_LINK_DEPTH);
        sinks[i] = (struct ibv_sge){ (uintptr_t)wr->local, wr->length, wr->local_key };
        requests[i] = (struct ibv_send_wr){
            .wr_id = (uintptr_t)wr,
            .next = rfs_list_empty(chain) ? NULL : &requests[i + 1],
            .sg_list = &sinks[i],
            .num_sge = 1,
            .opcode = IBV_WR_RDMA_READ,
            .send_flags = IBV_SEND_SIGNALED,
            .wr.rdma = { .remote_addr = wr->remote, .rkey = wr->key },
        };
    }
    code = ibv_post_send(link->endpoint.queue_pair, requests, &refused);
    if (code == 0)
        return;
    /* Some drivers fail after queueing a request, so the buffers are ours again only once the
     * queue pair is gone. The queue is never full: the caller keeps within its depth. */
    rfs_fail_errno(&cause, RFS_RDMA, code > 0 ? code : EIO, "cannot post a READ");
    rfs_link_report_broken(base, &cause);
}

void rfs_verbs_link_stop(struct rfs_verbs_link *link)
{
    rfs_reaped_queue_stop(&link->queue, &link->stopped);
}

void rfs_verbs_link_destroy_queue(struct rfs_verbs_link *link)
{
    rfs_reaped_queue_destroy(&link->queue);
}
