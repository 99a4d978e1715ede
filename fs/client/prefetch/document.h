/* Reads a small file, such as a model's index, into memory, and parses it on another thread.
 *
 * Threads: the loop's thread only, but for `parse`.
 */
#ifndef RFS_FS_CLIENT_PREFETCH_DOCUMENT_H
#define RFS_FS_CLIENT_PREFETCH_DOCUMENT_H

#include "common/event/workqueue.h"
#include "fs/client/io/read.h"

struct rfs_documents {
    struct rfs_list all;
    size_t count;
    size_t memory;
    struct rfs_workqueue *parser; /* started at the first need */
};

/* It starts zeroed but for the first three fields. */
struct rfs_document {
    struct rfs_file *file; /* open; the document holds it until `done` has returned */
    int (*parse)(struct rfs_document *document, const uint8_t *bytes, size_t length);
    /* Runs once, never inside rfs_document_read, with the result of `parse` or of a read, or with
     * -ENOMEM beyond the memory limit, or with -ECANCELED. It may free the document. */
    void (*done)(struct rfs_document *document, int result);

    uint8_t *bytes;
    size_t length; /* read so far */
    int result;
    struct rfs_read read;
    struct rfs_timer step;
    struct rfs_work work;
    struct rfs_list in_all;
};

void rfs_documents_init(struct rfs_documents *documents);
/* Ends them all, for a client that is stopping. Turns the loop. */
void rfs_documents_stop(struct rfs_documents *documents);

void rfs_document_read(struct rfs_document *document);

#endif
