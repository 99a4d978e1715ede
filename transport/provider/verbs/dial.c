/* Connects a client's links, and closes them.
 *
 * The pool gives a dial 1 s and then makes another, which finds a mended path sooner than the
 * kernel's resend after 4 to 6 s would. But a card, a subnet manager or a server that is merely
 * slow would then never get to finish. So the first dial that is given up is parked, and goes on
 * for as long as the kernel retries and the pool keeps asking for that link. The pool's next dial
 * takes the parked one over, unless its request may have been lost. Then it repeats the request
 * with the same ticket: a server admits a ticket once, and a new one would end the link that it is
 * accepting.
 */
#include "transport/provider/verbs/client.h"

#include <errno.h>
#include <stdlib.h>

/* A dial that is given up sooner was no longer wanted. */
#define PARK_AFTER_US (500 * RFS_MILLISECOND)
/* Longer than the pool's longest pause and the dial after it. */
#define PARKED_US (10 * RFS_SECOND)

enum { RESOLVE_MS = 5000, RETRIES = 7 };

/* In order. */
enum phase { RESOLVING, PREPARING, REQUESTED, RECEIVED, READY, UP, ENDING };

struct dial {
    struct rfs_verbs_link link;
    struct rfs_rail rail;
    struct rfs_ticket ticket;
    enum phase phase;
    uint64_t started_us;
    unsigned repeats; /* other dials that have had its ticket */
    uint32_t remote_domain;
    bool owned; /* its owner has yet to be told that it is closed */
    struct rfs_list in_parked;
    struct rfs_timer timer;
};

static struct dial *from_base(struct rfs_link *base)
{
    return container_of(base, struct dial, link.base);
}

static struct dial *from_endpoint(struct rfs_endpoint *endpoint)
{
    return container_of(endpoint, struct dial, link.endpoint);
}

static void set_timer(struct dial *dial, void (*fire)(struct rfs_timer *timer), uint64_t wait_us)
{
    dial->timer.fire = fire;
    rfs_timer_start(dial->link.base.provider->loop, &dial->timer, rfs_now_us() + wait_us);
}

static void stop_data_path(struct rfs_endpoint *endpoint)
{
    rfs_verbs_link_stop(&from_endpoint(endpoint)->link);
}

static int enter_error_state(struct rfs_endpoint *endpoint, struct rfs_error *error)
{
    struct ibv_qp_attr attributes = { .qp_state = IBV_QPS_ERR };

    (void)error;
    ibv_modify_qp(endpoint->queue_pair, &attributes, IBV_QP_STATE);
    return 0;
}

static void end(struct dial *dial)
{
    bool was_up = dial->phase == UP;

    dial->phase = ENDING;
    rfs_list_remove(&dial->in_parked);
    rfs_timer_stop(&dial->timer);
    if (was_up)
        rfs_endpoint_run(&dial->link.endpoint, enter_error_state, stop_data_path);
    else
        rfs_endpoint_close(&dial->link.endpoint);
}

static void data_path_stopped(struct rfs_task *task)
{
    rfs_endpoint_close(&container_of(task, struct rfs_verbs_link, stopped)->endpoint);
}

static void destroy_queue(struct rfs_endpoint *endpoint)
{
    rfs_verbs_link_destroy_queue(&from_endpoint(endpoint)->link);
}

/* With the queue pair destroyed, the device has let go of what it did not flush. */
static void closed(struct rfs_endpoint *endpoint)
{
    struct dial *dial = from_endpoint(endpoint);

    if (dial->owned)
        rfs_link_report_closed(&dial->link.base);
    free(dial);
}

/* The parked dial for the same link of the same session. */
static struct dial *find_parked(struct rfs_verbs *verbs, const struct rfs_ticket *ticket)
{
    struct rfs_ticket_claim wanted = rfs_ticket_read(ticket);

    RFS_LIST_EACH (&verbs->parked, dial, struct dial, in_parked) {
        struct rfs_ticket_claim claim = rfs_ticket_read(&dial->ticket);

        if (claim.session == wanted.session && claim.slot == wanted.slot)
            return dial;
    }
    return NULL;
}

static void expire(struct rfs_timer *timer)
{
    end(container_of(timer, struct dial, timer));
}

static void finish_parking(struct rfs_timer *timer)
{
    struct dial *dial = container_of(timer, struct dial, timer);

    dial->owned = false;
    set_timer(dial, expire, PARKED_US);
    rfs_link_report_closed(&dial->link.base);
}

void rfs_verbs_end_parked_dials(struct rfs_verbs *verbs)
{
    RFS_LIST_EACH (&verbs->parked, dial, struct dial, in_parked)
        end(dial);
}

