#include "transport/provider/verbs/registration.h"

#include "common/units.h"
#include "transport/provider/user_mr.h"
#include "transport/provider/verbs/device.h"

#include <assert.h>
#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <sys/mman.h>

/* A device that has been at one region for this long hangs, and nobody waits for it any more. */
#define HANGS_AFTER_US (5 * RFS_SECOND)
/* A region that was refused counts as refused for this long, and is then tried again. */
#define REFUSAL_LASTS_US RFS_SECOND
/* No event tells the waiters that a device hangs, or has lost its last link. */
#define LOOK_AGAIN_US (100 * RFS_MILLISECOND)

enum { THREADS_A_DEVICE = 4, POPULATE_STARTS = 8 };
enum state { IDLE, AHEAD, NEEDED, RUNNING };

/* One region on one device. Its work item registers it, or deregisters it if it is registered. */
struct registration {
    struct rfs_mr_set *set;
    struct rfs_region region;
    enum state state;
    struct rfs_list in_domain; /* on the list that the state names */
    uint64_t changed_us;       /* when its work item last began or ended */
    struct rfs_work work;

    /* The work item has these to itself while it runs. */
    struct ibv_mr *mr;
    int refusal; /* an errno */
};

/* The slots, or one user MR, on one device. It ends with whichever of the two goes first. */
struct rfs_mr_set {
    struct rfs_domain *domain;
    struct rfs_list in_domain;
    bool of_slots;
    struct rfs_user_mr *user_mr; /* NULL for the slots, and once it has been detached */
    struct rfs_user_mr_attachment attachment;
    struct rfs_timer look_for_hang; /* while the user MR waits for the set to end */
    bool ending;
    size_t busy_count; /* of the regions that are not idle */
    size_t count;
    struct registration each[];
};

/* A read-only registration of untouched memory could pin the shared zero page. Each call holds the
 * lock of the address space, which the loop needs in order to allocate, so it takes just one slot.
 * Devices start at different slots, and so share the work. */
static void populate(const struct rfs_region *region, uint32_t domain_number)
{
    size_t count = rfs_divide_up(region->size, RFS_EXTENT_SIZE);
    size_t first = domain_number % POPULATE_STARTS * count / POPULATE_STARTS;

    for (size_t i = 0; i < count; i++)
        madvise(region->base + (first + i) % count * RFS_EXTENT_SIZE,
                rfs_min(region->size, RFS_EXTENT_SIZE), MADV_POPULATE_WRITE);
}

static void register_or_deregister(struct rfs_work *work)
{
    struct registration *registration = container_of(work, struct registration, work);
    const struct rfs_region *region = &registration->region;
    const struct rfs_domain *domain = registration->set->domain;
    unsigned access =
        domain->verbs->settings.serving ? IBV_ACCESS_REMOTE_READ : IBV_ACCESS_LOCAL_WRITE;

    if (registration->mr) {
        ibv_dereg_mr(registration->mr);
        registration->mr = NULL;
        return;
    }
    if (registration->set->of_slots)
        populate(region, domain->number);
    /* Data is used only after its completion, so the card may reorder it on the bus. */
    registration->mr =
        ibv_reg_mr_iova2(domain->protection, region->base, region->size, (uintptr_t)region->base,
                         access | IBV_ACCESS_RELAXED_ORDERING);
    registration->refusal = registration->mr ? 0 : errno;
}

static int explain_refusal(const struct registration *registration, struct rfs_error *error)
{
    return rfs_fail_errno(
        error, RFS_RESOURCE, registration->refusal, "cannot register %s more with device %s (%s)",
        rfs_size_text(registration->region.size).text, registration->set->domain->name,
        registration->refusal == EFAULT ? "it must be writable, and not a shared mapping of a file"
                                        : "check 'ulimit -l'");
}

static void move_to(struct registration *registration, enum state state)
{
    struct rfs_registrations *all = &registration->set->domain->registrations;
    struct rfs_list *lists[] = {
        [AHEAD] = &all->ahead, [NEEDED] = &all->needed, [RUNNING] = &all->running
    };

    registration->set->busy_count -= registration->state != IDLE;
    all->running_count -= registration->state == RUNNING;
    rfs_list_remove(&registration->in_domain);
    registration->state = state;
    registration->set->busy_count += state != IDLE;
    all->running_count += state == RUNNING;
    if (state != IDLE)
        rfs_list_append(lists[state], &registration->in_domain);
}

