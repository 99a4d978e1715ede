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

static void set_fate(struct rfs_attendant *attendant, const char *why)
{
    if (!attendant->fate[0])
        rfs_text_format(attendant->fate, sizeof(attendant->fate), "%s", why);
}

static void finish(struct rfs_attendant *attendant, const char *why)
{
    set_fate(attendant, why);
    attendant->attendants->gone(attendant);
    rfs_attendant_destroy(attendant);
}

/* A child is not gone until it is reaped: only then has it let go of its locks and ports. */
static void ready(struct rfs_watch *watch, uint32_t events)
{
    struct rfs_attendant *attendant = RFS_OWNER(watch, struct rfs_attendant, watch);
    struct rfs_note note;
    int result = rfs_note_receive(watch->fd, &note, 0);

    (void)events;
    if (result == 0 && note.kind == RFS_NOTE_FAILED)
        set_fate(attendant, note.text);
    else if (result == 0)
        attendant->attendants->heard(attendant, &note);
    else if (result == -EPIPE && attendant->child)
        rfs_watch_stop(attendant->attendants->loop, watch);
    else if (result == -EPIPE)
        finish(attendant, "it has gone");
    rfs_note_discard(&note);
}

static void deadline_passed(struct rfs_timer *timer)
{
    struct rfs_attendant *attendant = RFS_OWNER(timer, struct rfs_attendant, deadline);

    attendant->attendants->overdue(attendant);
}

struct rfs_attendant *rfs_attendant_adopt(struct rfs_attendants *attendants, int fd)
{
    struct rfs_attendant *attendant = malloc(sizeof(*attendant));

    if (!attendant) {
        close(fd);
        return NULL;
    }
    *attendant = (struct rfs_attendant){ .attendants = attendants,
                                         .watch = { .fd = fd, .ready = ready },
                                         .deadline.fire = deadline_passed,
                                         .program = -1 };
    rfs_list_append(&attendants->all, &attendant->in_all);
    if (rfs_watch_start(attendants->loop, &attendant->watch, EPOLLIN) == 0)
        return attendant;
    rfs_attendant_destroy(attendant);
    return NULL;
}

/* To enter the mount, the worker would need an answer from itself. */
static bool enter_directory(const char *directory, const char *mountpoint)
{
    size_t length = strlen(mountpoint);
    bool in_mount = strncmp(directory, mountpoint, length) == 0 &&
                    (directory[length] == '/' || directory[length] == '\0');

    return setenv(RFS_DIRECTORY_VARIABLE, directory, 1) == 0 &&
           ((!in_mount && chdir(directory) == 0) || chdir("/") == 0);
}

/* The supervisor has one thread, so its child may call anything. Its signals stay blocked, and so
 * wait until the worker is ready for them. */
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
    rfs_note_say(fd, RFS_NOTE_FAILED, error.message);
    _exit(RFS_EXIT_FAILED);
}

struct rfs_attendant *rfs_attendant_spawn(struct rfs_attendants *attendants,
                                          const struct rfs_command_line *command, int program,
                                          struct rfs_error *error)
{
    struct rfs_attendant *attendant;
    pid_t child;
    int ends[2];

    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends)) {
        rfs_fail_errno(error, RFS_RESOURCE, errno, "cannot start a worker");
        return NULL;
    }
    attendant = rfs_attendant_adopt(attendants, ends[0]);
    child = attendant ? fork() : -1;
    if (child == 0)
        become_worker(command, attendants->mountpoint, program, ends[1]);
    if (child < 0)
        rfs_fail_errno(error, RFS_RESOURCE, errno, "cannot start a worker");
    close(ends[1]);
    if (child > 0)
        attendant->child = child;
    else if (attendant)
        rfs_attendant_destroy(attendant);
    return child > 0 ? attendant : NULL;
}

void rfs_attendant_allow(struct rfs_attendant *attendant, uint64_t duration_us)
{
    rfs_timer_start(attendant->attendants->loop, &attendant->deadline,
                    duration_us ? rfs_now_us() + duration_us : RFS_NEVER);
}

void rfs_attendant_dismiss(struct rfs_attendant *attendant, const char *why)
{
    set_fate(attendant, why);
    rfs_note_say(attendant->watch.fd, RFS_NOTE_FAILED, why);
    if (attendant->child)
        kill(attendant->child, SIGKILL);
    else
        shutdown(attendant->watch.fd, SHUT_RDWR);
}

void rfs_attendant_destroy(struct rfs_attendant *attendant)
{
    rfs_list_remove(&attendant->in_all);
    rfs_timer_stop(&attendant->deadline);
    rfs_watch_stop(attendant->attendants->loop, &attendant->watch);
    close(attendant->watch.fd);
    if (attendant->program >= 0)
        close(attendant->program);
    free(attendant);
}

static void bury(struct rfs_attendant *attendant, int status)
{
    struct rfs_note note;
    char why[100];

    while (attendant->watch.active && rfs_note_receive(attendant->watch.fd, &note, 0) == 0) {
        if (note.kind == RFS_NOTE_FAILED)
            set_fate(attendant, note.text);
        rfs_note_discard(&note);
    }
    if (WIFSIGNALED(status))
        rfs_text_format(why, sizeof(why), "process %d was ended by signal %d (%s)",
                        attendant->child, WTERMSIG(status), strsignal(WTERMSIG(status)));
    else
        rfs_text_format(why, sizeof(why), "process %d exited with status %d", attendant->child,
                        WEXITSTATUS(status));
    attendant->status = status;
    finish(attendant, why);
}

static struct rfs_attendant *find_child(struct rfs_attendants *attendants, pid_t child)
{
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): one that was freed has left the list. */
    RFS_LIST_EACH (&attendants->all, attendant, struct rfs_attendant, in_all) {
        if (attendant->child == child)
            return attendant;
    }
    return NULL;
}

/* As the first process of a container it also gets the children of others. */
void rfs_attendants_reap(struct rfs_attendants *attendants)
{
    pid_t child;
    int status;

    while ((child = waitpid(-1, &status, WNOHANG)) > 0) {
        struct rfs_attendant *attendant = find_child(attendants, child);

        if (attendant)
            bury(attendant, status);
    }
}
