/* Registers the slots and the user MRs with a device, a region at a time. */
#include "transport/provider/verbs/device.h"

#include "common/units.h"
#include "transport/provider/user_mr.h"

#include <assert.h>
#include <errno.h>
#include <stdlib.h>
#include <sys/mman.h>

/* One user MR on one device. It ends with whichever of the two goes first. */
struct device_mr {
    struct rfs_user_mr_attachment attachment;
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
    struct device_mr *each[];
};

static unsigned access_flags(const struct rfs_domain *domain)
{
    return domain->verbs->settings.serving ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_LOCAL_WRITE;
}

static struct ibv_mr *register_region(struct rfs_domain *domain, struct ibv_mr **regions,
                                      struct rfs_region region, struct rfs_error *error)
{
    struct ibv_mr **registration = &regions[region.index];

    if (*registration)
        return *registration;
    /* A read-only registration of untouched memory could pin the shared zero page. */
    if (domain->verbs->settings.serving)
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

static void release_device_mr(struct rfs_user_mr_attachment *attachment)
{
    struct device_mr *device_mr = container_of(attachment, struct device_mr, attachment);

    deregister_regions(device_mr->regions, device_mr->region_count);
    rfs_list_remove(&attachment->in_user_mr);
    rfs_list_remove(&device_mr->in_domain);
    free(device_mr);
}

static struct device_mr *get_device_mr(struct rfs_domain *domain, struct rfs_user_mr *user_mr)
{
    size_t region_count = rfs_user_mr_region_count(user_mr);
    struct device_mr *device_mr;

    RFS_LIST_EACH (&user_mr->attachments, attachment, struct rfs_user_mr_attachment, in_user_mr) {
        device_mr = container_of(attachment, struct device_mr, attachment);
        if (attachment->release == release_device_mr && device_mr->domain == domain)
            return device_mr;
    }
    device_mr = calloc(1, sizeof(*device_mr) + region_count * sizeof(struct ibv_mr *));
    if (!device_mr)
        return NULL;
    device_mr->attachment.release = release_device_mr;
    device_mr->domain = domain;
    device_mr->region_count = region_count;
    rfs_list_append(&user_mr->attachments, &device_mr->attachment.in_user_mr);
    rfs_list_append(&domain->user_mrs, &device_mr->in_domain);
    return device_mr;
}

static struct ibv_mr *register_address(struct rfs_domain *domain, const void *address,
                                       struct rfs_error *error)
{
    const struct rfs_memory *memory = domain->verbs->provider.memory;
    struct rfs_user_mr *user_mr = rfs_user_mr_find(memory, address, 1);
    struct device_mr *device_mr;

    if (!user_mr)
        return register_region(domain, domain->regions, rfs_memory_region(memory, address), error);
    device_mr = get_device_mr(domain, user_mr);
    if (device_mr)
        return register_region(domain, device_mr->regions, rfs_user_mr_region(user_mr, address),
                               error);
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
    RFS_LIST_EACH (&domain->user_mrs, device_mr, struct device_mr, in_domain)
        release_device_mr(&device_mr->attachment);
}

int rfs_verbs_register(struct rfs_verbs *verbs, const void *address, struct rfs_error *error)
{
    RFS_LIST_EACH (&verbs->domains, domain, struct rfs_domain, in_verbs) {
        if (!domain->removed && !register_address(domain, address, error))
            return -error->code;
    }
    return 0;
}

struct rfs_mr_batch *rfs_mr_batch_begin(struct rfs_verbs *verbs, struct rfs_user_mr *user_mr)
{
    struct rfs_mr_batch *batch;
    struct rfs_error ignored;
    size_t domain_count = 0;

    assert(rfs_user_mr_region_count(user_mr) == 1);
    RFS_LIST_EACH (&verbs->domains, domain, struct rfs_domain, in_verbs)
        domain_count++;
    batch = calloc(1, sizeof(*batch) + domain_count * sizeof(struct device_mr *));
    if (!batch)
        return NULL;
    batch->region = rfs_user_mr_region(user_mr, user_mr->base);
    RFS_LIST_EACH (&verbs->domains, domain, struct rfs_domain, in_verbs) {
        if (domain->removed)
            continue;
        batch->each[batch->count] = get_device_mr(domain, user_mr);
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
        struct device_mr *device_mr = batch->each[i];

        if (!register_region(device_mr->domain, device_mr->regions, batch->region, &batch->error))
            batch->refused_by = device_mr->domain;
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

        assert(domain->batches > 0);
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

        if (registration && keys->count < RFS_MAX_KEYS)
            keys->each[keys->count++] = (struct rfs_key){ domain->number, registration->rkey };
    }
}
