/* The operations on regular files: open, read and release. */
#include "fs/mount/fuse/request.h"

#include "fs/client/io/read.h"
#include "fs/mount/fuse/passthrough.h"

#include <errno.h>

/* A reply this short is copied sooner than another thread could be woken to do it. */
#define MAX_INLINE_REPLY (128 * RFS_KIB)

/* A reader of small pieces waits for each, and then asks for the next at once. */
#define SMALL_READ (16 * RFS_KIB)
#define AWAKE_FOR_SMALL_READ_US 200

struct open_request {
    struct rfs_request base;
    struct rfs_opening opening;
    struct rfs_open_choice choice;
};

struct read_request {
    struct rfs_request base;
    struct rfs_read read;
    struct rfs_work reply;
};

static void cancel_open(struct rfs_request *base)
{
    rfs_opening_cancel(&container_of(base, struct open_request, base)->opening);
}

static void cancel_choice(struct rfs_request *base)
{
    struct open_request *request = container_of(base, struct open_request, base);

    rfs_passthrough_cancel(&request->choice);
    rfs_handle_destroy(base->mount, request->choice.handle);
}

static void stop_waiting_for_choice(struct rfs_request *base)
{
    rfs_passthrough_stop_waiting(&container_of(base, struct open_request, base)->choice);
}

static void chosen(struct rfs_open_choice *choice, int result)
{
    struct open_request *request = container_of(choice, struct open_request, choice);

    if (result)
        fuse_reply_err(request->base.fuse, -result);
    else
        rfs_handle_record(request->base.mount, choice->handle);
    if (result || fuse_reply_buf(request->base.fuse, (char *)&choice->reply, sizeof(choice->reply)))
        rfs_handle_destroy(request->base.mount, choice->handle);
    rfs_request_destroy(&request->base);
}

static void opened(struct rfs_opening *opening, int result)
{
    struct open_request *request = container_of(opening, struct open_request, opening);
    struct rfs_handle *handle =
        result ? NULL : rfs_handle_create(request->base.mount, request->base.entry->header.unique);

    if (!handle) {
        if (result == 0)
            rfs_file_close(opening->file);
        rfs_request_fail(&request->base, result ? -result : ENOMEM);
        return;
    }
    handle->file = opening->file;
    request->base.cancel = cancel_choice;
    request->base.stop_waiting = stop_waiting_for_choice;
    request->choice =
        (struct rfs_open_choice){ .request = &request->base, .handle = handle, .done = chosen };
    rfs_passthrough_choose(&request->choice);
}

static void open_file(fuse_req_t fuse, fuse_ino_t id, struct fuse_file_info *information)
{
    struct rfs_node *node = rfs_request_node(fuse, id);
    struct open_request *request =
        node ? rfs_request_create(fuse, sizeof(*request), cancel_open) : NULL;

    if (!request)
        return;
    if ((information->flags & O_ACCMODE) != O_RDONLY) {
        rfs_request_fail(&request->base, EROFS);
        return;
    }
    request->opening.done = opened;
    rfs_file_open(&request->opening, node);
}

static void cancel_read(struct rfs_request *base)
{
    rfs_read_release(&container_of(base, struct read_request, base)->read);
}

static void send_data(struct rfs_work *work)
{
    struct read_request *request = container_of(work, struct read_request, reply);

    fuse_reply_iov(request->base.fuse, request->read.data, request->read.part_count);
    atomic_store(&request->base.answered_us, rfs_now_us());
}

static void data_sent(struct rfs_work *work)
{
    struct read_request *request = container_of(work, struct read_request, reply);

    rfs_read_release(&request->read);
    rfs_request_destroy(&request->base);
}

static void read_done(struct rfs_read *read, int result)
{
    struct read_request *request = container_of(read, struct read_request, read);

    rfs_activity_count_read(&request->base, read, result);
    if (result) {
        rfs_request_fail(&request->base, -result);
        return;
    }
    rfs_request_commit(&request->base);
    /* What is left of the wait is delivery, and may end before the read is released. */
    rfs_read_set_wait(read, NULL);
    request->reply = (struct rfs_work){ .run = send_data, .done = data_sent };
    if (read->length > MAX_INLINE_REPLY) {
        /* The reader's next request wakes the loop soon enough, or else request.c's timer. */
        request->reply.quiet = rfs_read_holds_up_none(read);
        rfs_workqueue_submit(request->base.mount->repliers, &request->reply);
        return;
    }
    send_data(&request->reply);
    data_sent(&request->reply);
}

static void read_file(fuse_req_t fuse, fuse_ino_t id, size_t size, off_t offset,
                      struct fuse_file_info *information)
{
    struct rfs_handle *handle = rfs_request_handle(fuse, information);
    struct read_request *request =
        handle ? rfs_request_create(fuse, sizeof(*request), cancel_read) : NULL;

    (void)id;
    if (!request)
        return;
    request->read = (struct rfs_read){
        .file = handle->file,
        .offset = (uint64_t)offset,
        .length = (uint32_t)size,
        .reader = information->flags & O_DIRECT ? RFS_READER_DIRECT : RFS_READER_PAGE_CACHE,
        .done = read_done,
        .arrived_us = request->base.entry ? request->base.entry->arrived_us : 0,
    };
    if (size <= SMALL_READ)
        rfs_loop_stay_awake(request->base.mount->loop, AWAKE_FOR_SMALL_READ_US);
    rfs_activity_begin_read(&request->base, &request->read);
    rfs_read_start(&request->read);
}

void rfs_mount_add_file_operations(struct fuse_lowlevel_ops *operations)
{
    operations->open = open_file;
    operations->read = read_file;
    operations->release = rfs_handle_release;
}
