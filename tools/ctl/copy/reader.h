/* Reads files in order through librdmafs, for the commands that need no mount.
 *
 * A ring of registered memory is kept full of ranges, which are handed out in the file's order.
 */
#ifndef RFS_TOOLS_CTL_COPY_READER_H
#define RFS_TOOLS_CTL_COPY_READER_H

#include "common/admin/options.h"
#include "lib/include/rdmafs.h"
#include "transport/provider/memory.h"

#include <sys/uio.h>

#define RFS_COPY_READER_RING_SIZE (64 * RFS_MIB)

struct rfs_copy_reader {
    struct rdmafs_location *location;
    struct rdmafs_client *client;

    struct rfs_memory ring;
    int64_t *results; /* for each slot */
    struct rdmafs_queue *queue;
    struct rdmafs_file *file;
    uint64_t size;
    uint64_t next_offset;
    bool repeats;
    uint64_t submitted; /* ranges */
    uint64_t taken;
};

/* As rfs_options_parse_words, with -o standing for --options. */
int rfs_copy_reader_parse_words(const struct rfs_option *table, void *settings, char **words,
                                int count, struct rfs_error *error);
/* Fills `error` from a call of the library that gave `result`. Returns `result`. */
int rfs_copy_reader_check(int result, struct rfs_error *error);
/* Whether attributes from a listing are real. If not, they take an rdmafs_stat. */
bool rfs_copy_is_examined(const struct rdmafs_attributes *listed);

/* Connects to look at a store as it is now: no name is answered from an earlier look, and unless
 * the options say otherwise a request gives up after 30 s. Sets *location as soon as it is known,
 * for the caller to free. */
int rfs_copy_connect_uncached(const char *name, const struct rfs_option_list *options,
                              struct rdmafs_location **location, struct rdmafs_client **client,
                              struct rfs_error *error);
/* For a reader whose `location` and `client` are set. */
int rfs_copy_reader_add_ring(struct rfs_copy_reader *reader, uint64_t ring_size,
                             struct rfs_error *error);

/* `reader` starts zeroed. Disconnect after a failure too. A `ring_size` of 0 leaves the ring to be
 * added later. */
int rfs_copy_reader_connect(struct rfs_copy_reader *reader, const char *name,
                            const struct rfs_option_list *options, uint64_t ring_size,
                            struct rfs_error *error);
void rfs_copy_reader_disconnect(struct rfs_copy_reader *reader);

/* Cancels the ranges in flight, and reads from `offset` on. With `repeats` it wraps around at
 * the end of the file. */
int rfs_copy_reader_start(struct rfs_copy_reader *reader, struct rdmafs_file *file, uint64_t offset,
                          bool repeats, struct rfs_error *error);
/* Returns the next bytes, which stay valid until the next call. A length of 0 means the end of
 * the file. */
int rfs_copy_reader_next(struct rfs_copy_reader *reader, struct iovec *bytes,
                         struct rfs_error *error);

#endif
