#include "transport/server/listener.h"

#include "common/log.h"
#include "common/text.h"
#include "transport/provider/tcp/tcp.h"
#include "transport/provider/ucx/ucx.h"
#include "transport/provider/verbs/verbs.h"
#include "transport/server/classifier.h"

#include <errno.h>
#include <stdlib.h>

#define SCAN_EVERY_US (1 * RFS_SECOND)

/* An address that has had an RDMA device behind it. */
struct verbs_listen_addr {
    union rfs_address address;
    struct rfs_verbs_listener *listener;
    bool failure_reported;
};

struct rfs_listener {
    struct rfs_listener_settings settings;
    struct rfs_classifier classifier;
    struct rfs_tcp_server tcp;
    struct rfs_verbs *verbs;
    struct verbs_listen_addr listen_addrs[RFS_MAX_ADDRESSES];
    size_t listen_addr_count;
    struct rfs_error why_no_verbs;
    struct rfs_ucx *ucx; /* NULL for the reason in `why_no_ucx` */
    struct rfs_error why_no_ucx;
    struct rfs_timer scan;
};

/* Whether a listening address covers an RDMA port, and if so at which full address. */
static bool covers(const union rfs_address *listening, const struct rfs_port *port,
                   union rfs_address *full)
{
    *full = port->interface.address;
    rfs_address_set_port(full, rfs_address_port(listening));
    if (rfs_address_is_wildcard(listening))
        return listening->any.sa_family == full->any.sa_family;
    return rfs_address_equal(listening, full);
}

static bool any_covers(const struct rfs_listener_settings *settings, const struct rfs_port *port)
{
    union rfs_address full;

    for (size_t i = 0; i < settings->address_count; i++) {
        if (covers(&settings->addresses[i], port, &full))
            return true;
    }
    return false;
}

/* Fails, saying why, unless at least one port is listened on. */
static int scan_ports(const struct rfs_listener_settings *settings, struct rfs_ports *ports,
                      struct rfs_error *error)
{
    struct rfs_ports all;

    ports->count = 0;
    ports->device_count = 0;
    if (rfs_verbs_scan(settings->devices, &all, error))
        return -error->code;
    for (size_t i = 0; i < all.count; i++) {
        if (any_covers(settings, &all.each[i]))
            rfs_ports_add(ports, &all.each[i]);
    }
    if (ports->count)
        return 0;
    return rfs_fail(error, RFS_REQUEST, ENODEV,
                    "no --listen address is on an RDMA device; add --listen %s",
                    rfs_address_text(&all.each[0].interface.address).text);
}

size_t rfs_listener_device_count(const struct rfs_listener_settings *settings)
{
    struct rfs_ports ports;
    struct rfs_error error;

    scan_ports(settings, &ports, &error);
    return ports.device_count;
}

static const struct verbs_listen_addr *find_listen_addr(const struct rfs_listener *listener,
                                                        const union rfs_address *address)
{
    for (size_t i = 0; i < listener->listen_addr_count; i++) {
        if (rfs_address_equal(&listener->listen_addrs[i].address, address))
            return &listener->listen_addrs[i];
    }
    return NULL;
}

/* Returns whether it opened a new verbs listener on the address. */
static bool listen_for_verbs(struct rfs_listener *listener, const union rfs_address *address,
                             const char *device)
{
    const struct verbs_listen_addr *known = find_listen_addr(listener, address);
    size_t index = known ? (size_t)(known - listener->listen_addrs) : listener->listen_addr_count;
    struct verbs_listen_addr *listen_addr = &listener->listen_addrs[index];

    if (index == RFS_COUNT_OF(listener->listen_addrs))
        return false;
    listener->listen_addr_count += !known;
    listen_addr->address = *address;
    if (listen_addr->listener && rfs_verbs_listener_alive(listen_addr->listener))
        return false;
    if (listen_addr->listener)
        rfs_verbs_listener_destroy(listen_addr->listener);
    listen_addr->listener = NULL;
    if (rfs_verbs_listen(listener->verbs, listener->settings.gate, address, &listen_addr->listener,
                         &listener->why_no_verbs)) {
        if (!listen_addr->failure_reported)
            rfs_error_report(&listener->why_no_verbs);
        listen_addr->failure_reported = true;
        return false;
    }
    rfs_log("listening for verbs on %s, device %s", rfs_address_text(address).text, device);
    return true;
}

