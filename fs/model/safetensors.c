/* A 64-bit length, a JSON object of that length with a member for each tensor, then the data. */
#include "fs/model/header.h"

#include "common/codec.h"
#include "fs/model/members.h"

#include <errno.h>

static int take_tensor(struct rfs_header *header, struct rfs_members *members, uint64_t data_start)
{
    struct rfs_tensor tensor = { .name = members->name, .name_length = members->name_length };
    json_t *value = rfs_members_decode(members);
    json_int_t start = 0;
    json_int_t end = 0;
    int malformed = json_unpack(value, "{s:[II!]}", "data_offsets", &start, &end);

    json_decref(value);
    if (malformed || start < 0 || end < start || (uint64_t)end > header->file_size - data_start)
        return -EBADMSG;
    tensor.offset = data_start + (uint64_t)start;
    return start == end ? 0 : rfs_header_add(header, &tensor);
}

int rfs_safetensors_parse(struct rfs_header *header, const uint8_t *bytes, size_t length)
{
    struct rfs_decoder decoder = { .data = bytes, .left = length };
    uint64_t json_length = rfs_get_u64(&decoder);
    uint64_t data_start = sizeof(json_length) + json_length;
    struct rfs_members members = { .text = decoder.data, .left = json_length };
    int result = 0;

    if (data_start > header->file_size)
        return -EBADMSG;
    if (data_start > length) {
        header->wanted = data_start;
        return -EAGAIN;
    }
    rfs_members_enter(&members);
    while (result == 0 && rfs_members_next(&members)) {
        if (rfs_members_at(&members, "__metadata__"))
            rfs_members_skip(&members);
        else
            result = take_tensor(header, &members, data_start);
    }
    return members.failed ? -EBADMSG : result;
}
