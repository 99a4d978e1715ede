#include "transport/provider/user_mr.h"

#include <errno.h>
#include <search.h>
#include <stdlib.h>

/* Ranges that overlap are equal, so a search finds whichever loan a range touches. */
static int compare(const void *first, const void *second)
{
    const struct rfs_loan *a = first;
    const struct rfs_loan *b = second;

    if ((uintptr_t)a->base + a->size <= (uintptr_t)b->base)
        return -1;
    return (uintptr_t)b->base + b->size <= (uintptr_t)a->base;
}

/* What a device pins for it: the overlaps count twice. */
static uint64_t pinned_size(const struct rfs_loan *loan)
{
    return loan->size + (rfs_loan_region_count(loan) - 1) * RFS_EXTENT_SIZE;
}

int rfs_loan_start(struct rfs_memory *memory, void *base, size_t size, struct rfs_loan **out,
                   struct rfs_error *error)
{
    struct rfs_loan *loan = malloc(sizeof(*loan));
    struct rfs_loan **place;

    if (!loan)
        return rfs_fail_memory(error);
    *loan = (struct rfs_loan){ .base = base, .size = size };
    rfs_list_init(&loan->attachments);
    place = tsearch(loan, &memory->loans, compare);
    if (!place || *place != loan) {
        free(loan);
        return place ? rfs_fail(error, RFS_REQUEST, EEXIST, "some of it is registered already")
                     : rfs_fail_memory(error);
    }
    memory->lent_bytes += pinned_size(loan);
    *out = loan;
    return 0;
}

static void destroy(void *item)
{
    struct rfs_loan *loan = item;

    RFS_LIST_EACH (&loan->attachments, attachment, struct rfs_loan_attachment, in_loan)
        attachment->release(attachment);
    free(loan);
}

void rfs_loan_end(struct rfs_memory *memory, struct rfs_loan *loan)
{
    tdelete(loan, &memory->loans, compare);
    memory->lent_bytes -= pinned_size(loan);
    destroy(loan);
}

void rfs_loans_end(struct rfs_memory *memory)
{
    tdestroy(memory->loans, destroy);
    memory->loans = NULL;
    memory->lent_bytes = 0;
}

struct rfs_loan *rfs_loan_find(const struct rfs_memory *memory, const void *address, size_t length)
{
    const struct rfs_loan first_byte = { .base = (char *)address, .size = 1 };
    struct rfs_loan *const *place = tfind(&first_byte, &memory->loans, compare);

    if (!place || length > (*place)->size - (size_t)(first_byte.base - (*place)->base))
        return NULL;
    return *place;
}

size_t rfs_loan_region_count(const struct rfs_loan *loan)
{
    return rfs_divide_up(loan->size, RFS_LOAN_STRIDE);
}

struct rfs_region rfs_loan_region(const struct rfs_loan *loan, const void *address)
{
    size_t index = (size_t)((const char *)address - loan->base) / RFS_LOAN_STRIDE;
    size_t start = index * RFS_LOAN_STRIDE;

    return (struct rfs_region){ loan->base + start,
                                rfs_min(RFS_LOAN_STRIDE + RFS_EXTENT_SIZE, loan->size - start),
                                index };
}
