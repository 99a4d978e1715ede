/* Feeds the kernel's requests to libfuse: first those that the last worker left, then new ones. */
#include "fs/mount/fuse/request.h"

#include "fs/mount/fuse/passthrough.h"
#include "fs/mount/setup/mountpoint.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

enum { REQUESTS_PER_TURN = 64, MAX_REPLIERS = 16, MAX_IN_BACKGROUND = 4096 };

/* FUSE protocol 7.39 (Linux 6.6), which Debian 12's <linux/fuse.h> is too old to have. */
#define OPCODE_STATX 52
/* The same for 7.40 (Linux 6.9) and 7.41 (Linux 6.12). */
#define INIT_FLAG2_NO_EXPORT_SUPPORT (1U << 6)
#define INIT_FLAG2_ALLOW_IDMAP (1U << 8)

/* How long reading /dev/fuse pauses when the inflight table is full. */
#define DEVICE_RETRY_US RFS_MILLISECOND
/* The same, after an unusual error. */
#define DEVICE_ERROR_RETRY_US (20 * RFS_MILLISECOND)

_Static_assert(RFS_KERNEL_READ_SIZE + 4 * RFS_KIB <= RFS_RX_BUFFER_SIZE,
               "the kernel would refuse to hand over requests");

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
    connection->max_background = MAX_IN_BACKGROUND;
    connection->congestion_threshold = MAX_IN_BACKGROUND;
    mount->initialized = true;
    mount->answering_init = true;
}

/* Adds to the answer to INIT what Debian 12's libfuse leaves out. */
static ssize_t write_reply(int fd, struct iovec *parts, int count, void *context)
{
    struct rfs_mount *mount = context;

    if (mount->answering_init && count == 2) {
        struct fuse_init_out *reply = parts[1].iov_base;

        /* Otherwise look-ups in one directory wait for each other, where they cannot be killed. */
        reply->flags |= FUSE_PARALLEL_DIROPS;
        /* A file handle would stop working once the kernel forgets the inode, so none is given out.
         * ID mapping is all the kernel's work. A kernel ignores the flags that it does not know. */
        reply->flags |= FUSE_INIT_EXT;
        reply->flags2 |= INIT_FLAG2_NO_EXPORT_SUPPORT | INIT_FLAG2_ALLOW_IDMAP;
        rfs_passthrough_negotiate(mount, reply);
        mount->answering_init = false;
    }
    return writev(fd, parts, count);
}

/* libfuse requires a read callback, although requests reach it through dispatch(). */
static ssize_t read_request(int fd, void *buffer, size_t size, void *context)
{
    (void)context;
    return read(fd, buffer, size);
}

/* A request that has to wait takes over its inflight entry (see rfs_request_create). Any other is
 * answered before this returns, so its entry is freed here. */
static void dispatch(struct rfs_mount *mount, struct fuse_in_header *header,
                     struct rfs_inflight_entry *entry)
{
    const struct fuse_buf buffer = { .size = header->len, .mem = header };

    assert(rfs_loop_is_current(mount->loop) && !mount->dispatched);
    /* request.h says why libfuse is not given these. */
    if (header->opcode == FUSE_INTERRUPT) {
        rfs_requests_interrupt(mount, ((struct fuse_interrupt_in *)(header + 1))->unique);
        return;
    }
    /* A libfuse 3.18 that was built without statx never answers this. The kernel then uses GETATTR.
     */
    if (header->opcode == OPCODE_STATX) {
        rfs_inflight_answer(&mount->state.inflight, entry, ENOSYS, NULL, 0);
        return;
    }
    mount->dispatched = entry;
    fuse_session_process_buf(mount->session, &buffer);
    if (mount->dispatched)
        rfs_inflight_free(&mount->state.inflight, mount->dispatched);
    mount->dispatched = NULL;
    if (header->opcode == FUSE_INIT && mount->initialized)
        rfs_passthrough_start(mount);
}

static void watch_device(struct rfs_timer *timer)
{
    struct rfs_mount *mount = container_of(timer, struct rfs_mount, device_retry);

    if (rfs_watch_start(mount->loop, &mount->device, EPOLLIN))
        rfs_timer_start(mount->loop, timer, rfs_now_us() + DEVICE_RETRY_US);
}

