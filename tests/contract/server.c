#include "tests/contract/server.h"

#include "transport/server/listener.h"

#include <check.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

enum order { ORDER_REPORT, ORDER_END_LINKS };

/* The server process's state. */
static struct {
    struct rfs_gate gate;
    struct rfs_memory memory;
    struct rfs_listener *listener;
    struct rfs_secret session_key;
    struct rfs_served_link *links[32];
    struct server_report report;
    struct rfs_registration_waiter keys;
    int orders;
    bool stopping;
} served;

const char *verbs_address(void)
{
    return getenv("RDMAFS_CONTRACT_VERBS");
}

const char *ucx_address(void)
{
    return getenv("RDMAFS_CONTRACT_UCX");
}

static uint64_t served_word(uint64_t offset)
{
    return rfs_mix(offset / sizeof(uint64_t) + 1);
}

bool matches_served(const void *data, uint64_t offset, size_t length)
{
    const uint8_t *next = data;

    while (length > 0) {
        uint64_t word = served_word(offset);
        size_t skipped = offset % sizeof(word);
        size_t part = rfs_min(sizeof(word) - skipped, length);

        if (memcmp(next, (const uint8_t *)&word + skipped, part) != 0)
            return false;
        next += part;
        offset += part;
        length -= part;
    }
    return true;
}

static bool admit(struct rfs_gate *gate, const struct rfs_ticket *ticket,
                  struct rfs_served_link *link)
{
    (void)gate;
    if (!rfs_ticket_genuine(&served.session_key, ticket) ||
        served.report.admitted == RFS_COUNT_OF(served.links)) {
        served.report.refused++;
        return false;
    }
    link->owner = &served.links[served.report.admitted];
    served.links[served.report.admitted++] = link;
    served.report.open++;
    return true;
}

static void link_ended(struct rfs_gate *gate, struct rfs_served_link *link)
{
    (void)gate;
    *(struct rfs_served_link **)link->owner = NULL;
    served.report.open--;
}

static void end_links(void)
{
    for (size_t i = 0; i < served.report.admitted; i++) {
        struct rfs_served_link *link = served.links[i];

        if (link) {
            link_ended(&served.gate, link);
            link->end(link);
        }
    }
}

static void drop_control_connection(struct rfs_gate *gate, int fd)
{
    (void)gate;
    close(fd);
}

static void ignore_new_offer(struct rfs_gate *gate)
{
    (void)gate;
}

static void report(struct rfs_registration_waiter *keys)
{
    for (size_t i = 0; i < SERVED_SLOTS; i++) {
        const char *slot = rfs_memory_slot(&served.memory, i);

        if (!rfs_listener_has_keys(served.listener, slot, keys))
            return;
        rfs_listener_keys(served.listener, slot, &served.report.keys[i]);
    }
    send(served.orders, &served.report, sizeof(served.report), MSG_NOSIGNAL);
}

static void handle_order(struct rfs_watch *watch, uint32_t events)
{
    enum order order = ORDER_END_LINKS;

    (void)events;
    served.stopping = recv(watch->fd, &order, sizeof(order), 0) <= 0;
    if (order == ORDER_END_LINKS)
        end_links();
    rfs_list_remove(&served.keys.in_verbs);
    if (!served.stopping)
        report(&served.keys);
}

static int fill_memory(struct rfs_error *error)
{
    if (rfs_memory_create(&served.memory, SERVED_SLOTS * RFS_EXTENT_SIZE, error))
        return -error->code;
    for (uint64_t offset = 0; offset < SERVED_SLOTS * RFS_EXTENT_SIZE; offset += sizeof(uint64_t)) {
        uint64_t word = served_word(offset);

        memcpy(served.memory.base + offset, &word, sizeof(word));
    }
    served.report.base = (uintptr_t)served.memory.base;
    return 0;
}

static int serve(const struct server *server, int orders)
{
    const struct rfs_listener_settings settings = { .gate = &served.gate,
                                                    .addresses = { server->address },
                                                    .address_count = 1,
                                                    .ucx = ucx_address() != NULL,
                                                    .control_connection = drop_control_connection,
                                                    .offer_changed = ignore_new_offer };
    struct rfs_watch watch = { .fd = orders, .ready = handle_order };
    struct rfs_error error;

    served.orders = orders;
    served.keys.ask_again = report;
    served.session_key = server->session_key;
    served.gate =
        (struct rfs_gate){ .memory = &served.memory, .admit = admit, .link_ended = link_ended };
    if (rfs_loop_create(&served.gate.loop) || rfs_watch_start(served.gate.loop, &watch, EPOLLIN))
        return EXIT_FAILURE;
    if (fill_memory(&error) || rfs_listener_create(&settings, &served.listener, &error)) {
        rfs_error_report(&error);
        return EXIT_FAILURE;
    }
    while (!served.stopping)
        rfs_loop_turn(served.gate.loop);
    rfs_listener_destroy(served.listener);
    rfs_loop_destroy(served.gate.loop);
    rfs_memory_destroy(&served.memory);
    return EXIT_SUCCESS;
}

static void reserve_port(struct server *server)
{
    const char *chosen = verbs_address() ? verbs_address() : ucx_address();
    const char *host = chosen ? chosen : "127.0.0.1";
    union rfs_address *address = &server->address;
    struct rfs_error error;
    int on = 1;

    ck_assert_int_eq(rfs_address_resolve(host, 0, address, 1, &error), 1);
    server->reservation = socket(address->any.sa_family, SOCK_STREAM, 0);
    ck_assert_int_eq(setsockopt(server->reservation, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)), 0);
    ck_assert_int_eq(bind(server->reservation, &address->any, rfs_address_length(address)), 0);
    *address = rfs_socket_local(server->reservation);
}

void server_start(struct server *server)
{
    int ends[2];

    server->session_key = rfs_secret_random();
    reserve_port(server);
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_SEQPACKET, 0, ends), 0);
    server->pid = fork();
    if (server->pid == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        close(ends[0]);
        exit(serve(server, ends[1]));
    }
    ck_assert_int_gt(server->pid, 0);
    close(ends[1]);
    server->orders = ends[0];
    server_ask(server);
}

static int await_change(const struct server *server, int options)
{
    int status;

    ck_assert_int_eq(waitpid(server->pid, &status, options), server->pid);
    return status;
}

void server_stop(struct server *server)
{
    close(server->orders);
    if (server->pid)
        ck_assert_int_eq(await_change(server, 0), 0);
    close(server->reservation);
}

void server_kill(struct server *server)
{
    ck_assert_int_eq(kill(server->pid, SIGKILL), 0);
    await_change(server, 0);
    server->pid = 0;
}

void server_freeze(const struct server *server)
{
    int status;

    ck_assert_int_eq(kill(server->pid, SIGSTOP), 0);
    status = await_change(server, WUNTRACED);
    ck_assert(WIFSTOPPED(status));
}

void server_thaw(const struct server *server)
{
    ck_assert_int_eq(kill(server->pid, SIGCONT), 0);
}

static struct server_report give_order(const struct server *server, enum order order)
{
    struct server_report report;

    ck_assert_int_eq(send(server->orders, &order, sizeof(order), MSG_NOSIGNAL), sizeof(order));
    ck_assert_int_eq(recv(server->orders, &report, sizeof(report), 0), sizeof(report));
    return report;
}

struct server_report server_ask(const struct server *server)
{
    return give_order(server, ORDER_REPORT);
}

void server_end_links(const struct server *server)
{
    give_order(server, ORDER_END_LINKS);
}
