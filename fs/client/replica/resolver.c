#include "fs/client/replica/resolver.h"

#include "common/event/workqueue.h"
#include "common/log.h"
#include "fs/client/core/context.h"
#include "fs/client/replica/replica.h"

#include <errno.h>
#include <semaphore.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define HURRIED_US (2 * RFS_SECOND)
/* How long a client that readers are waiting for waits for the first pass. */
#define RESUME_TIMEOUT_US (300 * RFS_MILLISECOND)

/* More than fit in a DNS answer. */
enum { MAX_ADDRESSES = 4096 };

struct rfs_resolver {
    struct rfs_client *client;
    struct rfs_observer observer;
    struct rfs_workqueue *thread; /* NULL if every name is numeric */
    struct rfs_timer timer;
    struct rfs_work pass;
    bool under_way; /* the names' counts, errors and addresses belong to the thread meanwhile */
    sem_t pass_ended;
    size_t left_out;
    struct resolved_name {
        int count; /* or -errno */
        bool reported;
        bool has_resolved;
        struct rfs_error error;
        bool answers_in_part; /* with no more than half of its replicas */
        union rfs_address *addresses;
    } names[];
};

static void resolve_name(const struct rfs_server_name *server, struct resolved_name *name)
{
    /* The addresses beyond the limit are counted, and may be those of replicas. */
    size_t room = rfs_host_is_numeric(server->host) ? 1 : MAX_ADDRESSES;

    if (!name->addresses)
        name->addresses = calloc(room, sizeof(*name->addresses));
    name->count = name->addresses ? rfs_address_resolve(server->host, server->port, name->addresses,
                                                        room, &name->error)
                                  : rfs_fail_memory(&name->error);
}

static void resolve_names(struct rfs_work *pass)
{
    struct rfs_resolver *resolver = container_of(pass, struct rfs_resolver, pass);
    const struct rfs_client_settings *settings = resolver->client->settings;

    for (size_t i = 0; i < settings->server_count; i++)
        resolve_name(&settings->servers[i], &resolver->names[i]);
    sem_post(&resolver->pass_ended);
}

static struct rfs_replica *replica_at(const struct rfs_replicas *replicas,
                                      const union rfs_address *address)
{
    for (size_t i = 0; i < replicas->count; i++) {
        if (rfs_address_equal(&replicas->each[i]->peer.session.first_address, address))
            return replicas->each[i];
    }
    return NULL;
}

/* A name that fails to resolve keeps the replicas that it has. */
static void apply_name(struct rfs_resolver *resolver, size_t name_index)
{
    struct rfs_replicas *replicas = resolver->client->replicas;
    struct resolved_name *name = &resolver->names[name_index];
    size_t unlisted = 0;

    if (name->count < 0 && !name->reported && !replicas->quiet)
        rfs_error_report(&name->error);
    name->reported = name->count < 0 && !replicas->quiet;
    name->has_resolved |= name->count >= 0;
    replicas->unresolved |= !name->has_resolved;
    if (name->count < 0)
        return;
    for (size_t i = 0; i < replicas->count; i++)
        replicas->each[i]->unlisted |= replicas->each[i]->name_index == name_index;
    for (int i = 0; i < name->count; i++) {
        struct rfs_replica *known = replica_at(replicas, &name->addresses[i]);

        if (known)
            known->unlisted = false;
        else if (replicas->count == RFS_MAX_REPLICAS)
            resolver->left_out++;
        else
            rfs_replicas_add(replicas, name_index, &name->addresses[i]);
    }
    for (size_t i = 0; i < replicas->count; i++)
        unlisted += replicas->each[i]->name_index == name_index && replicas->each[i]->unlisted;
    name->answers_in_part = unlisted >= (size_t)name->count;
}

/* A server that has left its name may have files open, unless it is dormant. */
static bool is_to_be_forgotten(const struct rfs_resolver *resolver,
                               const struct rfs_replica *replica)
{
    const struct rfs_session *session = &replica->peer.session;

    return replica->unlisted &&
           (!session->up ||
            (session->dormant && !resolver->names[replica->name_index].answers_in_part));
}

static void apply_pass(struct rfs_resolver *resolver)
{
    struct rfs_client *client = resolver->client;
    struct rfs_replicas *replicas = client->replicas;
    bool had_left_out = resolver->left_out;

    replicas->unresolved = false;
    resolver->left_out = 0;
    for (size_t i = 0; i < client->settings->server_count; i++)
        apply_name(resolver, i);
    if (resolver->left_out && !had_left_out)
        rfs_log("warning: leaving out %zu addresses, because a mount may have at most %d servers; "
                "give each mount a name for a part of them",
                resolver->left_out, RFS_MAX_REPLICAS);
    for (size_t i = replicas->count; i-- > 0;) {
        const struct rfs_peer *peer = &replicas->each[i]->peer;

        if (!is_to_be_forgotten(resolver, replicas->each[i]))
            continue;
        rfs_log_sparingly("%s no longer resolves to %s; forgetting that server", peer->name,
                          rfs_address_text(&peer->session.first_address).text);
        rfs_replicas_remove(replicas, i);
    }
    if (resolver->thread)
        rfs_timer_advance(client->loop, &resolver->timer,
                          rfs_now_us() + client->settings->resolve_interval_us);
    if (replicas->count == 0)
        rfs_resolver_hurry(resolver);
}

