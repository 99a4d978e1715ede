#include "fs/mount/handover/handover.h"

#include "common/admin/control.h"
#include "common/codec.h"
#include "common/text.h"

#include <assert.h>
#include <dirent.h>
#include <errno.h>
#include <inttypes.h>
#include <poll.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

#define MAX_MSG_SIZE (2 * (size_t)PATH_MAX)
#define DEFAULT_PREFIX "handover-"
/* A younger socket may be bound and not yet listening. */
#define STALE_AFTER_SECONDS 10

union rights {
    struct cmsghdr header;
    char bytes[CMSG_SPACE(RFS_MAX_MSG_FDS * sizeof(int))];
};

int rfs_handover_msg_send(int fd, const struct rfs_handover_msg *msg)
{
    uint8_t bytes[MAX_MSG_SIZE];
    struct rfs_encoder encoder = RFS_ENCODER(bytes);
    union rights rights = { .bytes = { 0 } };
    struct iovec part = { .iov_base = bytes };
    struct msghdr message = { .msg_iov = &part, .msg_iovlen = 1 };
    size_t fd_bytes = msg->fd_count * sizeof(int);

    assert(msg->fd_count <= RFS_MAX_MSG_FDS);
    rfs_put_u16(&encoder, (uint16_t)msg->kind);
    rfs_put_u16(&encoder, RFS_OLDEST_HANDOVER_VERSION);
    rfs_put_u16(&encoder, RFS_HANDOVER_VERSION);
    rfs_put_u16(&encoder, RFS_OLDEST_STATE_LOG_FORMAT);
    rfs_put_u16(&encoder, RFS_STATE_LOG_FORMAT);
    rfs_put_u32(&encoder, (uint32_t)getpid());
    rfs_put_u32(&encoder, msg->number);
    rfs_put_text(&encoder, msg->text);
    part.iov_len = encoder.used;
    if (fd_bytes) {
        rights.header.cmsg_len = CMSG_LEN(fd_bytes);
        rights.header.cmsg_level = SOL_SOCKET;
        rights.header.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&rights.header), msg->fds, fd_bytes);
        message.msg_control = &rights;
        message.msg_controllen = CMSG_SPACE(fd_bytes);
    }
    return sendmsg(fd, &message, MSG_NOSIGNAL | MSG_DONTWAIT) < 0 ? -errno : 0;
}

int rfs_handover_msg_send_text(int fd, enum rfs_handover_msg_kind kind, const char *text)
{
    struct rfs_handover_msg msg = { .kind = kind };

    rfs_text_format(msg.text, sizeof(msg.text), "%s", text);
    return rfs_handover_msg_send(fd, &msg);
}

static void decode_rights(struct msghdr *message, struct rfs_handover_msg *msg)
{
    struct cmsghdr *header = CMSG_FIRSTHDR(message);

    if (!header || header->cmsg_level != SOL_SOCKET || header->cmsg_type != SCM_RIGHTS)
        return;
    msg->fd_count = rfs_min((header->cmsg_len - CMSG_LEN(0)) / sizeof(int), RFS_MAX_MSG_FDS);
    memcpy(msg->fds, CMSG_DATA(header), msg->fd_count * sizeof(int));
}

static bool decode(struct rfs_decoder *decoder, struct rfs_handover_msg *msg)
{
    msg->kind = rfs_get_u16(decoder);
    msg->handover.oldest = rfs_get_u16(decoder);
    msg->handover.newest = rfs_get_u16(decoder);
    msg->state_log.oldest = rfs_get_u16(decoder);
    msg->state_log.newest = rfs_get_u16(decoder);
    msg->pid = rfs_get_u32(decoder);
    msg->number = rfs_get_u32(decoder);
    rfs_get_text(decoder, msg->text, sizeof(msg->text));
    return !decoder->failed;
}

