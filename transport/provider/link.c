#include "transport/provider/link.h"

#include <assert.h>

const char *const rfs_status_names[RFS_STATUS_COUNT] = {
    "SUCCESS",          "LOC_LEN_ERR",       "LOC_QP_OP_ERR",     "LOC_EEC_OP_ERR",
    "LOC_PROT_ERR",     "WR_FLUSH_ERR",      "MW_BIND_ERR",       "BAD_RESP_ERR",
    "LOC_ACCESS_ERR",   "REM_INV_REQ_ERR",   "REM_ACCESS_ERR",    "REM_OP_ERR",
    "RETRY_EXC_ERR",    "RNR_RETRY_EXC_ERR", "LOC_RDD_VIOL_ERR",  "REM_INV_RD_REQ_ERR",
    "REM_ABORT_ERR",    "INV_EECN_ERR",      "INV_EEC_STATE_ERR", "FATAL_ERR",
    "RESP_TIMEOUT_ERR", "GENERAL_ERR",       "PORT_DOWN",
};

bool rfs_status_is_path_fault(enum rfs_status status)
{
    return status == RFS_WR_FLUSH_ERR || status == RFS_RETRY_EXC_ERR || status == RFS_PORT_DOWN;
}

static void send_chain(struct rfs_timer *timer)
{
    struct rfs_link *link = container_of(timer, struct rfs_link, send);

    if (!link->silent)
        link->provider->operations->send(link, &link->unsent);
}

void rfs_link_init(struct rfs_link *link, struct rfs_provider *provider,
                   const struct rfs_connect_params *params)
{
    assert(rfs_loop_is_current(provider->loop));
    link->provider = provider;
    link->events = params->events;
    link->owner = params->owner;
    link->send.fire = send_chain;
    rfs_list_init(&link->posted);
    rfs_list_init(&link->unsent);
}

static void finish(struct rfs_task *task)
{
    struct rfs_wr *wr = container_of(task, struct rfs_wr, finish);

    assert(rfs_list_linked(&wr->in_link));
    rfs_list_remove(&wr->in_link);
    wr->link->events->completed(wr->link->owner, wr);
}

int rfs_link_enqueue(struct rfs_link *link, struct rfs_wr *wr)
{
    assert(rfs_loop_is_current(link->provider->loop));
    wr->link = link;
    wr->finish.run = finish;
    rfs_list_append(&link->posted, &wr->in_link);
    rfs_list_append(&link->unsent, &wr->in_queue);
    rfs_timer_soon(link->provider->loop, &link->send);
    return 0;
}

void rfs_link_reap(struct rfs_wr *wr, enum rfs_status status)
{
    struct rfs_loop *loop = wr->link->provider->loop;
    struct rfs_completion_batch *batch = status == RFS_SUCCESS ? wr->batch : NULL;
    int64_t length = wr->length;

    assert(status < RFS_STATUS_COUNT);
    wr->status = status;
    if (status == RFS_SUCCESS) {
        wr->landed(wr);
        wr->reaped_us = rfs_now_us();
    }
    /* In this order, an owner that lowers `bytes_left` either finds the task or is woken. */
    rfs_loop_enqueue(loop, &wr->finish);
    if (!batch || atomic_fetch_sub(&batch->bytes_left, length) <= length)
        rfs_loop_wake(loop);
}

void rfs_link_report_broken(struct rfs_link *link, const struct rfs_error *cause)
{
    assert(rfs_loop_is_current(link->provider->loop));
    if (link->silent)
        return;
    link->silent = true;
    link->events->broken(link->owner, cause);
}

void rfs_link_report_closed(struct rfs_link *link)
{
    struct rfs_wr *wr;

    assert(rfs_loop_is_current(link->provider->loop) && link->silent);
    rfs_timer_stop(&link->send);
    while ((wr = RFS_LIST_POP(&link->posted, struct rfs_wr, in_link))) {
        rfs_list_remove(&wr->in_queue);
        wr->status = RFS_WR_FLUSH_ERR;
        link->events->completed(link->owner, wr);
    }
    link->events->closed(link->owner);
}
