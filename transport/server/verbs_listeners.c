#include "transport/server/verbs_listeners.h"

#include "common/log.h"
#include "common/text.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

/* Nothing announces that another server has started, so one that might be in its way looks. */
#define REVIEW_EVERY_US RFS_SECOND
/* At its start a server gives another this long to notice it, and to give up the wildcard. */
#define START_WAIT_US (2 * REVIEW_EVERY_US)
#define START_POLL_US (50 * RFS_MILLISECOND)

enum { FAILURES_TO_REPORT = 3 };

/* Whether a listening address covers an interface, and if so at which full address. */
static bool covers(const union rfs_address *listening, const struct rfs_interface *interface,
                   union rfs_address *full)
{
    *full = interface->address;
    rfs_address_set_port(full, rfs_address_port(listening));
    if (rfs_address_is_wildcard(listening))
        return listening->any.sa_family == full->any.sa_family;
    return rfs_address_equal(listening, full);
}

static bool any_covers(const struct rfs_listener_settings *settings,
                       const struct rfs_interface *interface)
{
    union rfs_address full;

    for (size_t i = 0; i < settings->address_count; i++) {
        if (covers(&settings->addresses[i], interface, &full))
            return true;
    }
    return false;
}

static size_t count_devices(const struct rfs_listener_settings *settings,
                            const struct rfs_ports *ports)
{
    struct rfs_ports covered = { .count = 0 };

    for (size_t i = 0; i < ports->count; i++) {
        if (any_covers(settings, &ports->each[i].interface))
            rfs_ports_add(&covered, &ports->each[i]);
    }
    return covered.device_count;
}

size_t rfs_listener_device_count(const struct rfs_listener_settings *settings)
{
    struct rfs_ports ports;
    struct rfs_error ignored;

    rfs_verbs_scan(settings->devices, &ports, &ignored);
    return count_devices(settings, &ports);
}

struct rfs_verbs_address *rfs_verbs_listeners_find(const struct rfs_verbs_listeners *listeners,
                                                   const union rfs_address *address)
{
    for (size_t i = 0; i < listeners->address_count; i++) {
        if (rfs_address_equal(&listeners->addresses[i].address, address))
            return (struct rfs_verbs_address *)&listeners->addresses[i];
    }
    return NULL;
}

bool rfs_verbs_listeners_any(const struct rfs_verbs_listeners *listeners)
{
    for (size_t i = 0; i < listeners->address_count; i++) {
        if (listeners->addresses[i].listening)
            return true;
    }
    return false;
}

static bool serves(struct rfs_verbs_gate *gate, const union rfs_address *local)
{
    struct rfs_verbs_listeners *listeners = container_of(gate, struct rfs_verbs_listeners, gate);

    return !listeners->stopping && rfs_verbs_listeners_find(listeners, local);
}

static void note_address(struct rfs_verbs_listeners *listeners, const union rfs_address *address,
                         const struct rfs_port *port)
{
    struct rfs_verbs_address *known = rfs_verbs_listeners_find(listeners, address);

    if (!known && listeners->address_count == RFS_COUNT_OF(listeners->addresses))
        return;
    if (!known)
        known = &listeners->addresses[listeners->address_count++];
    known->address = *address;
    known->present = true;
    known->announced &= strcmp(known->device, port->device) == 0;
    listeners->ports_changed |=
        known->listening &&
        (!known->announced || known->traits.speed_mbps != port->traits.speed_mbps);
    memcpy(known->device, port->device, sizeof(known->device));
    known->traits = port->traits;
}

