#include "fs/mount/handover/worker_process.h"

#include "common/process.h"
#include "common/text.h"
#include "fs/mount/handover/proc.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

/* The kernel drops a SIGKILL for the first process of a pid namespace, unless it comes from a
 * process outside. Such a worker gets this signal instead, and exits in the handler. */
#define SIGNAL_FOR_INIT SIGIO

static int open_directory(int at, const char *path)
{
    return openat(at, path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
}

static void exit_at_once(int number)
{
    (void)number;
    _exit(RFS_EXIT_FAILED);
}

static bool signal_on_input(int fd, int number)
{
    const struct f_owner_ex loop = { .type = F_OWNER_TID, .pid = getpid() };

    return fcntl(fd, F_SETOWN_EX, &loop) == 0 && fcntl(fd, F_SETSIG, number) == 0 &&
           fcntl(fd, F_SETFL, O_ASYNC) == 0;
}

/* Unlike SIGKILL, a handled signal waits while the process is stopped, so SIGCONT comes with it. */
static bool exit_on_input(int fd)
{
    sigset_t set;

    sigemptyset(&set);
    sigaddset(&set, SIGNAL_FOR_INIT);
    (void)signal(SIGNAL_FOR_INIT, exit_at_once);
    pthread_sigmask(SIG_UNBLOCK, &set, NULL);
    return signal_on_input(fd, SIGNAL_FOR_INIT) &&
           signal_on_input(open(rfs_descriptor_link(fd).path, O_RDONLY | O_CLOEXEC), SIGCONT);
}

/* kill() and pidfds reach only the sender's pid namespace and those below it, which leaves out the
 * container next door. The signal that announces input on a pipe has no such limit. */
struct rfs_worker_process rfs_worker_process_self(void)
{
    struct rfs_worker_process self = { open_directory(AT_FDCWD, "/proc/self"), -1 };
    int ends[2];

    if (pipe2(ends, O_CLOEXEC | O_NONBLOCK) == 0 &&
        (getpid() == 1 ? exit_on_input(ends[0]) : signal_on_input(ends[0], SIGKILL)))
        self.kill_pipe = ends[1];
    return self;
}

static bool link_starts_with(int at, const char *path, const char *prefix)
{
    char target[64] = "";

    return readlinkat(at, path, target, sizeof(target) - 1) > 0 &&
           strncmp(target, prefix, strlen(prefix)) == 0;
}

struct rfs_worker_process rfs_worker_process_of_child(pid_t pid)
{
    char path[32];

    if (!rfs_proc_is_ours())
        return RFS_NO_WORKER_PROCESS;
    rfs_text_format(path, sizeof(path), "/proc/%d", pid);
    return (struct rfs_worker_process){ open_directory(AT_FDCWD, path), -1 };
}

static bool has_replier(int at, const char *path)
{
    struct rfs_proc_walk threads = rfs_proc_walk_begin(at, path, "task");
    struct rfs_proc_status thread;
    bool found = false;

    while (!found && rfs_proc_walk_next(&threads))
        found = rfs_proc_read_status(threads.at, threads.name, &thread) &&
                strcmp(thread.name, RFS_REPLIER_NAME) == 0;
    rfs_proc_walk_end(&threads);
    return found;
}

/* The link is read first, because to examine any other file might wait for its disk. */
static bool holds_memory(int at, const char *path, const struct stat *memory)
{
    struct rfs_proc_walk fds = rfs_proc_walk_begin(at, path, "fd");
    struct stat file;
    bool found = false;

    while (!found && rfs_proc_walk_next(&fds))
        found = link_starts_with(fds.at, fds.name, "/memfd:") &&
                fstatat(fds.at, fds.name, &file, 0) == 0 && file.st_dev == memory->st_dev &&
                file.st_ino == memory->st_ino;
    rfs_proc_walk_end(&fds);
    return found;
}

static bool is_worker(int directory, const struct stat *memory)
{
    struct rfs_proc_status status;

    return rfs_proc_read_status(directory, ".", &status) && strcmp(status.name, "rdmafs") == 0 &&
           has_replier(directory, ".") && holds_memory(directory, ".", memory);
}

struct rfs_worker_process rfs_worker_process_find(int inflight_memory)
{
    struct rfs_worker_process found = RFS_NO_WORKER_PROCESS;
    struct rfs_proc_walk all;
    struct stat memory;

    if (fstat(inflight_memory, &memory))
        return found;
    all = rfs_proc_walk_begin(AT_FDCWD, "/proc", ".");
    while (found.directory < 0 && rfs_proc_walk_next(&all)) {
        found.directory = open_directory(all.at, all.name);
        if (!is_worker(found.directory, &memory))
            rfs_worker_process_close(&found);
    }
    rfs_proc_walk_end(&all);
    return found;
}

void rfs_worker_process_close(struct rfs_worker_process *process)
{
    if (process->directory >= 0)
        close(process->directory);
    if (process->kill_pipe >= 0)
        close(process->kill_pipe);
    *process = RFS_NO_WORKER_PROCESS;
}

void rfs_worker_process_attach(const struct rfs_worker_process *process,
                               struct rfs_handover_msg *msg)
{
    if (process->directory < 0)
        return;
    msg->fds[msg->fd_count++] = process->directory;
    if (process->kill_pipe >= 0)
        msg->fds[msg->fd_count++] = process->kill_pipe;
}

void rfs_worker_process_receive(struct rfs_worker_process *process, struct rfs_handover_msg *msg,
                                size_t first)
{
    if (msg->fd_count != first + 1 && msg->fd_count != first + 2)
        return;
    rfs_worker_process_close(process);
    if (msg->fd_count == first + 2)
        process->kill_pipe = msg->fds[--msg->fd_count];
    process->directory = msg->fds[--msg->fd_count];
}

/* A frozen thread has no letter of its own: it shows as D under cgroup v1, and as S under v2. The
 * function of the latter's freezer may have been inlined into get_signal. */
static bool is_stopped(int at, const char *path, const struct rfs_proc_stat *thread)
{
    char place[64];

    if (thread->state == 'T' || thread->state == 't')
        return true;
    return rfs_proc_read(at, path, "wchan", place, sizeof(place)) &&
           (strstr(place, "refrigerator") || strstr(place, "do_freezer_trap") ||
            strcmp(place, "get_signal") == 0);
}

bool rfs_worker_process_sample(const struct rfs_worker_process *process, const char *name,
                               struct rfs_worker_sample *sample)
{
    struct rfs_proc_status status;
    struct rfs_proc_walk threads;
    struct rfs_proc_stat thread;

    if (!rfs_proc_read_status(process->directory, ".", &status) ||
        !rfs_proc_read_stat(process->directory, ".", &thread))
        return false;
    *sample = (struct rfs_worker_sample){ .dying = thread.exiting ||
                                                   rfs_proc_is_pending(&status, SIGKILL) };
    threads = rfs_proc_walk_begin(process->directory, ".", "task");
    if (!threads.listing)
        return false;
    while (rfs_proc_walk_next(&threads)) {
        if (!rfs_proc_read_stat(threads.at, threads.name, &thread) ||
            (name && strcmp(thread.name, name) != 0))
            continue;
        sample->stopped = sample->stopped || is_stopped(threads.at, threads.name, &thread);
        sample->runnable |= thread.state == 'R';
        sample->uninterruptible |= thread.state == 'D';
        sample->faults += thread.faults;
        sample->processor_us += thread.processor_us;
    }
    rfs_proc_walk_end(&threads);
    return true;
}

bool rfs_worker_process_kill(const struct rfs_worker_process *process)
{
    bool sent = syscall(SYS_pidfd_send_signal, process->directory, SIGKILL, NULL, 0) == 0;

    return write(process->kill_pipe, "", 1) == 1 || sent;
}

/* Whether the loop is known to sleep in something other than a call on /dev/fuse or on the shared
 * memory. The kernel gives the call's number, or -1 for a page fault, and then its arguments. */
static bool sleeps_elsewhere(int directory)
{
    char call[200];
    char path[32];
    char *arguments;
    long number;

    if (!rfs_proc_read(directory, ".", "syscall", call, sizeof(call)))
        return false;
    number = strtol(call, &arguments, 10);
    if (arguments == call)
        return false;
    rfs_text_format(path, sizeof(path), "fd/%lu", strtoul(arguments, NULL, 16));
    /* The device's link says /fuse once the container that opened it has gone. */
    return number < 0 || !(link_starts_with(directory, path, "/dev/fuse") ||
                           link_starts_with(directory, path, "/fuse") ||
                           link_starts_with(directory, path, "/memfd:rdmafs-"));
}

/* A thread with a fatal signal pending runs none of its own code once it has entered the kernel,
 * but it does finish the call that it is in. For the loop that may be a read of a request into the
 * shared memory, an answer that names a handle or a node, or the truncation of a state log's file.
 *
 * The other threads touch no shared memory. A replier may still finish its answer to a READ, but
 * those bytes are right, and the kernel takes a request off its list before it copies an answer, so
 * it refuses whichever comes second. */
bool rfs_worker_process_is_fenced(const struct rfs_worker_process *process)
{
    struct rfs_proc_status status;
    struct rfs_proc_stat loop;

    /* The signal is looked for first, so that the loop cannot have moved on since it was seen. */
    if (!rfs_proc_read_status(process->directory, ".", &status) ||
        !rfs_proc_read_stat(process->directory, ".", &loop))
        return false;
    if (loop.exiting)
        return true;
    if (!rfs_proc_is_pending(&status, SIGKILL) && !rfs_proc_is_pending(&status, SIGNAL_FOR_INIT))
        return false;
    return is_stopped(process->directory, ".", &loop) || sleeps_elsewhere(process->directory);
}
