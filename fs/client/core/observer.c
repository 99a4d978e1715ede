#include "fs/client/core/observer.h"

#include "fs/client/core/context.h"

void rfs_observer_attach(struct rfs_observer *observer, struct rfs_client *client,
                         const struct rfs_observer_ops *ops)
{
    assert(!rfs_list_linked(&observer->in_client));
    observer->ops = ops;
    rfs_list_append(&client->observers, &observer->in_client);
}

void rfs_observer_detach(struct rfs_observer *observer)
{
    rfs_list_remove(&observer->in_client);
}
