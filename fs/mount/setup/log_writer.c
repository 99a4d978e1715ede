#include "fs/mount/setup/log_writer.h"

#include "common/clock.h"
#include "common/event/thread.h"
#include "common/log.h"
#include "common/text.h"

#include <string.h>

/* Less than the time for which the watchdog lets a worker's loop sleep. */
#define WRITE_TIMEOUT_US RFS_SECOND
#define QUEUE_SIZE (64 * RFS_KIB)

static struct {
    pthread_mutex_t lock;   /* guards the rest, but for the first line, which is the writer's */
    char lines[QUEUE_SIZE]; /* each ends with a NUL */
    size_t used;            /* a writer is at work unless this is 0 */
    size_t dropped;
} queue = { .lock = PTHREAD_MUTEX_INITIALIZER };

/* Once a line is dropped, so are all until the queue is empty. The count then stands in their
 * place. */
static void append(const char *line)
{
    size_t size = strlen(line) + 1;

    if (queue.dropped || size > sizeof(queue.lines) - queue.used) {
        queue.dropped++;
        return;
    }
    memcpy(queue.lines + queue.used, line, size);
    queue.used += size;
}

/* Returns whether there is another. */
static bool remove_first(void)
{
    size_t size = strlen(queue.lines) + 1;
    char notice[80];
    bool more;

    pthread_mutex_lock(&queue.lock);
    queue.used -= size;
    memmove(queue.lines, queue.lines + size, queue.used);
    if (!queue.used && queue.dropped) {
        rfs_text_format(notice, sizeof(notice), "%zu messages were dropped while the log hung",
                        queue.dropped);
        queue.dropped = 0;
        append(notice);
    }
    more = queue.used > 0;
    pthread_mutex_unlock(&queue.lock);
    return more;
}

static void *write_lines(void *unused)
{
    do {
        rfs_log_write(queue.lines);
    } while (remove_first());
    return unused;
}

/* The thread lasts only as long as it has lines, since the supervisor forks. */
static void submit(void *context, const char *line)
{
    pthread_t thread;
    bool has_writer;

    (void)context;
    pthread_mutex_lock(&queue.lock);
    has_writer = queue.used > 0;
    append(line);
    pthread_mutex_unlock(&queue.lock);
    if (has_writer)
        return;
    if (rfs_thread_start(&thread, "log", write_lines, NULL))
        write_lines(NULL);
    else
        rfs_thread_join_within(thread, WRITE_TIMEOUT_US);
}

void rfs_log_writer_start(void)
{
    rfs_log_redirect(submit, NULL);
}
