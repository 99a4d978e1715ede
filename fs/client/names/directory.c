#include "fs/client/names/directory.h"

#include "fs/client/core/settings.h"
#include "fs/client/names/inode.h"
#include "fs/client/names/model.h"

#include <stdlib.h>

/* Twice the servers of a client, so that those that have left it cannot pile up. */
enum { MAX_COPIES = 2 * RFS_MAX_REPLICAS };

struct rfs_directory *rfs_directory_create(void)
{
    struct rfs_directory *directory = calloc(1, sizeof(*directory));

    if (directory)
        rfs_list_init(&directory->children);
    return directory;
}

void rfs_directory_destroy(struct rfs_directory *directory)
{
    if (!directory)
        return;
    rfs_replica_set_clear(&directory->surveyed_replicas);
    rfs_replica_set_clear(&directory->linked_replicas);
    free(directory->copies);
    free(directory);
}

struct rfs_directory_copy *rfs_directory_copy_on(const struct rfs_directory *directory,
                                                 const struct rfs_hash *server)
{
    for (size_t i = 0; i < directory->copy_count; i++) {
        if (rfs_hash_equal(&directory->copies[i].server, server))
            return &directory->copies[i];
    }
    return NULL;
}

bool rfs_directory_relies_on(const struct rfs_directory *directory, const struct rfs_hash *server)
{
    const struct rfs_directory_copy *copy = rfs_directory_copy_on(directory, server);

    if (directory->model)
        return rfs_hash_equal(&directory->authority, server);
    return copy && copy->used;
}

static bool has_used(const struct rfs_directory *directory, const struct rfs_hash *inode)
{
    for (size_t i = 0; i < directory->copy_count; i++) {
        if (directory->copies[i].used && rfs_hash_equal(&directory->copies[i].inode, inode))
            return true;
    }
    return false;
}

bool rfs_directory_is_contradicted(const struct rfs_directory *directory,
                                   const struct rfs_hash *server, const struct rfs_hash *inode,
                                   uint64_t seen_us)
{
    const struct rfs_directory_copy *copy = rfs_directory_copy_on(directory, server);
    const struct rfs_hash *known;

    if (!copy || seen_us < copy->seen_us || !rfs_directory_relies_on(directory, server))
        return false;
    known =
        rfs_model_has_lost_its_store(directory) ? &directory->model->files->inode : &copy->inode;
    return rfs_hash_known(known) && rfs_hash_known(inode) && !rfs_hash_equal(known, inode) &&
           !rfs_inodes_differ_in_store(known, inode) &&
           (directory->model || !has_used(directory, inode));
}

static struct rfs_directory_copy *make_room(struct rfs_directory *directory)
{
    struct rfs_directory_copy *copies = directory->copies;
    struct rfs_directory_copy *oldest = NULL;

    if (directory->copy_count < MAX_COPIES) {
        copies = reallocarray(copies, directory->copy_count + 1, sizeof(*copies));
        if (!copies)
            return NULL;
        directory->copies = copies;
        return &copies[directory->copy_count++];
    }
    for (size_t i = 0; i < directory->copy_count; i++) {
        if (!rfs_hash_equal(&copies[i].server, &directory->authority) &&
            (!oldest || copies[i].seen_us < oldest->seen_us))
            oldest = &copies[i];
    }
    return oldest;
}

struct rfs_directory_copy *rfs_directory_note(struct rfs_directory *directory,
                                              const struct rfs_hash *server,
                                              const struct rfs_hash *inode, uint64_t seen_us)
{
    struct rfs_directory_copy *copy = rfs_directory_copy_on(directory, server);

    if (!copy) {
        copy = make_room(directory);
        if (!copy)
            return NULL;
        *copy = (struct rfs_directory_copy){ .server = *server };
    }
    if (seen_us >= copy->seen_us && rfs_hash_known(inode))
        copy->inode = *inode;
    copy->seen_us = rfs_max(copy->seen_us, seen_us);
    return copy;
}

void rfs_directory_forget(struct rfs_directory *directory, const struct rfs_hash *server)
{
    struct rfs_directory_copy *copy = rfs_directory_copy_on(directory, server);

    if (copy)
        *copy = directory->copies[--directory->copy_count];
}
