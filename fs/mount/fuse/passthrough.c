#include "fs/mount/fuse/passthrough.h"

#include "common/event/thread.h"
#include "common/log.h"
#include "common/process.h"
#include "fs/client/fill/caching.h"
#include "fs/resident/tmpfs.h"

#include <assert.h>
#include <errno.h>
#include <linux/capability.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

/* FUSE protocol 7.40 (Linux 6.9), which Debian 12's <linux/fuse.h> is too old to have. */
struct backing_map {
    int32_t fd;
    uint32_t flags;
    uint64_t padding;
};
#define IOCTL_BACKING_OPEN _IOW(FUSE_DEV_IOC_MAGIC, 1, struct backing_map)
#define IOCTL_BACKING_CLOSE _IOW(FUSE_DEV_IOC_MAGIC, 2, uint32_t)
#define INIT_FLAG2_PASSTHROUGH (1U << 5)
#define INIT_MAX_STACK_DEPTH_AT (offsetof(struct fuse_init_out, flags2) + sizeof(uint32_t))
#define OPEN_FLAG_PASSTHROUGH (1U << 7)

/* A file that changed while it landed is probably being written, and is not landed for this long.
 */
#define CHANGING_FOR_US (5 * RFS_SECOND)
/* Opens that follow an ordinary one within this time share its cause, and are not counted again. */
#define SAME_LOAD_US (10 * RFS_SECOND)

_Static_assert(sizeof(struct rfs_open_reply) == sizeof(struct fuse_open_out),
               "the kernel takes one for the other");

/* How one file is open, while it has handles. */
struct rfs_backing {
    struct rfs_mount *mount;
    struct rfs_file *file;
    struct rfs_table_entry by_node;
    unsigned handles;
    int id; /* the kernel's name for the backing file; 0 for ordinary opens */
    bool is_resident;
    enum { DECIDED, LANDING, OPENING_CACHED, ANSWERING } stage;
    uint64_t fell_back_us;   /* when it was last counted as not resident */
    struct rfs_list choices; /* those that wait for the decision */

    struct rfs_resident_request request;
    struct rfs_cache_entry *entry;
    struct rfs_cache_backing backing_fd;
    uint32_t origin_epoch; /* the file's, when `backing_fd` was asked for */
};

/* Returns the id, or -errno. The kernel keeps the file open until the id is closed. */
static int open_id(const struct rfs_mount *mount, int fd)
{
    int id = ioctl(mount->device.fd, IOCTL_BACKING_OPEN, &(struct backing_map){ .fd = fd });

    return id < 0 ? -errno : id;
}

static bool close_id(int device, int id)
{
    return ioctl(device, IOCTL_BACKING_CLOSE, &(uint32_t){ (uint32_t)id }) == 0;
}

struct closing {
    int device;
    int id;
};

static void *run_closing(void *argument)
{
    struct closing *closing = argument;

    close_id(closing->device, closing->id);
    free(closing);
    return NULL;
}

/* The id may be the last reference to a removed file, and closing it then waits for the disk. No
 * worker could replace a loop that hangs in a call on /dev/fuse. Nothing waits for the thread, so
 * a worker that ends before it has run leaves that id open until the unmount. */
static bool close_id_in_background(int device, int id)
{
    struct closing *closing = malloc(sizeof(*closing));
    pthread_t thread;

    if (!closing)
        return false;
    *closing = (struct closing){ device, id };
    if (rfs_thread_start(&thread, "backing-closer", run_closing, closing)) {
        free(closing);
        return false;
    }
    pthread_detach(thread);
    return true;
}

static bool kernel_offers_passthrough(const struct rfs_mount *mount)
{
    struct fuse_init_in offer;

    memcpy(&offer, mount->state.inflight.shared->init.body, sizeof(offer));
    return (offer.flags & FUSE_INIT_EXT) && (offer.flags2 & INIT_FLAG2_PASSTHROUGH);
}

/* A mount with passthrough counts as a stacked filesystem, and the kernel allows only one overlay
 * on top of that. So a mount that has no use for it does not ask. */
