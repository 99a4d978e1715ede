/* The part of `rdmafsctl status` that says who uses a server. */
#ifndef RFS_TOOLS_CTL_STATUS_SERVER_H
#define RFS_TOOLS_CTL_STATUS_SERVER_H

#include <jansson.h>

/* The lines about the busy models and hosts, the keys and a drain, from a server's stats. */
void rfs_status_print_users(const json_t *stats);
/* What each relay has saved its origin, and how it reads from there. */
void rfs_status_print_relays(const json_t *stats);

#endif
