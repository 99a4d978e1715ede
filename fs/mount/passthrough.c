#include "fs/mount/passthrough.h"

#include "common/log.h"
#include "common/process.h"
#include "fs/client/caching/caching.h"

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

_Static_assert(sizeof(struct rfs_open_reply) == sizeof(struct fuse_open_out),
               "the kernel takes one for the other");

/* How one file is open, while it has handles. */
struct rfs_backing {
    struct rfs_mount *mount;
    struct rfs_file *file;
    struct rfs_table_entry by_node;
    unsigned handles;
    int id; /* the kernel's name for the backing file; 0 for ordinary opens */
    struct rfs_cache_entry *entry;
    struct rfs_cache_loan loan;
    uint32_t origin_epoch; /* the file's, when the loan was asked for */
    bool borrowing;
    struct rfs_list choices; /* those that wait for the loan */
};

/* Returns the id, or -errno. The kernel keeps the file open until the id is closed. */
static int open_id(const struct rfs_mount *mount, int fd)
{
    int id = ioctl(mount->device.fd, IOCTL_BACKING_OPEN, &(struct backing_map){ .fd = fd });

    return id < 0 ? -errno : id;
}

static bool close_id(const struct rfs_mount *mount, int id)
{
    return ioctl(mount->device.fd, IOCTL_BACKING_CLOSE, &(uint32_t){ (uint32_t)id }) == 0;
}

static bool kernel_offers_it(const struct rfs_mount *mount)
{
    struct fuse_init_in offer;

    memcpy(&offer, mount->estate.inbox.shared->init.body, sizeof(offer));
    return (offer.flags & FUSE_INIT_EXT) && (offer.flags2 & INIT_FLAG2_PASSTHROUGH);
}

/* A mount with passthrough counts as a stacked filesystem, and the kernel allows only one overlay
 * on top of that. So a mount that has no use for it does not ask. */
void rfs_passthrough_negotiate(const struct rfs_mount *mount, struct fuse_init_out *reply)
{
    const struct rfs_mount_settings *settings = mount->settings;
    const uint32_t max_stack_depth = 1;

    if (settings->passthrough_off || !settings->client.cache_dir || !kernel_offers_it(mount) ||
        !rfs_process_capable(CAP_SYS_ADMIN))
        return;
    reply->flags |= FUSE_INIT_EXT;
    reply->flags2 |= INIT_FLAG2_PASSTHROUGH;
    memcpy((char *)reply + INIT_MAX_STACK_DEPTH_AT, &max_stack_depth, sizeof(max_stack_depth));
}

static const char *why_no_passthrough(const struct rfs_mount *mount)
{
    if (mount->settings->passthrough_off)
        return "the mount has passthrough=off";
    if (!kernel_offers_it(mount))
        return "the kernel does not offer FUSE passthrough: that takes Linux 6.9 with "
               "CONFIG_FUSE_PASSTHROUGH";
    if (!rfs_process_capable(CAP_SYS_ADMIN))
        return "the mount lacks CAP_SYS_ADMIN";
    /* The kernel looks at the descriptor only if the first worker's answer to INIT allows it. */
    if (open_id(mount, -1) != -EBADF)
        return "it was first mounted without FUSE passthrough, which a takeover cannot add: "
               "unmount, and mount again";
    return NULL;
}

static void set_cache_reason(struct rfs_caching *caching, const char *reason)
{
    caching->passthrough.enabled = !reason;
    caching->passthrough.reason = reason;
    if (reason)
        rfs_log("cached files are read without FUSE passthrough: %s", reason);
}

void rfs_passthrough_start(struct rfs_mount *mount)
{
    struct rfs_caching *caching = mount->client->caching;
    const char *reason = why_no_passthrough(mount);

    if (!caching)
        return;
    if (!reason && !rfs_cache_is_direct(caching->cache))
        reason = "the filesystem of cache_dir lacks O_DIRECT, so opens with that flag would fail";
    set_cache_reason(caching, reason);
}

static void answer(struct rfs_open_choice *choice, struct rfs_backing *backing)
{
    struct rfs_open_reply *reply = &choice->reply;

    *reply = (struct rfs_open_reply){ .handle = choice->handle->entry.key, .flags = FOPEN_NOFLUSH };
    if (backing && backing->id) {
        reply->backing_id = backing->id;
        reply->flags |= OPEN_FLAG_PASSTHROUGH;
        /* After damage is found the kernel still insists on the file; this keeps read() off it. */
        if (!backing->entry || !rfs_cache_verified(backing->entry))
            reply->flags |= FOPEN_DIRECT_IO;
        if (backing->mount->client->caching)
            backing->mount->client->caching->passthrough.opens++;
        /* Without FOPEN_KEEP_CACHE the kernel drops the pages that it has. */
        backing->file->page_epoch++;
    } else {
        reply->flags |= FOPEN_KEEP_CACHE;
    }
    choice->done(choice, 0);
}

static void close_entry(struct rfs_backing *backing)
{
    if (backing->entry)
        rfs_cache_close(backing->entry);
    backing->entry = NULL;
}