static int start_verbs(struct rfs_listener *listener, size_t device_count)
{
    const struct rfs_gate *gate = listener->settings.gate;

    if (listener->verbs)
        return 0;
    if (rfs_memory_check_lock_limit(gate->memory, device_count, &listener->why_no_verbs))
        return -listener->why_no_verbs.code;
    return rfs_verbs_create(gate->loop, gate->memory, gate->tos, true, &listener->verbs,
                            &listener->why_no_verbs);
}

/* Listens on each RDMA port that an address covers, and sets the timer to look again. Returns
 * whether it opened any new listener. */
static bool open_verbs_listeners(struct rfs_listener *listener)
{
    const struct rfs_listener_settings *settings = &listener->settings;
    struct rfs_ports ports;
    bool opened = false;

    rfs_timer_start(settings->gate->loop, &listener->scan, rfs_now_us() + SCAN_EVERY_US);
    if (scan_ports(settings, &ports, &listener->why_no_verbs) ||
        start_verbs(listener, ports.device_count))
        return false;
    for (size_t i = 0; i < settings->address_count; i++) {
        for (size_t j = 0; j < ports.count; j++) {
            union rfs_address full;

            if (covers(&settings->addresses[i], &ports.each[j], &full))
                opened |= listen_for_verbs(listener, &full, ports.each[j].device);
        }
    }
    return opened;
}

static void scan(struct rfs_timer *timer)
{
    struct rfs_listener *listener = container_of(timer, struct rfs_listener, scan);

    if (open_verbs_listeners(listener))
        listener->settings.offer_changed(listener->settings.gate);
}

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
    listener->scan.fire = scan;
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
    if (!open_verbs_listeners(listener))
        rfs_log("serving %s: %s", listener->ucx ? "without verbs" : "over TCP only",
                listener->why_no_verbs.message);
    *out = listener;
    return 0;
}

void rfs_listener_destroy(struct rfs_listener *listener)
{
    rfs_timer_stop(&listener->scan);
    rfs_classifier_stop(&listener->classifier);
    for (size_t i = 0; i < listener->listen_addr_count; i++) {
        if (listener->listen_addrs[i].listener)
            rfs_verbs_listener_destroy(listener->listen_addrs[i].listener);
    }
    rfs_tcp_server_finish(&listener->tcp);
    if (listener->ucx)
        rfs_ucx_destroy(listener->ucx);
    if (listener->verbs)
        rfs_verbs_destroy(listener->verbs);
    free(listener);
}

static void add_to_offer(const struct rfs_listener *listener, const union rfs_address *address,
                         struct rfs_offer *offer)
{
    const struct verbs_listen_addr *listen_addr = find_listen_addr(listener, address);

    for (size_t i = 0; i < offer->count; i++) {
        if (rfs_address_equal(&offer->addresses[i].address, address))
            return;
    }
    if (offer->count < RFS_MAX_ADDRESSES)
        offer->addresses[offer->count++] =
            (struct rfs_offered_address){ .address = *address,
                                          .verbs = listen_addr && listen_addr->listener };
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
    for (size_t i = 0; i < listener->listen_addr_count; i++)
        add_to_offer(listener, &listener->listen_addrs[i].address, offer);
    rfs_text_format(offer->why_no_verbs, sizeof(offer->why_no_verbs), "%s",
                    listener->why_no_verbs.message);
    offer->ucx = listener->ucx != NULL;
    rfs_text_format(offer->why_no_ucx, sizeof(offer->why_no_ucx), "%s",
                    listener->why_no_ucx.message);
}

void rfs_listener_keys(struct rfs_listener *listener, const void *address, struct rfs_keys *keys)
{
    keys->each[0] = (struct rfs_key){ RFS_TCP_DOMAIN, listener->tcp.key };
    keys->count = 1;
    if (listener->verbs)
        rfs_verbs_add_keys(listener->verbs, address, keys);
}

json_t *rfs_listener_stats(const struct rfs_listener *listener)
{
    json_t *addresses = json_array();
    struct rfs_offer all = { .count = 0 };

    for (size_t i = 0; i < listener->settings.address_count; i++)
        add_to_offer(listener, &listener->settings.addresses[i], &all);
    for (size_t i = 0; i < listener->listen_addr_count; i++)
        add_to_offer(listener, &listener->listen_addrs[i].address, &all);
    for (size_t i = 0; i < all.count; i++)
        json_array_append_new(addresses,
                              json_pack("{s:s, s:b, s:b}", "address",
                                        rfs_address_text(&all.addresses[i].address).text, "verbs",
                                        all.addresses[i].verbs, "ucx", listener->ucx != NULL));
    return addresses;
}