/* The server has had the ticket before. If the first repeat hears that, the server is slow with the
 * parked request. A later one follows an outage, in which the answer was probably lost or went to a
 * repeat that is gone, so a new ticket is quicker than the kernel's resends. */
static void take_refusal_of_repeat(struct dial *parked)
{
    if (parked->repeats == 1)
        parked->phase = RECEIVED;
    else
        end(parked);
}

static void fail(struct rfs_endpoint *endpoint, const struct rfs_error *cause)
{
    struct dial *dial = from_endpoint(endpoint);
    struct dial *parked = find_parked(endpoint->verbs, &dial->ticket);

    if (parked == dial) {
        end(dial);
        return;
    }
    if (parked && parked->phase == REQUESTED && cause->code == ECONNREFUSED)
        take_refusal_of_repeat(parked);
    rfs_link_report_broken(&dial->link.base, cause);
}

static void come_up(struct rfs_timer *timer)
{
    struct dial *dial = container_of(timer, struct dial, timer);
    struct rfs_link *base = &dial->link.base;

    if (base->silent)
        return;
    dial->phase = UP;
    base->events->connected(base->owner, dial->remote_domain);
}

static void established(struct rfs_endpoint *endpoint)
{
    struct dial *dial = from_endpoint(endpoint);

    dial->phase = READY;
    if (!rfs_list_linked(&dial->in_parked))
        set_timer(dial, come_up, 0);
}

static int establish(struct rfs_endpoint *endpoint, struct rfs_error *error)
{
    if (rfs_endpoint_activate(endpoint, 0, error))
        return -error->code;
    if (rdma_establish(endpoint->id))
        return rfs_fail_errno(error, RFS_RDMA, errno, "cannot connect");
    return 0;
}

static void take_answer(struct dial *dial, const struct rfs_cm_event *answer)
{
    struct rfs_decoder decoder = { .data = answer->private_data.bytes, .left = RFS_TICKET_SIZE };
    struct dial *parked = find_parked(dial->link.endpoint.verbs, &dial->ticket);

    if (parked && parked != dial)
        end(parked);
    dial->phase = RECEIVED;
    dial->remote_domain = rfs_get_u32(&decoder);
    rfs_endpoint_run(&dial->link.endpoint, establish, established);
}

static void requested(struct rfs_endpoint *endpoint)
{
    from_endpoint(endpoint)->phase = REQUESTED;
}

static int request_connection(struct rfs_endpoint *endpoint, struct rfs_error *error)
{
    struct dial *dial = from_endpoint(endpoint);
    struct rdma_conn_param parameters = {
        .private_data = dial->ticket.bytes,
        .private_data_len = RFS_TICKET_SIZE,
        .initiator_depth = (uint8_t)rfs_min((uint64_t)endpoint->domain->limits.max_qp_init_rd_atom,
                                            RFS_LINK_DEPTH),
        .retry_count = RETRIES,
    };

    if (rfs_endpoint_create_queue_pair(endpoint, rfs_verbs_link_create_queue(&dial->link),
                                       RFS_LINK_DEPTH, error))
        return -error->code;
    parameters.qp_num = endpoint->queue_pair->qp_num;
    if (rdma_connect(endpoint->id, &parameters))
        return rfs_fail_errno(error, RFS_RDMA, errno, "cannot connect");
    return 0;
}

static void joined(struct rfs_endpoint *endpoint)
{
    rfs_endpoint_run(endpoint, request_connection, requested);
}

/* On InfiniBand this waits for ibacm, if that runs. */
static int resolve_route(struct rfs_endpoint *endpoint, struct rfs_error *error)
{
    if (!rfs_verbs_allows(endpoint->verbs, endpoint->id))
        return rfs_fail(error, RFS_HARDWARE, ENODEV, "%s is on device %s, which may not be used",
                        rfs_address_text(&endpoint->local).text,
                        ibv_get_device_name(endpoint->id->verbs->device));
    if (rdma_resolve_route(endpoint->id, RESOLVE_MS))
        return rfs_fail_errno(error, RFS_RDMA, errno, "cannot resolve the route");
    return 0;
}

static int resolve_address(struct rfs_endpoint *endpoint, struct rfs_error *error)
{
    struct rfs_rail *rail = &from_endpoint(endpoint)->rail;

    if (rfs_endpoint_create_id(endpoint, error))
        return -error->code;
    if (rdma_resolve_addr(endpoint->id, &rail->local.any, &rail->remote.any, RESOLVE_MS))
        return rfs_fail_errno(error, RFS_RDMA, errno, "cannot use %s on device %s",
                              rfs_address_text(&rail->local).text, rail->device);
    return 0;
}

