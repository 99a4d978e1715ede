/* GGUF 2 and 3, little-endian: counts, typed metadata, tensor records, padding, then the data.
 * Nothing says how long the header is, so running off the end asks for more. */
#include "fs/model/header.h"

#include "common/codec.h"

#include <errno.h>
#include <string.h>

#define ALIGNMENT_KEY "general.alignment"

enum { TYPE_UINT32 = 4, TYPE_STRING = 8, TYPE_ARRAY = 9 };
enum { DEFAULT_ALIGNMENT = 32, MAX_DIMENSIONS = 4 };

struct parser {
    struct rfs_decoder decoder;
    uint64_t file_size;
    uint64_t alignment;
    int error;
};

static bool going(const struct parser *parser)
{
    return !parser->error && !parser->decoder.failed;
}

/* What was read past the end is zeros, which prove nothing. */
static void require(struct parser *parser, bool condition)
{
    if (going(parser) && !condition)
        parser->error = -EBADMSG;
}

static const uint8_t *skip(struct parser *parser, uint64_t count, uint64_t size)
{
    struct rfs_decoder *decoder = &parser->decoder;
    const uint8_t *start = decoder->data;

    require(parser, count <= parser->file_size / size);
    if (count > decoder->left / size) {
        decoder->failed = true;
        return start;
    }
    decoder->data += count * size;
    decoder->left -= count * size;
    return start;
}

static void skip_values(struct parser *parser, uint32_t type, uint64_t count)
{
    static const uint8_t sizes[] = { 1, 1, 2, 2, 4, 4, 4, 1, 0, 0, 8, 8, 8 };

    if (type == TYPE_STRING) {
        require(parser, count <= parser->file_size / sizeof(uint64_t));
        for (uint64_t i = 0; i < count && going(parser); i++)
            skip(parser, rfs_get_u64(&parser->decoder), 1);
    } else if (type < RFS_COUNT_OF(sizes) && sizes[type]) {
        skip(parser, count, sizes[type]);
    } else {
        require(parser, false);
    }
}

static void take_metadata(struct parser *parser)
{
    struct rfs_decoder *decoder = &parser->decoder;
    uint64_t key_length = rfs_get_u64(decoder);
    const uint8_t *key = skip(parser, key_length, 1);
    uint32_t type = rfs_get_u32(decoder);

    if (!going(parser))
        return;
    if (type == TYPE_ARRAY) {
        type = rfs_get_u32(decoder);
        skip_values(parser, type, rfs_get_u64(decoder));
    } else if (type == TYPE_UINT32 && key_length == strlen(ALIGNMENT_KEY) &&
               memcmp(key, ALIGNMENT_KEY, key_length) == 0) {
        parser->alignment = rfs_get_u32(decoder);
        require(parser, parser->alignment > 0);
    } else {
        skip_values(parser, type, 1);
    }
}

static void take_tensor(struct parser *parser, struct rfs_header *header)
{
    struct rfs_decoder *decoder = &parser->decoder;
    struct rfs_tensor tensor = { .name_length = rfs_get_u64(decoder) };
    uint32_t dimensions;

    tensor.name = skip(parser, tensor.name_length, 1);
    dimensions = rfs_get_u32(decoder);
    require(parser, dimensions <= MAX_DIMENSIONS);
    skip(parser, dimensions, sizeof(uint64_t));
    skip(parser, 1, sizeof(uint32_t));
    tensor.offset = rfs_get_u64(decoder);
    require(parser, tensor.offset < parser->file_size);
    if (going(parser))
        parser->error = rfs_header_add(header, &tensor);
}

static int place_tensors(struct rfs_header *header, uint64_t data_start)
{
    for (size_t i = 0; i < header->count; i++) {
        header->tensors[i].offset += data_start;
        if (header->tensors[i].offset >= header->file_size)
            return -EBADMSG;
    }
    return 0;
}

int rfs_gguf_parse(struct rfs_header *header, const uint8_t *bytes, size_t length)
{
    struct parser parser = { .decoder = { .data = bytes + 4, .left = length - 4 },
                             .file_size = header->file_size,
                             .alignment = DEFAULT_ALIGNMENT };
    uint32_t version = rfs_get_u32(&parser.decoder);
    uint64_t tensor_count = rfs_get_u64(&parser.decoder);
    uint64_t metadata_count = rfs_get_u64(&parser.decoder);

    require(&parser, (version == 2 || version == 3) && tensor_count <= RFS_MAX_TENSORS);
    for (uint64_t i = 0; i < metadata_count && going(&parser); i++)
        take_metadata(&parser);
    for (uint64_t i = 0; i < tensor_count && going(&parser); i++)
        take_tensor(&parser, header);
    if (parser.error)
        return parser.error;
    if (parser.decoder.failed) {
        header->wanted = rfs_min(length + rfs_max(length / 2, RFS_MIB), header->file_size);
        return header->wanted > length ? -EAGAIN : -EBADMSG;
    }
    return place_tensors(header, rfs_divide_up(length - parser.decoder.left, parser.alignment) *
                                     parser.alignment);
}
