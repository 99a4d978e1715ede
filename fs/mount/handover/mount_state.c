#include "fs/mount/handover/mount_state.h"

#include "common/log.h"
#include "common/text.h"
#include "fs/mount/setup/mountpoint.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define TESTATORS_PATIENCE_US (5 * RFS_SECOND)
#define HEIRS_PATIENCE_US (3 * TESTATORS_PATIENCE_US)

static int create_memory(struct rfs_estate *estate)
{
    int *fds = estate->fds;

    fds[RFS_FD_INBOX] = rfs_inbox_create();
    if (fds[RFS_FD_INBOX] < 0)
        return fds[RFS_FD_INBOX];
    for (int i = RFS_FD_JOURNALS; i < RFS_ESTATE_FDS; i++) {
        fds[i] = memfd_create("rdmafs-ledger", MFD_CLOEXEC);
        if (fds[i] < 0)
            return -errno;
    }
    return rfs_inbox_open(&estate->inbox, fds[RFS_FD_INBOX], -1);
}

static void close_all(struct rfs_estate *estate)
{
    rfs_inbox_close(&estate->inbox);
    for (size_t i = 0; i < RFS_ESTATE_FDS; i++) {
        if (estate->fds[i] >= 0)
            close(estate->fds[i]);
    }
}

int rfs_estate_found(struct rfs_estate *estate, const struct rfs_mount_settings *settings,
                     struct rfs_error *error)
{
    int result;

    for (size_t i = 0; i < RFS_ESTATE_FDS; i++)
        estate->fds[i] = -1;
    result = create_memory(estate);
    result = result ? rfs_fail_errno(error, RFS_RESOURCE, -result, "cannot make shared memory")
                    : rfs_mountpoint_mount(estate->mountpoint, settings, error);
    if (result < 0) {
        close_all(estate);
        return result;
    }
    estate->fds[RFS_FD_DEVICE] = result;
    estate->inbox.device = result;
    estate->inbox.shared->device_number = rfs_mountpoint_device(estate->mountpoint);
    estate->inbox.shared->pid_namespace = rfs_pid_namespace();
    return 0;
}

int rfs_estate_take(struct rfs_estate *estate, const struct rfs_note *note, struct rfs_error *error)
{
    int result =
        note->fd_count < RFS_ESTATE_FDS
            ? -EPROTO
            : rfs_inbox_open(&estate->inbox, note->fds[RFS_FD_INBOX], note->fds[RFS_FD_DEVICE]);

    if (result)
        return rfs_fail_errno(error, RFS_RESOURCE, -result, "cannot map the mount's memory");
    memcpy(estate->fds, note->fds, sizeof(estate->fds));
    return 0;
}

void rfs_estate_put_in(const struct rfs_estate *estate, struct rfs_note *note)
{
    memcpy(note->fds, estate->fds, sizeof(estate->fds));
    note->fd_count = RFS_ESTATE_FDS;
}

static void close_tmpfs(struct rfs_estate *estate)
{
    if (estate->has_tmpfs)
        close(estate->tmpfs);
    estate->has_tmpfs = false;
}

void rfs_estate_take_tmpfs(struct rfs_estate *estate, struct rfs_note *note)
{
    if (note->kind != RFS_NOTE_TMPFS || note->fd_count != 1)
        return;
    close_tmpfs(estate);
    estate->tmpfs = note->fds[--note->fd_count];
    estate->has_tmpfs = true;
}

void rfs_estate_send_tmpfs(const struct rfs_estate *estate, int fd)
{
    const struct rfs_note note = { .kind = RFS_NOTE_TMPFS,
                                   .fds = { estate->tmpfs },
                                   .fd_count = 1 };

    if (estate->has_tmpfs)
        rfs_note_send(fd, &note);
}

void rfs_estate_release(struct rfs_estate *estate)
{
    close_tmpfs(estate);
    if (rfs_estate_held(estate))
        close_all(estate);
}

bool rfs_estate_ended(const struct rfs_estate *estate)
{
    struct pollfd device = { .fd = estate->fds[RFS_FD_DEVICE] };

    return rfs_estate_held(estate) && poll(&device, 1, 0) == 1 && (device.revents & POLLERR);
}

bool rfs_estate_in_place(const struct rfs_estate *estate)
{
    return rfs_estate_held(estate) && !rfs_estate_ended(estate) &&
           rfs_mountpoint_device(estate->mountpoint) == estate->inbox.shared->device_number;
}

void rfs_estate_unmount(const struct rfs_estate *estate)
{
    if (rfs_estate_in_place(estate))
        rfs_mountpoint_unmount(estate->mountpoint);
}

/* The usual socket is named after a path, which in another mount namespace is another place. */
static int decline_bequest(struct rfs_estate *estate, const struct rfs_mount_settings *settings,
                           struct rfs_error *error)
{
    rfs_inbox_close(&estate->inbox);
    if (!settings->handover)
        return 0;
    return rfs_fail(error, RFS_REQUEST, EBUSY,
                    "the mount at the handover socket %s is not the one on %s: name its mount "
                    "point, or another socket",
                    estate->meeting.path, estate->mountpoint);
}

