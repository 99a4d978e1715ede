#include "transport/server/listener.h"

#include "common/log.h"
#include "common/text.h"
#include "transport/provider/tcp/tcp.h"
#include "transport/provider/ucx/ucx.h"
#include "transport/server/classifier.h"
#include "transport/server/verbs_listeners.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

struct rfs_listener {
    struct rfs_listener_settings settings;
    struct rfs_classifier classifier;
    struct rfs_tcp_server tcp;
    struct rfs_ucx *ucx; /* NULL for the reason in `why_no_ucx` */
    struct rfs_error why_no_ucx;
    struct rfs_verbs_listeners verbs;
};

static void classified(struct rfs_classifier *classifier, int fd, const struct rfs_ticket *ticket)
{
    struct rfs_listener *listener = container_of(classifier, struct rfs_listener, classifier);

    if (ticket)
        rfs_tcp_serve(&listener->tcp, fd, ticket);
    else
        listener->settings.control_connection(listener->settings.gate, fd);
}

static void classified_for_ucx(struct rfs_classifier *classifier, int fd,
                               const struct rfs_ticket *ticket)
{
    struct rfs_listener *listener = container_of(classifier, struct rfs_listener, classifier);

    rfs_ucx_serve(listener->ucx, listener->settings.gate, listener->tcp.key, fd, ticket);
}

static void start_ucx(struct rfs_listener *listener)
{
    const struct rfs_gate *gate = listener->settings.gate;

    if (!listener->settings.ucx) {
        rfs_fail(&listener->why_no_ucx, RFS_REQUEST, EPERM, "it was started without --ucx");
    } else if (rfs_ucx_create(gate->loop, gate->memory, listener->settings.devices, gate->tos,
                              &listener->ucx, &listener->why_no_ucx)) {
        rfs_log("serving without UCX, despite --ucx: %s", listener->why_no_ucx.message);
    } else {
        listener->classifier.classified_for_ucx = classified_for_ucx;
        rfs_log("taking UCX links, so every client is trusted with all of this process's memory");
    }
}

int rfs_listener_create(const struct rfs_listener_settings *settings, struct rfs_listener **out,
                        struct rfs_error *error)
{
    struct rfs_listener *listener = calloc(1, sizeof(*listener));

    if (!listener)
        return rfs_fail_memory(error);
    listener->settings = *settings;
    rfs_tcp_server_init(&listener->tcp, settings->gate);
    rfs_classifier_init(&listener->classifier, settings->gate->loop, settings->gate->tos,
                        classified);
    for (size_t i = 0; i < settings->address_count; i++) {
        if (rfs_classifier_listen(&listener->classifier, &settings->addresses[i], error)) {
            rfs_listener_destroy(listener);
            return -error->code;
        }
    }
    start_ucx(listener);
    if (rfs_verbs_listeners_start(&listener->verbs, &listener->settings, error)) {
        rfs_listener_destroy(listener);
        return -error->code;
    }
    if (!rfs_verbs_listeners_any(&listener->verbs))
        rfs_log("serving %s: %s", listener->ucx ? "without verbs" : "over TCP only",
                listener->verbs.why_no_verbs.message);
    *out = listener;
    return 0;
}

void rfs_listener_destroy(struct rfs_listener *listener)
{
    rfs_classifier_stop(&listener->classifier);
    rfs_verbs_listeners_stop(&listener->verbs);
    rfs_tcp_server_finish(&listener->tcp);
    if (listener->ucx)
        rfs_ucx_destroy(listener->ucx);
    free(listener);
}

static void add_to_offer(const struct rfs_listener *listener, const union rfs_address *address,
                         struct rfs_offer *offer)
{
    const struct rfs_verbs_address *verbs = rfs_verbs_listeners_find(&listener->verbs, address);
    struct rfs_offered_address *entry;

