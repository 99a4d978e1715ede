/* Reads the extents of a version that no client has asked for, so that its digest gets known,
 * and keeps digests in the state directory. Threads: the loop's thread only.
 */
#ifndef RFS_SERVER_BACKEND_DIGESTER_H
#define RFS_SERVER_BACKEND_DIGESTER_H

#include "server/backend/local_file.h"

struct rfs_digester;

struct rfs_digest_waiter {
    /* `error` is NULL once the digest is in the state directory. Never runs inside a call. */
    void (*done)(struct rfs_digest_waiter *waiter, const struct rfs_error *error);
    struct rfs_list in_task;
};

/* NULL without memory. It lasts as long as the process. */
struct rfs_digester *rfs_digester_create(struct rfs_loop *loop, uint64_t bytes_a_second);

/* With a waiter it reads at full speed; without, at the set rate. Returns 0 or -errno, after which
 * the waiter is not called.
 *
 * A digest is given up if no client has the file open and it is deleted. So is one that nobody
 * waits for either, if its export is retired or its disk has too many such. */
int rfs_digester_want(struct rfs_digester *digester, struct rfs_local_file *file,
                      struct rfs_digest_waiter *waiter);
/* The file's digest has become known, through this digester or through fills. */
void rfs_digester_note(struct rfs_digester *digester, struct rfs_local_file *file);
/* The file's stored digest has been looked for, or its last client has closed it. */
void rfs_digester_review_file(struct rfs_digester *digester, struct rfs_local_file *file);
/* After a reload: closes the files of retired exports that nobody uses. */
void rfs_digester_review(struct rfs_digester *digester);

uint64_t rfs_digester_computed(const struct rfs_digester *digester);
size_t rfs_digester_pending(const struct rfs_digester *digester);

#endif