static void handle(struct rfs_endpoint *endpoint, const struct rfs_cm_event *event)
{
    struct dial *dial = from_endpoint(endpoint);

    if (event->type == RDMA_CM_EVENT_ADDR_RESOLVED) {
        dial->phase = PREPARING;
        rfs_endpoint_run(endpoint, resolve_route, NULL);
    } else if (event->type == RDMA_CM_EVENT_ROUTE_RESOLVED) {
        rfs_endpoint_join(endpoint, joined);
    } else if (event->type == RDMA_CM_EVENT_CONNECT_RESPONSE) {
        take_answer(dial, event);
    }
}

static void report_disrupted(struct rfs_timer *timer)
{
    struct rfs_verbs_link *link = container_of(timer, struct rfs_verbs_link, disrupted);
    struct rfs_error cause;

    rfs_fail(&cause, RFS_RDMA, ECONNABORTED, "the queue pair is in the error state");
    rfs_link_report_broken(&link->base, &cause);
}

static struct dial *start_dial(struct rfs_verbs *verbs, const struct rfs_connect_params *params,
                               const struct rfs_ticket *ticket)
{
    static const struct rfs_endpoint_operations operations = { handle, fail, destroy_queue,
                                                               closed };
    struct dial *dial = calloc(1, sizeof(*dial));

    if (!dial)
        return NULL;
    dial->rail = params->rail;
    dial->ticket = *ticket;
    dial->started_us = rfs_now_us();
    dial->link.stopped.run = data_path_stopped;
    dial->link.disrupted.fire = report_disrupted;
    rfs_link_init(&dial->link.base, &verbs->provider, params);
    rfs_endpoint_init(&dial->link.endpoint, verbs, &operations, &params->rail.local);
    rfs_endpoint_run(&dial->link.endpoint, resolve_address, NULL);
    return dial;
}

static struct dial *take_over(struct dial *parked, const struct rfs_connect_params *params)
{
    parked->link.base.silent = false;
    parked->link.base.events = params->events;
    parked->link.base.owner = params->owner;
    rfs_list_remove(&parked->in_parked);
    rfs_timer_stop(&parked->timer);
    if (parked->phase == READY)
        set_timer(parked, come_up, 0);
    return parked;
}

static struct dial *get_dial(struct rfs_verbs *verbs, const struct rfs_connect_params *params)
{
    struct dial *parked = find_parked(verbs, &params->ticket);

    if (!parked)
        return start_dial(verbs, params, &params->ticket);
    if (parked->owned || !rfs_address_equal(&parked->rail.local, &params->rail.local) ||
        !rfs_address_equal(&parked->rail.remote, &params->rail.remote)) {
        end(parked);
        return start_dial(verbs, params, &params->ticket);
    }
    if (parked->phase != REQUESTED)
        return take_over(parked, params);
    parked->repeats++;
    set_timer(parked, expire, PARKED_US);
    return start_dial(verbs, params, &parked->ticket);
}

static int verbs_connect(struct rfs_provider *provider, const struct rfs_connect_params *params,
                         struct rfs_link **out, struct rfs_error *error)
{
    struct dial *dial = get_dial(container_of(provider, struct rfs_verbs, provider), params);

    if (!dial)
        return rfs_fail_memory(error);
    dial->owned = true;
    *out = &dial->link.base;
    return 0;
}

/* The queue pair enters the error state when the owner disconnects. */
static void verbs_disrupt(struct rfs_link *base)
{
    rfs_timer_soon(base->provider->loop, &from_base(base)->link.disrupted);
}

/* A dial that waits for ARP has nothing to lose, and a new one makes the kernel ask again. */
static bool is_worth_parking(struct dial *dial)
{
    struct rfs_verbs *verbs = dial->link.endpoint.verbs;

    return !dial->link.base.silent && dial->phase > RESOLVING && dial->phase < UP &&
           rfs_now_us() - dial->started_us >= PARK_AFTER_US && !verbs->stopping &&
           !find_parked(verbs, &dial->ticket);
}

static void verbs_disconnect(struct rfs_link *base)
{
    struct dial *dial = from_base(base);

    rfs_timer_stop(&dial->link.disrupted);
    if (is_worth_parking(dial)) {
        rfs_list_append(&dial->link.endpoint.verbs->parked, &dial->in_parked);
        set_timer(dial, finish_parking, 0);
    } else {
        end(dial);
    }
    base->silent = true;
}

const struct rfs_provider_operations rfs_verbs_operations = {
    .name = "verbs",
    .connect = verbs_connect,
    .post = rfs_verbs_link_post,
    .send = rfs_verbs_link_send,
    .disrupt = verbs_disrupt,
    .disconnect = verbs_disconnect,
};