    for (size_t i = 0; i < offer->count; i++) {
        if (rfs_address_equal(&offer->addresses[i].address, address))
            return;
    }
    if (offer->count == RFS_MAX_ADDRESSES)
        return;
    entry = &offer->addresses[offer->count++];
    *entry =
        (struct rfs_offered_address){ .address = *address, .verbs = verbs && verbs->listening };
    if (entry->verbs) {
        entry->traits = verbs->traits;
        memcpy(entry->device, verbs->device, sizeof(entry->device));
    }
}

/* A wildcard stands for its RDMA ports only: a machine's other addresses are often private. */
void rfs_listener_offer(const struct rfs_listener *listener, const union rfs_address *local,
                        struct rfs_offer *offer)
{
    offer->count = 0;
    add_to_offer(listener, local, offer);
    offer->addresses[0].this_connection = true;
    for (size_t i = 0; i < listener->settings.address_count; i++) {
        const union rfs_address *address = &listener->settings.addresses[i];

        if (!rfs_address_is_wildcard(address) &&
            (!rfs_address_is_loopback(address) || rfs_address_is_loopback(local)))
            add_to_offer(listener, address, offer);
    }
    for (size_t i = 0; i < listener->verbs.address_count; i++)
        add_to_offer(listener, &listener->verbs.addresses[i].address, offer);
    rfs_text_format(offer->why_no_verbs, sizeof(offer->why_no_verbs), "%s",
                    listener->verbs.why_no_verbs.message);
    offer->ucx = listener->ucx != NULL;
    rfs_text_format(offer->why_no_ucx, sizeof(offer->why_no_ucx), "%s",
                    listener->why_no_ucx.message);
}

uint64_t rfs_listener_speed_mbps(const struct rfs_listener *listener)
{
    const struct rfs_verbs_address *addresses = listener->verbs.addresses;
    uint64_t total = 0;

    for (size_t i = 0; i < listener->verbs.address_count; i++) {
        bool counts = addresses[i].present;

        for (size_t j = 0; j < i; j++)
            counts &=
                !addresses[j].present || strcmp(addresses[j].device, addresses[i].device) != 0;
        total += counts ? addresses[i].traits.speed_mbps : 0;
    }
    return total;
}

bool rfs_listener_has_keys(struct rfs_listener *listener, const void *address,
                           struct rfs_registration_waiter *waiter)
{
    struct rfs_verbs *verbs = listener->verbs.verbs;
    struct rfs_error reported_already;

    if (!verbs || rfs_verbs_register(verbs, address, &reported_already) != -EINPROGRESS)
        return true;
    rfs_verbs_await_registration(verbs, waiter);
    return false;
}

void rfs_listener_keys(struct rfs_listener *listener, const void *address, struct rfs_keys *keys)
{
    keys->each[0] = (struct rfs_key){ RFS_TCP_DOMAIN, listener->tcp.key };
    keys->count = 1;
    if (listener->verbs.verbs)
        rfs_verbs_add_keys(listener->verbs.verbs, address, keys);
}

json_t *rfs_listener_stats(const struct rfs_listener *listener)
{
    json_t *addresses = json_array();
    struct rfs_offer all = { .count = 0 };

    for (size_t i = 0; i < listener->settings.address_count; i++)
        add_to_offer(listener, &listener->settings.addresses[i], &all);
    for (size_t i = 0; i < listener->verbs.address_count; i++)
        add_to_offer(listener, &listener->verbs.addresses[i].address, &all);
    for (size_t i = 0; i < all.count; i++) {
        const union rfs_address *address = &all.addresses[i].address;
        const struct rfs_verbs_address *verbs = rfs_verbs_listeners_find(&listener->verbs, address);

        json_array_append_new(
            addresses, json_pack("{s:s, s:b, s:b, s:b}", "address", rfs_address_text(address).text,
                                 "verbs", all.addresses[i].verbs, "holds_gid",
                                 verbs && verbs->holds_gid, "ucx", listener->ucx != NULL));
    }
    return addresses;
}
