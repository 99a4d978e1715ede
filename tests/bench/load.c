/* Reads a file as a model loader would. Prints the bytes, the reads, and its start and end. */

#include <err.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

enum {
    KIB = 1024,
    MIB = 1024 * KIB,
    PAGE_BYTES = 4 * KIB,
    COPY_BYTES = 256 * KIB,
    SLICE_BYTES = 7 * KIB,
    TENSOR_BYTES = 6 * MIB,
    WORKERS = 8,
    RANDOM_READS = 4000,
};

struct load {
    int descriptor;
    size_t size;
    double deadline;
    const char *mapping;
    size_t *tensor_offsets;
    size_t tensor_count;
    atomic_size_t tensors_taken;
};

struct worker {
    struct load *load;
    pthread_t thread;
    size_t rank;
    char *buffer;
    size_t buffer_size;
    size_t bytes;
    size_t reads;
};

struct pattern {
    const char *name;
    void *(*run)(void *worker);
    size_t workers;
    size_t buffer_size;
    int open_flags;
    bool mapped;
};

static double seconds_on(clockid_t clock)
{
    struct timespec now;

    clock_gettime(clock, &now);
    return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

static bool has_time(const struct load *load)
{
    return seconds_on(CLOCK_MONOTONIC_COARSE) < load->deadline;
}

static size_t smaller(size_t first, size_t second)
{
    return first < second ? first : second;
}

static void read_block(struct worker *worker, size_t offset)
{
    const struct load *load = worker->load;
    size_t wanted = smaller(worker->buffer_size, load->size - offset);
    ssize_t count = pread(load->descriptor, worker->buffer, worker->buffer_size, (off_t)offset);

    if (count < 0)
        err(1, "read at %zu", offset);
    if ((size_t)count != wanted)
        errx(1, "read at %zu returned %zd bytes, not %zu", offset, count, wanted);
    worker->bytes += wanted;
    worker->reads++;
}

static void copy_range(struct worker *worker, size_t offset, size_t length)
{
    const struct load *load = worker->load;
    size_t end = smaller(offset + length, load->size);

    while (offset < end && has_time(load)) {
        size_t step = smaller(worker->buffer_size, end - offset);

        memcpy(worker->buffer, load->mapping + offset, step);
        worker->bytes += step;
        worker->reads++;
        offset += step;
    }
}

static void *read_in_order(void *argument)
{
    struct worker *worker = argument;

    while (worker->bytes < worker->load->size && has_time(worker->load))
        read_block(worker, worker->bytes);
    return NULL;
}

static void *read_at_random(void *argument)
{
    struct worker *worker = argument;
    size_t pages = worker->load->size / PAGE_BYTES;

    while (worker->reads < RANDOM_READS && has_time(worker->load))
        read_block(worker, (size_t)lrand48() % pages * PAGE_BYTES);
    return NULL;
}

static void *copy_in_order(void *argument)
{
    struct worker *worker = argument;

    copy_range(worker, 0, worker->load->size);
    return NULL;
}

static void *copy_tensors(void *argument)
{
    struct worker *worker = argument;
    struct load *load = worker->load;
    size_t index;

    while ((index = atomic_fetch_add(&load->tensors_taken, 1)) < load->tensor_count)
        copy_range(worker, load->tensor_offsets[index], TENSOR_BYTES);
    return NULL;
}

static void *copy_slices(void *argument)
{
    struct worker *worker = argument;

    for (size_t row = 0; row < worker->load->size; row += WORKERS * SLICE_BYTES)
        copy_range(worker, row + worker->rank * SLICE_BYTES, SLICE_BYTES);
    return NULL;
}

static const struct pattern patterns[] = {
    { "seq", read_in_order, 1, MIB, 0, false },
    { "direct", read_in_order, 1, 16 * MIB, O_DIRECT, false },
    { "direct1m", read_in_order, 1, MIB, O_DIRECT, false },
    { "mmap", copy_in_order, 1, COPY_BYTES, 0, true },
    { "tensors", copy_tensors, WORKERS, COPY_BYTES, 0, true },
    { "ranks", copy_slices, WORKERS, SLICE_BYTES, 0, true },
    { "rand4k", read_at_random, 1, PAGE_BYTES, O_DIRECT, false },
};

static const struct pattern *pattern_named(const char *name)
{
    for (size_t index = 0; index < sizeof patterns / sizeof *patterns; index++)
        if (strcmp(patterns[index].name, name) == 0)
            return &patterns[index];
    errx(2, "there is no pattern '%s'", name);
}

/* The generator is never seeded, so every run has the same order. */
static void shuffle_tensors(struct load *load)
{
    size_t count = (load->size + TENSOR_BYTES - 1) / TENSOR_BYTES;
    size_t *offsets = calloc(count, sizeof *offsets);

    if (!offsets)
        err(1, "calloc");
    for (size_t index = 0; index < count; index++) {
        size_t other = (size_t)lrand48() % (index + 1);

        offsets[index] = offsets[other];
        offsets[other] = index * TENSOR_BYTES;
    }
    load->tensor_offsets = offsets;
    load->tensor_count = count;
}

static void open_file(struct load *load, const struct pattern *pattern, const char *path)
{
    struct stat status;

    load->descriptor = open(path, O_RDONLY | pattern->open_flags);
    if (load->descriptor < 0 || fstat(load->descriptor, &status) < 0)
        err(1, "%s", path);
    if (status.st_size < PAGE_BYTES)
        errx(1, "%s is smaller than a page", path);
    load->size = (size_t)status.st_size;
    if (!pattern->mapped)
        return;
    load->mapping = mmap(NULL, load->size, PROT_READ, MAP_PRIVATE, load->descriptor, 0);
    if (load->mapping == MAP_FAILED)
        err(1, "mmap");
    shuffle_tensors(load);
}

static struct worker new_worker(struct load *load, size_t rank, size_t buffer_size)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_POPULATE;
    char *buffer = mmap(NULL, buffer_size, PROT_READ | PROT_WRITE, flags, -1, 0);

    if (buffer == MAP_FAILED)
        err(1, "mmap");
    return (
        struct worker){ .load = load, .rank = rank, .buffer = buffer, .buffer_size = buffer_size };
}

