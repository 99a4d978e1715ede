/* Reads a JSON object one member at a time, since a whole tree takes many times its text's size.
 *
 * Bad text sets `failed`, and nothing more is read. So callers check once, at the end.
 */
#ifndef RFS_FS_MODEL_MEMBERS_H
#define RFS_FS_MODEL_MEMBERS_H

#include "common/basics.h"

#include <jansson.h>

/* It starts zeroed but for the first two fields. */
struct rfs_members {
    const uint8_t *text;
    size_t left;
    bool failed;
    bool at_first;
    const uint8_t *name; /* the current member's, as it is spelled between its quotes */
    size_t name_length;
};

/* Steps into the object that comes next: the whole text, or the current member's value. */
void rfs_members_enter(struct rfs_members *members);
/* Moves to the next member's value, or else out of the object and returns false. */
bool rfs_members_next(struct rfs_members *members);
bool rfs_members_at(const struct rfs_members *members, const char *name);

/* Takes the value, for the caller to release. NULL on failure, which a long one is unless it is a
 * string. */
json_t *rfs_members_decode(struct rfs_members *members);
/* Passes over the value. If that is an object, only each of its members has to be short. */
void rfs_members_skip(struct rfs_members *members);

#endif
