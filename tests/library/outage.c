/* usage: outage SOURCE OPTIONS [HEALTHY_PATH]
 *
 * Opens the files "0" to "99", says so, and after SIGUSR1 submits far more ranges of them than can
 * be under way at once. They get EIO after waiting out the timeout together, and not one windowful
 * or one file after another. With a healthy path, it only reads that while they wait.
 */
#include "check.h"

#include <errno.h>
#include <signal.h>
#include <string.h>

enum { FILES = 100, RANGES_EACH = 100 };

static struct rdmafs_client *client;
static struct rdmafs_queue *queue;

static void await_signal(void)
{
    sigset_t wanted;
    int number;

    /* Blocked only now, so it would end the process if a thread of the library could take it. */
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGUSR1);
    CHECK(pthread_sigmask(SIG_BLOCK, &wanted, NULL) == 0);
    CHECK(puts("open") >= 0 && fflush(stdout) == 0 && sigwait(&wanted, &number) == 0);
}

static void submit(struct rdmafs_file *file, char *bytes)
{
    struct rdmafs_range range = { .file = file, .length = 1 };

    for (; range.offset < RANGES_EACH; range.offset++) {
        range.buffer = &bytes[range.offset];
        CHECK(rdmafs_submit(queue, &range, 1, sizeof(range)) == 0);
    }
}

static void expect_failures(void)
{
    struct rdmafs_attributes attributes;
    struct rdmafs_completion completion;

    for (int i = 0; i < FILES * RANGES_EACH; i++) {
        CHECK(rdmafs_reap(queue, &completion, 1, sizeof(completion), -1) == 1);
        CHECK(completion.result == -EIO && strstr(rdmafs_last_error(), "the 'timeout' option"));
    }
    CHECK(rdmafs_stat(client, "unknown", 0, &attributes, sizeof(attributes)) == -EIO);
}

static void read_meanwhile(const char *path)
{
    struct rdmafs_completion completion;
    struct rdmafs_file *file;
    char byte;

    CHECK(rdmafs_open(client, path, 0, &file) == 0 && rdmafs_pread(file, &byte, 1, 0) == 1);
    CHECK(rdmafs_reap(queue, &completion, 1, sizeof(completion), 0) == 0);
}

int main(int count, char **arguments)
{
    static char bytes[FILES][RANGES_EACH];
    struct rdmafs_file *files[FILES];
    char name[16];

    CHECK(count >= 3 && rdmafs_connect(arguments[1], arguments[2], &client) == 0);
    for (int i = 0; i < FILES; i++) {
        CHECK(snprintf(name, sizeof(name), "%d", i) > 0);
        CHECK(rdmafs_open(client, name, 0, &files[i]) == 0);
    }
    CHECK(rdmafs_queue_create(client, 0, &queue) == 0);
    await_signal();
    for (int i = 0; i < FILES; i++)
        submit(files[i], bytes[i]);
    if (count == 4)
        read_meanwhile(arguments[3]);
    else
        expect_failures();
    rdmafs_disconnect(client);
    return 0;
}