static void stop_reading(struct rfs_mount *mount, int reason)
{
    struct rfs_error error;

    rfs_watch_stop(mount->loop, &mount->device);
    if (reason == -ENODEV) {
        mount->stopping = true;
        mount->ended = true;
        return;
    }
    rfs_timer_start(mount->loop, &mount->device_retry,
                    rfs_now_us() + (reason == -ENOBUFS ? DEVICE_RETRY_US : DEVICE_ERROR_RETRY_US));
    if (reason == -ENOBUFS || mount->device_failing)
        return;
    mount->device_failing = true;
    rfs_fail_errno(&error, RFS_RESOURCE, -reason, "cannot read /dev/fuse, and will keep trying");
    rfs_error_report(&error);
}

static void device_ready(struct rfs_watch *watch, uint32_t events)
{
    struct rfs_mount *mount = container_of(watch, struct rfs_mount, device);
    struct rfs_inflight *inflight = &mount->state.inflight;

    (void)events;
    rfs_requests_note_answered(mount);
    for (int i = 0; i < REQUESTS_PER_TURN; i++) {
        struct rfs_inflight_entry *entry;
        int result = rfs_inflight_receive(inflight, &entry);

        if (result && result != -EAGAIN)
            stop_reading(mount, result);
        if (result)
            return;
        mount->device_failing = false;
        /* The kernel's pid is from another pid namespace, so do not use it. */
        if (!inflight->sees_callers)
            inflight->shared->rx_buffer.pid = 0;
        dispatch(mount, &inflight->shared->rx_buffer, entry);
        rfs_inflight_clear_rx_buffer(inflight);
        /* A lone reader rarely has a second request, and the next turn would find that. */
        if (inflight->shared->rx_buffer.opcode == FUSE_READ && mount->activity.reads_waiting == 1)
            return;
    }
}

static void resume_request(struct rfs_mount *mount, struct rfs_inflight_entry *entry)
{
    struct rfs_inflight *inflight = &mount->state.inflight;
    struct rfs_handle *unanswered =
        RFS_TABLE_FIND(&mount->handles, entry->header.unique, struct rfs_handle, entry);

    /* An open that was recorded, but that the kernel never heard of. */
    if (unanswered)
        rfs_handle_destroy(mount, unanswered);
    if (entry->header.len > sizeof(entry->header) + sizeof(entry->body)) {
        rfs_inflight_answer(inflight, entry,
                            entry->header.opcode == FUSE_LOOKUP ? ENAMETOOLONG : ENOSYS, NULL, 0);
    } else if (rfs_is_forget(&entry->header)) {
        rfs_inflight_free(inflight, entry);
        dispatch(mount, &entry->header, NULL);
    } else {
        dispatch(mount, &entry->header, entry);
    }
}

