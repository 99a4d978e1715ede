/* Manifests: what was warmed. There is one for each path that was named, with the files that were
 * reached from it. A manifest pins the contents of its pinned files, whatever other manifests do.
 *
 * Threads:  the loop's thread only. No call blocks.
 * Lifetime: the set owns the manifests that were added to it. Contents may be freed at any time.
 */
#ifndef RFS_FS_CACHE_MANIFEST_MANIFEST_H
#define RFS_FS_CACHE_MANIFEST_MANIFEST_H

#include "fs/cache/index/content.h"

/* The most that all manifests together may take on the disk. */
#define RFS_MANIFESTS_LIMIT (128 * RFS_MIB)
/* The most of a manifest's names that one record has. */
#define RFS_MANIFEST_NAMES_PART (32 * RFS_KIB)

struct rfs_manifest_file {
    struct rfs_manifest *manifest;
    struct rfs_list in_manifest;
    struct rfs_content_link link;       /* has the pin; an empty file has no content */
    struct rfs_cache_key key;           /* finds the content again; it has no path */
    struct rfs_table_entry by_identity; /* unless the file is empty */
    bool chosen;                        /* manage.c's */
    char name[];                        /* what follows the manifest's path: "" or "/..." */
};

struct rfs_manifest {
    struct rfs_list in_set;
    struct rfs_table_entry by_path;
    struct rfs_list files;
    uint8_t *names; /* what the client needs to find the files without a server */
    size_t names_size;
    uint64_t bytes;     /* that its records take */
    bool replaced;      /* its path has been warmed again, so it lasts only while it is pinned */
    bool chosen;        /* manage.c's */
    bool stays;         /* private */
    const char *target; /* where `path` led */
    char path[];
};

struct rfs_manifests {
    struct rfs_cache_index *index;
    struct rfs_list all; /* the oldest first */
    struct rfs_table by_path;
    struct rfs_table by_identity; /* of files */
    uint64_t bytes;
    uint64_t generation; /* goes up whenever the names in the set change */
};

void rfs_manifests_init(struct rfs_manifests *set, struct rfs_cache_index *index);
/* Call it after the index is destroyed, so that no content loses a pin. */
void rfs_manifests_destroy(struct rfs_manifests *set);

/* These two give NULL without memory. The file is added before the manifest joins a set. */
struct rfs_manifest *rfs_manifest_create(const char *path, const char *target);
struct rfs_manifest_file *rfs_manifest_add_file(struct rfs_manifest *manifest, const char *name,
                                                const struct rfs_cache_key *key);
/* Appends to its names, before it joins a set. False without memory. */
bool rfs_manifest_add_names(struct rfs_manifest *manifest, const uint8_t *names, size_t size);
/* For a list, by `in_set`, of manifests that are in no set. */
void rfs_manifest_destroy_all(struct rfs_list *manifests);

/* The most bytes that the record of a manifest or a file takes, with these paths or this name. */
uint64_t rfs_manifest_record_size(size_t text_length);

/* Takes the manifests off their list. Each replaces the earlier ones of its path. If it is pinned
 * they lose their pins. If it is not they keep them, and it is dropped when a pinned one has the
 * same files, which then gets its names.
 * Returns -ENOSPC, drops them all and changes nothing, if pinned manifests leave them no room. */
int rfs_manifests_add(struct rfs_manifests *set, struct rfs_list *added);
/* Drops those without a pin that are replaced or have nothing cached. Returns whether it did. */
bool rfs_manifests_prune(struct rfs_manifests *set);

#endif
