#include "fs/model/header.h"

#include "common/codec.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

/* The safetensors library refuses a longer header too. */
#define LONGEST_JSON 100000000

enum rfs_format rfs_format_of(const uint8_t *bytes, size_t length)
{
    struct rfs_decoder decoder = { .data = bytes, .left = length };

    if (length < RFS_MAGIC_SIZE)
        return RFS_FORMAT_OTHER;
    if (memcmp(bytes, "GGUF", 4) == 0)
        return RFS_FORMAT_GGUF;
    if (rfs_get_u64(&decoder) <= LONGEST_JSON && rfs_get_u8(&decoder) == '{')
        return RFS_FORMAT_SAFETENSORS;
    return RFS_FORMAT_OTHER;
}

int rfs_header_parse(struct rfs_header *header, const uint8_t *bytes, size_t length)
{
    switch (rfs_format_of(bytes, length)) {
    case RFS_FORMAT_SAFETENSORS:
        return rfs_safetensors_parse(header, bytes, length);
    case RFS_FORMAT_GGUF:
        return rfs_gguf_parse(header, bytes, length);
    default:
        return -ENOTSUP;
    }
}

int rfs_header_add(struct rfs_header *header, const struct rfs_tensor *tensor)
{
    if (header->count == RFS_MAX_TENSORS)
        return -EBADMSG;
    if (header->count == header->room) {
        size_t room = rfs_max(2 * header->room, 64);
        struct rfs_tensor *tensors = reallocarray(header->tensors, room, sizeof(*tensors));

        if (!tensors)
            return -ENOMEM;
        header->tensors = tensors;
        header->room = room;
    }
    header->tensors[header->count++] = *tensor;
    return 0;
}
