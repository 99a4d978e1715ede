#include "server/backend/digester.h"

#include "server/backend/local_read.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

#define READER_SIZE (sizeof(struct reader) + RFS_EXTENT_SIZE)
#define SWEEP_EVERY_US (2 * RFS_SECOND)

/* A task for a file that nobody uses costs a descriptor, so a disk has only so many. A long file
 * lets others have a turn now and then. */
enum { MAX_UNUSED = 512, EXTENTS_A_TURN = 4096, RUNNING_CHECKS = 4 };
/* A file that hangs must leave readers to its disk. A disk may always have one, so that those that
 * hang stop no other. */
enum { READERS_A_FILE = 4, READERS_A_DISK = 8, READERS = 32 };

/* The tasks of one disk. */
struct backlog {
    struct rfs_list in_digester;
    struct rfs_disk_queue checks;
    struct rfs_list queue; /* those with waiters first */
    size_t tasks;
    size_t unused;
    unsigned reads;
};

struct task {
    struct rfs_digester *digester;
    struct backlog *backlog;
    struct rfs_local_file *file;
    struct rfs_table_entry entry;
    struct rfs_list in_queue;
    struct rfs_list in_changed;
    struct rfs_list waiters;
    uint64_t next_extent;
    unsigned reads;
    bool unused;
    bool saving;
    bool checking;
    bool deleted;
    bool found_deleted; /* a disk thread's while `checking` */
    struct rfs_error error;
    struct rfs_disk_job check;
    struct rfs_state_waiter save;
};

struct reader {
    struct rfs_extent_read read;
    struct task *task;
    struct rfs_list in_spare;
    char buffer[];
};

struct rfs_digester {
    struct rfs_loop *loop;
    uint64_t bytes_a_second;
    uint64_t next_slow_read_us;
    struct rfs_table tasks;   /* by the file's address */
    struct rfs_list backlogs; /* in the order of their turns at the set rate */
    struct rfs_list changed;  /* the tasks that may be over */
    struct rfs_timer run;
    struct rfs_timer sweep;
    struct rfs_list spare_readers;
    unsigned reads;
    uint64_t computed;
};

static void mark_changed(struct task *task)
{
    if (!rfs_list_linked(&task->in_changed))
        rfs_list_append(&task->digester->changed, &task->in_changed);
    rfs_timer_soon(task->digester->loop, &task->digester->run);
}

static void free_spare_readers(struct rfs_digester *digester)
{
    struct reader *reader;

    while ((reader = RFS_LIST_POP(&digester->spare_readers, struct reader, in_spare)))
        munmap(reader, READER_SIZE);
}

/* The next run frees an empty backlog. */
static void finish(struct task *task)
{
    struct rfs_digest_waiter *waiter;

    assert(task->reads == 0 && !task->checking);
    rfs_table_remove(&task->digester->tasks, &task->entry);
    rfs_list_remove(&task->in_queue);
    rfs_list_remove(&task->in_changed);
    task->backlog->tasks--;
    task->backlog->unused -= task->unused;
    rfs_timer_soon(task->digester->loop, &task->digester->run);
    while ((waiter = RFS_LIST_POP(&task->waiters, struct rfs_digest_waiter, in_task)))
        waiter->done(waiter, task->error.code ? &task->error : NULL);
    rfs_version_put(&task->file->version);
    if (task->digester->tasks.count == 0)
        free_spare_readers(task->digester);
    free(task);
}

static void saved(struct rfs_state_waiter *save, const struct rfs_error *error)
{
    struct task *task = container_of(save, struct task, save);

    if (error)
        task->error = *error;
    finish(task);
}

/* With nothing under way: saves the digest, or gives up, or plans to read what is missing. */
static void conclude(struct task *task)
{
    struct rfs_local_file *file = task->file;

    if (file->version.verdict != RFS_UNCHANGED)
        rfs_version_fail_stale(&file->version, &task->error);
    if (task->error.code) {
        finish(task);
    } else if (rfs_hash_known(&file->record.digest)) {
        rfs_list_remove(&task->in_queue);
        task->saving = true;
        task->save.done = saved;
        if (rfs_state_dir_save(&file->files->state_dir, &file->record, &task->save, &task->error))
            finish(task);
    } else {
        task->next_extent = 0;
        rfs_timer_soon(task->digester->loop, &task->digester->run);
    }
}

