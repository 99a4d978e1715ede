/* What a child of a fork inherits. */
#include "common/address.h"
#include "common/error.h"
#include "common/fork.h"
#include "common/log.h"
#include "tests/unit/suites.h"

#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static sem_t entered;
static sem_t gate;
static _Thread_local bool stops_at_gate;

static void stop_at_gate(void)
{
    if (!stops_at_gate)
        return;
    stops_at_gate = false;
    sem_post(&entered);
    sem_wait(&gate);
}

static void slow_sink(void *context, const char *line)
{
    (void)context, (void)line;
    stop_at_gate();
}

static void *slow_allocator(size_t size)
{
    stop_at_gate();
    return malloc(size);
}

static void *hold_log(void *unused)
{
    stops_at_gate = true;
    rfs_log("held");
    return unused;
}

static void *late_allocator(size_t size)
{
    static int calls;

    /* The first few allocations come before the lock. */
    stops_at_gate = ++calls == 8;
    return slow_allocator(size);
}

static void *hold_errors(void *unused)
{
    json_t *stats = json_object();

    json_set_alloc_funcs(late_allocator, free);
    rfs_error_add_stats(stats);
    json_decref(stats);
    return unused;
}

static void *hold_resolver(void *unused)
{
    stops_at_gate = true;
    rfs_fork_delay_begin();
    stop_at_gate();
    rfs_fork_delay_end();
    return unused;
}

static void *(*const holders[])(void *) = { hold_log, hold_errors, hold_resolver };

static void expect_success(pid_t child)
{
    int status;

    ck_assert_int_eq(waitpid(child, &status, 0), child);
    ck_assert_int_eq(status, 0);
}

START_TEST(no_lock_is_inherited_locked)
{
    union rfs_address address;
    struct rfs_error error;
    pthread_t thread;
    pid_t child;

    sem_init(&entered, 0, 0);
    sem_init(&gate, 0, 0);
    rfs_log_redirect(slow_sink, NULL);
    ck_assert_int_eq(pthread_create(&thread, NULL, holders[_i], NULL), 0);
    sem_wait(&entered);
    child = fork();
    if (child == 0) {
        rfs_fail_memory(&error);
        rfs_error_report(&error);
        _exit(rfs_address_resolve("127.0.0.1", 1, &address, 1, &error) != 1);
    }
    expect_success(child);
    sem_post(&gate);
    pthread_join(thread, NULL);
}
END_TEST

START_TEST(a_child_closes_our_sockets_and_no_others)
{
    union rfs_address address;
    socklen_t length = sizeof(address);
    struct rfs_error error;
    int listener = socket(AF_INET, SOCK_STREAM, 0);
    int ours;
    int reused;
    pid_t child;

    ck_assert_int_eq(rfs_address_resolve("127.0.0.1", 0, &address, 1, &error), 1);
    ck_assert(bind(listener, &address.any, rfs_address_length(&address)) == 0 &&
              listen(listener, 2) == 0 && getsockname(listener, &address.any, &length) == 0);
    ours = rfs_socket_connect(&address, 0);
    reused = rfs_socket_connect(&address, 0);
    ck_assert(ours >= 0 && reused >= 0 && dup2(listener, reused) == reused);
    child = fork();
    if (child == 0)
        _exit(fcntl(ours, F_GETFD) >= 0 || fcntl(reused, F_GETFD) < 0);
    expect_success(child);
    ck_assert_int_ge(fcntl(ours, F_GETFD), 0);
}
END_TEST

RFS_TESTS(fork)
{
    tcase_add_loop_test(tests, no_lock_is_inherited_locked, 0, RFS_COUNT_OF(holders));
    tcase_add_test(tests, a_child_closes_our_sockets_and_no_others);
}
