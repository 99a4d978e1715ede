/* Paths in a store, and the rules about them. These compare only spellings, and suit any thread.
 *
 * A clean path is "/", or "/a/b" with no empty component, "." or "..". Each `out` has PATH_MAX
 * bytes.
 */
#ifndef RFS_CSI_PATH_H
#define RFS_CSI_PATH_H

#include "common/basics.h"

#include <jansson.h>

/* Takes `text` from the root, whether or not it begins with a slash. Returns false if it has a
 * "..", or is too long. */
bool rfs_csi_path_clean(const char *text, char *out);

/* Where a clean path leads if its first `link_length` bytes name a symlink to `target`. Returns
 * false for a target that is absolute, leaves the root, or has a ".." after a name. */
bool rfs_csi_path_follow(const char *path, size_t link_length, const char *target, char *out);

/* Whether a clean path is at or below one in the array `allowed`, or in a revision of such. */
bool rfs_csi_path_is_allowed(const json_t *allowed, const char *path);

#endif