void rfs_passthrough_negotiate(const struct rfs_mount *mount, struct fuse_init_out *reply)
{
    const struct rfs_mount_settings *settings = mount->settings;
    const uint32_t max_stack_depth = 1;

    if (settings->passthrough_off || (!settings->client.cache_dir && !settings->resident.limit) ||
        !kernel_offers_passthrough(mount) || !rfs_process_capable(CAP_SYS_ADMIN))
        return;
    reply->flags |= FUSE_INIT_EXT;
    reply->flags2 |= INIT_FLAG2_PASSTHROUGH;
    memcpy((char *)reply + INIT_MAX_STACK_DEPTH_AT, &max_stack_depth, sizeof(max_stack_depth));
}

static const char *why_no_passthrough(const struct rfs_mount *mount)
{
    if (mount->settings->passthrough_off)
        return "the mount has passthrough=off";
    if (!kernel_offers_passthrough(mount))
        return "the kernel does not offer FUSE passthrough: that takes Linux 6.9 with "
               "CONFIG_FUSE_PASSTHROUGH";
    if (!rfs_process_capable(CAP_SYS_ADMIN))
        return "the mount lacks CAP_SYS_ADMIN: run it as root, outside a user namespace";
    /* The kernel looks at the descriptor only if the first worker's answer to INIT allows it. */
    if (open_id(mount, -1) != -EBADF)
        return "it was first mounted without FUSE passthrough, which a takeover cannot add: "
               "unmount, and mount again";
    return NULL;
}

static void set_cache_reason(struct rfs_mount *mount, const char *reason)
{
    struct rfs_cache_passthrough *cached = rfs_caching_passthrough(mount->client);

    cached->enabled = !reason;
    cached->reason = reason;
    if (reason)
        rfs_log("cached files are read without FUSE passthrough: %s", reason);
}

/* `reason` says why there is no passthrough, or is NULL. Even then, a tmpfs that an earlier worker
 * left is passed on, so that it is emptied. */
static void start_resident(struct rfs_mount *mount, const char *reason)
{
    uint64_t limit = mount->settings->resident.limit;
    struct rfs_mount_state *state = &mount->state;
    struct rfs_error error;

    if (limit == 0)
        reason = "the mount has no resident option";
    if (!reason && rfs_tmpfs_check_huge_pages(&error))
        reason = error.message;
    if (!reason && !state->has_tmpfs) {
        state->tmpfs = rfs_tmpfs_create(limit, &error);
        state->has_tmpfs = state->tmpfs >= 0;
        reason = state->has_tmpfs ? NULL : error.message;
        if (state->has_tmpfs)
            mount->ops->tmpfs_created(mount);
    }
    rfs_resident_start(mount->resident, state->has_tmpfs ? state->tmpfs : -1, reason);
}

static bool passes_cached_files(const struct rfs_mount *mount)
{
    const struct rfs_cache_passthrough *cached = rfs_caching_passthrough(mount->client);

    return cached && cached->enabled;
}

/* For a backing that an earlier worker opened. */
static void hold_entry(struct rfs_backing *backing)
{
    if (backing->entry || backing->id == 0 || backing->is_resident ||
        !rfs_caching_cache(backing->mount->client))
        return;
    backing->entry = rfs_caching_open_entry(backing->file->node);
    if (backing->entry)
        rfs_cache_hold(backing->entry);
}

static void cache_loaded(void *context)
{
    struct rfs_mount *mount = context;

    if (passes_cached_files(mount) && !rfs_cache_is_direct(rfs_caching_cache(mount->client)))
        set_cache_reason(
            mount,
            "the filesystem of cache_dir lacks O_DIRECT, so opens with that flag would fail");
    /* The kernel takes such a file, but refuses to map one that its daemon opens for direct I/O. */
    if (passes_cached_files(mount) && rfs_cache_is_on_fuse(rfs_caching_cache(mount->client)))
        set_cache_reason(mount, "cache_dir is on FUSE, where mmap could fail: use a local disk");
    for (struct rfs_table_entry *entry = NULL; (entry = rfs_table_walk(&mount->backings, entry));)
        hold_entry(container_of(entry, struct rfs_backing, by_node));
}