static void sleep_until(double seconds)
{
    struct timespec when = { .tv_sec = (time_t)seconds };

    when.tv_nsec = (long)((seconds - (double)when.tv_sec) * 1e9);
    clock_nanosleep(CLOCK_MONOTONIC, TIMER_ABSTIME, &when, NULL);
}

static void run_and_report(const struct pattern *pattern, struct worker *workers, double start)
{
    size_t bytes = 0, reads = 0;

    for (size_t rank = 0; rank < pattern->workers; rank++)
        if (pthread_create(&workers[rank].thread, NULL, pattern->run, &workers[rank]) != 0)
            errx(1, "cannot start a thread");
    for (size_t rank = 0; rank < pattern->workers; rank++) {
        pthread_join(workers[rank].thread, NULL);
        bytes += workers[rank].bytes;
        reads += workers[rank].reads;
    }
    printf("%zu %zu %.6f %.6f\n", bytes, reads, start, seconds_on(CLOCK_MONOTONIC));
}

int main(int count, char **arguments)
{
    static struct load load;
    static struct worker workers[WORKERS];

    if (count != 5)
        errx(2, "usage: load PATTERN FILE LIMIT_SECONDS MONOTONIC_START_SECONDS");
    const struct pattern *pattern = pattern_named(arguments[1]);

    for (size_t rank = 0; rank < pattern->workers; rank++)
        workers[rank] = new_worker(&load, rank, pattern->buffer_size);
    sleep_until(strtod(arguments[4], NULL));
    double start = seconds_on(CLOCK_MONOTONIC);

    load.deadline = start + strtod(arguments[3], NULL);
    open_file(&load, pattern, arguments[2]);
    run_and_report(pattern, workers, start);
    return 0;
}
