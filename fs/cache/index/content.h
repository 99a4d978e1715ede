/* The contents in memory: finding them, merging equal ones, and which blocks they have. */
#ifndef RFS_FS_CACHE_CONTENT_H
#define RFS_FS_CACHE_CONTENT_H

#include "fs/cache/state.h"

/* Adds a content with no names. NULL without memory. */
struct rfs_content *rfs_content_create(struct rfs_cache *cache, uint64_t id, uint64_t size);
/* Frees every content's memory, and leaves the disk alone. */
void rfs_content_destroy_all(struct rfs_cache *cache);

struct rfs_content *rfs_content_by_id(const struct rfs_cache *cache, uint64_t id);
struct rfs_content *rfs_content_by_digest(const struct rfs_cache *cache,
                                          const struct rfs_hash *digest, uint64_t size);
/* The content after this one, or the first for NULL. None may be added or emptied meanwhile. */
struct rfs_content *rfs_content_walk(const struct rfs_cache *cache,
                                     const struct rfs_content *content);

/* The entry's content, which learns the entry's names; NULL if there is none. The second makes
 * one if it can. Both may free other contents. */
struct rfs_content *rfs_content_find(struct rfs_cache_entry *entry);
struct rfs_content *rfs_content_obtain(struct rfs_cache_entry *entry);

void rfs_content_add_identity(struct rfs_content *content, const struct rfs_hash *identity);
void rfs_content_set_path(struct rfs_content *content, const char *path);
/* For a content without a digest. If another has this one, they merge: returns the survivor. */
struct rfs_content *rfs_content_set_digest(struct rfs_content *content,
                                           const struct rfs_hash *digest);

/* Blocks are about to be written under this key. Unless they come under the content's digest, it
 * loses that and its other identities, so that no other file gets them. */
void rfs_content_take_writer(struct rfs_content *content, const struct rfs_cache_key *key);

/* Removes its files and leaves a ghost. */
void rfs_content_empty(struct rfs_content *content);
/* The same, for one whose blocks turn out to come from different bytes; reports that. */
void rfs_content_distrust(struct rfs_content *content);

/* Puts it on the list that its state calls for. Call it after any change, which it also saves. */
void rfs_content_changed(struct rfs_content *content);

struct rfs_cache_files rfs_content_files(const struct rfs_content *content);
void rfs_content_set_allocated(struct rfs_content *content, uint64_t allocated);
void rfs_content_set_stored(struct rfs_content *content, uint64_t stored);

/* Starts loading the map, unless it is there. */
void rfs_content_want_map(struct rfs_content *content);
/* Takes the array. Other contents may lose theirs. */
void rfs_content_set_map(struct rfs_content *content, uint32_t *map);
/* Does nothing but note a loss while the map is not loaded. */
void rfs_content_set_present(struct rfs_content *content, uint64_t extent, uint32_t present);
void rfs_content_note_loss(struct rfs_content *content);

#endif
