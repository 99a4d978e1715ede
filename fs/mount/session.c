/* Mounts, feeds the kernel's requests to libfuse, and unmounts. */
#include "fs/mount/request.h"

#include "common/log.h"
#include "common/text.h"
#include "fs/mount/mountpoint.h"
#include "fs/mount/passthrough.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/fuse.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { REQUESTS_A_TURN = 64, MOST_REPLIERS = 16, MOST_IN_BACKGROUND = 4096 };

/* More would speed nothing up, and would make every peek fetch that much. */
#define READ_AHEAD (1 * RFS_MIB)

/* While mounting, what libfuse says becomes part of our one line. */
static char *libfuse_complaint;
enum { COMPLAINT_SIZE = 200 };

RFS_PRINTF(2, 0)
static void take_libfuse_log(enum fuse_log_level level, const char *format, va_list arguments)
{
    char message[COMPLAINT_SIZE];

    (void)level;
    (void)vsnprintf(message, sizeof(message), format, arguments);
    message[strcspn(message, "\n")] = '\0';
    if (libfuse_complaint)
        memcpy(libfuse_complaint, message, sizeof(message));
    else
        rfs_log("%s", message);
}

static void initialize(void *context, struct fuse_conn_info *connection)
{
    struct rfs_mount *mount = context;

    connection->want |= connection->capable & FUSE_CAP_CACHE_SYMLINKS;
    /* A file's node never changes, and a listing has all the attributes anyway. */
    connection->want &=
        ~(unsigned)(FUSE_CAP_AUTO_INVAL_DATA | FUSE_CAP_READDIRPLUS_AUTO | FUSE_CAP_SPLICE_READ);
    /* libfuse derives the largest READ from this. */
    connection->max_write = RFS_KERNEL_READ_SIZE;
    /* A request that the kernel holds back cannot be ended when its caller is killed. */
    connection->max_background = MOST_IN_BACKGROUND;
    connection->congestion_threshold = MOST_IN_BACKGROUND;
    rfs_passthrough_negotiate(mount, connection);
    mount->initialized = true;
    mount->answering_init = true;
}

/* Without FUSE_PARALLEL_DIROPS the kernel makes look-ups in one directory wait for each other,
 * where they cannot be killed. Debian 12's libfuse leaves it out of its answer to INIT. */
static ssize_t write_reply(int fd, struct iovec *parts, int count, void *context)
{
    struct rfs_mount *mount = context;

    if (mount->answering_init && count == 2) {
        ((struct fuse_init_out *)parts[1].iov_base)->flags |= FUSE_PARALLEL_DIROPS;
        mount->answering_init = false;
    }
    return writev(fd, parts, count);
}

static ssize_t read_request(int fd, void *buffer, size_t size, void *context)
{
    (void)context;
    return read(fd, buffer, size);
}

static void device_ready(struct rfs_watch *watch, uint32_t events)
{
    struct rfs_mount *mount = RFS_OWNER(watch, struct rfs_mount, device);

    (void)events;
    for (int i = 0; i < REQUESTS_A_TURN; i++) {
        int result = fuse_session_receive_buf(mount->session, &mount->incoming);

        if (result == -EAGAIN || result == -EINTR)
            return;
        if (result <= 0) {
            rfs_watch_stop(mount->loop, watch);
            mount->stopping = true;
            return;
        }
        fuse_session_process_buf(mount->session, &mount->incoming);
        /* The first request is INIT, which never comes again if libfuse refuses it. */
        mount->stopping |= !mount->initialized;
    }
}

static struct fuse_session *create_session(struct rfs_mount *mount)
{
    const struct rfs_mount_settings *settings = mount->settings;
    struct fuse_args arguments = FUSE_ARGS_INIT(0, NULL);
    struct fuse_lowlevel_ops operations = { .init = initialize };
    struct fuse_session *session = NULL;
    char name[PATH_MAX / 2];
    char *options = NULL;
    int failed = fuse_opt_add_opt(&options, "ro,nosuid,nodev,default_permissions,subtype=rdmafs");

    rfs_text_format(name, sizeof(name), "fsname=%s", settings->source);
    failed |= fuse_opt_add_opt_escaped(&options, name);
    if (settings->allow_other)
        failed |= fuse_opt_add_opt(&options, "allow_other");
    if (settings->noexec)
        failed |= fuse_opt_add_opt(&options, "noexec");
    rfs_mount_add_name_operations(&operations);
    rfs_mount_add_file_operations(&operations);
    if (!failed && !fuse_opt_add_arg(&arguments, "rdmafs") && !fuse_opt_add_arg(&arguments, "-o") &&
        !fuse_opt_add_arg(&arguments, options))
        session = fuse_session_new(&arguments, &operations, sizeof(operations), mount);
    fuse_opt_free_args(&arguments);
    free(options);
    return session;
}

static int mount_session(struct rfs_mount *mount, struct rfs_error *error)
{
    static char complaint[COMPLAINT_SIZE] = "fusermount3 refused";
    bool mounted;

    libfuse_complaint = complaint;
    fuse_set_log_func(take_libfuse_log);
    mount->session = create_session(mount);
    mounted = mount->session && fuse_session_mount(mount->session, mount->mountpoint) == 0;
    libfuse_complaint = NULL;
    return mounted ? 0
                   : rfs_fail(error, RFS_RESOURCE, EPERM, "cannot mount on %s: %s",
                              mount->mountpoint, complaint);
}

int rfs_mount_start(struct rfs_mount *mount, struct rfs_error *error)
{
    static const struct fuse_custom_io device_io = { .writev = write_reply, .read = read_request };
    int result =
        rfs_crew_create(mount->loop, "reply",
                        (unsigned)rfs_min(rfs_processor_count(), MOST_REPLIERS), &mount->repliers);

    rfs_requests_init(mount);
    if (result)
        return rfs_fail_errno(error, RFS_RESOURCE, -result, "cannot start a thread");
    if (mount_session(mount, error))
        return -error->code;
    mount->device =
        (struct rfs_watch){ .fd = fuse_session_fd(mount->session), .ready = device_ready };
    result = fuse_session_custom_io(mount->session, &device_io, mount->device.fd);
    if (result == 0)
        result = fcntl(mount->device.fd, F_SETFL, O_NONBLOCK)
                     ? -errno
                     : rfs_watch_start(mount->loop, &mount->device, EPOLLIN);
    if (result)
        return rfs_fail_errno(error, RFS_RESOURCE, -result, "cannot watch /dev/fuse");
    while (!mount->initialized && !mount->stopping)
        rfs_loop_turn(mount->loop);
    if (mount->stopping)
        return rfs_fail(error, RFS_IPC, EINTR, "the mount on %s was ended as it started",
                        mount->mountpoint);
    mount->read_ahead = rfs_mountpoint_set_read_ahead(mount->mountpoint, READ_AHEAD);
    return 0;
}

void rfs_mount_stop(struct rfs_mount *mount)
{
    if (!mount->repliers)
        return;
    rfs_watch_stop(mount->loop, &mount->device);
    rfs_requests_stop(mount);
    rfs_crew_destroy(mount->repliers);
    rfs_handles_destroy(mount);
    if (mount->session) {
        fuse_session_unmount(mount->session);
        fuse_session_destroy(mount->session);
    }
    free(mount->incoming.mem);
}
