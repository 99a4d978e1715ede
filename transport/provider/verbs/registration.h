/* Registers the slots and the user MRs with the devices in use, a region at a time.
 *
 * Faulting pages in, registering and deregistering all take long, so other threads do them. The
 * slots are registered some way ahead of the highest that has been asked for. Nothing here blocks:
 * a region that is not ready is moved to the front, and its caller is told to ask again.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_TRANSPORT_PROVIDER_VERBS_REGISTRATION_H
#define RFS_TRANSPORT_PROVIDER_VERBS_REGISTRATION_H

#include "common/event/workqueue.h"
#include "transport/proto/wire.h"

struct rfs_domain;
struct rfs_mr_set;
struct rfs_verbs;

/* To stop waiting, take `in_verbs` off its list. */
struct rfs_registration_waiter {
    void (*ask_again)(struct rfs_registration_waiter *waiter);
    struct rfs_list in_verbs;
};

/* Sees that each device with a link has the region that holds `address`, in a slot or a user MR.
 * Returns -EINPROGRESS, without setting `error`, until then. Fails if a device refuses. A device
 * that hangs is left out. */
int rfs_verbs_register(struct rfs_verbs *verbs, const void *address, struct rfs_error *error);
/* Adds the key of each device that has registered the slot at `address`. */
void rfs_verbs_add_keys(struct rfs_verbs *verbs, const void *address, struct rfs_keys *keys);
/* Calls `ask_again` once, when rfs_verbs_register may answer differently. */
void rfs_verbs_await_registration(struct rfs_verbs *verbs, struct rfs_registration_waiter *waiter);

/* The rest is for the provider's own files. This is a part of struct rfs_verbs. */
struct rfs_registrar {
    struct rfs_workqueue *workqueue;
    struct rfs_list waiters;
    struct rfs_timer wake;
};

/* A part of struct rfs_domain. */
struct rfs_registrations {
    struct rfs_list sets; /* one for the slots, and one for each user MR */
    struct rfs_mr_set *slots;
    size_t ahead_bytes;     /* the slots up to here have been queued */
    struct rfs_list needed; /* regions that someone waits for */
    struct rfs_list ahead;
    struct rfs_list running; /* oldest first */
    unsigned running_count;
    bool hang_reported;
};

int rfs_registrar_start(struct rfs_verbs *verbs);
/* Turns the loop until everything is deregistered. Safe if it has not been started. */
void rfs_registrar_stop(struct rfs_verbs *verbs);

void rfs_registrations_init(struct rfs_registrations *registrations);
/* Begins with what a first READ needs. The device must be open. */
int rfs_domain_start_registering(struct rfs_domain *domain);
/* Sets *key to the local key for `address`. Returns -EINPROGRESS while its region is being
 * registered, and fails if the device has refused it or hangs. */
int rfs_domain_local_key(struct rfs_domain *domain, const void *address, uint32_t *key);
/* For a domain that is `removed`. Returns whether nothing is registered any more; if not, the
 * domain's `retire` timer fires when that is so. */
bool rfs_domain_deregister_all(struct rfs_domain *domain);

#endif
