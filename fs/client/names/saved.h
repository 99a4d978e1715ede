/* The names that were saved when models were warmed, which answer when no server can.
 *
 * They form one tree. A directory in it is complete if it was warmed, and otherwise has only the
 * entries on the way to something that was. fs/client/fill/offline.h fills the tree from the disk
 * cache.
 *
 * The tree is compared with all that servers say. An entry that they contradict gets a correction,
 * and is not served again until they confirm it. Corrections outlast the tree and the worker, but
 * not the mount.
 *
 * Threads: the loop's thread only.
 */
#ifndef RFS_FS_CLIENT_NAMES_SAVED_H
#define RFS_FS_CLIENT_NAMES_SAVED_H

#include "fs/client/core/observer.h"
#include "fs/client/names/node.h"

/* When a saved name counts as asked: before any answer from a server. */
#define RFS_SAVED_US 1

struct rfs_saved_name {
    struct rfs_attributes attributes;
    struct rfs_hash server;
    struct rfs_file_copy warmed; /* the copy that the cache got; a proven one may have followed */
    struct rfs_hash authority;   /* zero unless it is a model's directory */
    bool complete;

    /* The rest is private. */
    bool dropped;
    struct rfs_saved_name *parent;
    struct rfs_list children;
    struct rfs_list in_parent;
    struct rfs_table_entry by_path;
    uint64_t key;          /* of its correction; it differs for each version of the entry */
    uint64_t corrected_us; /* when a name in the directory last got a correction */
    const char *target;
    char name[];
};

struct rfs_saved_correction {
    struct rfs_table_entry entry;
    uint8_t flags;
};

struct rfs_saved_names {
    struct rfs_observer observer;
    /* Fills the tree anew if it is out of date. NULL without a disk cache. */
    void (*update)(struct rfs_client *client);
    struct rfs_saved_name *root;
    struct rfs_table by_path;
    struct rfs_table corrections;
};

void rfs_saved_init(struct rfs_client *client);
void rfs_saved_finish(struct rfs_client *client);

/* Empties the tree. */
void rfs_saved_clear(struct rfs_client *client);
/* Adds an entry, or the root for a NULL parent, in place of an earlier one. A directory keeps the
 * earlier entries unless it was swapped. `complete` says that all its entries will follow. NULL
 * without memory. */
struct rfs_saved_name *rfs_saved_add(struct rfs_client *client, struct rfs_saved_name *parent,
                                     const struct rfs_lookup_result *seen, bool complete);
/* Drops the directory's entries that the listing lacks, and makes it complete. */
void rfs_saved_complete(struct rfs_saved_name *directory, struct rfs_listing *listing);
/* Tells one state of a file from another. Stamps are kept on the disk. */
uint64_t rfs_saved_stamp(const char *name, const struct rfs_attributes *attributes);
/* Whether all of a model's files have one of the encoded stamps. The second drops the others. */
bool rfs_saved_is_within(const struct rfs_saved_name *directory, const struct rfs_decoder *stamps);
void rfs_saved_keep_within(struct rfs_saved_name *directory, const struct rfs_decoder *stamps);
/* Sets a correction, as from the event `saved_name_corrected`. */
void rfs_saved_correct(struct rfs_client *client, uint64_t key, uint8_t flags);

/* Gives the root its saved attributes, unless it has some. */
void rfs_saved_recall_root(struct rfs_client *client);
/* Whether the saved names answer for `name`, or for the directory itself if that is empty. */
bool rfs_saved_covers(const struct rfs_node *directory, const char *name);
/* Whether the directory is complete, and has no such name. */
bool rfs_saved_lacks(const struct rfs_node *directory, const char *name);
/* Gives the entry, if it may be served. */
bool rfs_saved_find(const struct rfs_node *directory, const char *name,
                    struct rfs_lookup_result *seen);
/* As rfs_node_adopt, for what the last gave. It also restores the directory's model, and retains a
 * symlink, so that a load which begins now stays on its revision when servers return. */
struct rfs_node *rfs_saved_adopt(struct rfs_node *directory, const struct rfs_lookup_result *seen);
/* Gets a listing, which may be partial. NULL if there is none, or `remembered` is as good. */
struct rfs_listing *rfs_saved_list(struct rfs_node *directory,
                                   const struct rfs_listing *remembered);
/* Whether something that the client remembers is a saved entry that has been contradicted. */
bool rfs_saved_is_outdated(const struct rfs_node *directory, const struct rfs_lookup_result *seen);

/* A server has this entry, or the servers that count have none of this name. */
void rfs_saved_note(struct rfs_node *directory, const struct rfs_lookup_result *seen);
void rfs_saved_note_absent(struct rfs_node *directory, const char *name);

/* The entry at a file's path, whatever its corrections; or NULL. It lasts until the next call. */
const struct rfs_saved_name *rfs_saved_at(const struct rfs_node *file);
/* Whether the file is that entry, and may be served as such. */
bool rfs_saved_describes(const struct rfs_node *file);
/* The digests have shown whether the file has that entry's bytes. */
void rfs_saved_note_content(const struct rfs_node *file, bool same);

#endif