static void start_work(struct rfs_domain *domain)
{
    struct rfs_registrations *all = &domain->registrations;

    while (all->running_count < THREADS_A_DEVICE) {
        struct rfs_list *queue = rfs_list_empty(&all->needed) ? &all->ahead : &all->needed;
        struct registration *next = RFS_LIST_FIRST(queue, struct registration, in_domain);

        if (!next)
            return;
        move_to(next, RUNNING);
        next->changed_us = rfs_now_us();
        rfs_workqueue_submit(domain->verbs->registrar.workqueue, &next->work);
    }
}

static void free_if_ended(struct rfs_mr_set *set)
{
    struct rfs_domain *domain = set->domain;

    if (!set->ending || set->busy_count)
        return;
    rfs_list_remove(&set->in_domain);
    rfs_timer_stop(&set->look_for_hang);
    if (domain->removed)
        rfs_timer_soon(domain->verbs->provider.loop, &domain->retire);
    if (set->user_mr)
        rfs_user_mr_detach(set->user_mr, &set->attachment);
    free(set);
}

static void work_done(struct rfs_work *work)
{
    struct registration *registration = container_of(work, struct registration, work);
    struct rfs_mr_set *set = registration->set;
    struct rfs_domain *domain = set->domain;
    struct rfs_registrar *registrar = &domain->verbs->registrar;
    struct rfs_error error;

    registration->changed_us = rfs_now_us();
    move_to(registration, set->ending && registration->mr ? NEEDED : IDLE);
    if (registration->refusal && !set->ending && !domain->removed) {
        explain_refusal(registration, &error);
        rfs_error_report(&error);
    }
    if (!rfs_list_empty(&registrar->waiters))
        rfs_timer_soon(domain->verbs->provider.loop, &registrar->wake);
    start_work(domain);
    free_if_ended(set);
}

static void end_set(struct rfs_mr_set *set)
{
    if (set->ending)
        return;
    set->ending = true;
    for (size_t i = 0; i < set->count; i++) {
        if (set->each[i].state != RUNNING)
            move_to(&set->each[i], set->each[i].mr ? NEEDED : IDLE);
    }
    start_work(set->domain);
    free_if_ended(set);
}

static bool hangs(struct rfs_domain *domain)
{
    struct rfs_registrations *all = &domain->registrations;
    const struct registration *oldest =
        RFS_LIST_FIRST(&all->running, struct registration, in_domain);
    bool overdue = oldest && rfs_now_us() - oldest->changed_us >= HANGS_AFTER_US;
    struct rfs_error error;

    if (overdue && !all->hang_reported) {
        rfs_fail(&error, RFS_HARDWARE, ETIMEDOUT,
                 "device %s has not registered memory for %s, so reads go on without it; see "
                 "dmesg, and that memory is free",
                 domain->name, rfs_time_text(HANGS_AFTER_US).text);
        rfs_error_report(&error);
    }
    all->hang_reported = overdue;
    return overdue;
}

/* A user MR does not wait for a device that hangs. No READ uses the set's keys any more, and they
 * allow no remote access, so all that stays behind is pinned pages. */
static void detach_if_hung(struct rfs_timer *timer)
{
    struct rfs_mr_set *set = container_of(timer, struct rfs_mr_set, look_for_hang);
    struct rfs_user_mr *user_mr = set->user_mr;

    if (!hangs(set->domain)) {
        rfs_timer_start(set->domain->verbs->provider.loop, timer, rfs_now_us() + LOOK_AGAIN_US);
        return;
    }
    set->user_mr = NULL;
    rfs_user_mr_detach(user_mr, &set->attachment);
}

static void user_mr_ending(struct rfs_user_mr_attachment *attachment)
{
    struct rfs_mr_set *set = container_of(attachment, struct rfs_mr_set, attachment);

    set->look_for_hang.fire = detach_if_hung;
    rfs_timer_start(set->domain->verbs->provider.loop, &set->look_for_hang,
                    rfs_now_us() + LOOK_AGAIN_US);
    end_set(set);
}