void rfs_passthrough_start(struct rfs_mount *mount)
{
    struct rfs_cache_passthrough *cached = rfs_caching_passthrough(mount->client);
    struct rfs_shared_memory *shared = mount->state.inflight.shared;
    const char *reason = why_no_passthrough(mount);

    if (!reason && shared->generation == 1)
        shared->state_log_format = RFS_STATE_LOG_FORMAT;
    start_resident(mount, reason);
    if (!cached)
        return;
    /* Even before the cache is loaded, ordinary opens must be remembered for the later ones. */
    set_cache_reason(mount, reason);
    cached->loaded = cache_loaded;
    cached->context = mount;
    if (rfs_caching_cache(mount->client))
        cache_loaded(mount);
}

static void answer(struct rfs_open_choice *choice, struct rfs_backing *backing)
{
    struct rfs_mount *mount = choice->request->mount;
    struct rfs_file *file = choice->handle->file;
    struct rfs_open_reply *reply = &choice->reply;

    *reply = (struct rfs_open_reply){ .handle = choice->handle->entry.key,
                                      .flags = FOPEN_NOFLUSH,
                                      .backing_id = backing ? backing->id : 0 };
    reply->flags |= reply->backing_id ? OPEN_FLAG_PASSTHROUGH : FOPEN_KEEP_CACHE;
    /* Without FOPEN_KEEP_CACHE the kernel drops the pages that it has. */
    file->page_epoch += reply->backing_id != 0;
    file->is_resident = reply->backing_id && backing->is_resident;
    rfs_lookahead_note_open(&mount->lookahead, file->node);
    if (reply->backing_id && backing->is_resident) {
        bool is_first = !rfs_resident_look_up(mount->resident, file->node).was_opened;

        rfs_activity_count_landing(choice->request, file->node, is_first ? file->size : 0);
        rfs_resident_count_open(mount->resident, file->node);
    } else if (reply->backing_id) {
        /* If damage is found or the disk stalls, the kernel still requires the same backing file.
         * FOPEN_DIRECT_IO sends read() to the worker instead. */
        if (!backing->entry || !rfs_cache_verified(backing->entry) ||
            rfs_caching_is_stalled(mount->client))
            reply->flags |= FOPEN_DIRECT_IO;
        if (rfs_caching_passthrough(mount->client))
            rfs_caching_passthrough(mount->client)->opens++;
    }
    choice->done(choice, 0);
}

/* Answers the opens that wait, with a failure unless `result` is 0. May free the backing. */
static void answer_all(struct rfs_backing *backing, int result)
{
    struct rfs_open_choice *choice;

    backing->stage = ANSWERING;
    while ((choice = RFS_LIST_POP(&backing->choices, struct rfs_open_choice, in_backing))) {
        if (result)
            choice->done(choice, result);
        else
            answer(choice, backing);
    }
    backing->stage = DECIDED;
    if (backing->handles == 0)
        free(backing);
}

static void close_entry(struct rfs_backing *backing)
{
    if (backing->entry)
        rfs_cache_close(backing->entry);
    backing->entry = NULL;
}

static void backing_fd_done(struct rfs_cache_backing *backing_fd)
{
    struct rfs_backing *backing = container_of(backing_fd, struct rfs_backing, backing_fd);

    assert(backing->stage == OPENING_CACHED);
    if (!rfs_list_empty(&backing->choices) && backing_fd->fd >= 0 &&
        backing->origin_epoch == backing->file->origin_epoch) {
        int id = open_id(backing->mount, backing_fd->fd);

        if (id > 0) {
            backing->id = id;
            backing->file->passed_digest = backing_fd->digest;
        } else {
            set_cache_reason(backing->mount,
                             "the kernel refused a cached file: cache_dir may be on overlayfs");
        }
    }
    if (backing->id == 0)
        close_entry(backing);
    answer_all(backing, 0);
}

/* The opens are ordinary ones unless the disk cache has all of the file. May free the backing. */
static void try_disk_cache(struct rfs_backing *backing)
{
    struct rfs_cache_entry *known = backing->file->cache_entry;

    assert(backing->id == 0 && !backing->entry);
    backing->stage = OPENING_CACHED;
    backing->origin_epoch = backing->file->origin_epoch;
    backing->backing_fd.done = backing_fd_done;
    if (passes_cached_files(backing->mount) && known && rfs_cache_verified(known))
        backing->entry = rfs_caching_open_entry(backing->file->node);
    if (backing->entry && rfs_cache_open_backing(backing->entry, &backing->backing_fd))
        return;
    close_entry(backing);
    answer_all(backing, 0);
}

