/* A session of the doctor's own with one server, and READs on rails of its choice.
 *
 * Each call turns a private loop until it has its answer, or for at most the timeout a step.
 */
#ifndef RFS_TOOLS_CTL_DOCTOR_PROBE_H
#define RFS_TOOLS_CTL_DOCTOR_PROBE_H

#include "transport/client/network.h"
#include "transport/client/rail_search.h"

struct rfs_probe_settings {
    const char *export_path; /* empty for the server's first */
    const char *key_file;    /* these three may be NULL */
    const char *devices;
    const char *rails;
    enum rfs_transport transport;
    uint64_t tos;
    uint64_t timeout_us;
    bool follows_symlinks;
};

struct rfs_probe {
    struct rfs_network network;
    struct rfs_session session;
    struct rfs_rail_search search;
    uint64_t timeout_us;
    bool started;
    bool settled; /* the session has come up, or failed to */
    uint16_t next_slot;
    uint32_t extent_length; /* of the first extent of the file that is open */
    uint8_t reply[RFS_LONGEST_REPLY];
};

/* How far a rail got. */
struct rfs_rail_trial {
    enum {
        RFS_TRIAL_CONNECT,
        RFS_TRIAL_LEASE,
        RFS_TRIAL_SMALL_READ,
        RFS_TRIAL_LARGE_READ,
        RFS_TRIAL_CHECKSUM,
        RFS_TRIAL_PASSED
    } step;
    uint64_t small_us;
    uint64_t large_us;
};

/* The probe starts zeroed. Stop it whatever the result. */
int rfs_probe_start(struct rfs_probe *probe, const struct rfs_probe_settings *settings,
                    const union rfs_address *address, struct rfs_error *error);
void rfs_probe_stop(struct rfs_probe *probe);

/* Looks through the export for a file that is large enough, and opens it. -ENODATA if all that it
 * sees are empty. `path` has PATH_MAX bytes. */
int rfs_probe_open_a_file(struct rfs_probe *probe, char *path, struct rfs_error *error);

/* Pairs the ports as a mount does in its first round, into `search`. There must be verbs here. */
void rfs_probe_find_rails(struct rfs_probe *probe);

/* Connects a link and, if a file is open, READs less than a packet and then its first extent. */
int rfs_probe_try_rail(struct rfs_probe *probe, struct rfs_provider *provider,
                       const struct rfs_rail *rail, struct rfs_rail_trial *trial,
                       struct rfs_error *error);

/* For probe_file.c. The reply lasts until the next request. */
#define RFS_PROBE_HANDLE 1
int rfs_probe_ask(struct rfs_probe *probe, enum rfs_message type, const struct rfs_encoder *body,
                  struct rfs_decoder *reply, struct rfs_error *error);

#endif
