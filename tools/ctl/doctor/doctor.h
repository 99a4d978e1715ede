/* rdmafsctl doctor: what its checks share. Findings are printed as they are made. */
#ifndef RFS_TOOLS_CTL_DOCTOR_DOCTOR_H
#define RFS_TOOLS_CTL_DOCTOR_DOCTOR_H

#include "fs/client/core/settings.h"
#include "tools/ctl/core/ctl.h"
#include "tools/ctl/doctor/probe.h"
#include "transport/provider/verbs/inspect.h"
#include "transport/provider/verbs/sysfs.h"

/* A note is no fault, a warning costs speed or safety, and a problem is something broken. */
enum rfs_level { RFS_OK, RFS_NOTE, RFS_WARNING, RFS_PROBLEM, RFS_LEVEL_COUNT };

struct rfs_doctor {
    bool json;
    const char *key_file; /* these four are the options; the first three may be NULL */
    const char *devices;
    const char *rails;
    uint64_t timeout_us;

    const json_t *servers; /* from the stats of the mount that is being examined, or NULL */
    size_t address_count;  /* of the servers of one export so far */
    size_t tried_count;    /* how many of them were tried */
    json_t *findings;
    json_t *loads;
    char subject[PATH_MAX];
    size_t device_count; /* of this machine's RDMA devices that are fit for use */
    bool on_ucx;         /* the one daemon that is examined uses UCX */
    unsigned counts[RFS_LEVEL_COUNT];
};

#define RFS_FIX_MEMLOCK                                                                            \
    "run 'ulimit -l unlimited', or set LimitMEMLOCK=infinity in the unit, or give the "            \
    "container the IPC_LOCK capability"

/* findings.c. Names what the next findings are about. */
void rfs_doctor_begin(struct rfs_doctor *doctor, const char *format, ...) RFS_PRINTF(2, 3);
void rfs_doctor_find(struct rfs_doctor *doctor, enum rfs_level level, const char *check,
                     const char *format, ...) RFS_PRINTF(4, 5);
/* Adds a fix to the last finding. Every finding that is not RFS_OK gets one. */
void rfs_doctor_fix(struct rfs_doctor *doctor, const char *format, ...) RFS_PRINTF(2, 3);

/* The level of a finding that TCP is in use. A machine without RDMA devices has had its warning
 * already. */
static inline enum rfs_level rfs_doctor_level_of_tcp(const struct rfs_doctor *doctor)
{
    return doctor->device_count ? RFS_WARNING : RFS_NOTE;
}

/* rdma.c. Returns how many devices are fit for use. */
size_t rfs_doctor_check_rdma(struct rfs_doctor *doctor, const char *devices);
/* `usable` is NULL if no connection can be made. An unusable port is reported at `severity`. */
void rfs_doctor_judge_port(struct rfs_doctor *doctor, const struct rfs_port_facts *port,
                           const struct rfs_ports *usable, enum rfs_level severity);

/* For a device whose file is in /dev/infiniband. Returns whether it lacks a provider, and so is
 * not among `ports`. */
bool rfs_doctor_judge_provider(struct rfs_doctor *doctor, const struct rfs_sysfs_device *device,
                               const struct rfs_port_facts *ports, size_t port_count);

/* arp.c. `root` is /proc/sys/net/ipv4/conf, or a tree like it. */
void rfs_doctor_check_arp(struct rfs_doctor *doctor, const char *root,
                          const struct rfs_ports *ports);

/* host.c. What a mount or server would meet if it were started from here. */
void rfs_doctor_check_host(struct rfs_doctor *doctor);
/* `kernel` is a release, as from uname. */
void rfs_doctor_judge_passthrough(struct rfs_doctor *doctor, const char *kernel, bool has_right);
/* `io` is from rfs_ring_stats. */
void rfs_doctor_check_io(struct rfs_doctor *doctor, const json_t *io);
/* Returns whether the key can be used; if not, that is a finding at `level`. */
bool rfs_doctor_check_key_file(struct rfs_doctor *doctor, const char *path, enum rfs_level level);

/* servers.c. Tries every address of the name, and every rail of each. Beyond the first
 * RFS_SERVERS_SHOWN of an export, it tries only as many more that the mount finds down. Returns how
 * many addresses gave a session or were left out. */
size_t rfs_doctor_check_server(struct rfs_doctor *doctor, const struct rfs_server_name *name,
                               const struct rfs_probe_settings *settings);
/* The same for all of `servers`. Adds those that gave a session to `reached`. */
size_t rfs_doctor_check_servers(struct rfs_doctor *doctor,
                                const struct rfs_client_settings *servers,
                                const struct rfs_probe_settings *settings,
                                struct rfs_client_settings *reached);
/* Reports the ports that a finished search has left without a rail; at `level` if all are. */
void rfs_doctor_judge_rails(struct rfs_doctor *doctor, const struct rfs_rail_search *search,
                            enum rfs_level level);

/* replicas.c. Compares the models of servers. `snapshot` is that of their mount, whose own findings
 * are added, or NULL. */
void rfs_doctor_check_replicas(struct rfs_doctor *doctor,
                               const struct rfs_client_settings *replicas,
                               const struct rfs_probe_settings *settings, const json_t *snapshot);
/* Reports only what the mount has found, for when the doctor cannot reach two of its servers. */
void rfs_doctor_relay_lag(struct rfs_doctor *doctor, const json_t *snapshot,
                          const char *export_path);

/* daemon.c. A running mount or server, from rfs_ctl_snapshot, and its servers or itself. */
void rfs_doctor_check_daemon(struct rfs_doctor *doctor, const json_t *snapshot);

/* loads.c */
void rfs_doctor_explain_loads(struct rfs_doctor *doctor, const json_t *snapshot);

#endif
