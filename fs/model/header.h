/* Finds the tensors of a safetensors or GGUF file from its first bytes.
 *
 * Nothing under fs/model does I/O or has shared state. The bytes are untrusted: time and memory
 * are bounded by their length and by RFS_MAX_TENSORS.
 */
#ifndef RFS_FS_MODEL_HEADER_H
#define RFS_FS_MODEL_HEADER_H

#include "common/basics.h"

#define RFS_MAX_TENSORS 65536
#define RFS_MAGIC_SIZE 9

enum rfs_format { RFS_FORMAT_UNSEEN, RFS_FORMAT_OTHER, RFS_FORMAT_SAFETENSORS, RFS_FORMAT_GGUF };

struct rfs_tensor {
    const uint8_t *name; /* inside the parsed bytes, and not terminated */
    size_t name_length;
    uint64_t offset; /* in the file */
};

/* It starts zeroed but for `file_size`. The caller frees `tensors`, whatever the result. */
struct rfs_header {
    uint64_t file_size;
    struct rfs_tensor *tensors;
    size_t count;
    size_t room;
    uint64_t wanted; /* after -EAGAIN, how many bytes to come back with */
};

/* Judges by a file's first RFS_MAGIC_SIZE bytes. Never RFS_FORMAT_UNSEEN. */
enum rfs_format rfs_format_of(const uint8_t *bytes, size_t length);

/* Returns 0, -EAGAIN if the header goes on, -ENOTSUP if the file is no model, -EBADMSG or -ENOMEM.
 * On success every tensor starts inside the file, after the header. */
int rfs_header_parse(struct rfs_header *header, const uint8_t *bytes, size_t length);

/* The rest is for the parsers, whose contract is that of rfs_header_parse. */
int rfs_safetensors_parse(struct rfs_header *header, const uint8_t *bytes, size_t length);
int rfs_gguf_parse(struct rfs_header *header, const uint8_t *bytes, size_t length);
int rfs_header_add(struct rfs_header *header, const struct rfs_tensor *tensor);

#endif