static void lent(struct rfs_cache_loan *loan)
{
    struct rfs_backing *backing = RFS_OWNER(loan, struct rfs_backing, loan);
    struct rfs_open_choice *choice;

    if (!rfs_list_empty(&backing->choices) && loan->fd >= 0 &&
        backing->origin_epoch == backing->file->origin_epoch) {
        int id = open_id(backing->mount, loan->fd);

        if (id > 0) {
            backing->id = id;
            backing->file->passed_digest = loan->digest;
        } else {
            set_cache_reason(
                backing->mount->client->caching,
                "the kernel refused a cached file: cache_dir may be on overlayfs or FUSE");
        }
    }
    if (loan->fd >= 0)
        close(loan->fd);
    if (backing->id == 0)
        close_entry(backing);
    while ((choice = RFS_LIST_POP(&backing->choices, struct rfs_open_choice, in_backing)))
        answer(choice, backing);
    backing->borrowing = false;
    if (backing->handles == 0)
        free(backing);
}

static struct rfs_backing *add_backing(struct rfs_mount *mount, struct rfs_file *file)
{
    struct rfs_backing *backing = calloc(1, sizeof(*backing));

    if (!backing)
        return NULL;
    backing->mount = mount;
    backing->file = file;
    backing->origin_epoch = file->origin_epoch;
    backing->loan.done = lent;
    rfs_list_init(&backing->choices);
    rfs_table_insert(&mount->backings, &backing->by_node, file->node->id);
    return backing;
}

static struct rfs_backing *create_backing(struct rfs_mount *mount, struct rfs_file *file)
{
    struct rfs_backing *backing = add_backing(mount, file);
    struct rfs_cache_entry *known = rfs_caching_entry(file);

    if (!backing)
        return NULL;
    if (known && rfs_cache_verified(known))
        backing->entry = rfs_caching_open_entry(file->node);
    backing->borrowing = backing->entry && rfs_cache_lend(backing->entry, &backing->loan);
    if (!backing->borrowing)
        close_entry(backing);
    return backing;
}

void rfs_passthrough_choose(struct rfs_open_choice *choice)
{
    struct rfs_mount *mount = choice->request->mount;
    struct rfs_handle *handle = choice->handle;
    const struct rfs_caching *caching = mount->client->caching;
    struct rfs_backing *backing =
        RFS_TABLE_FIND(&mount->backings, handle->file->node->id, struct rfs_backing, by_node);

    if (!backing && caching && caching->passthrough.enabled) {
        backing = create_backing(mount, handle->file);
        if (!backing) {
            choice->done(choice, -ENOMEM);
            return;
        }
    }
    handle->backing = backing;
    if (backing)
        backing->handles++;
    if (backing && backing->borrowing)
        rfs_list_append(&backing->choices, &choice->in_backing);
    else
        answer(choice, backing);
}

void rfs_passthrough_cancel(struct rfs_open_choice *choice)
{
    rfs_list_remove(&choice->in_backing);
}

int rfs_passthrough_id(const struct rfs_handle *handle)
{
    return handle->backing ? handle->backing->id : 0;
}

/* The kernel keeps a backing id for as long as the mount lasts. */
int rfs_passthrough_restore(struct rfs_mount *mount, struct rfs_handle *handle, int id)
{
    struct rfs_node *node = handle->file->node;
    struct rfs_backing *backing =
        RFS_TABLE_FIND(&mount->backings, node->id, struct rfs_backing, by_node);

    handle->backing = backing ? backing : add_backing(mount, handle->file);
    if (!handle->backing)
        return -ENOMEM;
    handle->backing->handles++;
    handle->backing->id = id;
    if (backing || id == 0 || !mount->client->caching)
        return 0;
    handle->backing->entry = rfs_caching_open_entry(node);
    if (handle->backing->entry)
        rfs_cache_hold(handle->backing->entry);
    return 0;
}

static bool id_has_handles(const struct rfs_mount *mount, int id)
{
    for (struct rfs_table_entry *entry = NULL; (entry = rfs_table_walk(&mount->backings, entry));) {
        if (RFS_OWNER(entry, struct rfs_backing, by_node)->id == id)
            return true;
    }
    return false;
}

/* An id is recorded right after it is opened, and the kernel counts ids upwards. So only the ones
 * just below the next id can be missing from the ledger. Any file will do to learn that id. */
void rfs_passthrough_close_unrecorded(struct rfs_mount *mount)
{
    int id = open_id(mount, mount->estate.fds[RFS_FD_INBOX]);

    while (id > 0 && !id_has_handles(mount, id) && close_id(mount, id))
        id--;
}

void rfs_passthrough_release(struct rfs_handle *handle)
{
    const struct rfs_backing *backing = handle->backing;

    if (backing && backing->id && backing->handles == 1)
        close_id(backing->mount, backing->id);
}

void rfs_passthrough_leave(struct rfs_handle *handle)
{
    struct rfs_backing *backing = handle->backing;

    if (!backing || --backing->handles)
        return;
    rfs_table_remove(&backing->mount->backings, &backing->by_node);
    close_entry(backing);
    if (!backing->borrowing)
        free(backing);
}
