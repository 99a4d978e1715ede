#include "server/backend/digester.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

/* Each waiting version holds a descriptor. A long file lets others have a turn now and then. */
enum { MAX_WAITING = 512, EXTENTS_A_TURN = 4096 };
/* A file that hangs must leave readers to its export, and an export that hangs to the others. */
enum { READERS_A_FILE = 4, READERS_AN_EXPORT = 8, READERS = 32 };

struct task {
    struct rfs_digester *digester;
    struct rfs_version *version;
    struct rfs_table_entry entry;
    struct rfs_list in_queue;
    struct rfs_list waiters;
    uint64_t next_extent;
    unsigned reads;
    bool saving;
    struct rfs_error error;
    struct rfs_work save;
};

struct reader {
    struct rfs_extent_read read;
    struct task *task; /* NULL while it is free */
};

struct rfs_digester {
    struct rfs_loop *loop;
    uint64_t bytes_a_second;
    uint64_t next_slow_read_us;
    struct rfs_table tasks; /* by the version's address */
    struct rfs_list queue;  /* those with waiters first */
    struct rfs_timer run;
    struct reader readers[READERS];
    uint64_t computed;
};

static void finish(struct task *task)
{
    struct rfs_digest_waiter *waiter;

    assert(task->reads == 0);
    rfs_table_remove(&task->digester->tasks, &task->entry);
    rfs_list_remove(&task->in_queue);
    while ((waiter = RFS_LIST_POP(&task->waiters, struct rfs_digest_waiter, in_task)))
        waiter->done(waiter, task->error.code ? &task->error : NULL);
    rfs_version_put(task->version);
    free(task);
}

static void save(struct rfs_work *work)
{
    struct task *task = container_of(work, struct task, save);

    rfs_digest_save(task->version->versions->state_dir, &task->version->record, &task->error);
}

static void saved(struct rfs_work *work)
{
    struct task *task = container_of(work, struct task, save);

    if (task->error.code && task->version->versions->state_dir)
        rfs_error_report(&task->error);
    finish(task);
}

/* With no read under way: saves the digest, or gives up, or plans to read what is missing. */
static void conclude(struct task *task)
{
    struct rfs_version *version = task->version;

    if (version->verdict != RFS_UNCHANGED)
        rfs_version_fail_stale(version, &task->error);
    if (task->error.code) {
        finish(task);
    } else if (rfs_hash_known(&version->record.digest)) {
        rfs_list_remove(&task->in_queue);
        task->saving = true;
        task->save = (struct rfs_work){ .run = save, .done = saved };
        rfs_workqueue_submit(version->export->workqueue, &task->save);
    } else {
        task->next_extent = 0;
        rfs_timer_soon(task->digester->loop, &task->digester->run);
    }
}

static void read_done(struct rfs_extent_read *read, const struct rfs_error *error)
{
    struct reader *reader = container_of(read, struct reader, read);
    struct task *task = reader->task;

    reader->task = NULL;
    assert(task->reads > 0);
    task->reads--;
    if (error)
        task->error = *error;
    rfs_timer_soon(task->digester->loop, &task->digester->run);
}

/* Moves on to the next extent whose hash is missing. Returns whether there is one to read. */
static bool find_missing_extent(struct task *task)
{
    const struct rfs_digest_record *record = &task->version->record;
    uint64_t count = rfs_extent_count(record->size);

    while (task->next_extent < count && rfs_hash_known(&record->extent_hashes[task->next_extent]))
        task->next_extent++;
    return task->next_extent < count && !task->error.code &&
           task->version->verdict == RFS_UNCHANGED;
}

static bool may_take_reader(const struct task *task)
{
    unsigned of_export = 0;

    for (size_t i = 0; i < READERS; i++) {
        const struct task *holder = task->digester->readers[i].task;

        of_export += holder && holder->version->export == task->version->export;
    }
    return task->reads < READERS_A_FILE && of_export < READERS_AN_EXPORT;
}

static struct reader *free_reader(struct rfs_digester *digester)
{
    for (size_t i = 0; i < READERS; i++) {
        struct reader *reader = &digester->readers[i];

        if (!reader->task && !reader->read.buffer)
            reader->read.buffer = malloc(RFS_EXTENT_SIZE);
        if (!reader->task && reader->read.buffer)
            return reader;
    }
    return NULL;
}

static void start_read(struct task *task, struct reader *reader, uint64_t now)
{
    struct rfs_digester *digester = task->digester;
    uint64_t length = rfs_extent_length(task->version->record.size, task->next_extent);

    if (rfs_list_empty(&task->waiters))
        digester->next_slow_read_us = now + length * RFS_SECOND / digester->bytes_a_second;
    reader->task = task;
    reader->read.version = task->version;
    reader->read.extent = task->next_extent++;
    reader->read.done = read_done;
    task->reads++;
    rfs_version_read(&reader->read);
}

