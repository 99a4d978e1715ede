#include "fs/mount/handover/callers.h"

#include "common/clock.h"
#include "common/text.h"
#include "fs/mount/handover/proc.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#define FIRST_INTERVAL_US (50 * RFS_MILLISECOND)
#define MAX_INTERVAL_US (500 * RFS_MILLISECOND)
#define SEARCH_INTERVAL_US (MAX_INTERVAL_US + 200 * RFS_MILLISECOND)
/* A caller that nobody has asked about for this long is forgotten. */
#define KEPT_US RFS_SECOND
#define IO_URING_THREAD_PREFIX "iou-"

enum fate {
    WAITING,
    ENDING,
    UNKNOWN, /* the thread was gone before its process was known */
};

struct caller {
    struct rfs_table_entry entry; /* by thread */
    pid_t process;                /* 0 until the thread has been seen */
    uint64_t lock_owner;          /* of its O_DIRECT reads, if its fate is unknown; else 0 */
    enum fate fate;
    uint64_t interval_us;
    uint64_t due_us;
};

/* Every fatal signal shows as SIGKILL until the thread acts on it. `stat` is read only for a thread
 * without memory, since some kernels lock it during an exec, which may itself wait for the mount.
 */
static bool thread_is_ending(int at, const char *path, const struct rfs_proc_status *status)
{
    struct rfs_proc_stat stat;

    return rfs_proc_is_pending(status, SIGKILL) ||
           (!status->has_memory && rfs_proc_read_stat(at, path, &stat) && stat.exiting);
}

static bool is_io_uring_thread(const struct rfs_proc_status *status)
{
    return strncmp(status->name, IO_URING_THREAD_PREFIX, strlen(IO_URING_THREAD_PREFIX)) == 0;
}

/* io_uring's polling thread takes its SIGKILL, and then waits for its reads before it exits. */
static bool process_is_ending(int at, const char *path)
{
    struct rfs_proc_status status;
    struct rfs_proc_walk threads;
    bool ending = rfs_proc_read_status(at, path, &status) && thread_is_ending(at, path, &status);

    if (!ending)
        return false;
    threads = rfs_proc_walk_begin(at, path, "task");
    while (ending && rfs_proc_walk_next(&threads))
        ending = !rfs_proc_read_status(threads.at, threads.name, &status) ||
                 is_io_uring_thread(&status) || thread_is_ending(threads.at, threads.name, &status);
    rfs_proc_walk_end(&threads);
    return ending;
}

/* An asynchronous read outlives the thread that submitted it, and another thread may want it. So
 * the end of a thread counts only if its whole process ends. */
static enum fate examine(struct caller *caller)
{
    struct rfs_proc_status status;
    char path[32];

    rfs_text_format(path, sizeof(path), "/proc/%d", (pid_t)caller->entry.key);
    if (rfs_proc_read_status(AT_FDCWD, path, &status)) {
        caller->process = status.process;
        if (rfs_proc_is_pending(&status, SIGKILL))
            return ENDING;
        if (status.has_memory && !is_io_uring_thread(&status))
            return WAITING;
    }
    if (!caller->process)
        return UNKNOWN;
    rfs_text_format(path, sizeof(path), "/proc/%d", caller->process);
    return process_is_ending(AT_FDCWD, path) ? ENDING : WAITING;
}

/* Only root may list the descriptors of an exiting thread, so another user suspects all its own. */
static bool may_have_file_on(int at, const char *thread, uint64_t device)
{
    struct rfs_proc_walk fds = rfs_proc_walk_begin(at, thread, "fd");
    struct rfs_proc_status status;
    bool found =
        !fds.listing && rfs_proc_read_status(at, thread, &status) && status.uid == geteuid();
    struct statx file;

    /* With no fields asked for and no sync, no filesystem is asked. */
    while (!found && rfs_proc_walk_next(&fds))
        found = statx(fds.at, fds.name, AT_STATX_DONT_SYNC, 0, &file) == 0 &&
                makedev(file.stx_dev_major, file.stx_dev_minor) == device;
    rfs_proc_walk_end(&fds);
    return found;
}

/* A thread that sleeps anywhere else is held by something other than its asynchronous reads. The
 * place is 0 where the kernel does not tell it. */
static bool may_await_reads(int at, const char *thread)
{
    char place[64];

    return !rfs_proc_read(at, thread, "wchan", place, sizeof(place)) || strcmp(place, "0") == 0 ||
           strstr(place, "aio") || strstr(place, "io_uring");
}

/* Whether the process is ending, but waits for its reads with a file of the mount still open. */
static bool is_held(int at, const char *path, uint64_t device)
{
    struct rfs_proc_walk threads;
    struct rfs_proc_stat thread;
    bool held = false;

    if (!process_is_ending(at, path))
        return false;
    threads = rfs_proc_walk_begin(at, path, "task");
    while (!held && rfs_proc_walk_next(&threads))
        held = rfs_proc_read_stat(threads.at, threads.name, &thread) &&
               strchr("SD", thread.state) && may_await_reads(threads.at, threads.name) &&
               may_have_file_on(threads.at, threads.name, device);
    rfs_proc_walk_end(&threads);
    return held;
}

