#include "transport/proto/key_reader.h"

#include "common/event/thread.h"

#include <assert.h>
#include <errno.h>
#include <sodium.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define BRIEF_US (250 * RFS_MILLISECOND)
/* Readers wait for a handshake, and the last key is nearly always right. */
#define HANDSHAKE_PATIENCE_US (100 * RFS_MILLISECOND)
/* The thread may outlast every loop, so it wakes nobody, and those who wait poll. */
#define POLL_US (RFS_MILLISECOND / 2)

struct rfs_key_reading {
    struct rfs_list in_unfinished;
    atomic_uint holders; /* those who wait, and the thread until it has finished */
    atomic_bool finished;
    uint64_t started_us;
    int result;
    mode_t mode; /* 0 if the file cannot be examined */
    struct rfs_secret key;
    struct rfs_error error;
    char path[];
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* guards `unfinished` */
static struct rfs_list unfinished = { &unfinished, &unfinished };

static void forget_parents_readings(void)
{
    pthread_mutex_init(&lock, NULL);
    rfs_list_init(&unfinished);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_parents_readings);
}

static void put(struct rfs_key_reading *reading)
{
    if (!reading || --reading->holders)
        return;
    sodium_memzero(&reading->key, sizeof(reading->key));
    free(reading);
}

static bool is_pipe(const struct rfs_key_reading *reading)
{
    return reading && reading->finished && reading->mode && !S_ISREG(reading->mode);
}

static void *read_file(void *argument)
{
    struct rfs_key_reading *reading = argument;
    struct stat status;

    reading->mode = stat(reading->path, &status) ? 0 : status.st_mode;
    if (!reading->mode || S_ISREG(reading->mode))
        reading->result = rfs_key_read(reading->path, &reading->key, &reading->error);
    pthread_mutex_lock(&lock);
    rfs_list_remove(&reading->in_unfinished);
    pthread_mutex_unlock(&lock);
    reading->finished = true;
    put(reading);
    return NULL;
}

static struct rfs_key_reading *find_or_begin(const char *path)
{
    struct rfs_key_reading *reading;
    pthread_t thread;

    RFS_LIST_EACH (&unfinished, known, struct rfs_key_reading, in_unfinished) {
        if (strcmp(known->path, path) == 0)
            return known;
    }
    reading = calloc(1, sizeof(*reading) + strlen(path) + 1);
    if (!reading)
        return NULL;
    memcpy(reading->path, path, strlen(path) + 1);
    reading->holders = 1;
    reading->started_us = rfs_now_us();
    if (rfs_thread_start(&thread, "key", read_file, reading)) {
        free(reading);
        return NULL;
    }
    pthread_detach(thread);
    rfs_list_append(&unfinished, &reading->in_unfinished);
    return reading;
}

/* NULL without memory or a thread. */
static struct rfs_key_reading *get(const char *path)
{
    struct rfs_key_reading *reading;

    pthread_mutex_lock(&lock);
    reading = find_or_begin(path);
    if (reading)
        reading->holders++;
    pthread_mutex_unlock(&lock);
    return reading;
}

static bool is_worth_waiting(const struct rfs_key_reading *reading, uint64_t timeout_us)
{
    return reading && !reading->finished && rfs_now_us() - reading->started_us < timeout_us;
}

static int collect(const struct rfs_key_reading *reading, struct rfs_secret *key,
                   struct rfs_error *error)
{
    if (!reading)
        return rfs_fail(error, RFS_RESOURCE, EAGAIN, "cannot start a thread to read the key file");
    if (!reading->finished)
        return rfs_fail(error, RFS_IO, ETIMEDOUT, "the disk of the key file %s does not answer",
                        reading->path);
    if (reading->result)
        *error = reading->error;
    else if (!is_pipe(reading))
        *key = reading->key;
    return reading->result;
}

static int store_key(struct rfs_key_reader *reader, struct rfs_error *error)
{
    int result = collect(reader->reading, reader->key, error);

    if (result == 0 && !is_pipe(reader->reading))
        reader->read_us = reader->reading->started_us;
    return result;
}

static void poll_reading(struct rfs_timer *timer)
{
    struct rfs_key_reader *reader = container_of(timer, struct rfs_key_reader, poll);
    struct rfs_error error;
    int result;

    if (is_worth_waiting(reader->reading, HANDSHAKE_PATIENCE_US)) {
        rfs_timer_start(reader->loop, timer, rfs_now_us() + POLL_US);
        return;
    }
    result = store_key(reader, &error);
    if (result != -ETIMEDOUT)
        rfs_key_reader_stop(reader);
    reader->done(reader, result ? &error : NULL);
}

void rfs_key_reader_start(struct rfs_key_reader *reader, struct rfs_loop *loop, const char *path)
{
    struct rfs_error ignored;

    assert(reader->key && reader->done);
    store_key(reader, &ignored);
    put(reader->reading);
    reader->reading = get(path);
    reader->loop = loop;
    reader->poll.fire = poll_reading;
    rfs_timer_start(loop, &reader->poll, rfs_now_us() + POLL_US);
}

void rfs_key_reader_cancel(struct rfs_key_reader *reader)
{
    rfs_timer_stop(&reader->poll);
}

void rfs_key_reader_stop(struct rfs_key_reader *reader)
{
    rfs_key_reader_cancel(reader);
    put(reader->reading);
    reader->reading = NULL;
}

static struct rfs_key_reading *await(const char *path, uint64_t timeout_us)
{
    struct rfs_key_reading *reading = get(path);

    while (is_worth_waiting(reading, timeout_us))
        usleep(POLL_US);
    return reading;
}

int rfs_key_load_within(const char *path, uint64_t timeout_us, bool again, struct rfs_secret *key,
                        struct rfs_error *error)
{
    struct rfs_key_reading *reading = await(path, timeout_us);
    int result = collect(reading, key, error);

    if (is_pipe(reading) && again)
        result = rfs_fail(error, RFS_REQUEST, ESPIPE,
                          "%s is not a regular file, so it cannot be read again", path);
    else if (is_pipe(reading))
        result = rfs_key_read(path, key, error);
    else if (result == 0)
        rfs_key_check_mode(path, reading->mode);
    put(reading);
    return result;
}

bool rfs_key_file_is_pipe(const char *path)
{
    struct rfs_key_reading *reading = await(path, BRIEF_US);
    bool found = is_pipe(reading);

    put(reading);
    return found;
}