int rfs_handover_msg_receive(int fd, struct rfs_handover_msg *msg, uint64_t timeout_us)
{
    uint8_t bytes[MAX_MSG_SIZE];
    union rights rights;
    struct iovec part = { bytes, sizeof(bytes) };
    struct msghdr message = {
        .msg_iov = &part, .msg_iovlen = 1, .msg_control = &rights, .msg_controllen = sizeof(rights)
    };
    ssize_t length;

    msg->fd_count = 0;
    if (timeout_us)
        poll(&(struct pollfd){ fd, POLLIN, 0 }, 1, (int)(timeout_us / RFS_MILLISECOND));
    /* A peer that left messages unread shows as one reset, ahead of those that it sent. */
    do {
        length = recvmsg(fd, &message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
    } while (length < 0 && errno == ECONNRESET);
    if (length <= 0)
        return length < 0 && errno == EAGAIN ? -EAGAIN : -EPIPE;
    decode_rights(&message, msg);
    if (decode(&(struct rfs_decoder){ .data = bytes, .left = (size_t)length }, msg) &&
        !(message.msg_flags & MSG_CTRUNC))
        return 0;
    rfs_handover_msg_discard(msg);
    return -EPROTO;
}

void rfs_handover_msg_discard(struct rfs_handover_msg *msg)
{
    while (msg->fd_count)
        close(msg->fds[--msg->fd_count]);
}

static bool covers(const struct rfs_version_range *range, uint64_t version)
{
    return range->oldest <= version && version <= range->newest;
}

int rfs_handover_msg_check(const struct rfs_handover_msg *msg,
                           const struct rfs_mount_settings *settings,
                           const struct rfs_shared_memory *shared, struct rfs_error *error)
{
    uint64_t format = shared ? shared->state_log_format : 0;

    if (!covers(&msg->handover, RFS_HANDOVER_VERSION) ||
        (format && !covers(&msg->state_log, format)))
        return rfs_fail(error, RFS_REQUEST, EPROTO,
                        "the mount has handover version %d and ledger format %" PRIu64
                        ", but the new rdmafs knows %d to %d and %d to %d: go through a release "
                        "in between, or unmount and mount again",
                        RFS_HANDOVER_VERSION, format, msg->handover.oldest, msg->handover.newest,
                        msg->state_log.oldest, msg->state_log.newest);
    if (strcmp(msg->text, settings->client.export_path) != 0)
        return rfs_fail(error, RFS_REQUEST, EBUSY,
                        "the mount is of /%s, not of /%s: name the same export, or unmount it",
                        settings->client.export_path, msg->text);
    return 0;
}

static struct sockaddr_un address_of(const struct rfs_handover_socket *handover_socket)
{
    struct sockaddr_un address = { .sun_family = AF_UNIX };

    rfs_text_format(address.sun_path, sizeof(address.sun_path), "%s", handover_socket->path);
    return address;
}

int rfs_handover_socket_locate(struct rfs_handover_socket *handover_socket,
                               const struct rfs_mount_settings *settings, const char *mountpoint,
                               struct rfs_error *error)
{
    const size_t longest = sizeof(address_of(handover_socket).sun_path) - 1;
    struct rfs_hash hash = rfs_hash_of(mountpoint, strlen(mountpoint));
    char directory[PATH_MAX];

    if (settings->handover)
        rfs_text_format(handover_socket->path, sizeof(handover_socket->path), "%s",
                        settings->handover);
    else if (rfs_control_directory(directory, sizeof(directory), true, error))
        return -error->code;
    else
        rfs_text_format(handover_socket->path, sizeof(handover_socket->path),
                        "%s/" DEFAULT_PREFIX "%016" PRIx64, directory, rfs_hash_key(&hash));
    if (strlen(handover_socket->path) <= longest)
        return 0;
    rfs_fail(error, RFS_IPC, ENAMETOOLONG,
             "handover socket %s: the path may have at most %zu bytes", handover_socket->path,
             longest);
    handover_socket->path[0] = '\0';
    return -ENAMETOOLONG;
}

static int create_socket(void)
{
    return socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
}

int rfs_handover_socket_connect(const struct rfs_handover_socket *handover_socket)
{
    struct sockaddr_un address = address_of(handover_socket);
    int result;
    int fd;

    if (!handover_socket->path[0])
        return -ENOENT;
    fd = create_socket();
    if (fd >= 0 && connect(fd, (struct sockaddr *)&address, sizeof(address)) == 0)
        return fd;
    result = -errno;
    if (fd >= 0)
        close(fd);
    return result;
}

int rfs_handover_socket_check_holder(const struct rfs_handover_socket *handover_socket, int fd,
                                     struct rfs_error *error)
{
    struct ucred holder = { .uid = (uid_t)-1 };

    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &holder, &(socklen_t){ sizeof(holder) });
    if (holder.uid == 0 || holder.uid == geteuid())
        return fd;
    close(fd);
    return rfs_fail(error, RFS_SECURITY, EPERM,
                    "handover socket %s is held by user %u: run as that user, or name a socket in "
                    "a directory that others cannot write to",
                    handover_socket->path, holder.uid);
}

