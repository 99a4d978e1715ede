#include "common/codec.h"

#include <string.h>

void rfs_put_bytes(struct rfs_encoder *encoder, const void *bytes, size_t length)
{
    if (length > encoder->size - encoder->used)
        encoder->failed = true;
    if (encoder->failed || length == 0)
        return;
    memcpy(encoder->data + encoder->used, bytes, length);
    encoder->used += length;
}

static void put_number(struct rfs_encoder *encoder, uint64_t value, size_t length)
{
    uint8_t bytes[sizeof(value)];

    for (size_t i = 0; i < length; i++)
        bytes[i] = (uint8_t)(value >> (8 * i));
    rfs_put_bytes(encoder, bytes, length);
}

void rfs_put_u8(struct rfs_encoder *encoder, uint8_t value)
{
    put_number(encoder, value, sizeof(value));
}

void rfs_put_u16(struct rfs_encoder *encoder, uint16_t value)
{
    put_number(encoder, value, sizeof(value));
}

void rfs_put_u32(struct rfs_encoder *encoder, uint32_t value)
{
    put_number(encoder, value, sizeof(value));
}

void rfs_put_u64(struct rfs_encoder *encoder, uint64_t value)
{
    put_number(encoder, value, sizeof(value));
}

void rfs_put_hash(struct rfs_encoder *encoder, const struct rfs_hash *hash)
{
    rfs_put_bytes(encoder, hash->bytes, sizeof(hash->bytes));
}

void rfs_put_text(struct rfs_encoder *encoder, const char *text)
{
    size_t length = strlen(text);

    if (length > UINT16_MAX)
        encoder->failed = true;
    rfs_put_u16(encoder, (uint16_t)length);
    rfs_put_bytes(encoder, text, length);
}

size_t rfs_begin_record(struct rfs_encoder *encoder)
{
    rfs_put_u16(encoder, 0);
    return encoder->used;
}

void rfs_end_record(struct rfs_encoder *encoder, size_t start)
{
    struct rfs_encoder length = { .size = sizeof(uint16_t) };

    encoder->failed |= encoder->used - start > UINT16_MAX;
    if (encoder->failed)
        return;
    length.data = encoder->data + start - length.size;
    rfs_put_u16(&length, (uint16_t)(encoder->used - start));
}

struct rfs_decoder rfs_get_record(struct rfs_decoder *decoder)
{
    struct rfs_decoder record = { .left = rfs_get_u16(decoder) };

    decoder->failed |= record.left > decoder->left;
    if (decoder->failed)
        return (struct rfs_decoder){ .failed = true };
    record.data = decoder->data;
    decoder->data += record.left;
    decoder->left -= record.left;
    return record;
}

void rfs_get_bytes(struct rfs_decoder *decoder, void *bytes, size_t length)
{
    if (length > decoder->left)
        decoder->failed = true;
    if (decoder->failed || length == 0) {
        memset(bytes, 0, length);
        return;
    }
    memcpy(bytes, decoder->data, length);
    decoder->data += length;
    decoder->left -= length;
}

static uint64_t get_number(struct rfs_decoder *decoder, size_t length)
{
    uint8_t bytes[sizeof(uint64_t)];
    uint64_t value = 0;

    rfs_get_bytes(decoder, bytes, length);
    for (size_t i = 0; i < length; i++)
        value |= (uint64_t)bytes[i] << (8 * i);
    return value;
}

uint8_t rfs_get_u8(struct rfs_decoder *decoder)
{
    return (uint8_t)get_number(decoder, sizeof(uint8_t));
}

uint16_t rfs_get_u16(struct rfs_decoder *decoder)
{
    return (uint16_t)get_number(decoder, sizeof(uint16_t));
}

uint32_t rfs_get_u32(struct rfs_decoder *decoder)
{
    return (uint32_t)get_number(decoder, sizeof(uint32_t));
}

uint64_t rfs_get_u64(struct rfs_decoder *decoder)
{
    return get_number(decoder, sizeof(uint64_t));
}

struct rfs_hash rfs_get_hash(struct rfs_decoder *decoder)
{
    struct rfs_hash hash;

    rfs_get_bytes(decoder, hash.bytes, sizeof(hash.bytes));
    return hash;
}

void rfs_get_text(struct rfs_decoder *decoder, char *text, size_t size)
{
    size_t length = rfs_get_u16(decoder);

    if (length >= size) {
        decoder->failed = true;
        length = 0;
    }
    rfs_get_bytes(decoder, text, length);
    text[length] = '\0';
    if (strlen(text) != length)
        decoder->failed = true;
}
