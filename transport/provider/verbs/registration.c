/* Registers memory with a device, a region at a time: the slots, and what an application lends. */
#include "transport/provider/verbs/device.h"

#include "common/units.h"
#include "transport/provider/user_mr.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

/* One loan on one device. It ends with whichever of the two goes first. */
struct lent {
    struct rfs_loan_attachment attachment;
    struct rfs_domain *domain;
    struct rfs_list in_domain;
    size_t region_count;
    struct ibv_mr *regions[];
};

struct rfs_mr_batch {
    struct rfs_region region;
    const struct rfs_domain *refused_by;
    struct rfs_error error; /* why it did */
    size_t count;
    struct lent *each[];
};

static unsigned access_flags(const struct rfs_domain *domain)
{
    bool iwarp = domain->protection->context->device->transport_type == IBV_TRANSPORT_IWARP;

    if (domain->verbs->serving)
        return IBV_ACCESS_REMOTE_READ;
    /* On iWARP the answer to a READ arrives as a remote write. */
    return IBV_ACCESS_LOCAL_WRITE | (iwarp ? IBV_ACCESS_REMOTE_WRITE : 0);
}

static struct ibv_mr *register_region(struct rfs_domain *domain, struct ibv_mr **regions,
                                      struct rfs_region region, struct rfs_error *error)
{
    struct ibv_mr **registration = &regions[region.index];

    if (*registration)
        return *registration;
    /* A read-only registration of untouched memory could pin the shared zero page. */
    if (domain->verbs->serving)
        madvise(region.base, region.size, MADV_POPULATE_WRITE);
    /* Data is used only after its completion, so the card may reorder it on the bus. */
    *registration =
        ibv_reg_mr_iova2(domain->protection, region.base, region.size, (uintptr_t)region.base,
                         access_flags(domain) | IBV_ACCESS_RELAXED_ORDERING);
    if (!*registration)
        rfs_fail_errno(error, RFS_RESOURCE, errno, "cannot register %s more with device %s (%s)",
                       rfs_size_text(region.size).text, rfs_domain_device_name(domain),
                       errno == EFAULT ? "it must be writable, and not a shared mapping of a file"
                                       : "check 'ulimit -l'");
    return *registration;
}

static void deregister_regions(struct ibv_mr **regions, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if (regions[i])
            ibv_dereg_mr(regions[i]);
        regions[i] = NULL;
    }
}

static void release_lent(struct rfs_loan_attachment *attachment)
{
    struct lent *lent = RFS_OWNER(attachment, struct lent, attachment);

    deregister_regions(lent->regions, lent->region_count);
    rfs_list_remove(&attachment->in_loan);
    rfs_list_remove(&lent->in_domain);
    free(lent);
}

static struct lent *get_lent(struct rfs_domain *domain, struct rfs_loan *loan)
{
    size_t region_count = rfs_loan_region_count(loan);
    struct lent *lent;

    RFS_LIST_EACH (&loan->attachments, attachment, struct rfs_loan_attachment, in_loan) {
        lent = RFS_OWNER(attachment, struct lent, attachment);
        if (attachment->release == release_lent && lent->domain == domain)
            return lent;
    }
    lent = calloc(1, sizeof(*lent) + region_count * sizeof(struct ibv_mr *));
    if (!lent)
        return NULL;
    lent->attachment.release = release_lent;
    lent->domain = domain;
    lent->region_count = region_count;
    rfs_list_append(&loan->attachments, &lent->attachment.in_loan);
    rfs_list_append(&domain->loans, &lent->in_domain);
    return lent;
}

static struct ibv_mr *register_address(struct rfs_domain *domain, const void *address,
                                       struct rfs_error *error)
{
    const struct rfs_memory *memory = domain->verbs->provider.memory;
    struct rfs_loan *loan = rfs_loan_find(memory, address, 1);
    struct lent *lent;

    if (!loan)
        return register_region(domain, domain->regions, rfs_memory_region(memory, address), error);
    lent = get_lent(domain, loan);
    if (lent)
        return register_region(domain, lent->regions, rfs_loan_region(loan, address), error);
    rfs_fail_memory(error);
    return NULL;
}

struct ibv_mr *rfs_domain_register(struct rfs_domain *domain, const void *address)
{
    struct rfs_error error;
    struct ibv_mr *registration = register_address(domain, address, &error);

    if (!registration)
        rfs_error_report(&error);
    return registration;
}

void rfs_domain_deregister_all(struct rfs_domain *domain)
{
    deregister_regions(domain->regions, rfs_memory_region_count(domain->verbs->provider.memory));
    RFS_LIST_EACH (&domain->loans, lent, struct lent, in_domain)
        release_lent(&lent->attachment);
}

int rfs_verbs_register(struct rfs_verbs *verbs, const void *address, struct rfs_error *error)
{
    RFS_LIST_EACH (&verbs->domains, domain, struct rfs_domain, in_verbs) {
        if (!domain->removed && !register_address(domain, address, error))
            return -error->code;
    }
    return 0;
}

struct rfs_mr_batch *rfs_mr_batch_begin(struct rfs_verbs *verbs, struct rfs_loan *loan)
{
    struct rfs_mr_batch *batch;
    struct rfs_error ignored;
    size_t domain_count = 0;

    assert(rfs_loan_region_count(loan) == 1);
    RFS_LIST_EACH (&verbs->domains, domain, struct rfs_domain, in_verbs)
        domain_count++;
    batch = calloc(1, sizeof(*batch) + domain_count * sizeof(struct lent *));
    if (!batch)
        return NULL;
    batch->region = rfs_loan_region(loan, loan->base);
    RFS_LIST_EACH (&verbs->domains, domain, struct rfs_domain, in_verbs) {
        if (domain->removed)
            continue;
        batch->each[batch->count] = get_lent(domain, loan);
        if (!batch->each[batch->count]) {
            rfs_mr_batch_end(batch, &ignored);
            return NULL;
        }
        batch->count++;
        domain->batches++;
    }
    return batch;
}

void rfs_mr_batch_register(struct rfs_mr_batch *batch)
{
    for (size_t i = 0; i < batch->count; i++) {
        struct lent *lent = batch->each[i];

        if (!register_region(lent->domain, lent->regions, batch->region, &batch->error))
            batch->refused_by = lent->domain;
    }
}

void rfs_mr_batch_deregister(struct rfs_mr_batch *batch)
{
    for (size_t i = 0; i < batch->count; i++)
        deregister_regions(batch->each[i]->regions, 1);
}

int rfs_mr_batch_end(struct rfs_mr_batch *batch, struct rfs_error *error)
{
    bool refused = batch->refused_by && !batch->refused_by->removed;

    for (size_t i = 0; i < batch->count; i++) {
        struct rfs_domain *domain = batch->each[i]->domain;

        if (--domain->batches == 0 && domain->removed)
            rfs_timer_soon(domain->verbs->provider.loop, &domain->retire);
    }
    if (refused)
        *error = batch->error;
    free(batch);
    return refused ? -error->code : 0;
}

void rfs_verbs_add_keys(struct rfs_verbs *verbs, const void *address, struct rfs_keys *keys)
{
    RFS_LIST_EACH (&verbs->domains, domain, struct rfs_domain, in_verbs) {
        const struct ibv_mr *registration =
            domain->removed ? NULL : rfs_domain_register(domain, address);

        if (registration && keys->count < RFS_MOST_KEYS)
            keys->each[keys->count++] = (struct rfs_key){ domain->number, registration->rkey };
    }
}
