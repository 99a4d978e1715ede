/* The servers on this machine that export a destination, and so should prepare its revisions. */
#ifndef RFS_TOOLS_CTL_PUBLISH_SERVERS_H
#define RFS_TOOLS_CTL_PUBLISH_SERVERS_H

#include "tools/ctl/core/ctl.h"
#include "tools/ctl/publish/destination.h"

struct rfs_local_servers {
    json_t *sockets;   /* of those that export the destination */
    bool any_runs;     /* whether it exports the destination or not */
    bool holds_export; /* the destination is an export's directory, or above one */
};

/* Asks the server that the user named, which must answer, or else all that can be found. Free
 * the result, whether it fails or not. */
int rfs_local_servers_find(struct rfs_local_servers *servers, const struct rfs_ctl *ctl,
                           const struct rfs_destination *destination, struct rfs_error *error);
void rfs_local_servers_free(struct rfs_local_servers *servers);

/* Has each server compute the digest of the file at an absolute path. Fails if that is not
 * `digest`, unless that is NULL. */
int rfs_local_servers_prepare_file(const struct rfs_local_servers *servers, const char *path,
                                   const char *digest, struct rfs_error *error);
/* Has each server compute the digests of the revision that has the content of `tree`. */
int rfs_local_servers_prepare(const struct rfs_local_servers *servers,
                              const struct rfs_destination *destination,
                              const struct rfs_tree *tree, struct rfs_error *error);
/* Returns whether there is a server to prepare. If not, it logs why, and what follows from it. */
bool rfs_local_servers_explain(const struct rfs_local_servers *servers,
                               const struct rfs_destination *destination);

#endif
