#include "fs/cache/index/audit.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

enum { BATCH_FILES = 256 };

struct finding {
    uint64_t id;
    bool is_data;
    uint64_t allocated; /* of both files; only with `is_data` */
};

struct audit {
    struct rfs_meta_op op;
    struct rfs_cache_index *index;
    DIR *listing;
    unsigned count;
    struct finding findings[BATCH_FILES];
};

static int open_listing(struct audit *audit, int directory)
{
    int fd = openat(directory, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    int result;

    if (fd < 0)
        return -errno;
    audit->listing = fdopendir(fd);
    if (audit->listing)
        return 0;
    result = -errno;
    close(fd);
    return result;
}

static int list_batch(struct rfs_meta_op *op)
{
    struct audit *audit = container_of(op, struct audit, op);
    struct rfs_cache_files files = { .directory = op->disk->directory.contents };
    int result = audit->listing ? 0 : open_listing(audit, files.directory);

    audit->count = 0;
    while (audit->listing && audit->count < BATCH_FILES) {
        struct finding *finding = &audit->findings[audit->count];
        const struct dirent *item;

        errno = 0;
        item = readdir(audit->listing);
        if (!item)
            return -errno;
        files.id = finding->id = rfs_cache_files_parse_name(item->d_name, &finding->is_data);
        if (files.id == 0)
            continue;
        finding->allocated = finding->is_data ? rfs_cache_files_measure(&files) : 0;
        audit->count++;
    }
    return result;
}

static void handle_finding(struct rfs_cache_index *index, const struct finding *finding)
{
    struct rfs_content *content = rfs_content_by_id(index, finding->id);

    if (!content) {
        rfs_cache_index_remove_files(index, finding->id, 0);
        return;
    }
    if (!finding->is_data)
        return;
    content->audited = true;
    if (content->allocated != finding->allocated) {
        rfs_content_set_allocated(content, finding->allocated);
        rfs_content_changed(content);
    }
}

static void empty_the_missing(struct rfs_list *order)
{
    RFS_LIST_EACH (order, content, struct rfs_content, in_order) {
        if (!content->audited)
            rfs_content_empty(content);
    }
}

static void batch_listed(struct rfs_meta_op *op)
{
    struct audit *audit = container_of(op, struct audit, op);
    struct rfs_cache_index *index = audit->index;

    for (unsigned i = 0; i < audit->count; i++)
        handle_finding(index, &audit->findings[i]);
    if (audit->count == BATCH_FILES && !index->disk->closing) {
        rfs_meta_op_submit(index->disk, op, NULL);
        return;
    }
    if (audit->count < BATCH_FILES && op->result == 0) {
        empty_the_missing(&index->evictable);
        empty_the_missing(&index->kept);
    }
    if (audit->listing)
        closedir(audit->listing);
    free(audit);
}

bool rfs_audit_start(struct rfs_cache_index *index)
{
    struct audit *audit = calloc(1, sizeof(*audit));

    if (!audit)
        return false;
    audit->index = index;
    audit->op = (struct rfs_meta_op){
        .action = "list the entries", .run = list_batch, .done = batch_listed, .on_read_only = true
    };
    rfs_meta_op_submit(index->disk, &audit->op, NULL);
    return true;
}