static int pass_resident_file(struct rfs_backing *backing, struct rfs_error *error)
{
    int fd = rfs_resident_open(&backing->request);
    int id = fd < 0 ? fd : open_id(backing->mount, fd);

    if (fd >= 0)
        close(fd);
    if (id < 0)
        return rfs_fail_errno(error, RFS_RESOURCE, -id, "it cannot be given to the kernel");
    backing->id = id;
    backing->is_resident = true;
    return 0;
}

static void count_fallback(struct rfs_backing *backing, const struct rfs_error *error)
{
    backing->fell_back_us = rfs_now_us();
    rfs_resident_count_fallback(backing->mount->resident, backing->file->node, error);
}

static struct rfs_changing_file *changing_slot(const struct rfs_backing *backing)
{
    struct rfs_mount *mount = backing->mount;

    return &mount->changing[backing->file->node->path_hash % RFS_COUNT_OF(mount->changing)];
}

/* No reader has seen a byte of this version. After ESTALE the kernel looks the name up and opens
 * it again, but only once, so that open must not wait for another landing. May free the backing. */
static void force_reopen(struct rfs_backing *backing)
{
    struct rfs_node *node = backing->file->node;

    *changing_slot(backing) =
        (struct rfs_changing_file){ node->path_hash, rfs_now_us() + CHANGING_FOR_US };
    rfs_node_disown(node);
    answer_all(backing, -ESTALE);
}

static void resident_done(struct rfs_resident_request *request, const struct rfs_error *error)
{
    struct rfs_backing *backing = container_of(request, struct rfs_backing, request);
    struct rfs_error refusal;

    assert(backing->stage == LANDING);
    if (!error && pass_resident_file(backing, &refusal))
        error = &refusal;
    /* From here on the backing id keeps the file in use. */
    rfs_resident_request_end(request);
    if (!error) {
        answer_all(backing, 0);
    } else if (error->code == ESTALE) {
        force_reopen(backing);
    } else {
        count_fallback(backing, error);
        try_disk_cache(backing);
    }
}

static void request_resident_file(struct rfs_backing *backing)
{
    const struct rfs_changing_file *changing = changing_slot(backing);
    struct rfs_node *node = backing->file->node;
    struct rfs_error error;

    backing->request =
        (struct rfs_resident_request){ .claim = RFS_CLAIM_OPEN, .done = resident_done };
    if (changing->path_hash == node->path_hash && rfs_now_us() < changing->until_us) {
        rfs_fail(
            &error, RFS_IO, ESTALE,
            "it changed on the server while it landed: publish files by renaming them into place");
    } else if (rfs_resident_request_start(&backing->request, backing->mount->resident, node)) {
        rfs_fail_memory(&error);
    } else {
        backing->stage = LANDING;
        return;
    }
    count_fallback(backing, &error);
}

static void join_decided(struct rfs_open_choice *choice, struct rfs_backing *backing)
{
    struct rfs_error error;

    if (!backing->is_resident &&
        rfs_resident_accepts(backing->mount->resident, backing->file->node) &&
        (!backing->fell_back_us || rfs_now_us() - backing->fell_back_us >= SAME_LOAD_US)) {
        rfs_fail(&error, RFS_REQUEST, EBUSY,
                 "it is open already in another way, which the kernel cannot mix: close and unmap "
                 "it everywhere first");
        count_fallback(backing, &error);
    }
    answer(choice, backing);
}

static struct rfs_backing *find_backing(const struct rfs_mount *mount, const struct rfs_file *file)
{
    return RFS_TABLE_FIND(&mount->backings, file->node->id, struct rfs_backing, by_node);
}

/* Gives the handle its file's backing, which is made if there is none. NULL without memory. */
static struct rfs_backing *join_backing(struct rfs_mount *mount, struct rfs_handle *handle)
{
    struct rfs_backing *backing = find_backing(mount, handle->file);

    if (!backing) {
        backing = calloc(1, sizeof(*backing));
        if (!backing)
            return NULL;
        backing->mount = mount;
        backing->file = handle->file;
        rfs_list_init(&backing->choices);
        rfs_table_insert(&mount->backings, &backing->by_node, handle->file->node->id);
    }
    backing->handles++;
    handle->backing = backing;
    return backing;
}

