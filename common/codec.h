/* Little-endian fields in byte buffers, for the wire and for stored formats.
 *
 * Running off the end sets `failed` and touches nothing outside; a failed decoder gives zeros.
 * So callers check once, after the last field.
 */
#ifndef RFS_COMMON_CODEC_H
#define RFS_COMMON_CODEC_H

#include "common/checksum.h"

struct rfs_encoder {
    uint8_t *data;
    size_t size;
    size_t used;
    bool failed;
};

struct rfs_decoder {
    const uint8_t *data;
    size_t left;
    bool failed;
};

#define RFS_ENCODER(array) ((struct rfs_encoder){ .data = (array), .size = sizeof(array) })

void rfs_put_bytes(struct rfs_encoder *encoder, const void *bytes, size_t length);
void rfs_put_u8(struct rfs_encoder *encoder, uint8_t value);
void rfs_put_u16(struct rfs_encoder *encoder, uint16_t value);
void rfs_put_u32(struct rfs_encoder *encoder, uint32_t value);
void rfs_put_u64(struct rfs_encoder *encoder, uint64_t value);
void rfs_put_hash(struct rfs_encoder *encoder, const struct rfs_hash *hash);
/* A 16-bit length, then the bytes without their NUL. */
void rfs_put_text(struct rfs_encoder *encoder, const char *text);

/* A record is a 16-bit length and then fields, so that later versions can add some. Begin gives
 * what end needs. */
size_t rfs_begin_record(struct rfs_encoder *encoder);
void rfs_end_record(struct rfs_encoder *encoder, size_t start);
/* A decoder of just the record. The caller passes its `failed` on. */
struct rfs_decoder rfs_get_record(struct rfs_decoder *decoder);

void rfs_get_bytes(struct rfs_decoder *decoder, void *bytes, size_t length);
uint8_t rfs_get_u8(struct rfs_decoder *decoder);
uint16_t rfs_get_u16(struct rfs_decoder *decoder);
uint32_t rfs_get_u32(struct rfs_decoder *decoder);
uint64_t rfs_get_u64(struct rfs_decoder *decoder);
struct rfs_hash rfs_get_hash(struct rfs_decoder *decoder);
/* Fails if the text holds a NUL or does not fit `size`. Always ends `text` with a NUL. */
void rfs_get_text(struct rfs_decoder *decoder, char *text, size_t size);

#endif