static uint64_t may_read_at_us(const struct task *task)
{
    return rfs_max(task->version->detector.trusted_from_us,
                   rfs_list_empty(&task->waiters) ? task->digester->next_slow_read_us : 0);
}

static void check_for_writers(struct task *task)
{
    struct rfs_version *version = task->version;

    rfs_change_detector_renew(&version->detector, version->fd);
    if (!rfs_hash_known(&version->record.digest) &&
        !rfs_change_detector_trusts(&version->detector, RFS_NEVER))
        rfs_fail(&task->error, RFS_RESOURCE, ETXTBSY,
                 "%s is open for writing, or just was; try again when it is finished",
                 version->name);
}

/* Gives up on an unused file of a retired export. Kept open, it would keep its filesystem from
 * being unmounted. */
static void check_still_wanted(struct task *task)
{
    const struct rfs_version *version = task->version;

    if (version->export->retired && rfs_list_empty(&version->opens) &&
        rfs_list_empty(&task->waiters) && !rfs_hash_known(&version->record.digest))
        rfs_fail(&task->error, RFS_REQUEST, ECANCELED, "%s is no longer exported", version->name);
}

static void advance(struct task *task, uint64_t now)
{
    struct rfs_digester *digester = task->digester;
    struct reader *reader;

    check_for_writers(task);
    check_still_wanted(task);
    while (find_missing_extent(task)) {
        if (may_read_at_us(task) > now) {
            rfs_timer_advance(digester->loop, &digester->run, may_read_at_us(task));
            return;
        }
        reader = may_take_reader(task) ? free_reader(digester) : NULL;
        if (!reader)
            return;
        start_read(task, reader, now);
        if (task->next_extent % EXTENTS_A_TURN == 0 && rfs_list_empty(&task->waiters)) {
            rfs_list_remove(&task->in_queue);
            rfs_list_append(&digester->queue, &task->in_queue);
            return;
        }
    }
    if (task->reads == 0)
        conclude(task);
}

static void run(struct rfs_timer *timer)
{
    struct rfs_digester *digester = container_of(timer, struct rfs_digester, run);
    uint64_t now = rfs_now_us();

    RFS_LIST_EACH (&digester->queue, task, struct task, in_queue)
        advance(task, now);
}

struct rfs_digester *rfs_digester_create(struct rfs_loop *loop, uint64_t bytes_a_second)
{
    struct rfs_digester *digester = calloc(1, sizeof(*digester));

    if (!digester)
        return NULL;
    digester->loop = loop;
    digester->bytes_a_second = bytes_a_second;
    digester->run.fire = run;
    rfs_list_init(&digester->queue);
    return digester;
}

static struct task *add_task(struct rfs_digester *digester, struct rfs_version *version)
{
    struct task *task = calloc(1, sizeof(*task));

    if (!task)
        return NULL;
    task->digester = digester;
    task->version = rfs_version_get(version);
    rfs_list_init(&task->waiters);
    rfs_table_insert(&digester->tasks, &task->entry, (uintptr_t)version);
    rfs_list_append(&digester->queue, &task->in_queue);
    return task;
}

int rfs_digester_want(struct rfs_digester *digester, struct rfs_version *version,
                      struct rfs_digest_waiter *waiter)
{
    struct task *task = RFS_TABLE_FIND(&digester->tasks, (uintptr_t)version, struct task, entry);

    assert(rfs_loop_is_current(digester->loop));
    if (!task && !waiter && digester->tasks.count >= MAX_WAITING)
        return -EAGAIN;
    if (!task)
        task = add_task(digester, version);
    if (!task)
        return -ENOMEM;
    if (waiter)
        rfs_list_append(&task->waiters, &waiter->in_task);
    if (waiter && !task->saving) {
        rfs_list_remove(&task->in_queue);
        rfs_list_prepend(&digester->queue, &task->in_queue);
    }
    rfs_timer_soon(digester->loop, &digester->run);
    return 0;
}

void rfs_digester_note(struct rfs_digester *digester, struct rfs_version *version)
{
    digester->computed++;
    /* One fill recomputes the digest of a single extent, so that is stored only on request. */
    if (rfs_extent_count(version->record.size) > 1)
        rfs_digester_want(digester, version, NULL);
    rfs_timer_soon(digester->loop, &digester->run);
}

void rfs_digester_review(struct rfs_digester *digester)
{
    rfs_timer_soon(digester->loop, &digester->run);
}

uint64_t rfs_digester_computed(const struct rfs_digester *digester)
{
    return digester->computed;
}

size_t rfs_digester_pending(const struct rfs_digester *digester)
{
    return digester->tasks.count;
}