static struct rfs_mr_set *add_set(struct rfs_domain *domain, size_t count)
{
    struct rfs_mr_set *set = calloc(1, sizeof(*set) + count * sizeof(struct registration));

    if (!set)
        return NULL;
    set->domain = domain;
    set->count = count;
    for (size_t i = 0; i < count; i++) {
        set->each[i].set = set;
        set->each[i].work = (struct rfs_work){ .run = register_or_deregister, .done = work_done };
    }
    rfs_list_append(&domain->registrations.sets, &set->in_domain);
    return set;
}

static struct rfs_mr_set *get_user_set(struct rfs_domain *domain, struct rfs_user_mr *user_mr)
{
    struct rfs_mr_set *set;

    RFS_LIST_EACH (&user_mr->attachments, attachment, struct rfs_user_mr_attachment, in_user_mr) {
        set = container_of(attachment, struct rfs_mr_set, attachment);
        if (attachment->release == user_mr_ending && set->domain == domain)
            return set;
    }
    set = add_set(domain, rfs_user_mr_region_count(user_mr));
    if (!set)
        return NULL;
    set->user_mr = user_mr;
    set->attachment.release = user_mr_ending;
    rfs_list_append(&user_mr->attachments, &set->attachment.in_user_mr);
    return set;
}

static bool is_registered(const struct registration *registration)
{
    return registration->state == IDLE && registration->mr;
}

static void queue_ahead(struct rfs_mr_set *set, struct rfs_region region)
{
    struct registration *registration = &set->each[region.index];

    if (registration->state != IDLE || registration->mr || registration->refusal)
        return;
    registration->region = region;
    move_to(registration, AHEAD);
}

static void queue_slots_ahead(struct rfs_domain *domain, const void *address)
{
    const struct rfs_memory *memory = domain->verbs->provider.memory;
    struct rfs_registrations *all = &domain->registrations;
    size_t wanted = rfs_memory_wanted_bytes(memory, address);

    while (all->ahead_bytes < wanted) {
        struct rfs_region region = rfs_memory_region(memory, memory->base + all->ahead_bytes);

        queue_ahead(all->slots, region);
        all->ahead_bytes += region.size;
    }
}

/* Returns 0, -EINPROGRESS, -ETIMEDOUT if the device hangs, or -ENOMEM if it has refused. */
static int need(struct rfs_mr_set *set, struct rfs_region region)
{
    struct registration *registration = &set->each[region.index];

    assert(!set->ending);
    if (is_registered(registration))
        return 0;
    if (registration->state == IDLE && registration->refusal &&
        rfs_now_us() - registration->changed_us < REFUSAL_LASTS_US)
        return -ENOMEM;
    if (registration->state == IDLE || registration->state == AHEAD) {
        registration->region = region;
        move_to(registration, NEEDED);
    }
    return hangs(set->domain) ? -ETIMEDOUT : -EINPROGRESS;
}

/* Returns as `need` does. *out is NULL only if an allocation has failed. */
static int need_address(struct rfs_domain *domain, const void *address, struct registration **out)
{
    const struct rfs_memory *memory = domain->verbs->provider.memory;
    struct rfs_user_mr *user_mr = rfs_user_mr_find(memory, address, 1);
    struct rfs_mr_set *set = user_mr ? get_user_set(domain, user_mr) : domain->registrations.slots;
    struct rfs_region region =
        user_mr ? rfs_user_mr_region(user_mr, address) : rfs_memory_region(memory, address);
    int result;

    *out = set ? &set->each[region.index] : NULL;
    if (!set)
        return -ENOMEM;
    result = need(set, region);
    if (!user_mr)
        queue_slots_ahead(domain, address);
    else if (region.index + 1 < set->count)
        queue_ahead(set, rfs_user_mr_region(user_mr, region.base + RFS_USER_MR_STRIDE));
    start_work(domain);
    return result;
}

int rfs_domain_local_key(struct rfs_domain *domain, const void *address, uint32_t *key)
{
    struct registration *registration;
    int result = need_address(domain, address, &registration);

    if (result == 0)
        *key = registration->mr->lkey;
    return result;
}

static bool is_in_use(const struct rfs_domain *domain)
{
    return !domain->removed && !rfs_list_empty(&domain->endpoints);
}

