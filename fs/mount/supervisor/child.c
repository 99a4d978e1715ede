#include "fs/mount/supervisor/child.h"

#include "common/process.h"
#include "common/text.h"
#include "fs/mount/handover/piped_key.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static void set_failure(struct rfs_child *child, const char *why)
{
    if (!child->failure[0])
        rfs_text_format(child->failure, sizeof(child->failure), "%s", why);
}

static void finish(struct rfs_child *child, const char *why)
{
    set_failure(child, why);
    child->children->gone(child);
    rfs_child_destroy(child);
}

/* A child has let go of its locks and ports only once it can be reaped. */
static void ready(struct rfs_watch *watch, uint32_t events)
{
    struct rfs_child *child = container_of(watch, struct rfs_child, watch);
    struct rfs_handover_msg msg;
    int result = rfs_handover_msg_receive(watch->fd, &msg, 0);

    (void)events;
    if (result == 0 && msg.kind == RFS_MSG_FAILED)
        set_failure(child, msg.text);
    else if (result == 0 && msg.kind == RFS_MSG_PROCESS)
        rfs_worker_process_receive(&child->process, &msg, 0);
    else if (result == 0)
        child->children->received(child, &msg);
    else if (result == -EPIPE && child->pid)
        rfs_watch_stop(child->children->loop, watch);
    else if (result == -EPIPE)
        finish(child, "it has gone");
    rfs_handover_msg_discard(&msg);
}

static void deadline_passed(struct rfs_timer *timer)
{
    struct rfs_child *child = container_of(timer, struct rfs_child, deadline);

    child->children->overdue(child);
}

struct rfs_child *rfs_child_adopt(struct rfs_children *children, int fd)
{
    struct rfs_child *child = malloc(sizeof(*child));

    if (!child) {
        close(fd);
        return NULL;
    }
    *child = (struct rfs_child){ .children = children,
                                 .watch = { .fd = fd, .ready = ready },
                                 .deadline.fire = deadline_passed,
                                 .process = RFS_NO_WORKER_PROCESS,
                                 .program = -1 };
    rfs_list_append(&children->all, &child->in_all);
    if (rfs_watch_start(children->loop, &child->watch, EPOLLIN) == 0)
        return child;
    rfs_child_destroy(child);
    return NULL;
}

/* The worker does not enter a directory inside the mount, because that would wait for an answer
 * from itself. */
static bool enter_directory(const char *directory, const char *mountpoint)
{
    size_t length = strlen(mountpoint);
    bool in_mount = strncmp(directory, mountpoint, length) == 0 &&
                    (directory[length] == '/' || directory[length] == '\0');

    return setenv(RFS_DIRECTORY_VARIABLE, directory, 1) == 0 &&
           ((!in_mount && chdir(directory) == 0) || chdir("/") == 0);
}

/* The supervisor's only other thread writes the log, so its child may do anything but log. Its
 * signals stay blocked, and so wait until the worker is ready for them. */
static void become_worker(const struct rfs_command_line *command, const char *mountpoint,
                          int program, int fd)
{
    struct rfs_error error;
    char number[16];

    rfs_text_format(number, sizeof(number), "%d", fd);
    unsetenv("NOTIFY_SOCKET");
    if (fcntl(fd, F_SETFD, 0) == 0 && setenv(RFS_SUPERVISOR_VARIABLE, number, 1) == 0 &&
        rfs_piped_key_pass_on() && enter_directory(command->directory, mountpoint)) {
        if (program >= 0)
            fexecve(program, command->arguments, environ);
        execv(command->program, command->arguments);
    }
    rfs_fail_errno(&error, RFS_RESOURCE, errno, "cannot run %s", command->program);
    rfs_handover_msg_send_text(fd, RFS_MSG_FAILED, error.message);
    _exit(RFS_EXIT_FAILED);
}

struct rfs_child *rfs_child_spawn(struct rfs_children *children,
                                  const struct rfs_command_line *command, int program,
                                  struct rfs_error *error)
{
    struct rfs_child *child;
    pid_t pid;
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends)) {
        rfs_fail_errno(error, RFS_RESOURCE, errno, "cannot start a worker");
        return NULL;
    }
    child = rfs_child_adopt(children, ends[0]);
    pid = child ? fork() : -1;
    if (pid == 0)
        become_worker(command, children->mountpoint, program, ends[1]);
    if (pid < 0)
        rfs_fail_errno(error, RFS_RESOURCE, errno, "cannot start a worker");
    close(ends[1]);
    if (pid > 0) {
        child->pid = pid;
        child->process = rfs_worker_process_of_child(pid);
    } else if (child) {
        rfs_child_destroy(child);
    }
    return pid > 0 ? child : NULL;
}

void rfs_child_set_deadline(struct rfs_child *child, uint64_t duration_us)
{
    rfs_timer_start(child->children->loop, &child->deadline,
                    duration_us ? rfs_now_us() + duration_us : RFS_NEVER);
}

bool rfs_child_kill(struct rfs_child *child, const char *why)
{
    child->killed =
        child->pid ? kill(child->pid, SIGKILL) == 0 : rfs_worker_process_kill(&child->process);
    if (child->killed)
        set_failure(child, why);
    return child->killed;
}

void rfs_child_terminate(struct rfs_child *child, const char *why)
{
    set_failure(child, why);
    rfs_handover_msg_send_text(child->watch.fd, RFS_MSG_FAILED, why);
    if (child->pid)
        rfs_child_kill(child, why);
    else
        shutdown(child->watch.fd, SHUT_RDWR);
}

void rfs_child_destroy(struct rfs_child *child)
{
    rfs_list_remove(&child->in_all);
    rfs_timer_stop(&child->deadline);
    rfs_watch_stop(child->children->loop, &child->watch);
    close(child->watch.fd);
    if (child->program >= 0)
        close(child->program);
    rfs_worker_process_close(&child->process);
    free(child);
}

static void read_last_messages(struct rfs_child *child)
{
    struct rfs_handover_msg msg;

    while (child->watch.active && rfs_handover_msg_receive(child->watch.fd, &msg, 0) == 0) {
        if (msg.kind == RFS_MSG_FAILED)
            set_failure(child, msg.text);
        rfs_handover_msg_discard(&msg);
    }
}

void rfs_child_abandon(struct rfs_child *child)
{
    read_last_messages(child);
    child->status = W_EXITCODE(0, SIGKILL);
    finish(child, "it began to exit");
}

static void handle_exit(struct rfs_child *child, int status)
{
    char why[100];

    read_last_messages(child);
    if (WIFSIGNALED(status))
        rfs_text_format(why, sizeof(why), "process %d was ended by signal %d (%s)", child->pid,
                        WTERMSIG(status), strsignal(WTERMSIG(status)));
    else
        rfs_text_format(why, sizeof(why), "process %d exited with status %d", child->pid,
                        WEXITSTATUS(status));
    child->status = status;
    finish(child, why);
}

static struct rfs_child *find_child(struct rfs_children *children, pid_t pid)
{
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): one that was freed has left the list. */
    RFS_LIST_EACH (&children->all, child, struct rfs_child, in_all) {
        if (child->pid == pid)
            return child;
    }
    return NULL;
}

/* As the first process of a container it also gets the children of others. */
void rfs_children_reap(struct rfs_children *children)
{
    pid_t pid;
    int status;

    while ((pid = waitpid(-1, &status, WNOHANG)) > 0) {
        struct rfs_child *child = find_child(children, pid);

        if (child)
            handle_exit(child, status);
    }
}
