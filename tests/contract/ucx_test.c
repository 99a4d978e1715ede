/* What UCX must not do to the process around it, nor to the promises of a link. */
#include "tests/contract/client.h"

#include "common/text.h"
#include "transport/provider/user_mr.h"

#include <dirent.h>
#include <dlfcn.h>
#include <errno.h>
#include <linux/tcp.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { MAX_PORTS = 16, CODE_SIZE = 16 };

/* The state of the process that UCX is known to change. */
struct surroundings {
    void (*handlers[NSIG])(int);
    void *signal_stack;
    uint8_t munmap_code[CODE_SIZE];
};

static void handle(int number)
{
    (void)number;
}

static void look_around(struct surroundings *found)
{
    void *libc = dlopen("libc.so.6", RTLD_NOW | RTLD_NOLOAD);
    stack_t stack;

    memset(found, 0, sizeof(*found));
    for (int number = 1; number < SIGSYS; number++) {
        struct sigaction action;

        if (sigaction(number, NULL, &action) == 0)
            found->handlers[number] = action.sa_handler;
    }
    ck_assert_int_eq(sigaltstack(NULL, &stack), 0);
    found->signal_stack = stack.ss_flags & SS_DISABLE ? NULL : stack.ss_sp;
    memcpy(found->munmap_code, dlsym(libc, "munmap"), CODE_SIZE);
}

START_TEST(signals_and_memory_calls_stay_ours)
{
    struct surroundings before;
    struct surroundings after;

    signal(SIGHUP, handle);
    signal(SIGBUS, handle);
    look_around(&before);
    ck_assert_ptr_null(dlopen("libucs.so.0", RTLD_NOW | RTLD_NOLOAD));
    client_set_up();
    assert_new_link_works();
    look_around(&after);
    for (int number = 1; number < NSIG; number++)
        ck_assert_msg(before.handlers[number] == after.handlers[number], "signal %d", number);
    ck_assert_ptr_eq(before.signal_stack, after.signal_stack);
    ck_assert_ptr_null(getenv("UCX_HANDLE_ERRORS"));
    ck_assert_mem_eq(before.munmap_code, after.munmap_code, CODE_SIZE);
    client_tear_down();
}

static off_t size_of(FILE *file)
{
    struct stat status;

    ck_assert_int_eq(fstat(fileno(file), &status), 0);
    return status.st_size;
}

START_TEST(its_complaints_stay_off_standard_output)
{
    FILE *output = tmpfile();
    FILE *errors = tmpfile();
    off_t ours;

    fflush(stdout);
    dup2(fileno(output), STDOUT_FILENO);
    dup2(fileno(errors), STDERR_FILENO);
    client_set_up();
    ours = size_of(errors);
    setenv("UCX_NET_DEVICES", "no-such-device", 1);
    client_start_connect();
    AWAIT(client.seen.connected || client.seen.broken);
    ck_assert(client.seen.broken);
    fflush(stdout);
    ck_assert_int_eq(size_of(output), 0);
    ck_assert_int_gt(size_of(errors), ours);
    client_tear_down();
}

static bool has_socket(pid_t pid, unsigned long inode)
{
    char path[64];
    char wanted[64];
    const struct dirent *entry;
    DIR *directory;
    bool found = false;

    rfs_text_format(path, sizeof(path), "/proc/%d/fd", pid);
    rfs_text_format(wanted, sizeof(wanted), "socket:[%lu]", inode);
    directory = opendir(path);
    ck_assert_ptr_nonnull(directory);
    while (!found && (entry = readdir(directory))) {
        char target[64] = "";

        found = readlinkat(dirfd(directory), entry->d_name, target, sizeof(target) - 1) > 0 &&
                strcmp(target, wanted) == 0;
    }
    closedir(directory);
    return found;
}

/* The TCP ports that a process listens on, but for the server's own. */
static size_t list_ports(pid_t pid, uint16_t *ports)
{
    FILE *table = fopen("/proc/net/tcp", "r");
    char line[256];
    size_t count = 0;

    ck_assert_ptr_nonnull(table);
    while (fgets(line, sizeof(line), table) && count < MAX_PORTS) {
        char port[8];
        char inode[24];

        if (sscanf(line, "%*s %*[^:]:%7s %*s 0A %*s %*s %*s %*s %*s %23s", port, inode) != 2 ||
            !has_socket(pid, strtoul(inode, NULL, 10)))
            continue;
        ports[count] = (uint16_t)strtoul(port, NULL, 16);
        count += ports[count] != rfs_address_port(&client.server.address);
    }
    fclose(table);
    return count;
}

START_TEST(a_bad_ticket_opens_no_port)
{
    uint16_t ports[MAX_PORTS];

    client.ticket.bytes[RFS_TICKET_SIZE - 1] ^= 1;
    client_start_connect();
    AWAIT(client.seen.connected || client.seen.broken);
    ck_assert_uint_eq(list_ports(client.server.pid, ports), 0);
}

/* Packets on loopback keep their order, so a later answer from the server's own port shows that
 * this one is not just slow. */
static void assert_sealed(uint16_t port)
{
    union rfs_address address = client.server.address;
    struct pollfd sealed = { .events = POLLOUT };
    struct pollfd open = { .events = POLLOUT };

    rfs_address_set_port(&address, port);
    sealed.fd = rfs_socket_connect(&address, 0);
    open.fd = rfs_socket_connect(&client.server.address, 0);
    ck_assert_int_ge(sealed.fd, 0);
    ck_assert_int_eq(poll(&open, 1, -1), 1);
    ck_assert_msg(poll(&sealed, 1, 0) == 0, "port %u answered", port);
    close(sealed.fd);
    close(open.fd);
}