int rfs_verbs_register(struct rfs_verbs *verbs, const void *address, struct rfs_error *error)
{
    bool pending = false;
    int refusal = 0;

    RFS_LIST_EACH (&verbs->domains, domain, struct rfs_domain, in_verbs) {
        struct registration *registration;
        int result = is_in_use(domain) ? need_address(domain, address, &registration) : 0;

        if (result == -ENOMEM)
            refusal = registration ? explain_refusal(registration, error) : rfs_fail_memory(error);
        pending |= result == -EINPROGRESS;
    }
    return pending ? -EINPROGRESS : refusal;
}

/* A device without a link gives its keys too, for a link that is about to recover. */
void rfs_verbs_add_keys(struct rfs_verbs *verbs, const void *address, struct rfs_keys *keys)
{
    size_t index = rfs_memory_region(verbs->provider.memory, address).index;

    RFS_LIST_EACH (&verbs->domains, domain, struct rfs_domain, in_verbs) {
        const struct registration *registration =
            domain->removed ? NULL : &domain->registrations.slots->each[index];

        if (registration && is_registered(registration) && keys->count < RFS_MAX_KEYS)
            keys->each[keys->count++] = (struct rfs_key){ domain->number, registration->mr->rkey };
    }
}

void rfs_verbs_await_registration(struct rfs_verbs *verbs, struct rfs_registration_waiter *waiter)
{
    assert(!rfs_list_linked(&waiter->in_verbs));
    rfs_list_append(&verbs->registrar.waiters, &waiter->in_verbs);
    rfs_timer_advance(verbs->provider.loop, &verbs->registrar.wake, rfs_now_us() + LOOK_AGAIN_US);
}

static void wake_waiters(struct rfs_timer *timer)
{
    struct rfs_registration_waiter *waiter;
    struct rfs_list waiters;

    rfs_list_take_all(&waiters, &container_of(timer, struct rfs_registrar, wake)->waiters);
    while ((waiter = RFS_LIST_POP(&waiters, struct rfs_registration_waiter, in_verbs)))
        waiter->ask_again(waiter);
}

void rfs_registrations_init(struct rfs_registrations *registrations)
{
    rfs_list_init(&registrations->sets);
    rfs_list_init(&registrations->needed);
    rfs_list_init(&registrations->ahead);
    rfs_list_init(&registrations->running);
}

int rfs_domain_start_registering(struct rfs_domain *domain)
{
    const struct rfs_memory *memory = domain->verbs->provider.memory;
    struct rfs_mr_set *slots = add_set(domain, rfs_memory_region_count(memory));

    if (!slots)
        return -ENOMEM;
    slots->of_slots = true;
    domain->registrations.slots = slots;
    if (!domain->verbs->settings.serving)
        queue_ahead(slots, rfs_memory_region(memory, memory->scratch));
    queue_slots_ahead(domain, memory->base);
    start_work(domain);
    return 0;
}

bool rfs_domain_deregister_all(struct rfs_domain *domain)
{
    assert(domain->removed && rfs_list_empty(&domain->endpoints));
    domain->registrations.slots = NULL;
    RFS_LIST_EACH (&domain->registrations.sets, set, struct rfs_mr_set, in_domain)
        end_set(set);
    return rfs_list_empty(&domain->registrations.sets);
}

int rfs_registrar_start(struct rfs_verbs *verbs)
{
    rfs_list_init(&verbs->registrar.waiters);
    verbs->registrar.wake.fire = wake_waiters;
    return rfs_workqueue_create(verbs->provider.loop, "verbs-register", UINT_MAX,
                                &verbs->registrar.workqueue);
}

void rfs_registrar_stop(struct rfs_verbs *verbs)
{
    if (!verbs->registrar.workqueue)
        return;
    RFS_LIST_EACH (&verbs->domains, domain, struct rfs_domain, in_verbs) {
        domain->removed = true;
        rfs_domain_deregister_all(domain);
    }
    wake_waiters(&verbs->registrar.wake);
    rfs_workqueue_destroy(verbs->registrar.workqueue);
    verbs->registrar.workqueue = NULL;
    rfs_timer_stop(&verbs->registrar.wake);
}