static int create_session(struct rfs_mount *mount)
{
    static const struct fuse_custom_io device_io = { .writev = write_reply, .read = read_request };
    struct fuse_args arguments = FUSE_ARGS_INIT(0, NULL);
    struct fuse_lowlevel_ops operations = { .init = initialize };
    int result;
    int fd;

    rfs_mount_add_name_operations(&operations);
    rfs_mount_add_file_operations(&operations);
    rfs_mountpoint_capture_libfuse_log();
    if (!fuse_opt_add_arg(&arguments, "rdmafs"))
        mount->session = fuse_session_new(&arguments, &operations, sizeof(operations), mount);
    fuse_opt_free_args(&arguments);
    if (!mount->session)
        return -ENOMEM;
    /* The session closes it. */
    fd = fcntl(mount->state.fds[RFS_FD_DEVICE], F_DUPFD_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    mount->device = (struct rfs_watch){ .fd = fd, .ready = device_ready };
    mount->device_retry.fire = watch_device;
    result = fuse_session_custom_io(mount->session, &device_io, fd);
    if (result)
        close(fd);
    return result;
}

/* libfuse answers every request with EIO until it has taken INIT. */
static int check_init(const struct rfs_mount *mount, struct rfs_error *error)
{
    if (mount->initialized || !mount->state.inflight.shared->init.arrived_us)
        return 0;
    return rfs_fail(error, RFS_RESOURCE, EPROTO, "libfuse refused the kernel's INIT");
}

static struct rfs_mount *mount_of(struct rfs_state_log *log)
{
    return container_of(log, struct rfs_mount, state_log);
}

static void log_rewriting(struct rfs_state_log *log)
{
    rfs_handles_record_again(mount_of(log));
    rfs_resident_record_all(mount_of(log)->resident);
}

static int log_reopen(struct rfs_state_log *log, const struct rfs_handle_record *record)
{
    return rfs_handle_restore(mount_of(log), record);
}

static void log_restored(struct rfs_state_log *log)
{
    rfs_passthrough_close_unrecorded(mount_of(log));
    rfs_resident_adopt(mount_of(log)->resident);
}

static int open_state_log(struct rfs_mount *mount)
{
    static const struct rfs_state_log_ops ops = { .rewriting = log_rewriting,
                                                  .reopen = log_reopen,
                                                  .restored = log_restored };

    mount->state_log =
        (struct rfs_state_log){ .ops = &ops, .loop = mount->loop, .client = mount->client };
    return rfs_state_log_open(&mount->state_log, &mount->state);
}

int rfs_mount_restore(struct rfs_mount *mount, struct rfs_error *error)
{
    struct rfs_mount_state *state = &mount->state;
    struct rfs_shared_memory *shared = state->inflight.shared;
    int result = rfs_workqueue_create(mount->loop, RFS_REPLIER_NAME,
                                      (unsigned)rfs_min(rfs_processor_count(), MAX_REPLIERS),
                                      &mount->repliers);

    assert(mount->client && rfs_mount_state_is_held(state) && !mount->session);
    if (result)
        return rfs_fail_errno(error, RFS_RESOURCE, -result, "cannot start a thread");
    rfs_requests_init(mount);
    mount->resident = rfs_resident_create(mount->client, &mount->settings->resident,
                                          rfs_state_log_note_node, &mount->state_log);
    rfs_lookahead_init(&mount->lookahead, mount->resident, mount->settings->resident.idle_us);
    result = mount->resident ? create_session(mount) : -ENOMEM;
    if (result == 0)
        result = open_state_log(mount);
    if (result)
        return rfs_fail_errno(error, RFS_RESOURCE, -result, "cannot take up the mount");
    rfs_inflight_recover(&state->inflight);
    /* libfuse must see INIT again. The kernel ignores a second answer. */
    if (shared->init.arrived_us)
        dispatch(mount, &shared->init.header, NULL);
    if (check_init(mount, error) || rfs_state_log_restore(&mount->state_log, error))
        return -error->code;
    rfs_state_log_start(&mount->state_log);
    return 0;
}

int rfs_mount_start(struct rfs_mount *mount, struct rfs_error *error)
{
    int result = rfs_watch_start(mount->loop, &mount->device, EPOLLIN);

    assert(mount->session && mount->state_log.active);
    if (result)
        return rfs_fail_errno(error, RFS_RESOURCE, -result, "cannot watch /dev/fuse");
    for (struct rfs_inflight_entry *entry = NULL;
         (entry = rfs_inflight_next(&mount->state.inflight, entry));)
        resume_request(mount, entry);
    while (!mount->state.inflight.shared->init.arrived_us && !mount->stopping)
        rfs_loop_turn(mount->loop);
    /* Any other worker has the options of its supervisor, which does this. */
    if (mount->settings->role == RFS_ROLE_WORKER)
        rfs_mount_state_set_read_ahead(&mount->state, mount->settings->read_ahead, false);
    return check_init(mount, error);
}

void rfs_mount_stop(struct rfs_mount *mount)
{
    if (!mount->repliers)
        return;
    mount->stopping = true;
    rfs_watch_stop(mount->loop, &mount->device);
    rfs_timer_stop(&mount->device_retry);
    rfs_requests_stop(mount);
    rfs_lookahead_finish(&mount->lookahead);
    rfs_workqueue_destroy(mount->repliers);
    /* A landing may yet complete, and must then be recorded. */
    if (mount->resident)
        rfs_resident_destroy(mount->resident, mount->ended);
    mount->resident = NULL;
    rfs_state_log_close(&mount->state_log);
    rfs_handles_destroy(mount);
    if (mount->session)
        fuse_session_destroy(mount->session);
}
