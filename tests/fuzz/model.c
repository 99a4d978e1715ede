/* safetensors and GGUF headers with the routes made from them, shard names and shard indexes. */
#include "fs/model/route.h"
#include "fs/model/shards.h"
#include "tests/fuzz/fuzz.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

static void check_place(const struct rfs_route *route, uint64_t offset, uint64_t file_size)
{
    struct rfs_span there = rfs_route_from_offset(route, offset);
    struct rfs_span back = rfs_route_from_position(route, there.position);
    uint64_t tensor_end = rfs_route_tensor_end(route, there.position);
    uint64_t layer_end = rfs_route_layer_end(route, there.position);

    REQUIRE(there.offset == offset && back.offset == offset && back.length == there.length);
    REQUIRE(there.length > 0 && there.length <= file_size - offset);
    REQUIRE(there.position < tensor_end && tensor_end <= layer_end && layer_end <= file_size);
    REQUIRE(!rfs_route_straight(route) || there.position == offset);
}

static void check_route(struct rfs_header *header, enum rfs_order order)
{
    struct rfs_route *route = rfs_route_create(header, order);

    REQUIRE(route);
    check_place(route, 0, header->file_size);
    check_place(route, header->file_size - 1, header->file_size);
    for (size_t i = 0; i < header->count; i++) {
        REQUIRE(header->tensors[i].offset < header->file_size);
        check_place(route, header->tensors[i].offset, header->file_size);
    }
    free(route);
}

static void parse_header(const uint8_t *bytes, size_t length, uint64_t rest_of_file)
{
    struct rfs_header header = { .file_size = length + rest_of_file };
    int result = rfs_header_parse(&header, bytes, length);

    if (result == -EAGAIN)
        REQUIRE(header.wanted > length && header.wanted <= header.file_size);
    if (result == 0) {
        check_route(&header, RFS_BY_OFFSET);
        check_route(&header, RFS_BY_NAME);
    }
    free(header.tensors);
}

/* Takes the length from the input's own, so that edits to the JSON need not keep it right. */
static void parse_safetensors(struct rfs_decoder json, uint64_t rest_of_file)
{
    size_t length = sizeof(uint64_t) + json.left;
    struct rfs_encoder encoder = { .data = malloc(length), .size = length };

    REQUIRE(encoder.data);
    rfs_put_u64(&encoder, json.left);
    rfs_put_bytes(&encoder, json.data, json.left);
    parse_header(encoder.data, length, rest_of_file);
    free(encoder.data);
}

static void follow_shards(struct rfs_decoder *input)
{
    char *name = fuzz_copy_text(fuzz_take_piece(input));
    uint8_t *index = fuzz_copy(*input);
    char next[NAME_MAX + 1];

    if (rfs_shard_after_name(name, false, next) == 0)
        REQUIRE(strcmp(next, name) != 0);
    if (rfs_shard_after_in_index(index, input->left, name, false, next) == 0)
        REQUIRE(strcmp(next, name) > 0);
    free(index);
    free(name);
}

int fuzz_model(const uint8_t *data, size_t size)
{
    enum { WHOLE_HEADER, SAFETENSORS_JSON, SHARDS, KINDS };
    struct rfs_decoder input = { .data = data, .left = size };
    unsigned kind = rfs_get_u8(&input) % KINDS;
    uint64_t rest_of_file = kind == SHARDS ? 0 : rfs_get_u64(&input) % (1024 * 1024 * RFS_GIB);
    uint8_t *bytes = fuzz_copy(input);

    if (kind == WHOLE_HEADER)
        parse_header(bytes, input.left, rest_of_file);
    else if (kind == SAFETENSORS_JSON)
        parse_safetensors(input, rest_of_file);
    else
        follow_shards(&input);
    free(bytes);
    return 0;
}