static void pass_done(struct rfs_work *pass)
{
    struct rfs_resolver *resolver = container_of(pass, struct rfs_resolver, pass);

    resolver->under_way = false;
    sem_trywait(&resolver->pass_ended);
    if (!resolver->client->stopping)
        apply_pass(resolver);
}

static void start_pass(struct rfs_timer *timer)
{
    struct rfs_resolver *resolver = container_of(timer, struct rfs_resolver, timer);

    if (resolver->under_way)
        return;
    resolver->under_way = true;
    rfs_workqueue_submit(resolver->thread, &resolver->pass);
}

void rfs_resolver_hurry(struct rfs_resolver *resolver)
{
    if (resolver->thread)
        rfs_timer_advance(resolver->client->loop, &resolver->timer, rfs_now_us() + HURRIED_US);
}

static void replica_changed(struct rfs_observer *observer, const struct rfs_replica *replica)
{
    if (!replica->peer.session.up)
        rfs_resolver_hurry(container_of(observer, struct rfs_resolver, observer));
}

int rfs_resolver_create(struct rfs_client *client, struct rfs_resolver **out,
                        struct rfs_error *error)
{
    static const struct rfs_observer_ops ops = { .replica_changed = replica_changed };
    const struct rfs_client_settings *settings = client->settings;
    struct rfs_resolver *resolver =
        calloc(1, sizeof(*resolver) + settings->server_count * sizeof(struct resolved_name));
    bool has_host_names = false;

    if (!resolver)
        return rfs_fail_memory(error);
    *out = resolver;
    resolver->client = client;
    resolver->pass = (struct rfs_work){ .run = resolve_names, .done = pass_done };
    resolver->timer.fire = start_pass;
    sem_init(&resolver->pass_ended, 0, 0);
    rfs_observer_attach(&resolver->observer, client, &ops);
    for (size_t i = 0; i < settings->server_count; i++)
        has_host_names |= !rfs_host_is_numeric(settings->servers[i].host);
    if (has_host_names && rfs_workqueue_create(client->loop, "resolver", 1, &resolver->thread))
        return rfs_fail(error, RFS_RESOURCE, EAGAIN, "cannot start the resolver's thread");
    client->replicas->unresolved = true;
    if (settings->resumes)
        return 0;
    resolve_names(&resolver->pass);
    pass_done(&resolver->pass);
    return 0;
}

static void add_numeric(struct rfs_resolver *resolver, size_t name_index,
                        const struct rfs_server_name *server)
{
    struct rfs_replicas *replicas = resolver->client->replicas;
    union rfs_address address;
    struct rfs_error error;

    if (rfs_host_is_numeric(server->host) &&
        rfs_address_resolve(server->host, server->port, &address, 1, &error) == 1 &&
        !replica_at(replicas, &address))
        rfs_replicas_add(replicas, name_index, &address);
}

void rfs_resolver_resume(struct rfs_resolver *resolver)
{
    const struct rfs_client_settings *settings = resolver->client->settings;
    uint64_t until_us = rfs_now_us() + RESUME_TIMEOUT_US;
    const struct timespec until = rfs_timespec_of(until_us);

    if (!resolver->thread) {
        resolve_names(&resolver->pass);
        pass_done(&resolver->pass);
        return;
    }
    start_pass(&resolver->timer);
    if (sem_clockwait(&resolver->pass_ended, CLOCK_MONOTONIC, &until) == 0) {
        apply_pass(resolver);
        return;
    }
    rfs_log("the servers' names are slow to resolve; going on with the addresses that they had");
    for (size_t i = 0; i < settings->server_count; i++)
        add_numeric(resolver, i, &settings->servers[i]);
}

void rfs_resolver_recall(struct rfs_resolver *resolver, const char *name, const char *address)
{
    const struct rfs_client_settings *settings = resolver->client->settings;
    struct rfs_server_name named = { 0 };
    struct rfs_server_name numeric = { 0 };
    struct rfs_error error;

    if (rfs_address_split(name, named.host, &named.port, &error) ||
        rfs_address_split(address, numeric.host, &numeric.port, &error))
        return;
    for (size_t i = 0; i < settings->server_count; i++) {
        if (!resolver->names[i].has_resolved && settings->servers[i].port == named.port &&
            strcmp(settings->servers[i].host, named.host) == 0)
            add_numeric(resolver, i, &numeric);
    }
}

size_t rfs_resolver_left_out(const struct rfs_resolver *resolver)
{
    return resolver->left_out;
}

int rfs_resolver_explain(const struct rfs_resolver *resolver, struct rfs_error *error)
{
    /* During a pass the names belong to its thread. */
    if (resolver->under_way)
        return rfs_fail(error, RFS_NETWORK, EHOSTUNREACH, "no server's host name resolves");
    *error = resolver->names[0].error;
    return error->code ? -error->code : rfs_fail_memory(error);
}

void rfs_resolver_destroy(struct rfs_resolver *resolver)
{
    assert(resolver->client->stopping);
    rfs_observer_detach(&resolver->observer);
    rfs_timer_stop(&resolver->timer);
    if (resolver->thread)
        rfs_workqueue_destroy(resolver->thread);
    sem_destroy(&resolver->pass_ended);
    for (size_t i = 0; i < resolver->client->settings->server_count; i++)
        free(resolver->names[i].addresses);
    free(resolver);
}
