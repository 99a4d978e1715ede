#include "transport/proto/key_reader.h"

#include "common/clock.h"
#include "common/event/thread.h"

#include <errno.h>
#include <semaphore.h>
#include <sodium.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define TIMEOUT_US (250 * RFS_MILLISECOND)

struct rfs_key_reading {
    atomic_uint holders; /* the reader, and the thread until it has finished */
    atomic_bool finished;
    sem_t wake;
    int result;
    struct rfs_secret key;
    struct rfs_error error;
    char path[];
};

static void put(struct rfs_key_reading *reading)
{
    if (--reading->holders)
        return;
    sem_destroy(&reading->wake);
    sodium_memzero(&reading->key, sizeof(reading->key));
    free(reading);
}

static void *read_file(void *argument)
{
    struct rfs_key_reading *reading = argument;

    reading->result = rfs_key_load_again(reading->path, &reading->key, &reading->error);
    reading->finished = true;
    sem_post(&reading->wake);
    put(reading);
    return NULL;
}

/* NULL without memory or a thread. */
static struct rfs_key_reading *begin(const char *path, const struct rfs_secret *key)
{
    struct rfs_key_reading *reading = calloc(1, sizeof(*reading) + strlen(path) + 1);
    pthread_t thread;

    if (!reading)
        return NULL;
    memcpy(reading->path, path, strlen(path) + 1);
    reading->key = *key;
    reading->holders = 2;
    sem_init(&reading->wake, 0, 0);
    if (rfs_thread_start(&thread, "key", read_file, reading) == 0) {
        pthread_detach(thread);
        return reading;
    }
    reading->holders = 1;
    put(reading);
    return NULL;
}

static void wait_briefly(struct rfs_key_reading *reading)
{
    uint64_t until_us = rfs_now_us() + TIMEOUT_US;
    const struct timespec until = { .tv_sec = (time_t)(until_us / RFS_SECOND),
                                    .tv_nsec = (long)(until_us % RFS_SECOND * 1000) };

    while (sem_clockwait(&reading->wake, CLOCK_MONOTONIC, &until) && errno == EINTR)
        continue;
}

static int collect(struct rfs_key_reader *reader, struct rfs_secret *key, struct rfs_error *error)
{
    const struct rfs_key_reading *reading = reader->late;
    int result;

    if (!reading->finished)
        return rfs_fail(error, RFS_IO, ETIMEDOUT, "the disk of the key file %s does not answer",
                        reading->path);
    result = reading->result;
    *key = reading->key;
    *error = reading->error;
    rfs_key_reader_stop(reader);
    return result;
}

int rfs_key_reader_read(struct rfs_key_reader *reader, const char *path, struct rfs_secret *key,
                        struct rfs_error *error)
{
    if (reader->late && collect(reader, key, error) && reader->late)
        return -error->code;
    reader->late = begin(path, key);
    if (!reader->late)
        return rfs_fail(error, RFS_RESOURCE, EAGAIN, "cannot start a thread to read %s", path);
    wait_briefly(reader->late);
    return collect(reader, key, error);
}

void rfs_key_reader_stop(struct rfs_key_reader *reader)
{
    if (reader->late)
        put(reader->late);
    reader->late = NULL;
}