bool rfs_handover_socket_answers(const struct rfs_handover_socket *handover_socket)
{
    int fd = rfs_handover_socket_connect(handover_socket);

    if (fd >= 0)
        close(fd);
    return fd >= 0;
}

static int clear_path(const struct rfs_handover_socket *handover_socket, bool evict,
                      struct rfs_error *error)
{
    struct stat status;
    int fd;

    if (lstat(handover_socket->path, &status))
        return 0;
    if (!S_ISSOCK(status.st_mode))
        return rfs_fail(error, RFS_IPC, EEXIST, "handover socket %s: another kind of file is there",
                        handover_socket->path);
    fd = rfs_handover_socket_connect(handover_socket);
    if (fd >= 0)
        close(fd);
    if (fd != -ECONNREFUSED && !(fd >= 0 && evict))
        return rfs_fail(error, RFS_IPC, EADDRINUSE,
                        "handover socket %s is in use by a running program: name another, or "
                        "inherit its mount with -o takeover",
                        handover_socket->path);
    unlink(handover_socket->path);
    return 0;
}

static bool is_old_socket(const char *path)
{
    struct stat status;

    return lstat(path, &status) == 0 && S_ISSOCK(status.st_mode) &&
           time(NULL) - status.st_mtime > STALE_AFTER_SECONDS;
}

static void remove_if_stale(const struct rfs_handover_socket *handover_socket)
{
    int fd = is_old_socket(handover_socket->path) ? rfs_handover_socket_connect(handover_socket)
                                                  : -ENOENT;

    if (fd >= 0)
        close(fd);
    /* Its mount may have come back meanwhile. */
    if (fd == -ECONNREFUSED && is_old_socket(handover_socket->path))
        unlink(handover_socket->path);
}

void rfs_handover_sockets_sweep(void)
{
    struct rfs_handover_socket other = { 0 };
    const struct dirent *entry;
    struct rfs_error error;
    char path[PATH_MAX];
    DIR *directory =
        rfs_control_directory(path, sizeof(path), false, &error) ? NULL : opendir(path);

    while (directory && (entry = readdir(directory))) {
        if (strncmp(entry->d_name, DEFAULT_PREFIX, strlen(DEFAULT_PREFIX)) == 0 &&
            rfs_text_format(other.path, sizeof(address_of(&other).sun_path), "%s/%s", path,
                            entry->d_name))
            remove_if_stale(&other);
    }
    if (directory)
        closedir(directory);
}

int rfs_handover_socket_adopt(struct rfs_handover_socket *handover_socket, struct rfs_loop *loop,
                              int fd)
{
    struct stat status;

    handover_socket->inode = lstat(handover_socket->path, &status) ? 0 : status.st_ino;
    return rfs_acceptor_start(&handover_socket->acceptor, loop, fd);
}

int rfs_handover_socket_open(struct rfs_handover_socket *handover_socket, struct rfs_loop *loop,
                             bool evict, struct rfs_error *error)
{
    struct sockaddr_un address = address_of(handover_socket);
    int result;
    int fd;

    if (!handover_socket->path[0])
        return rfs_fail(error, RFS_IPC, ENOENT, "there is no place for a handover socket");
    if (clear_path(handover_socket, evict, error))
        return -error->code;
    fd = create_socket();
    /* The socket's own mode becomes the file's, so there is no moment at which it is open. */
    if (fd < 0 || fchmod(fd, 0600) || bind(fd, (struct sockaddr *)&address, sizeof(address))) {
        result = -errno;
        if (fd >= 0)
            close(fd);
    } else {
        result = rfs_handover_socket_adopt(handover_socket, loop, fd);
    }
    return result ? rfs_fail_errno(error, RFS_IPC, -result, "cannot create the handover socket %s",
                                   handover_socket->path)
                  : 0;
}

void rfs_handover_socket_close(struct rfs_handover_socket *handover_socket)
{
    struct stat status;

    if (handover_socket->acceptor.loop && lstat(handover_socket->path, &status) == 0 &&
        status.st_ino == handover_socket->inode)
        unlink(handover_socket->path);
    rfs_acceptor_stop(&handover_socket->acceptor);
}
