#include "fs/mount/fuse/handle.h"

#include "fs/client/file/open.h"
#include "fs/client/names/listing.h"
#include "fs/mount/fuse/passthrough.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>

struct rfs_handle *rfs_handle_create(struct rfs_mount *mount, uint64_t number)
{
    struct rfs_handle *handle = calloc(1, sizeof(*handle));

    assert(rfs_loop_is_current(mount->loop));
    if (handle)
        rfs_table_insert(&mount->handles, &handle->entry, number);
    return handle;
}

struct rfs_handle *rfs_request_handle(fuse_req_t fuse, const struct fuse_file_info *information)
{
    struct rfs_mount *mount = fuse_req_userdata(fuse);
    struct rfs_handle *handle =
        RFS_TABLE_FIND(&mount->handles, information->fh, struct rfs_handle, entry);

    if (!handle)
        fuse_reply_err(fuse, EBADF);
    return handle;
}

static void free_handle(struct rfs_table_entry *entry)
{
    struct rfs_handle *handle = container_of(entry, struct rfs_handle, entry);

    rfs_passthrough_leave(handle);
    if (handle->file)
        rfs_file_close(handle->file);
    if (handle->listing)
        rfs_listing_put(handle->listing);
    free(handle);
}

void rfs_handle_destroy(struct rfs_mount *mount, struct rfs_handle *handle)
{
    assert(rfs_loop_is_current(mount->loop));
    /* The backing id is closed before its record is withdrawn, so that a crash in between leaks no
     * id. For a cached file the closing has only begun by then. */
    rfs_passthrough_release(handle);
    if (handle->recorded && handle->listing)
        rfs_state_log_drop_listing(&mount->state_log, handle->listing);
    if (handle->recorded)
        rfs_state_log_drop_handle(&mount->state_log, handle->entry.key);
    rfs_table_remove(&mount->handles, &handle->entry);
    free_handle(&handle->entry);
}

void rfs_handle_release(fuse_req_t fuse, fuse_ino_t id, struct fuse_file_info *information)
{
    struct rfs_handle *handle = rfs_request_handle(fuse, information);

    (void)id;
    if (!handle)
        return;
    rfs_handle_destroy(fuse_req_userdata(fuse), handle);
    fuse_reply_err(fuse, 0);
}

void rfs_handles_destroy(struct rfs_mount *mount)
{
    rfs_table_clear(&mount->handles, free_handle);
    rfs_table_clear(&mount->backings, NULL);
}

void rfs_handle_record(struct rfs_mount *mount, struct rfs_handle *handle)
{
    const struct rfs_handle_record record = { .number = handle->entry.key,
                                              .node = handle->file ? handle->file->node : NULL,
                                              .listing = handle->listing,
                                              .backing_id = rfs_passthrough_id(handle),
                                              .is_resident = rfs_passthrough_is_resident(handle) };

    if (rfs_state_log_note_handle(&mount->state_log, &record))
        handle->recorded = true;
}

void rfs_handle_take_listing(struct rfs_mount *mount, struct rfs_handle *handle,
                             struct rfs_listing *listing)
{
    struct rfs_listing *former = handle->listing;

    handle->listing = listing;
    rfs_handle_record(mount, handle);
    if (!former)
        return;
    rfs_state_log_drop_listing(&mount->state_log, former);
    rfs_listing_put(former);
}

void rfs_handles_record_again(struct rfs_mount *mount)
{
    for (struct rfs_table_entry *entry = NULL; (entry = rfs_table_walk(&mount->handles, entry));) {
        struct rfs_handle *handle = container_of(entry, struct rfs_handle, entry);

        if (handle->recorded)
            rfs_handle_record(mount, handle);
    }
}

int rfs_handle_restore(struct rfs_mount *mount, const struct rfs_handle_record *record)
{
    struct rfs_handle *handle = rfs_handle_create(mount, record->number);

    if (!handle)
        return -ENOMEM;
    handle->recorded = true;
    if (record->listing)
        handle->listing = rfs_listing_get(record->listing);
    if (!record->node)
        return 0;
    handle->file = rfs_file_open_at_once(record->node);
    if (!handle->file)
        return -ENOMEM;
    return rfs_passthrough_restore(mount, handle, record->backing_id, record->is_resident);
}