void rfs_passthrough_choose(struct rfs_open_choice *choice)
{
    struct rfs_mount *mount = choice->request->mount;
    struct rfs_node *node = choice->handle->file->node;
    bool may_be_resident = rfs_resident_accepts(mount->resident, node);
    struct rfs_backing *backing;

    assert(rfs_loop_is_current(mount->loop) && !choice->handle->backing);
    if (!may_be_resident && !passes_cached_files(mount) && !find_backing(mount, node->file)) {
        answer(choice, NULL);
        return;
    }
    backing = join_backing(mount, choice->handle);
    if (!backing) {
        choice->done(choice, -ENOMEM);
        return;
    }
    if (backing->handles > 1 && backing->stage == DECIDED) {
        join_decided(choice, backing);
        return;
    }
    rfs_list_append(&backing->choices, &choice->in_backing);
    if (backing->handles == 1 && may_be_resident)
        request_resident_file(backing);
    if (backing->stage == DECIDED)
        try_disk_cache(backing);
    else if (backing->stage == LANDING && !rfs_resident_look_up(mount->resident, node).was_opened)
        rfs_activity_begin_landing(choice->request);
}

void rfs_passthrough_stop_waiting(struct rfs_open_choice *choice)
{
    struct rfs_backing *backing = choice->handle->backing;
    struct rfs_error error;

    if (backing->stage != LANDING)
        return;
    rfs_resident_request_end(&backing->request);
    rfs_fail(&error, RFS_REQUEST, EINTR,
             "a signal came for a reader that the mount cannot see, and it may have been killed: "
             "give the mount the host's pid namespace");
    count_fallback(backing, &error);
    try_disk_cache(backing);
}

void rfs_passthrough_cancel(struct rfs_open_choice *choice)
{
    rfs_list_remove(&choice->in_backing);
}

int rfs_passthrough_id(const struct rfs_handle *handle)
{
    return handle->backing ? handle->backing->id : 0;
}

bool rfs_passthrough_is_resident(const struct rfs_handle *handle)
{
    return handle->backing && handle->backing->is_resident;
}

/* The kernel keeps a backing id for as long as the mount lasts. */
int rfs_passthrough_restore(struct rfs_mount *mount, struct rfs_handle *handle, int id,
                            bool resident)
{
    struct rfs_backing *backing = join_backing(mount, handle);

    if (!backing)
        return -ENOMEM;
    backing->id = id;
    backing->is_resident = resident;
    handle->file->is_resident = id && resident;
    hold_entry(backing);
    return 0;
}

static bool id_has_handles(const struct rfs_mount *mount, int id)
{
    for (struct rfs_table_entry *entry = NULL; (entry = rfs_table_walk(&mount->backings, entry));) {
        if (container_of(entry, struct rfs_backing, by_node)->id == id)
            return true;
    }
    return false;
}

/* An id is recorded right after it is opened, and the kernel counts ids upwards. So only the ones
 * just below the next id can be missing from the state log. Any file will do to learn that id. */
void rfs_passthrough_close_unrecorded(struct rfs_mount *mount)
{
    int id = open_id(mount, mount->state.fds[RFS_FD_INFLIGHT]);

    while (id > 0 && !id_has_handles(mount, id) && close_id(mount->device.fd, id))
        id--;
}

void rfs_passthrough_release(struct rfs_handle *handle)
{
    const struct rfs_backing *backing = handle->backing;

    if (!backing || backing->id == 0 || backing->handles > 1)
        return;
    if (backing->is_resident || !close_id_in_background(backing->mount->device.fd, backing->id))
        close_id(backing->mount->device.fd, backing->id);
    if (backing->is_resident)
        rfs_resident_note_release(backing->mount->resident);
}

void rfs_passthrough_leave(struct rfs_handle *handle)
{
    struct rfs_backing *backing = handle->backing;

    assert(!backing || backing->handles > 0);
    if (!backing || --backing->handles)
        return;
    backing->file->is_resident = false;
    rfs_table_remove(&backing->mount->backings, &backing->by_node);
    rfs_resident_request_end(&backing->request);
    close_entry(backing);
    if (backing->stage == DECIDED || backing->stage == LANDING)
        free(backing);
}
