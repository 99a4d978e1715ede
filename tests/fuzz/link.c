/* The client's end of a TCP link, with the input as all that the server sends. */
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/world.h"
#include "transport/provider/tcp/tcp.h"

#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

enum { MAX_READS = 8 };

static struct {
    struct rfs_tcp_client tcp;
    struct rfs_link *link;
    struct rfs_wr reads[MAX_READS];
    size_t read_count;
    size_t posted;
    size_t completed;
    int server;
    bool connected;
    bool broken;
    bool closed;
} run;

static void connected_to(int fd, uint16_t port)
{
    (void)port;
    run.server = fd;
}

static void landed(struct rfs_wr *wr)
{
    (void)wr;
}

static void connected(void *owner, uint32_t domain)
{
    (void)owner, (void)domain;
    run.connected = true;
    for (; run.posted < run.read_count; run.posted++)
        REQUIRE(run.tcp.provider.operations->post(run.link, &run.reads[run.posted]) == 0);
}

static void broken(void *owner, const struct rfs_error *cause)
{
    (void)owner;
    REQUIRE(!run.broken && cause->code > 0);
    run.broken = true;
}

static void completed(void *owner, struct rfs_wr *wr)
{
    (void)owner;
    REQUIRE(wr->local && wr->status < RFS_STATUS_COUNT);
    free(wr->local);
    wr->local = NULL;
    run.completed++;
}

static void closed(void *owner)
{
    (void)owner;
    run.closed = true;
}

static void serve(struct rfs_decoder bytes)
{
    send(run.server, bytes.data, bytes.left, MSG_NOSIGNAL);
}

static void play_server(struct rfs_decoder *input)
{
    serve(fuzz_take(input, RFS_TCP_ANSWER_SIZE));
    while (input->left && !run.connected && !run.broken)
        world_wait_for_threads();
    serve(*input);
    shutdown(run.server, SHUT_WR);
    while (!run.broken)
        world_wait_for_threads();
}

int fuzz_link(const uint8_t *data, size_t size)
{
    static const struct rfs_link_events events = { connected, broken, completed, closed };
    const struct rfs_connect_params params = { .rail.remote.v4.sin_family = AF_INET,
                                               .events = &events };
    struct rfs_decoder input = { .data = data, .left = size };
    struct rfs_error error;

    world_start();
    world_accept = connected_to;
    run = (__typeof__(run)){ .read_count = rfs_get_u8(&input) % (MAX_READS + 1) };
    rfs_tcp_client_init(&run.tcp, world_loop, NULL, 0);
    for (size_t i = 0; i < run.read_count; i++) {
        uint32_t length = rfs_get_u8(&input) + 1U;

        run.reads[i] =
            (struct rfs_wr){ .local = malloc(length), .length = length, .landed = landed };
    }
    REQUIRE(run.tcp.provider.operations->connect(&run.tcp.provider, &params, &run.link, &error) ==
            0);
    play_server(&input);
    run.tcp.provider.operations->disconnect(run.link);
    while (!run.closed)
        world_wait_for_threads();
    REQUIRE(run.completed == run.posted);
    for (size_t i = run.posted; i < run.read_count; i++)
        free(run.reads[i].local);
    close(run.server);
    return 0;
}
