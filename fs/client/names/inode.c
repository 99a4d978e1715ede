#include "fs/client/names/inode.h"

#include <string.h>

/* A relay's inode has the first bytes of the store's inode, those of its identity, and a tag. */
enum { PART_SIZE = 6, STORE_AT = PART_SIZE, TAG_AT = 2 * PART_SIZE };

static const uint8_t tag[] = { 'R', 'L', 'A', 'Y' };

static bool is_relayed(const struct rfs_hash *inode)
{
    return memcmp(inode->bytes + TAG_AT, tag, sizeof(tag)) == 0;
}

struct rfs_hash rfs_inode_on_store(const struct rfs_hash *store, const struct rfs_hash *inode)
{
    struct rfs_hash shown = *inode;

    if (!is_relayed(inode)) {
        memcpy(shown.bytes + STORE_AT, store->bytes, PART_SIZE);
        memcpy(shown.bytes + TAG_AT, tag, sizeof(tag));
    }
    return shown;
}

bool rfs_inode_identifies(const struct rfs_hash *inode)
{
    static const uint8_t none[PART_SIZE];

    return is_relayed(inode) ? memcmp(inode->bytes, none, PART_SIZE) != 0 : rfs_hash_known(inode);
}

bool rfs_inodes_differ_in_store(const struct rfs_hash *a, const struct rfs_hash *b)
{
    return is_relayed(a) && is_relayed(b) &&
           memcmp(a->bytes + STORE_AT, b->bytes + STORE_AT, PART_SIZE) != 0;
}
