/* Serves metrics to Prometheus over HTTP, at /metrics.
 *
 * Threads: the loop's thread only. It never waits for a client, and bounds how many there are and
 * how long each may stay.
 */
#ifndef RFS_COMMON_ADMIN_EXPORTER_H
#define RFS_COMMON_ADMIN_EXPORTER_H

#include "common/admin/metrics.h"
#include "common/error.h"
#include "common/event/loop.h"

struct rfs_exporter;

struct rfs_exporter_settings {
    const char *address; /* ADDR:PORT, or NULL for no exporter */
    /* A port that is in use is reported and then waited for, instead of being a failure. */
    bool waits_for_port;
    const char *prefix;
    const struct rfs_metric *table;
    json_t *(*stats)(void *context); /* a new object, or NULL without memory */
    void *context;
};

/* Whether the text has the form ADDR:PORT. NULL passes. */
int rfs_exporter_check_address(const char *address, struct rfs_error *error);

/* Resolves a host name, so it may block. Without an address it leaves *out alone. */
int rfs_exporter_create(struct rfs_loop *loop, const struct rfs_exporter_settings *settings,
                        struct rfs_exporter **out, struct rfs_error *error);
/* Frees the port. Does nothing to NULL. */
void rfs_exporter_destroy(struct rfs_exporter *exporter);

/* {"address", "listening"}, or null for NULL. */
json_t *rfs_exporter_stats(const struct rfs_exporter *exporter);

#endif
