/* What the schedules with many servers share. Each call runs the world until it has succeeded. */
#ifndef RFS_TESTS_SIMULATION_CLIENT_FLEET_H
#define RFS_TESTS_SIMULATION_CLIENT_FLEET_H

#include "tests/simulation/client/world.h"

/* Makes the relays' store, with the files NAME_0 and NAME_1, and that many relays of it. */
struct server *fleet_create_servers(size_t count);
/* The servers before `first` stay down. */
void fleet_start_client(size_t first);
/* In a directory of the relays' store. */
struct copy *fleet_put_file(struct copy *directory, enum name name, uint64_t extents);
struct server *fleet_server_with(const struct rfs_hash *identity);

struct rfs_node *fleet_look_up(struct rfs_node *directory, enum name name);
struct rfs_file *fleet_open_in(struct rfs_node *directory, enum name name);

#endif