START_TEST(a_connected_link_answers_on_no_port)
{
    const pid_t sides[] = { client.server.pid, getpid() };
    uint16_t ports[MAX_PORTS];

    client_connect();
    for (size_t i = 0; i < RFS_COUNT_OF(sides); i++) {
        size_t count = list_ports(sides[i], ports);

        ck_assert_uint_gt(count, 0);
        while (count-- > 0)
            assert_sealed(ports[count]);
    }
    assert_arrives(client_post_block(0));
}

/* Leaves the server frozen, with a full queue of READs whose keys the link has. */
static void freeze_under_a_full_queue(void)
{
    client_connect();
    client_fill_queue();
    AWAIT(client.seen.in_flight == 0);
    server_freeze(&client.server);
    client_fill_queue();
    client_settle();
}

START_TEST(flushed_buffers_are_left_alone_when_the_server_thaws)
{
    freeze_under_a_full_queue();
    client_disconnect();
    ck_assert_int_eq(mprotect(client.memory.base, SERVED_SLOTS * RFS_EXTENT_SIZE, PROT_NONE), 0);
    server_thaw(&client.server);
    while (server_ask(&client.server).open)
        continue;
    client_connect();
}

/* The connection of UCX's TCP transport, or -1 if it uses another. */
static int find_data_socket(void)
{
    for (int fd = 0; fd < FD_SETSIZE; fd++) {
        const union rfs_address peer = rfs_socket_peer(fd);

        if (peer.any.sa_family == AF_INET && !rfs_address_equal(&peer, &client.server.address))
            return fd;
    }
    return -1;
}

static uint64_t bytes_delivered(int fd)
{
    struct tcp_info information;
    socklen_t size = sizeof(information);

    ck_assert_int_eq(getsockopt(fd, IPPROTO_TCP, TCP_INFO, &information, &size), 0);
    return information.tcpi_bytes_acked;
}

/* The server finds requests to answer on a connection that is already gone. */
START_TEST(the_server_outlives_a_client_that_is_cut_off_in_mid_read)
{
    uint64_t before;
    int fd;

    client_connect();
    assert_arrives(client_post_block(0));
    fd = find_data_socket();
    ck_assert_int_ge(fd, 0);
    server_freeze(&client.server);
    before = bytes_delivered(fd);
    ck_assert_int_eq(client_post(client_prepare(0, 0, RFS_EXTENT_SIZE)), 0);
    client_settle();
    while (bytes_delivered(fd) == before)
        continue;
    ck_assert_int_eq(shutdown(fd, SHUT_RDWR), 0);
    AWAIT(client.seen.broken);
    server_thaw(&client.server);
    while (server_ask(&client.server).open)
        continue;
    assert_new_link_works();
}

START_TEST(a_read_lands_in_lent_memory)
{
    char *user_memory = calloc(1, RFS_EXTENT_SIZE);
    struct test_read *read;
    struct rfs_user_mr *user_mr;
    struct rfs_error error;

    ck_assert_int_eq(
        rfs_user_mr_start(&client.memory, user_memory, RFS_EXTENT_SIZE, &user_mr, &error), 0);
    client_connect();
    read = client_prepare(0, 0, RFS_EXTENT_SIZE - 3);
    read->wr.local = user_memory + 3;
    ck_assert_int_eq(client_post(read), 0);
    assert_arrives(read);
    rfs_user_mr_end(user_mr, NULL, NULL);
    free(user_memory);
}

static int try_ucx_in_a_child(void)
{
    pid_t child = fork();
    struct rfs_error error;
    struct rfs_ucx *ucx;
    int status;

    if (child == 0)
        _exit(-rfs_ucx_create(client.loop, &client.memory, NULL, 0, &ucx, &error));
    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert(WIFEXITED(status));
    return WEXITSTATUS(status);
}

/* It would have the parent's threads on its lists, and at exit end their links and wait for them.
 */
START_TEST(a_forked_child_gets_it_only_once_the_parent_has_let_go)
{
    client_connect();
    ck_assert_int_eq(try_ucx_in_a_child(), EBUSY);
    client_disconnect();
    rfs_ucx_destroy(client.ucx);
    client.ucx = NULL;
    ck_assert_int_eq(try_ucx_in_a_child(), 0);
}

RFS_TESTS(ucx_surroundings)
{
    if (!ucx_address())
        return;
    tcase_add_test(tests, signals_and_memory_calls_stay_ours);
    tcase_add_test(tests, its_complaints_stay_off_standard_output);
}

RFS_TESTS(ucx)
{
    if (!ucx_address())
        return;
    tcase_add_checked_fixture(tests, client_set_up, client_tear_down);
    tcase_add_test(tests, a_bad_ticket_opens_no_port);
    tcase_add_test(tests, a_connected_link_answers_on_no_port);
    tcase_add_test(tests, flushed_buffers_are_left_alone_when_the_server_thaws);
    /* Elsewhere UCX may choose an RDMA device. */
    if (strcmp(ucx_address(), "127.0.0.1") == 0)
        tcase_add_test(tests, the_server_outlives_a_client_that_is_cut_off_in_mid_read);
    tcase_add_test(tests, a_read_lands_in_lent_memory);
    tcase_add_test(tests, a_forked_child_gets_it_only_once_the_parent_has_let_go);
}