static int start_verbs(struct rfs_verbs_listeners *listeners, const struct rfs_scan *scan)
{
    const struct rfs_gate *gate = listeners->settings->gate;
    const struct rfs_verbs_settings settings = { .serving = true,
                                                 .devices = listeners->settings->devices,
                                                 .tos = gate->tos };
    size_t device_count = count_devices(listeners->settings, &scan->ports);
    struct rfs_error *why = &listeners->why_no_verbs;

    if (scan->ports.count == 0) {
        *why = scan->why_no_ports;
        return -why->code;
    }
    if (device_count == 0)
        return rfs_fail(why, RFS_REQUEST, ENODEV,
                        "no --listen address is on an RDMA device; add --listen %s",
                        rfs_address_text(&scan->ports.each[0].interface.address).text);
    if (listeners->verbs)
        return 0;
    if (rfs_memory_check_lock_limit(gate->memory, device_count, why))
        return -why->code;
    return rfs_verbs_create(gate->loop, gate->memory, &settings, &listeners->verbs, why);
}

static void take_scan(struct rfs_verbs_listeners *listeners, const struct rfs_scan *scan)
{
    const struct rfs_listener_settings *settings = listeners->settings;
    union rfs_address full;

    for (size_t i = 0; i < listeners->address_count; i++)
        listeners->addresses[i].present = false;
    for (size_t i = 0; i < listeners->binding_count; i++) {
        struct rfs_verbs_binding *binding = &listeners->bindings[i];

        binding->stale |=
            !rfs_address_is_wildcard(&binding->address) && !rfs_scan_keeps(scan, &binding->address);
    }
    if (start_verbs(listeners, scan))
        return;
    for (size_t i = 0; i < settings->address_count; i++) {
        for (size_t j = 0; j < scan->ports.count; j++) {
            if (covers(&settings->addresses[i], &scan->ports.each[j].interface, &full))
                note_address(listeners, &full, &scan->ports.each[j]);
        }
    }
}

/* With SO_REUSEADDR only a listener is in the way of this socket, which is in the way of none. */
static bool has_tcp_listener(const union rfs_address *address)
{
    int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    int on = 1;
    bool found;

    if (fd < 0)
        return false;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
    found = bind(fd, &address->any, rfs_address_length(address)) && errno == EADDRINUSE;
    close(fd);
    return found;
}

static bool listens_on(const struct rfs_listener_settings *settings,
                       const struct rfs_interface *interface, const union rfs_address *wanted)
{
    union rfs_address full;

    for (size_t i = 0; i < settings->address_count; i++) {
        if (covers(&settings->addresses[i], interface, &full) && rfs_address_equal(&full, wanted))
            return true;
    }
    return false;
}

enum sharing { NO_ROOM_FOR_ANOTHER, ALONE, SHARED };

/* Whether another server has the wildcard's port on an address that may have an RDMA device. A scan
 * does not know the addresses of the devices that --devices leaves out. */
static enum sharing find_sharing(const struct rfs_verbs_listeners *listeners,
                                 const union rfs_address *wildcard)
{
    const struct rfs_scan *scan = rfs_monitor_latest(listeners->monitor);
    bool all = listeners->settings->devices != NULL;
    enum sharing sharing = NO_ROOM_FOR_ANOTHER;

    for (size_t i = 0; i < (all ? scan->interface_count : scan->ports.count); i++) {
        const struct rfs_interface *other =
            all ? &scan->interfaces[i] : &scan->ports.each[i].interface;
        union rfs_address full;

        if (!covers(wildcard, other, &full) || listens_on(listeners->settings, other, &full))
            continue;
        if (has_tcp_listener(&full))
            return SHARED;
        sharing = ALONE;
    }
    return sharing;
}

static union rfs_address wildcard_for(const union rfs_address *address)
{
    union rfs_address wildcard = { .v6 = { .sin6_family = address->any.sa_family } };

    rfs_address_set_port(&wildcard, rfs_address_port(address));
    return wildcard;
}

static struct rfs_verbs_binding *find_binding(struct rfs_verbs_listeners *listeners,
                                              const union rfs_address *address)
{
    for (size_t i = 0; i < listeners->binding_count; i++) {
        if (rfs_address_equal(&listeners->bindings[i].address, address))
            return &listeners->bindings[i];
    }
    return NULL;
}

static void want(struct rfs_verbs_listeners *listeners, const union rfs_address *address)
{
    struct rfs_verbs_binding *binding = find_binding(listeners, address);

    if (!binding) {
        binding = &listeners->bindings[listeners->binding_count++];
        *binding = (struct rfs_verbs_binding){ .address = *address };
    }
    binding->wanted = true;
}

