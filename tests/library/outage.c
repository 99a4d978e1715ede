/* usage: outage SOURCE OPTIONS PATH
 *
 * Opens the file, says so, and after SIGUSR1 expects EIO for far more ranges than can be under way
 * at once. They wait out the timeout together, and not one windowful after another.
 */
#include "check.h"

#include <errno.h>
#include <signal.h>
#include <string.h>

enum { RANGES = 10000 };

int main(int count, char **arguments)
{
    static char bytes[RANGES];
    struct rdmafs_range range = { .length = 1 };
    struct rdmafs_attributes attributes;
    struct rdmafs_completion completion;
    struct rdmafs_client *client;
    struct rdmafs_queue *queue;
    sigset_t wanted;
    int number;

    CHECK(count == 4 && rdmafs_connect(arguments[1], arguments[2], &client) == 0);
    CHECK(rdmafs_open(client, arguments[3], 0, &range.file) == 0);
    CHECK(rdmafs_queue_create(client, 0, &queue) == 0);
    /* Blocked only now, so it would end the process if a thread of the library could take it. */
    sigemptyset(&wanted);
    sigaddset(&wanted, SIGUSR1);
    CHECK(pthread_sigmask(SIG_BLOCK, &wanted, NULL) == 0);
    CHECK(puts("open") >= 0 && fflush(stdout) == 0 && sigwait(&wanted, &number) == 0);
    for (; range.offset < RANGES; range.offset++) {
        range.buffer = &bytes[range.offset];
        CHECK(rdmafs_submit(queue, &range, 1, sizeof(range)) == 0);
    }
    for (int i = 0; i < RANGES; i++) {
        CHECK(rdmafs_reap(queue, &completion, 1, sizeof(completion), -1) == 1);
        CHECK(completion.result == -EIO && strstr(rdmafs_last_error(), "the 'timeout' option"));
    }
    CHECK(rdmafs_stat(client, "unknown", 0, &attributes, sizeof(attributes)) == -EIO);
    rdmafs_disconnect(client);
    return 0;
}
