/* Registering the caller's memory. */
#include "lib/library.h"

#include "common/units.h"
#include "transport/provider/user_mr.h"
#include "transport/provider/verbs/registration.h"

#include <errno.h>
#include <sys/mman.h>
#include <unistd.h>

struct registration {
    struct rfs_sync_call call;
    char *address;
    size_t length;
    struct rfs_user_mr *user_mr;
    bool pins;
    size_t done; /* bytes */
    struct rfs_registration_waiter waiter;
};

static struct registration *registration_of(struct rfs_sync_call *call)
{
    return container_of(call, struct registration, call);
}

/* Gives the range its pages, leaving their contents alone. */
static int populate(char *address, size_t length)
{
    size_t slack = (uintptr_t)address % (size_t)getpagesize();

    return madvise(address - slack, length + slack, MADV_POPULATE_WRITE);
}

/* A READ into a bad address would look like a fault in the link's path, so the address is
 * checked first. Kernels before Linux 5.14 cannot check it. */
static bool ends_are_writable(char *address, size_t length)
{
    return populate(NULL, 0) || !(populate(address, 1) || populate(address + length - 1, 1));
}

static void start_user_mr(struct rfs_sync_call *call)
{
    struct registration *registration = registration_of(call);
    struct rfs_network *network = rfs_client_network(call->client->core);
    int result = rfs_user_mr_start(&network->memory, registration->address, registration->length,
                                   &registration->user_mr, &call->error);

    registration->pins = rfs_client_may_use_verbs(call->client->core);
    if (result == 0 && registration->pins) {
        result = rfs_memory_check_lock_limit(&network->memory, network->ports.device_count,
                                             &call->error);
        if (result)
            rfs_user_mr_end(registration->user_mr, NULL, NULL);
    }
    if (result)
        rfs_error_prefix(&call->error, "cannot register %s",
                         rfs_size_text(registration->length).text);
    rfs_sync_call_finish(call, result);
}

/* The user MR is looked up again, since the caller's other threads have had time to end it. */
static void pin_region(struct rfs_sync_call *call)
{
    struct registration *registration = registration_of(call);
    struct rfs_network *network = rfs_client_network(call->client->core);
    const char *address = registration->address + registration->done;
    int result = rfs_user_mr_find(&network->memory, address, 1)
                     ? rfs_verbs_register(network->verbs, address, &call->error)
                     : 0;

    if (result == -EINPROGRESS)
        rfs_verbs_await_registration(network->verbs, &registration->waiter);
    else
        rfs_sync_call_finish(call, result);
}

static void pin_region_again(struct rfs_registration_waiter *waiter)
{
    pin_region(&container_of(waiter, struct registration, waiter)->call);
}

/* Pages are populated on the caller's thread, so that they follow its NUMA policy. A device
 * registers one region beyond the one that is asked for, so that one is populated too. */
static int pin(struct registration *registration)
{
    int result = 0;

    registration->call.start = pin_region;
    registration->waiter.ask_again = pin_region_again;
    for (; result == 0 && registration->done < registration->length;
         registration->done += RFS_USER_MR_STRIDE) {
        populate(registration->address + registration->done,
                 rfs_min(2 * RFS_USER_MR_STRIDE, registration->length - registration->done));
        result = rfs_sync_call_run(&registration->call);
    }
    return result;
}

int rdmafs_register(struct rdmafs_client *client, void *address, size_t length, unsigned flags)
{
    struct registration registration = { .call = { .start = start_user_mr, .client = client },
                                         .address = address,
                                         .length = length };
    int result;

    if (rfs_library_check_flags(flags, 0))
        return -EINVAL;
    if (length == 0 || length > UINTPTR_MAX - (uintptr_t)address)
        return rfs_library_refuse(EINVAL, "cannot register %zu bytes at %p", length, address);
    if (!ends_are_writable(address, length))
        return rfs_library_refuse(EFAULT, "the %s at %p is not memory that the processor can write",
                                  rfs_size_text(length).text, address);
    result = rfs_sync_call_run(&registration.call);
    if (result || !registration.pins)
        return result;
    result = pin(&registration);
    if (result)
        rdmafs_deregister(client, address);
    return result;
}

static void user_mr_ended(void *call)
{
    rfs_sync_call_finish(call, 0);
}

static void end_user_mr(struct rfs_sync_call *call)
{
    struct rfs_memory *memory = &rfs_client_network(call->client->core)->memory;
    struct rfs_user_mr *user_mr = rfs_user_mr_find(memory, call->subject, 1);
    int result = 0;

    if (!user_mr || user_mr->base != call->subject)
        result = rfs_fail(&call->error, RFS_REQUEST, ENOENT, "no registration starts at %p",
                          call->subject);
    else if (user_mr->users)
        result = rfs_fail(&call->error, RFS_REQUEST, EBUSY,
                          "%zu ranges in the memory at %p have not completed; reap them first",
                          user_mr->users, call->subject);
    if (result)
        rfs_sync_call_finish(call, result);
    else
        rfs_user_mr_end(user_mr, user_mr_ended, call);
}

int rdmafs_deregister(struct rdmafs_client *client, void *address)
{
    return rfs_sync_call_simple(client, end_user_mr, address);
}