static void review_later(struct rfs_verbs_listeners *listeners)
{
    rfs_timer_advance(listeners->settings->gate->loop, &listeners->review,
                      rfs_now_us() + REVIEW_EVERY_US);
}

static void choose_binding(struct rfs_verbs_listeners *listeners,
                           const struct rfs_verbs_address *address)
{
    union rfs_address wildcard = wildcard_for(&address->address);
    const struct rfs_verbs_binding *chosen = find_binding(listeners, &wildcard);
    enum sharing sharing = SHARED;

    if (chosen && chosen->wanted)
        return;
    if (!listeners->wildcard_refused && !rfs_monitor_latest(listeners->monitor)->has_iwarp) {
        sharing = find_sharing(listeners, &wildcard);
        if (sharing != NO_ROOM_FOR_ANOTHER)
            review_later(listeners);
    }
    if (sharing != SHARED)
        want(listeners, &wildcard);
    else if (address->present)
        want(listeners, &address->address);
}

/* Returns whether there is a listener to open or to close. */
static bool plan(struct rfs_verbs_listeners *listeners)
{
    bool needed = false;

    for (size_t i = 0; i < listeners->binding_count; i++)
        listeners->bindings[i].wanted = false;
    for (size_t i = 0; i < listeners->address_count && !listeners->stopping; i++)
        choose_binding(listeners, &listeners->addresses[i]);
    for (size_t i = 0; i < listeners->binding_count; i++) {
        struct rfs_verbs_binding *binding = &listeners->bindings[i];

        binding->reopen = binding->stale;
        binding->stale = false;
        needed |= binding->reopen || !binding->wanted || !binding->listener;
    }
    return needed;
}

/* Blocks. Closing comes first, since a wildcard and an address exclude each other. */
static void carry_out(struct rfs_work *work)
{
    struct rfs_verbs_listeners *listeners = container_of(work, struct rfs_verbs_listeners, work);

    for (size_t i = 0; i < listeners->binding_count; i++) {
        struct rfs_verbs_binding *binding = &listeners->bindings[i];

        if (binding->listener && (binding->reopen || !binding->wanted)) {
            rfs_verbs_listener_destroy(binding->listener);
            binding->listener = NULL;
        }
    }
    for (size_t i = 0; i < listeners->binding_count; i++) {
        struct rfs_verbs_binding *binding = &listeners->bindings[i];

        if (binding->wanted && !binding->listener)
            rfs_verbs_listen(listeners->verbs, &listeners->gate, &binding->address,
                             &binding->listener, &binding->error);
    }
}

static void announce(const struct rfs_verbs_listeners *listeners,
                     const struct rfs_verbs_address *address)
{
    const char *why = "another program has the same port on another address";

    if (rfs_monitor_latest(listeners->monitor)->has_iwarp)
        why = "this machine has an iWARP device";
    else if (listeners->wildcard_refused)
        why = "the kernel refused the wildcard address";
    rfs_log("listening for verbs on %s, device %s%s%s", rfs_address_text(&address->address).text,
            address->device, address->holds_gid ? "; the listener holds its GID, because " : "",
            address->holds_gid ? why : "");
}

/* Returns whether `listening` has changed. */
static bool note_outcome(struct rfs_verbs_listeners *listeners, struct rfs_verbs_address *address)
{
    union rfs_address wildcard = wildcard_for(&address->address);
    const struct rfs_verbs_binding *own = find_binding(listeners, &address->address);
    const struct rfs_verbs_binding *binding =
        own && own->wanted ? own : find_binding(listeners, &wildcard);
    bool was_listening = address->listening;
    bool held_gid = address->holds_gid;

    address->holds_gid = own && own->listener;
    if (!address->present || !binding || !binding->wanted)
        return false;
    address->listening = binding->listener != NULL;
    if (address->listening) {
        if (!address->announced || held_gid != address->holds_gid)
            announce(listeners, address);
        address->failures = 0;
    } else {
        /* The other kind of listener is tried next. */
        listeners->wildcard_refused = binding != own;
        listeners->outdated |= listeners->wildcard_refused;
        listeners->why_no_verbs = binding->error;
        if (++address->failures == FAILURES_TO_REPORT)
            rfs_error_report(&binding->error);
        review_later(listeners);
    }
    address->announced = address->listening;
    return address->listening != was_listening;
}

