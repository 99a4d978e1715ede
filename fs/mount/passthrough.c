#include "fs/mount/passthrough.h"

#include "common/log.h"
#include "common/process.h"
#include "fs/client/caching/caching.h"

#include <errno.h>
#include <linux/capability.h>
#include <stdlib.h>
#include <unistd.h>

/* How one file is open, while it has handles. */
struct rfs_backing {
    struct rfs_mount *mount;
    struct rfs_file *file;
    struct rfs_table_entry by_node;
    unsigned handles;
    int id; /* the kernel's name for the cached file; 0 for ordinary opens */
    struct rfs_cache_entry *entry;
    struct rfs_cache_loan loan;
    uint32_t origin_epoch; /* the file's, when the loan was asked for */
    bool borrowing;
    struct rfs_list choices; /* those that wait for the loan */
    struct rfs_backing *next_spent;
};

#if FUSE_VERSION >= FUSE_MAKE_VERSION(3, 17)

static const char *why_not_supported(const struct fuse_conn_info *connection)
{
    return connection->capable & FUSE_CAP_PASSTHROUGH
               ? NULL
               : "the kernel does not offer it: that takes Linux 6.9 with CONFIG_FUSE_PASSTHROUGH";
}

static void ask_for_it(struct fuse_conn_info *connection)
{
    connection->want |= FUSE_CAP_PASSTHROUGH;
}

static void set_backing_id(struct fuse_file_info *information, int id)
{
    information->backing_id = id;
}

#else

static const char *why_not_supported(const struct fuse_conn_info *connection)
{
    (void)connection;
    return "rdmafs was built with a libfuse older than 3.17";
}

/* Never reached, since the reason above keeps passthrough off. */
#define ask_for_it(connection) abort()
#define set_backing_id(information, id) abort()
#define fuse_passthrough_open(fuse, fd) ((void)(fuse), 0)
#define fuse_passthrough_close(fuse, id) abort()

#endif

static const char *why_not(const struct rfs_mount *mount, const struct fuse_conn_info *connection)
{
    if (mount->settings->passthrough_off)
        return "the mount has passthrough=off";
    if (why_not_supported(connection))
        return why_not_supported(connection);
    if (!rfs_process_capable(CAP_SYS_ADMIN))
        return "the mount lacks CAP_SYS_ADMIN";
    if (!rfs_cache_is_direct(mount->client->caching->cache))
        return "the filesystem of cache_dir lacks O_DIRECT, so opens with that flag would fail";
    return NULL;
}

static void set_reason(struct rfs_caching *caching, const char *reason)
{
    caching->passthrough.enabled = !reason;
    caching->passthrough.reason = reason;
    if (reason)
        rfs_log("cached files are read without FUSE passthrough: %s", reason);
}

void rfs_passthrough_negotiate(struct rfs_mount *mount, struct fuse_conn_info *connection)
{
    struct rfs_caching *caching = mount->client->caching;

    if (!caching)
        return;
    set_reason(caching, why_not(mount, connection));
    if (caching->passthrough.enabled)
        ask_for_it(connection);
}

static void answer(struct rfs_open_choice *choice, struct rfs_backing *backing)
{
    if (backing && backing->id) {
        set_backing_id(choice->information, backing->id);
        /* After damage is found the kernel still insists on the file; this keeps read() off it. */
        choice->information->direct_io = !backing->entry || !rfs_cache_verified(backing->entry);
        if (backing->mount->client->caching)
            backing->mount->client->caching->passthrough.opens++;
        /* Without keep_cache the kernel drops the pages that it has. */
        backing->file->page_epoch++;
    } else {
        choice->information->keep_cache = 1;
    }
    choice->done(choice, 0);
}

static void close_entry(struct rfs_backing *backing)
{
    if (backing->entry)
        rfs_cache_close(backing->entry);
    backing->entry = NULL;
}

static void dispose(struct rfs_backing *backing)
{
    if (backing->id == 0) {
        free(backing);
        return;
    }
    backing->next_spent = backing->mount->spent_backings;
    backing->mount->spent_backings = backing;
}

static void lent(struct rfs_cache_loan *loan)
{
    struct rfs_backing *backing = RFS_OWNER(loan, struct rfs_backing, loan);
    struct rfs_open_choice *choice;

    if (!rfs_list_empty(&backing->choices) && loan->fd >= 0 &&
        backing->origin_epoch == backing->file->origin_epoch) {
        choice = RFS_OWNER(backing->choices.next, struct rfs_open_choice, in_backing);
        backing->id = fuse_passthrough_open(choice->fuse, loan->fd);
        if (backing->id)
            backing->file->passed_digest = loan->digest;
        else
            set_reason(backing->mount->client->caching,
                       "the kernel refused a cached file: cache_dir may be on overlayfs or FUSE");
    }
    if (loan->fd >= 0)
        close(loan->fd);
    if (backing->id == 0)
        close_entry(backing);
    while ((choice = RFS_LIST_POP(&backing->choices, struct rfs_open_choice, in_backing)))
        answer(choice, backing);
    backing->borrowing = false;
    if (backing->handles == 0)
        dispose(backing);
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

void rfs_passthrough_choose(struct rfs_open_choice *choice, struct rfs_handle *handle)
{
    struct rfs_mount *mount = fuse_req_userdata(choice->fuse);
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

    if (id && FUSE_VERSION < FUSE_MAKE_VERSION(3, 17))
        return -ENOTSUP;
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

void rfs_passthrough_cancel(struct rfs_open_choice *choice)
{
    rfs_list_remove(&choice->in_backing);
}

void rfs_passthrough_leave(struct rfs_handle *handle)
{
    struct rfs_backing *backing = handle->backing;

    if (!backing || --backing->handles)
        return;
    rfs_table_remove(&backing->mount->backings, &backing->by_node);
    close_entry(backing);
    if (!backing->borrowing)
        dispose(backing);
}

void rfs_passthrough_sweep(struct rfs_mount *mount, fuse_req_t fuse)
{
    while (mount->spent_backings) {
        struct rfs_backing *backing = mount->spent_backings;

        mount->spent_backings = backing->next_spent;
        if (fuse)
            fuse_passthrough_close(fuse, backing->id);
        free(backing);
    }
    if (!fuse)
        rfs_table_clear(&mount->backings, NULL);
}