static bool is_among(uint64_t number, const uint64_t *numbers, size_t count)
{
    while (count && numbers[count - 1] != number)
        count--;
    return count > 0;
}

/* Counts only those that the last search found too. One that is held by a request of a known
 * thread has been let go in between. */
static size_t count_held_processes(struct rfs_callers *callers, uint64_t device)
{
    struct rfs_proc_walk all = rfs_proc_walk_begin(AT_FDCWD, "/proc", ".");
    uint64_t held[RFS_MAX_HELD_PROCESSES] = { 0 };
    size_t found = 0;
    size_t count = 0;

    while (found < RFS_COUNT_OF(held) && rfs_proc_walk_next(&all)) {
        if (!is_held(all.at, all.name, device))
            continue;
        held[found] = strtoull(all.name, NULL, 10);
        count += is_among(held[found++], callers->held, RFS_COUNT_OF(callers->held));
    }
    rfs_proc_walk_end(&all);
    memcpy(callers->held, held, sizeof(held));
    return count;
}

static struct caller *next_unknown(const struct rfs_callers *callers, const struct caller *previous)
{
    struct rfs_table_entry *entry =
        rfs_table_walk(&callers->by_thread, previous ? &previous->entry : NULL);

    for (; entry; entry = rfs_table_walk(&callers->by_thread, entry)) {
        struct caller *caller = container_of(entry, struct caller, entry);

        if (caller->fate == UNKNOWN && caller->lock_owner)
            return caller;
    }
    return NULL;
}

/* Nothing names the process of a thread that has gone, but the reads of one process have one lock
 * owner. If as many processes are held in their exit as there are such owners, they are the same.
 * Otherwise some reads are still wanted, and as it is not known which, all go on waiting. */
static void match_unknown_callers(struct rfs_callers *callers, uint64_t device)
{
    uint64_t owners[RFS_MAX_HELD_PROCESSES];
    size_t held = count_held_processes(callers, device);
    size_t count = 0;

    for (struct caller *caller = NULL; (caller = next_unknown(callers, caller));) {
        if (is_among(caller->lock_owner, owners, count))
            continue;
        if (count == held)
            return;
        owners[count++] = caller->lock_owner;
    }
    for (struct caller *caller = NULL; (caller = next_unknown(callers, caller));)
        caller->fate = ENDING;
}

static void free_caller(struct rfs_table_entry *entry)
{
    free(container_of(entry, struct caller, entry));
}

static void sweep(struct rfs_callers *callers, uint64_t now_us)
{
    struct rfs_table_entry *next = rfs_table_walk(&callers->by_thread, NULL);

    callers->swept_us = now_us;
    for (struct rfs_table_entry *entry; (entry = next);) {
        next = rfs_table_walk(&callers->by_thread, entry);
        if (container_of(entry, struct caller, entry)->due_us + KEPT_US >= now_us)
            continue;
        rfs_table_remove(&callers->by_thread, entry);
        free_caller(entry);
    }
}

/* 0 for any other request. Those hold nobody once their thread has gone. */
static uint64_t owner_of_direct_read(const struct rfs_inflight_entry *entry)
{
    struct fuse_read_in read;

    memcpy(&read, entry->body, sizeof(read));
    return entry->header.opcode == FUSE_READ && (read.read_flags & FUSE_READ_LOCKOWNER)
               ? read.lock_owner
               : 0;
}

bool rfs_callers_is_ending(struct rfs_callers *callers, const struct rfs_inflight *inflight,
                           const struct rfs_inflight_entry *entry, uint64_t now_us)
{
    uint32_t thread = entry->header.pid;
    struct caller *caller;

    /* A caller outside the mount's pid namespace has pid 0. */
    if (!thread || !inflight->sees_callers)
        return false;
    if (now_us - callers->swept_us >= KEPT_US)
        sweep(callers, now_us);
    caller = RFS_TABLE_FIND(&callers->by_thread, thread, struct caller, entry);
    if (!caller && (caller = calloc(1, sizeof(*caller))))
        rfs_table_insert(&callers->by_thread, &caller->entry, thread);
    if (!caller)
        return false;
    if (now_us >= caller->due_us) {
        enum fate fate = examine(caller);

        if (fate != UNKNOWN || caller->fate != ENDING)
            caller->fate = fate;
        caller->interval_us =
            rfs_clamp(2 * caller->interval_us, FIRST_INTERVAL_US, MAX_INTERVAL_US);
        caller->due_us = now_us + caller->interval_us;
    }
    if (caller->fate != UNKNOWN || !owner_of_direct_read(entry))
        return caller->fate == ENDING;
    caller->lock_owner = owner_of_direct_read(entry);
    if (now_us - callers->searched_us >= SEARCH_INTERVAL_US) {
        callers->searched_us = now_us;
        match_unknown_callers(callers, inflight->shared->device_number);
    }
    return caller->fate == ENDING;
}

void rfs_callers_clear(struct rfs_callers *callers)
{
    rfs_table_clear(&callers->by_thread, free_caller);
    *callers = (struct rfs_callers){ 0 };
}