/* Returns whether what the server offers has changed. */
static bool note_outcomes(struct rfs_verbs_listeners *listeners)
{
    bool changed = listeners->ports_changed;
    size_t kept = 0;

    listeners->ports_changed = false;
    for (size_t i = 0; i < listeners->address_count; i++)
        changed |= note_outcome(listeners, &listeners->addresses[i]);
    for (size_t i = 0; i < listeners->binding_count; i++) {
        if (listeners->bindings[i].listener)
            listeners->bindings[kept++] = listeners->bindings[i];
    }
    listeners->binding_count = kept;
    return changed;
}

static void update(struct rfs_verbs_listeners *listeners)
{
    listeners->outdated = listeners->busy;
    if (listeners->busy)
        return;
    listeners->busy = plan(listeners);
    if (listeners->busy)
        rfs_verbs_submit(listeners->verbs, &listeners->work);
    else if (note_outcomes(listeners))
        listeners->settings->offer_changed(listeners->settings->gate);
}

static void carried_out(struct rfs_work *work)
{
    struct rfs_verbs_listeners *listeners = container_of(work, struct rfs_verbs_listeners, work);

    listeners->busy = false;
    if (note_outcomes(listeners) && !listeners->stopping)
        listeners->settings->offer_changed(listeners->settings->gate);
    if (listeners->outdated)
        update(listeners);
}

static void review(struct rfs_timer *timer)
{
    update(container_of(timer, struct rfs_verbs_listeners, review));
}

static void scanned(void *owner)
{
    struct rfs_verbs_listeners *listeners = owner;
    const struct rfs_scan *scan = rfs_monitor_latest(listeners->monitor);

    if (listeners->verbs)
        rfs_verbs_follow(listeners->verbs, scan);
    take_scan(listeners, scan);
    update(listeners);
}

static bool all_are_open(const struct rfs_verbs_listeners *listeners)
{
    for (size_t i = 0; i < listeners->address_count; i++) {
        if (!listeners->addresses[i].listening)
            return false;
    }
    return true;
}

int rfs_verbs_listeners_start(struct rfs_verbs_listeners *listeners,
                              const struct rfs_listener_settings *settings, struct rfs_error *error)
{
    listeners->settings = settings;
    listeners->gate = (struct rfs_verbs_gate){ settings->gate, serves };
    listeners->work = (struct rfs_work){ .run = carry_out, .done = carried_out };
    listeners->review.fire = review;
    if (rfs_monitor_create(settings->gate->loop, settings->devices, scanned, listeners,
                           &listeners->monitor, error))
        return -error->code;
    take_scan(listeners, rfs_monitor_latest(listeners->monitor));
    for (uint64_t waited_us = 0;; waited_us += START_POLL_US) {
        plan(listeners);
        carry_out(&listeners->work);
        note_outcomes(listeners);
        if (all_are_open(listeners) || waited_us >= START_WAIT_US)
            return 0;
        for (size_t i = 0; i < listeners->address_count; i++)
            listeners->addresses[i].failures = 0;
        usleep(START_POLL_US);
    }
}

void rfs_verbs_listeners_stop(struct rfs_verbs_listeners *listeners)
{
    if (!listeners->monitor)
        return;
    listeners->stopping = true;
    update(listeners);
    while (listeners->busy)
        rfs_loop_turn(listeners->settings->gate->loop);
    rfs_timer_stop(&listeners->review);
    rfs_monitor_destroy(listeners->monitor);
    if (listeners->verbs)
        rfs_verbs_destroy(listeners->verbs);
}
