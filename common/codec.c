#include "common/codec.h"

#include <string.h>

void rfs_put_bytes(struct rfs_writer *writer, const void *bytes, size_t length)
{
    if (length > writer->size - writer->used)
        writer->failed = true;
    if (writer->failed || length == 0)
        return;
    memcpy(writer->data + writer->used, bytes, length);
    writer->used += length;
}

static void put_number(struct rfs_writer *writer, uint64_t value, size_t length)
{
    uint8_t bytes[sizeof(value)];

    for (size_t i = 0; i < length; i++)
        bytes[i] = (uint8_t)(value >> (8 * i));
    rfs_put_bytes(writer, bytes, length);
}

void rfs_put_u8(struct rfs_writer *writer, uint8_t value)
{
    put_number(writer, value, sizeof(value));
}

void rfs_put_u16(struct rfs_writer *writer, uint16_t value)
{
    put_number(writer, value, sizeof(value));
}

void rfs_put_u32(struct rfs_writer *writer, uint32_t value)
{
    put_number(writer, value, sizeof(value));
}

void rfs_put_u64(struct rfs_writer *writer, uint64_t value)
{
    put_number(writer, value, sizeof(value));
}

void rfs_put_hash(struct rfs_writer *writer, const struct rfs_hash *hash)
{
    rfs_put_bytes(writer, hash->bytes, sizeof(hash->bytes));
}

void rfs_put_text(struct rfs_writer *writer, const char *text)
{
    size_t length = strlen(text);

    if (length > UINT16_MAX)
        writer->failed = true;
    rfs_put_u16(writer, (uint16_t)length);
    rfs_put_bytes(writer, text, length);
}

size_t rfs_begin_record(struct rfs_writer *writer)
{
    rfs_put_u16(writer, 0);
    return writer->used;
}

void rfs_end_record(struct rfs_writer *writer, size_t start)
{
    struct rfs_writer length = { .size = sizeof(uint16_t) };

    writer->failed |= writer->used - start > UINT16_MAX;
    if (writer->failed)
        return;
    length.data = writer->data + start - length.size;
    rfs_put_u16(&length, (uint16_t)(writer->used - start));
}

struct rfs_reader rfs_get_record(struct rfs_reader *reader)
{
    struct rfs_reader record = { .left = rfs_get_u16(reader) };

    reader->failed |= record.left > reader->left;
    if (reader->failed)
        return (struct rfs_reader){ .failed = true };
    record.data = reader->data;
    reader->data += record.left;
    reader->left -= record.left;
    return record;
}

void rfs_get_bytes(struct rfs_reader *reader, void *bytes, size_t length)
{
    if (length > reader->left)
        reader->failed = true;
    if (reader->failed || length == 0) {
        memset(bytes, 0, length);
        return;
    }
    memcpy(bytes, reader->data, length);
    reader->data += length;
    reader->left -= length;
}

static uint64_t get_number(struct rfs_reader *reader, size_t length)
{
    uint8_t bytes[sizeof(uint64_t)];
    uint64_t value = 0;

    rfs_get_bytes(reader, bytes, length);
    for (size_t i = 0; i < length; i++)
        value |= (uint64_t)bytes[i] << (8 * i);
    return value;
}

uint8_t rfs_get_u8(struct rfs_reader *reader)
{
    return (uint8_t)get_number(reader, sizeof(uint8_t));
}

uint16_t rfs_get_u16(struct rfs_reader *reader)
{
    return (uint16_t)get_number(reader, sizeof(uint16_t));
}

uint32_t rfs_get_u32(struct rfs_reader *reader)
{
    return (uint32_t)get_number(reader, sizeof(uint32_t));
}

uint64_t rfs_get_u64(struct rfs_reader *reader)
{
    return get_number(reader, sizeof(uint64_t));
}

struct rfs_hash rfs_get_hash(struct rfs_reader *reader)
{
    struct rfs_hash hash;

    rfs_get_bytes(reader, hash.bytes, sizeof(hash.bytes));
    return hash;
}

void rfs_get_text(struct rfs_reader *reader, char *text, size_t size)
{
    size_t length = rfs_get_u16(reader);

    if (length >= size) {
        reader->failed = true;
        length = 0;
    }
    rfs_get_bytes(reader, text, length);
    text[length] = '\0';
    if (strlen(text) != length)
        reader->failed = true;
}