static void read_done(struct rfs_extent_read *read, const struct rfs_error *error)
{
    struct reader *reader = container_of(read, struct reader, read);
    struct task *task = reader->task;

    assert(task->reads > 0);
    task->reads--;
    task->backlog->reads--;
    if (error)
        task->error = *error;
    mark_changed(task);
    if (task->digester->reads-- > READERS)
        munmap(reader, READER_SIZE);
    else
        rfs_list_append(&task->digester->spare_readers, &reader->in_spare);
}

/* Moves on to the next extent whose hash is missing. Returns whether there is one to read. */
static bool find_missing_extent(struct task *task)
{
    const struct rfs_digest_record *record = &task->file->record;
    uint64_t count = rfs_extent_count(record->size);

    while (task->next_extent < count && rfs_hash_known(&record->extent_hashes[task->next_extent]))
        task->next_extent++;
    return task->next_extent < count && !task->error.code &&
           task->file->version.verdict == RFS_UNCHANGED;
}

/* NULL if the disk may have no more. */
static struct reader *take_reader(struct rfs_digester *digester, const struct backlog *backlog)
{
    void *reader;

    if (backlog->reads >= READERS_A_DISK || (backlog->reads && digester->reads >= READERS))
        return NULL;
    reader = RFS_LIST_POP(&digester->spare_readers, struct reader, in_spare);
    /* malloc would keep a freed reader's pages in its heap. */
    if (!reader)
        reader =
            mmap(NULL, READER_SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return reader == MAP_FAILED ? NULL : reader;
}

static void start_read(struct task *task, struct reader *reader, uint64_t now)
{
    struct rfs_digester *digester = task->digester;
    uint64_t length = rfs_extent_length(task->file->record.size, task->next_extent);

    if (rfs_list_empty(&task->waiters))
        digester->next_slow_read_us = now + length * RFS_SECOND / digester->bytes_a_second;
    reader->task = task;
    reader->read = (struct rfs_extent_read){ .version = &task->file->version,
                                             .extent = task->next_extent++,
                                             .buffer = reader->buffer,
                                             .done = read_done };
    task->reads++;
    task->backlog->reads++;
    digester->reads++;
    if (rfs_local_read(&reader->read)) {
        rfs_fail_memory(&task->error);
        read_done(&reader->read, &task->error);
    }
}

static void check_for_writers(struct task *task)
{
    struct rfs_local_file *file = task->file;

    rfs_change_detector_renew(&file->detector, file->fd);
    if (!rfs_hash_known(&file->record.digest) &&
        !rfs_change_detector_trusts(&file->detector, RFS_NEVER))
        rfs_fail(&task->error, RFS_RESOURCE, ETXTBSY,
                 "%s is open for writing, or just was; try again when it is finished",
                 file->version.name);
}

/* Kept open, a deleted file would keep its blocks, and one of a retired export would keep its
 * filesystem from being unmounted. */
static void check_still_wanted(struct task *task)
{
    const struct rfs_local_file *file = task->file;
    bool unused = rfs_list_empty(&file->version.opens) && rfs_list_empty(&task->waiters);

    task->backlog->unused += (size_t)unused - task->unused;
    task->unused = unused;
    if (!rfs_list_empty(&file->version.opens) || rfs_hash_known(&file->record.digest))
        return;
    if (task->deleted)
        rfs_fail(&task->error, RFS_IO, ECANCELED, "%s has been deleted or replaced",
                 file->version.name);
    else if (unused && (file->version.export->retired || task->backlog->unused > MAX_UNUSED))
        rfs_fail(&task->error, RFS_REQUEST, ECANCELED, "nobody needs %s", file->version.name);
}

/* Returns whether the task has an extent to read. If not, it may have been freed. */
static bool review(struct task *task)
{
    if (task->saving || task->file->version.awaits_digest)
        return false;
    check_for_writers(task);
    check_still_wanted(task);
    if (find_missing_extent(task))
        return true;
    if (task->reads == 0 && !task->checking)
        conclude(task);
    return false;
}

/* Returns whether the tasks behind it may be able to read. */
static bool start_reads(struct task *task, uint64_t now)
{
    struct rfs_digester *digester = task->digester;
    bool is_slow = rfs_list_empty(&task->waiters);

    if (task->file->detector.trusted_from_us > now) {
        rfs_timer_advance(digester->loop, &digester->run, task->file->detector.trusted_from_us);
        return true;
    }
    while (find_missing_extent(task) && task->reads < READERS_A_FILE) {
        struct reader *reader;

        if (is_slow && digester->next_slow_read_us > now) {
            rfs_timer_advance(digester->loop, &digester->run, digester->next_slow_read_us);
            return false;
        }
        reader = take_reader(digester, task->backlog);
        if (!reader)
            return false;
        start_read(task, reader, now);
        if (is_slow && task->next_extent % EXTENTS_A_TURN == 0) {
            rfs_list_remove(&task->in_queue);
            rfs_list_append(&task->backlog->queue, &task->in_queue);
            break;
        }
    }
    return true;
}

static void serve_backlog(struct backlog *backlog, uint64_t now)
{
    RFS_LIST_EACH (&backlog->queue, task, struct task, in_queue) {
        if (review(task) && !start_reads(task, now))
            return;
    }
}

static void run(struct rfs_timer *timer)
{
    struct rfs_digester *digester = container_of(timer, struct rfs_digester, run);
    uint64_t now = rfs_now_us();
    struct backlog *served = NULL;
    struct task *task;

    while ((task = RFS_LIST_POP(&digester->changed, struct task, in_changed)))
        review(task);
    RFS_LIST_EACH (&digester->backlogs, backlog, struct backlog, in_digester) {
        uint64_t before_us = digester->next_slow_read_us;

        serve_backlog(backlog, now);
        if (backlog->tasks == 0) {
            rfs_list_remove(&backlog->in_digester);
            rfs_disk_queue_close(&backlog->checks);
            free(backlog);
        } else if (digester->next_slow_read_us != before_us) {
            served = backlog;
        }
    }
    if (served) {
        rfs_list_remove(&served->in_digester);
        rfs_list_append(&digester->backlogs, &served->in_digester);
    }
}

static void check_deleted(struct rfs_disk_job *job)
{
    struct task *task = container_of(job, struct task, check);

    task->found_deleted = rfs_local_file_is_deleted(task->file);
}

static void checked(struct rfs_disk_job *job, int refusal)
{
    struct task *task = container_of(job, struct task, check);

    (void)refusal;
    task->checking = false;
    task->deleted = task->found_deleted;
    mark_changed(task);
}

/* A task may wait for hours without a read, so no read can be relied on to notice a deletion. */
static void sweep(struct rfs_timer *timer)
{
    struct rfs_digester *digester = container_of(timer, struct rfs_digester, sweep);

    for (struct rfs_table_entry *entry = rfs_table_walk(&digester->tasks, NULL); entry;
         entry = rfs_table_walk(&digester->tasks, entry)) {
        struct task *task = container_of(entry, struct task, entry);

        if (task->checking || task->saving || !rfs_list_empty(&task->file->version.opens))
            continue;
        task->checking = true;
        task->check = (struct rfs_disk_job){ .run = check_deleted, .done = checked };
        rfs_disk_queue_submit(&task->backlog->checks, &task->check);
    }
    if (digester->reads == 0)
        free_spare_readers(digester);
    if (digester->tasks.count == 0)
        return;
    rfs_timer_start(digester->loop, timer, rfs_now_us() + SWEEP_EVERY_US);
    /* There may have been no memory for a reader. */
    rfs_timer_soon(digester->loop, &digester->run);
}

struct rfs_digester *rfs_digester_create(struct rfs_loop *loop, uint64_t bytes_a_second)
{
    struct rfs_digester *digester = calloc(1, sizeof(*digester));

