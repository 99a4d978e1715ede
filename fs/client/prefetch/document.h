/* Reads the start of an open file into memory, and has it parsed away from the loop's thread. */
#ifndef RFS_FS_CLIENT_PREFETCH_DOCUMENT_H
#define RFS_FS_CLIENT_PREFETCH_DOCUMENT_H

#include "fs/client/io/read.h"

/* It starts zeroed but for the first four fields. */
struct rfs_document {
    struct rfs_file *file; /* held open until `done` has returned */
    uint64_t wanted;       /* how many bytes; cut at the end of the file */
    /* On another thread. It may raise `wanted` and return -EAGAIN, to run again with more. */
    int (*parse)(struct rfs_document *document, const uint8_t *bytes, size_t length);
    /* Runs once, never inside rfs_document_read, with the result of `parse` or of a read, or with
     * -ENOMEM beyond the memory limit, or with -ECANCELED. It may free the document. */
    void (*done)(struct rfs_document *document, int result);

    uint8_t *bytes;
    size_t length;
    size_t room;
    int result;
    struct rfs_read read;
    struct rfs_timer step;
    struct rfs_work work;
    struct rfs_list in_client;
};

void rfs_document_read(struct rfs_document *document);
/* Ends them all, for a client that is stopping. Turns the loop. */
void rfs_documents_stop(struct rfs_models *models);

#endif
