/* Lists the directories of an export with a client of the doctor's own, which finds the replicas
 * that lag just as a mount does (fs/client/lag/lag.h).
 *
 * It opens no file, since that would have the servers read every model to compute digests. It goes
 * breadth first, leaves hidden directories out, and follows only the links of published models.
 */
#ifndef RFS_TOOLS_CTL_DOCTOR_INVENTORY_H
#define RFS_TOOLS_CTL_DOCTOR_INVENTORY_H

#include "fs/client/core/settings.h"
#include "tools/ctl/doctor/probe.h"

#define RFS_INVENTORY_MOST_DIRECTORIES 2000

struct rfs_inventory {
    json_t *stats;        /* the client's at the end, for the caller to free */
    unsigned directories; /* that were listed */
    bool cut_short;       /* by the time, or by the limit of directories */
    bool has_gaps;        /* some replica did not list some directory */
};

/* Connecting and listing may each take the settings' timeout. Only the servers are taken from
 * `replicas`. */
int rfs_inventory_take(const struct rfs_client_settings *replicas,
                       const struct rfs_probe_settings *settings, struct rfs_inventory *inventory,
                       struct rfs_error *error);

#endif