    if (!digester)
        return NULL;
    digester->loop = loop;
    digester->bytes_a_second = bytes_a_second;
    digester->run.fire = run;
    digester->sweep.fire = sweep;
    rfs_list_init(&digester->backlogs);
    rfs_list_init(&digester->changed);
    rfs_list_init(&digester->spare_readers);
    return digester;
}

static struct backlog *backlog_of(struct rfs_digester *digester, struct rfs_disk *disk)
{
    struct backlog *backlog;

    RFS_LIST_EACH (&digester->backlogs, known, struct backlog, in_digester) {
        if (known->checks.lane->disk == disk)
            return known;
    }
    backlog = calloc(1, sizeof(*backlog));
    if (!backlog)
        return NULL;
    backlog->checks.max_running = RUNNING_CHECKS;
    rfs_disk_queue_open(&backlog->checks, disk, RFS_LANE_NAMES);
    rfs_list_init(&backlog->queue);
    rfs_list_prepend(&digester->backlogs, &backlog->in_digester);
    return backlog;
}

static struct task *add_task(struct rfs_digester *digester, struct rfs_local_file *file)
{
    struct task *task = calloc(1, sizeof(*task));

    if (!task || !(task->backlog = backlog_of(digester, file->disk))) {
        free(task);
        return NULL;
    }
    task->digester = digester;
    task->file = file;
    rfs_version_get(&file->version);
    task->backlog->tasks++;
    rfs_list_init(&task->waiters);
    rfs_table_insert(&digester->tasks, &task->entry, (uintptr_t)file);
    rfs_list_append(&task->backlog->queue, &task->in_queue);
    rfs_timer_advance(digester->loop, &digester->sweep, rfs_now_us() + SWEEP_EVERY_US);
    return task;
}

static struct task *find_task(struct rfs_digester *digester, const struct rfs_local_file *file)
{
    return RFS_TABLE_FIND(&digester->tasks, (uintptr_t)file, struct task, entry);
}

int rfs_digester_want(struct rfs_digester *digester, struct rfs_local_file *file,
                      struct rfs_digest_waiter *waiter)
{
    struct task *task = find_task(digester, file);

