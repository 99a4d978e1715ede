/* What the files of the verbs provider share: the event channel and the devices in use. */
#ifndef RFS_TRANSPORT_PROVIDER_VERBS_DEVICE_H
#define RFS_TRANSPORT_PROVIDER_VERBS_DEVICE_H

#include "transport/provider/verbs/verbs.h"

#include <rdma/rdma_cma.h>

struct rfs_verbs {
    struct rfs_provider provider;
    bool serving;
    struct rdma_event_channel *channel;
    struct rfs_watch channel_watch;
    struct rfs_list domains;
    uint32_t last_domain_number;
};

/* A connection manager event, copied so that it is acknowledged before anything is destroyed. */
struct rfs_cm_event {
    enum rdma_cm_event_type type;
    int status;
    struct rdma_cm_id *id;
    /* READs at a time that the requester wants us to take. iWARP reports that in the other field
     * than InfiniBand and RoCE do; the one that is not meant is 0. */
    uint8_t responder_resources;
    struct rfs_ticket private_data; /* padded with zeros */
};

/* The context of every rdma_cm_id, and the user of a domain. */
struct rfs_endpoint {
    void (*handle)(struct rfs_endpoint *endpoint, const struct rfs_cm_event *event);
    /* The endpoint's port, queue pair or device has failed. The callback may remove this
     * endpoint from the domain, but no other. */
    void (*fail)(struct rfs_endpoint *endpoint, const struct rfs_error *cause);
    struct rdma_cm_id *id;
    struct rfs_domain *domain;
    struct rfs_list in_domain;
};

/* One device's protection domain and registrations. It outlives its links, so that recovery does
 * not register again, and goes when the device is removed. */
struct rfs_domain {
    struct rfs_verbs *verbs;
    struct rfs_list in_verbs;
    uint32_t number;
    struct ibv_pd *protection;
    struct ibv_device_attr limits;
    /* Bound to the device: keeps librdmacm from closing it under us, and hears of its removal. */
    struct rfs_endpoint anchor;
    struct rfs_watch async_watch;
    struct rfs_list endpoints;
    struct rfs_list user_mrs; /* its registrations of user MRs */
    unsigned batches;         /* in progress on other threads; they keep the domain alive */
    bool removed;
    struct rfs_timer retire;
    struct ibv_mr *regions[];
};

extern const struct rfs_provider_operations rfs_verbs_operations;

/* Gives the endpoint an id on our channel, with the traffic class set. */
int rfs_endpoint_open(struct rfs_endpoint *endpoint, struct rfs_verbs *verbs,
                      struct rfs_error *error);
/* Joins the domain of the device that the id is bound to. */
int rfs_endpoint_join(struct rfs_endpoint *endpoint, struct rfs_verbs *verbs,
                      struct rfs_error *error);
/* `queue` may be the NULL of a failed ibv_create_cq, with errno still set. */
int rfs_endpoint_create_queue_pair(struct rfs_endpoint *endpoint, struct ibv_cq *queue,
                                   uint32_t depth, struct rfs_error *error);
/* Destroys the id, whose queue pair must be gone, and leaves the domain. */
void rfs_endpoint_close(struct rfs_endpoint *endpoint);

const char *rfs_domain_device_name(const struct rfs_domain *domain);

/* registration.c. The registration that covers `address`, in a slot or a user MR, made now if need
 * be; NULL after reporting a failure. */
struct ibv_mr *rfs_domain_register(struct rfs_domain *domain, const void *address);
void rfs_domain_deregister_all(struct rfs_domain *domain);
/* Makes librdmacm close the devices that are gone: the kernel waits for that. */
void rfs_verbs_forget_removed_devices(void);

#endif
