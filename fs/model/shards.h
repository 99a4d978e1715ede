/* Says which file of a sharded model a loader takes next. `next` has NAME_MAX + 1 bytes. */
#ifndef RFS_FS_MODEL_SHARDS_H
#define RFS_FS_MODEL_SHARDS_H

#include "common/basics.h"

#include <limits.h>

#define RFS_SHARD_INDEX "model.safetensors.index.json"

/* By a name such as model-00001-of-00004.gguf. Returns 0, -ENOENT after the last shard, or
 * -ENOTSUP for a name of another kind. If it `wraps`, number 0 follows the last: some models start
 * there. */
int rfs_shard_after_name(const char *name, bool wraps, char *next);

/* By the whole, untrusted text of an index: the first of its files that sorts after `name`,
 * or else, if it `wraps`, the first of all. Returns 0, -ENOENT if there is none or `name` is not
 * among them, or -EBADMSG. */
int rfs_shard_after_in_index(const uint8_t *text, size_t length, const char *name, bool wraps,
                             char *next);

#endif
