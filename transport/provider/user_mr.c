#include "transport/provider/user_mr.h"

#include <assert.h>
#include <errno.h>
#include <search.h>
#include <stdlib.h>

/* Ranges that overlap are equal, so a search finds whichever user MR a range touches. */
static int compare(const void *first, const void *second)
{
    const struct rfs_user_mr *a = first;
    const struct rfs_user_mr *b = second;

    if ((uintptr_t)a->base + a->size <= (uintptr_t)b->base)
        return -1;
    return (uintptr_t)b->base + b->size <= (uintptr_t)a->base;
}

/* The bytes that a device pins for a user MR. Where its regions overlap, they count twice. */
static uint64_t pinned_size(const struct rfs_user_mr *user_mr)
{
    return user_mr->size + (rfs_user_mr_region_count(user_mr) - 1) * RFS_EXTENT_SIZE;
}

int rfs_user_mr_start(struct rfs_memory *memory, void *base, size_t size, struct rfs_user_mr **out,
                      struct rfs_error *error)
{
    struct rfs_user_mr *user_mr = malloc(sizeof(*user_mr));
    struct rfs_user_mr **place;

    if (!user_mr)
        return rfs_fail_memory(error);
    *user_mr = (struct rfs_user_mr){ .base = base, .size = size, .memory = memory };
    rfs_list_init(&user_mr->attachments);
    place = tsearch(user_mr, &memory->user_mrs, compare);
    if (!place || *place != user_mr) {
        free(user_mr);
        return place ? rfs_fail(error, RFS_REQUEST, EEXIST, "some of it is registered already")
                     : rfs_fail_memory(error);
    }
    memory->user_bytes += pinned_size(user_mr);
    *out = user_mr;
    return 0;
}

static void free_if_ended(struct rfs_user_mr *user_mr)
{
    if (!user_mr->ending || !rfs_list_empty(&user_mr->attachments))
        return;
    assert(user_mr->memory->user_bytes >= pinned_size(user_mr));
    user_mr->memory->user_bytes -= pinned_size(user_mr);
    if (user_mr->ended)
        user_mr->ended(user_mr->owner);
    free(user_mr);
}

void rfs_user_mr_detach(struct rfs_user_mr *user_mr, struct rfs_user_mr_attachment *attachment)
{
    rfs_list_remove(&attachment->in_user_mr);
    free_if_ended(user_mr);
}

static void release(void *item)
{
    struct rfs_user_mr *user_mr = item;

    RFS_LIST_EACH (&user_mr->attachments, attachment, struct rfs_user_mr_attachment, in_user_mr)
        attachment->release(attachment);
    user_mr->ending = true;
    free_if_ended(user_mr);
}

void rfs_user_mr_end(struct rfs_user_mr *user_mr, void (*ended)(void *owner), void *owner)
{
    tdelete(user_mr, &user_mr->memory->user_mrs, compare);
    user_mr->ended = ended;
    user_mr->owner = owner;
    release(user_mr);
}

void rfs_user_mrs_end(struct rfs_memory *memory)
{
    tdestroy(memory->user_mrs, release);
    memory->user_mrs = NULL;
}

struct rfs_user_mr *rfs_user_mr_find(const struct rfs_memory *memory, const void *address,
                                     size_t length)
{
    const struct rfs_user_mr first_byte = { .base = (char *)address, .size = 1 };
    struct rfs_user_mr *const *place = tfind(&first_byte, &memory->user_mrs, compare);

    if (!place || length > (*place)->size - (size_t)(first_byte.base - (*place)->base))
        return NULL;
    return *place;
}

size_t rfs_user_mr_region_count(const struct rfs_user_mr *user_mr)
{
    return rfs_divide_up(user_mr->size, RFS_USER_MR_STRIDE);
}

struct rfs_region rfs_user_mr_region(const struct rfs_user_mr *user_mr, const void *address)
{
    size_t index = (size_t)((const char *)address - user_mr->base) / RFS_USER_MR_STRIDE;
    size_t start = index * RFS_USER_MR_STRIDE;

    assert(index < rfs_user_mr_region_count(user_mr));
    return (struct rfs_region){
        user_mr->base + start, rfs_min(RFS_USER_MR_STRIDE + RFS_EXTENT_SIZE, user_mr->size - start),
        index
    };
}
