/* Fetches one file into a staging directory, and resumes it only as the same version. */
#ifndef RFS_TOOLS_CTL_COPY_DOWNLOAD_H
#define RFS_TOOLS_CTL_COPY_DOWNLOAD_H

#include "common/checksum.h"
#include "tools/ctl/copy/progress.h"
#include "tools/ctl/copy/reader.h"

struct rfs_download_job {
    struct rfs_copy_reader *reader;
    struct rfs_copy_progress *progress;
    int staging;
    const char *remote; /* from the source's root */
    const char *local;  /* where the file is to go; it gives the staged copy its name */
    /* On entry, the size that `progress` counts for the file. After success, the attributes of the
     * version that was fetched, with its digest if the server knows that. */
    struct rdmafs_attributes *attributes;
};

/* Makes the staged copy whole, of one version, and safe on the disk. A staged copy may be
 * overwritten, so it must have no other link. */
int rfs_download(const struct rfs_download_job *job, struct rfs_error *error);
/* The staged copy's name. The name of its resume mark begins with this too. */
struct rfs_hash_text rfs_download_name(const char *local);

#endif
