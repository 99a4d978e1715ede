/* Open files, one for each version, shared by all sessions. A backend embeds one in its own record
 * of the file.
 *
 * Threads:  the loop's thread only.
 * Lifetime: counted. Whoever gets one puts it back.
 */
#ifndef RFS_SERVER_BACKEND_VERSION_H
#define RFS_SERVER_BACKEND_VERSION_H

#include "common/list.h"
#include "common/table.h"
#include "server/backend/backend.h"
#include "server/backend/label.h"

enum rfs_verdict {
    RFS_UNCHANGED,
    RFS_UNSURE, /* ctime has moved, and there is no telling why */
    RFS_CHANGED,
};

struct rfs_versions {
    /* The version's digest has become known, or is no longer awaited. */
    void (*digest_settled)(struct rfs_version *version);
    /* The file was, or may have been, changed in place. */
    void (*invalidated)(struct rfs_version *version);
    struct rfs_table open;
};

struct rfs_version {
    /* The backend sets these. */
    const struct rfs_backend *backend;
    struct rfs_export *export;
    struct rfs_fill_group *group;
    char *name;                       /* for messages */
    struct rfs_attributes attributes; /* as it was opened */
    struct rfs_hash digest;           /* zero while it is not known */
    /* A relay's: the identity of the store that has the file, and the version there. */
    struct rfs_hash provenance[2];
    bool awaits_digest; /* only briefly; its opens are answered afterwards */

    struct rfs_versions *versions;
    struct rfs_table_entry entry;
    unsigned references;
    enum rfs_verdict verdict; /* once it is not RFS_UNCHANGED, nothing more is read */
    size_t fills;             /* under way; the arena counts them */
    struct rfs_label model;   /* as its first client reached it */
    struct rfs_list opens;    /* struct rfs_open, of every session */
};

/* Lets others find a new version, and gives the caller the first reference. */
void rfs_version_add(struct rfs_versions *versions, struct rfs_version *version);
/* Gets an open version; NULL if there is none. */
struct rfs_version *rfs_version_find(struct rfs_versions *versions, const struct rfs_hash *id);
struct rfs_version *rfs_version_get(struct rfs_version *version);
void rfs_version_put(struct rfs_version *version);

/* Only the first verdict that is not RFS_UNCHANGED counts. */
void rfs_version_judge(struct rfs_version *version, enum rfs_verdict verdict);
/* ESTALE for a file that was changed in place; EREMCHG where that is not sure, which tells a
 * client to open it again and compare. */
int rfs_version_fail_stale(const struct rfs_version *version, struct rfs_error *error);

#endif