/* Until the other side has retired or died, it may still decide to keep the mount. */
static int accept_bequest(struct rfs_estate *estate, int fd, struct rfs_error *error)
{
    struct rfs_note last;
    int result;

    rfs_note_say(fd, RFS_NOTE_ACCEPTED, "");
    do {
        result = rfs_note_receive(fd, &last, HEIRS_PATIENCE_US);
    } while (result == -EAGAIN);
    rfs_note_discard(&last);
    if (result == -EPIPE || (result == 0 && last.kind == RFS_NOTE_RETIRED))
        return 0;
    rfs_inbox_close(&estate->inbox);
    return rfs_fail(error, RFS_IPC, ETIMEDOUT, "it gave up waiting for this process");
}

static int ask(struct rfs_estate *estate, int fd, const struct rfs_mount_settings *settings,
               struct rfs_note *answer, struct rfs_error *error)
{
    struct rfs_note request = { .kind = RFS_NOTE_TAKE_OVER, .number = RFS_HEIR_TAKES_TMPFS };
    int result;

    rfs_text_format(request.text, sizeof(request.text), "%s", settings->client.export_path);
    rfs_note_send(fd, &request);
    result = rfs_note_receive(fd, answer, HEIRS_PATIENCE_US);
    if (result == 0 && answer->kind == RFS_NOTE_TMPFS) {
        rfs_estate_take_tmpfs(estate, answer);
        rfs_note_discard(answer);
        result = rfs_note_receive(fd, answer, HEIRS_PATIENCE_US);
    }
    if (result == -EPIPE || (result == 0 && answer->kind == RFS_NOTE_GONE))
        return 0;
    if (result)
        return rfs_fail(error, RFS_IPC, ETIMEDOUT, "its supervisor does not answer");
    if (answer->kind != RFS_NOTE_BEQUEST)
        return rfs_fail(error, RFS_REQUEST, EBUSY, "%s", answer->text);
    if (answer->fd_count <= RFS_FD_LISTENER)
        return rfs_fail(error, RFS_IPC, EPROTO, "it sent too few descriptors");
    if (rfs_estate_take(estate, answer, error))
        return -error->code;
    return rfs_estate_in_place(estate) ? accept_bequest(estate, fd, error)
                                       : decline_bequest(estate, settings, error);
}

int rfs_estate_inherit(struct rfs_estate *estate, struct rfs_loop *loop,
                       const struct rfs_mount_settings *settings, int *worker,
                       struct rfs_error *error)
{
    int fd = rfs_meeting_connect(&estate->meeting);
    struct rfs_note answer;
    int result;

    *worker = -1;
    if (fd < 0)
        return 0;
    if (rfs_meeting_check_holder(&estate->meeting, fd, error) < 0)
        return -error->code;
    result = ask(estate, fd, settings, &answer, error);
    close(fd);
    if (!rfs_estate_held(estate)) {
        rfs_note_discard(&answer);
        close_tmpfs(estate);
        return result ? rfs_error_prefix(error, "cannot take over %s", estate->mountpoint) : 0;
    }
    if (answer.fd_count > RFS_FD_WORKER)
        *worker = answer.fds[RFS_FD_WORKER];
    if (rfs_meeting_adopt(&estate->meeting, loop, answer.fds[RFS_FD_LISTENER]))
        rfs_log("cannot listen on %s, so nothing can take over from this process",
                estate->meeting.path);
    rfs_log("took over the mount on %s", estate->mountpoint);
    return 0;
}

bool rfs_estate_bequeath(struct rfs_estate *estate, const struct rfs_mount_settings *settings,
                         int heir, const struct rfs_note *request, int worker)
{
    struct rfs_note note = { .kind = RFS_NOTE_BEQUEST };
    struct rfs_error error;
    bool accepted;

    if (rfs_note_check(request, settings, estate->inbox.shared, &error)) {
        rfs_note_say(heir, RFS_NOTE_FAILED, error.message);
        return false;
    }
    if (request->number & RFS_HEIR_TAKES_TMPFS)
        rfs_estate_send_tmpfs(estate, heir);
    rfs_estate_put_in(estate, &note);
    note.fds[note.fd_count++] = estate->meeting.acceptor.watch.fd;
    if (worker >= 0)
        note.fds[note.fd_count++] = worker;
    rfs_note_send(heir, &note);
    accepted =
        rfs_note_receive(heir, &note, TESTATORS_PATIENCE_US) == 0 && note.kind == RFS_NOTE_ACCEPTED;
    rfs_note_discard(&note);
    accepted =
        rfs_note_say(heir, accepted ? RFS_NOTE_RETIRED : RFS_NOTE_FAILED, "") == 0 && accepted;
    if (accepted)
        rfs_acceptor_stop(&estate->meeting.acceptor);
    return accepted;
}