    assert(rfs_loop_is_current(digester->loop));
    if (!task)
        task = add_task(digester, file);
    if (!task)
        return -ENOMEM;
    /* It was given up, but has not ended yet. */
    if (task->error.code == ECANCELED)
        task->error.code = 0;
    if (waiter)
        rfs_list_append(&task->waiters, &waiter->in_task);
    if (waiter && !task->saving) {
        rfs_list_remove(&task->in_queue);
        rfs_list_prepend(&task->backlog->queue, &task->in_queue);
    }
    mark_changed(task);
    return 0;
}

void rfs_digester_note(struct rfs_digester *digester, struct rfs_local_file *file)
{
    digester->computed++;
    /* One fill recomputes the digest of a single extent, so that is stored only on request. */
    if (rfs_extent_count(file->record.size) > 1)
        rfs_digester_want(digester, file, NULL);
    else
        rfs_digester_review_file(digester, file);
}

void rfs_digester_review_file(struct rfs_digester *digester, struct rfs_local_file *file)
{
    struct task *task = find_task(digester, file);

    if (task)
        mark_changed(task);
}

void rfs_digester_review(struct rfs_digester *digester)
{
    for (struct rfs_table_entry *entry = rfs_table_walk(&digester->tasks, NULL); entry;
         entry = rfs_table_walk(&digester->tasks, entry))
        mark_changed(container_of(entry, struct task, entry));
}

uint64_t rfs_digester_computed(const struct rfs_digester *digester)
{
    return digester->computed;
}

size_t rfs_digester_pending(const struct rfs_digester *digester)
{
    return digester->tasks.count;
}
