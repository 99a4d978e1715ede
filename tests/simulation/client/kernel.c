/* The kernel's cache of names. A node's pages are in its history, and go with the node. */
#include "tests/simulation/client/world.h"

enum { MAX_DENTRIES = 256 };

static struct dentry {
    struct rfs_node *node;
    enum name name;
    uint64_t expires_us;
} dentries[MAX_DENTRIES];
static size_t count;

static struct dentry *find(const struct rfs_node *parent, enum name name)
{
    for (size_t i = 0; i < count; i++) {
        if (dentries[i].name == name && dentries[i].node->parent == parent)
            return &dentries[i];
    }
    return NULL;
}

static void drop(struct dentry *dentry)
{
    rfs_node_put(dentry->node, 1);
    *dentry = dentries[--count];
}

struct rfs_node *kernel_find(const struct rfs_node *parent, enum name name, bool fresh)
{
    const struct dentry *dentry = find(parent, name);

    return dentry && (!fresh || world.now_us < dentry->expires_us) ? dentry->node : NULL;
}

void kernel_enter(const struct rfs_node *parent, enum name name, struct rfs_node *node)
{
    struct dentry *old = find(parent, name);

    if (node) {
        oracle_history_of(node)->seen_us = world.now_us;
        REQUIRE(count < MAX_DENTRIES);
        dentries[count++] =
            (struct dentry){ rfs_node_get(node), name, world.now_us + rfs_node_fresh_for_us(node) };
    }
    if (old)
        drop(old);
}

void kernel_forget(unsigned one_in)
{
    for (size_t i = count; i-- > 0;) {
        if (!world_one_in(one_in))
            continue;
        oracle_history_of(dentries[i].node)->pages = 0;
        drop(&dentries[i]);
    }
}
