#include "tools/ctl/core/ctl.h"

#include "common/log.h"
#include "common/reserved.h"

#include <errno.h>
#include <fts.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

static int visit_entry(const FTSENT *entry, rfs_file_visitor *visit, void *context,
                       struct rfs_error *error)
{
    switch (entry->fts_info) {
    case FTS_F:
        return visit(context, entry->fts_path, (uint64_t)entry->fts_statp->st_size, error);
    case FTS_DNR:
    case FTS_ERR:
    case FTS_NS:
        return rfs_fail_errno(error, RFS_IO, entry->fts_errno, "%s", entry->fts_path);
    case FTS_SLNONE:
        if (entry->fts_level == FTS_ROOTLEVEL)
            return rfs_fail(error, RFS_IO, ENOENT, "%s is a symlink that leads nowhere",
                            entry->fts_path);
        rfs_log("skipping %s: it is a symlink that leads nowhere", entry->fts_path);
        return 0;
    default:
        return 0;
    }
}

int rfs_ctl_walk_tree(char *path, bool follows_links, rfs_file_visitor *visit, void *context,
                      struct rfs_error *error)
{
    int links = follows_links ? FTS_LOGICAL : FTS_PHYSICAL | FTS_COMFOLLOW;
    FTS *tree = fts_open((char *[]){ path, NULL }, links | FTS_NOCHDIR, NULL);
    FTSENT *entry;
    int result = 0;

    if (!tree)
        return rfs_fail_errno(error, RFS_IO, errno, "%s", path);
    while (result == 0 && (entry = fts_read(tree))) {
        if (entry->fts_level > FTS_ROOTLEVEL && rfs_name_is_work_in_progress(entry->fts_name))
            fts_set(tree, entry, FTS_SKIP);
        else
            result = visit_entry(entry, visit, context, error);
    }
    fts_close(tree);
    return result;
}

int rfs_ctl_walk(char *const *paths, int count, rfs_file_visitor *visit, void *context,
                 struct rfs_error *error)
{
    for (int i = 0; i < count; i++) {
        if (rfs_ctl_walk_tree(paths[i], true, visit, context, error))
            return -error->code;
    }
    return 0;
}
