/* The DEST of publish, rollback and revisions: the link NAME, and .revisions/NAME beside it.
 *
 * docs/publishing.md describes the files. Whatever changes them needs the lock, and has reached the
 * disk when it returns. A crash leaves only what the next holder of the lock removes.
 */
#ifndef RFS_TOOLS_CTL_PUBLISH_DESTINATION_H
#define RFS_TOOLS_CTL_PUBLISH_DESTINATION_H

#include "common/reserved.h"
#include "tools/ctl/publish/tree.h"

struct rfs_path {
    char text[PATH_MAX];
};

struct rfs_destination {
    const char *given; /* as the user spelt it */
    char name[NAME_MAX + 1];
    struct rfs_path parent;       /* these three are absolute */
    struct rfs_path link;         /* PARENT/NAME */
    struct rfs_path folder;       /* PARENT/.revisions/NAME */
    bool is_directory;            /* an ordinary one is where the link belongs */
    struct rfs_hash_text current; /* where the link leads; empty without a link */
    int lock_fd;
};

/* Changes nothing. Fails unless `path` is absent, a directory, or a link that publish made. */
int rfs_destination_open(struct rfs_destination *destination, const char *path,
                         struct rfs_error *error);
/* Makes the folder, waits for the lock, looks at the link again, and removes leftovers. */
int rfs_destination_lock(struct rfs_destination *destination, struct rfs_error *error);
/* Suits a destination that failed to open too. */
void rfs_destination_close(struct rfs_destination *destination);

/* The path of a revision, or of another name in the folder. */
struct rfs_path rfs_destination_path(const struct rfs_destination *destination, const char *name);
bool rfs_destination_has(const struct rfs_destination *destination, const char *id);
/* The IDs of the revisions that are there, as a sorted array; NULL with `error` set. */
json_t *rfs_destination_list(const struct rfs_destination *destination, struct rfs_error *error);

/* NAME.json in the folder. Loading gives -ENOENT if there is none, and fails for an unknown
 * format. Saving adds the format, and replaces the file in one step. */
int rfs_destination_load(const struct rfs_destination *destination, const char *name, json_t **out,
                         struct rfs_error *error);
int rfs_destination_save(const struct rfs_destination *destination, const char *name, json_t *value,
                         struct rfs_error *error);

/* Makes the link lead to a revision, in one step. An ordinary directory in its place is removed. */
int rfs_destination_turn(struct rfs_destination *destination, const char *id,
                         struct rfs_error *error);
/* Makes the ordinary directory the revision `id`, and puts the link in its place, in one step. */
int rfs_destination_move_in(struct rfs_destination *destination, const char *id,
                            struct rfs_error *error);
/* Takes a revision away in one step, and then frees its space. */
int rfs_destination_remove(const struct rfs_destination *destination, const char *id,
                           struct rfs_error *error);

/* fsync of a file or a directory. */
int rfs_flush_path(const char *path, struct rfs_error *error);

#endif
