#include "common/codec.h"
#include "fs/model/route.h"
#include "tests/unit/suites.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

#define FILE_SIZE RFS_MIB
#define MUTATIONS 4000

static uint8_t bytes[64 * RFS_KIB];

/* With ' in place of ". */
static size_t write_safetensors(const char *json)
{
    struct rfs_encoder encoder = RFS_ENCODER(bytes);

    rfs_put_u64(&encoder, strlen(json));
    for (; *json; json++)
        rfs_put_u8(&encoder, *json == '\'' ? '"' : (uint8_t)*json);
    return encoder.used;
}

static size_t write_sample_safetensors(void)
{
    return write_safetensors("{'__metadata__':{'format':'pt','odd':'}\\''},"
                             "'b':{'dtype':'U8','shape':[100],'data_offsets':[0,100]},"
                             "'empty':{'dtype':'U8','shape':[0],'data_offsets':[100,100]},\n"
                             " 'a' : {'dtype':'U8','shape':[7],'data_offsets':[100,107]}}   ");
}

static void put_string(struct rfs_encoder *encoder, const char *text)
{
    rfs_put_u64(encoder, strlen(text));
    rfs_put_bytes(encoder, text, strlen(text));
}

static void put_key(struct rfs_encoder *encoder, const char *key, uint32_t type)
{
    put_string(encoder, key);
    rfs_put_u32(encoder, type);
}

static void put_tensor(struct rfs_encoder *encoder, const char *name, uint64_t offset)
{
    put_string(encoder, name);
    rfs_put_u32(encoder, 1);
    rfs_put_u64(encoder, 100);
    rfs_put_u32(encoder, 0);
    rfs_put_u64(encoder, offset);
}

static size_t write_gguf(uint32_t alignment, uint64_t token_count, uint64_t last_offset)
{
    struct rfs_encoder encoder = RFS_ENCODER(bytes);

    rfs_put_bytes(&encoder, "GGUF", 4);
    rfs_put_u32(&encoder, 3);
    rfs_put_u64(&encoder, 2);
    rfs_put_u64(&encoder, 3);
    put_key(&encoder, "general.alignment", 4);
    rfs_put_u32(&encoder, alignment);
    put_key(&encoder, "tokenizer.ggml.tokens", 9);
    rfs_put_u32(&encoder, 8);
    rfs_put_u64(&encoder, token_count);
    put_string(&encoder, "one");
    put_string(&encoder, "");
    put_key(&encoder, "general.size", 10);
    rfs_put_u64(&encoder, 7);
    put_tensor(&encoder, "b", 0);
    put_tensor(&encoder, "a", last_offset);
    return encoder.used;
}

static size_t write_sample_gguf(void)
{
    return write_gguf(1024, 2, 1024);
}

static size_t (*const samples[])(void) = { write_sample_safetensors, write_sample_gguf };

static void assert_covers_the_file(struct rfs_header *header, enum rfs_order order)
{
    struct rfs_route *route = rfs_route_create(header, order);
    uint64_t position = 0;

    while (position < header->file_size) {
        struct rfs_span span = rfs_route_from_position(route, position);

        ck_assert(span.length > 0 && span.offset + span.length <= header->file_size);
        ck_assert_uint_eq(rfs_route_from_offset(route, span.offset).position, position);
        position += span.length;
    }
    ck_assert_uint_eq(position, header->file_size);
    free(route);
}

/* Parses an exact copy, so that a sanitizer sees any read past the end. */
static int parse(size_t length, uint64_t file_size)
{
    struct rfs_header header = { .file_size = file_size };
    uint8_t *copy = malloc(length);
    int result;

    ck_assert_ptr_nonnull(copy);
    memcpy(copy, bytes, length);
    result = rfs_header_parse(&header, copy, length);
    if (result == -EAGAIN)
        ck_assert(header.wanted > length && header.wanted <= file_size);
    for (enum rfs_order order = 0; result == 0 && order < RFS_ORDER_COUNT; order++)
        assert_covers_the_file(&header, order);
    free(header.tensors);
    free(copy);
    return result;
}

static void assert_b_then_a(size_t length, uint64_t b_offset, uint64_t a_offset)
{
    struct rfs_header header = { .file_size = FILE_SIZE };

    ck_assert_int_eq(rfs_header_parse(&header, bytes, length), 0);
    ck_assert_uint_eq(header.count, 2);
    ck_assert_uint_eq(header.tensors[0].offset, b_offset);
    ck_assert_uint_eq(header.tensors[1].offset, a_offset);
    ck_assert_uint_eq(header.tensors[1].name_length, 1);
    ck_assert_mem_eq(header.tensors[1].name, "a", 1);
    free(header.tensors);
}

START_TEST(safetensors_offsets_count_from_the_end_of_the_header)
{
    size_t length = write_sample_safetensors();

    assert_b_then_a(length, length, length + 100);
}

START_TEST(gguf_offsets_count_from_the_aligned_end_of_the_header)
{
    assert_b_then_a(write_sample_gguf(), 1024, 2048);
}

START_TEST(other_files_are_no_models)
{
    memset(bytes, '{', 100);
    ck_assert_int_eq(parse(100, FILE_SIZE), -ENOTSUP);
    write_sample_gguf();
    ck_assert_int_eq(parse(RFS_MAGIC_SIZE - 1, FILE_SIZE), -ENOTSUP);
}

static const char *const bad_json[] = {
    "{",
    "{'a':1}",
    "{a:{'data_offsets':[0,1]}}",
    "{'a':{'data_offsets':[0,1]},}",
    "{'a':{'data_offsets':[0,1]} 'b':{'data_offsets':[1,2]}}",
    "{'a':{'data_offsets':[0,1,2]}}",
    "{'a':{'data_offsets':[-1,1]}}",
    "{'a':{'data_offsets':[2,1]}}",
    "{'a':{'data_offsets':[0,1048576]}}",
    "{'a':{'data_offsets':[0,99999999999999999999]}}",
};

START_TEST(bad_safetensors_are_refused)
{
    ck_assert_int_eq(parse(write_safetensors(bad_json[_i]), FILE_SIZE), -EBADMSG);
}

START_TEST(a_bulky_value_is_refused)
{
    static char json[sizeof(bytes) / 2];
    char *end = stpcpy(json, "{'a':{'data_offsets':[0,1],'shape':[1");

    while (end < json + sizeof(json) - 8)
        end = stpcpy(end, ",1");
    stpcpy(end, "]}}");
    ck_assert_int_eq(parse(write_safetensors(json), FILE_SIZE), -EBADMSG);
}

START_TEST(bad_gguf_is_refused)
{
    ck_assert_int_eq(parse(write_gguf(0, 2, 1024), FILE_SIZE), -EBADMSG);
    ck_assert_int_eq(parse(write_gguf(32, UINT64_MAX, 1024), FILE_SIZE), -EBADMSG);
    ck_assert_int_eq(parse(write_gguf(32, 2, FILE_SIZE - 1), FILE_SIZE), -EBADMSG);
    ck_assert_int_eq(parse(write_gguf(32, 2, UINT64_MAX), FILE_SIZE), -EBADMSG);
}

START_TEST(the_number_of_tensors_is_bounded)
{
    struct rfs_header header = { .file_size = FILE_SIZE };
    const struct rfs_tensor tensor = { .offset = 1 };

    while (rfs_header_add(&header, &tensor) == 0)
        continue;
    ck_assert_uint_eq(header.count, RFS_MAX_TENSORS);
    free(header.tensors);
}

START_TEST(a_truncated_header_asks_for_more_if_there_is_any)
{
    size_t whole = samples[_i]();

    for (size_t length = RFS_MAGIC_SIZE; length < whole; length++) {
        ck_assert_int_eq(parse(length, FILE_SIZE), -EAGAIN);
        ck_assert_int_eq(parse(length, length), -EBADMSG);
    }
}

START_TEST(a_mutated_header_is_refused_or_gives_sound_routes)
{
    uint64_t seed = 1;
    unsigned accepted = 0;

    for (unsigned i = 0; i < MUTATIONS; i++) {
        size_t length = samples[_i]();

        for (unsigned change = 0; change <= i % 3; change++)
            bytes[rfs_random(&seed) % length] = (uint8_t)rfs_random(&seed);
        accepted += parse(length, FILE_SIZE) == 0;
    }
    ck_assert(accepted > 0 && accepted < MUTATIONS);
}

RFS_TESTS(model_header)
{
    tcase_add_test(tests, safetensors_offsets_count_from_the_end_of_the_header);
    tcase_add_test(tests, gguf_offsets_count_from_the_aligned_end_of_the_header);
    tcase_add_test(tests, other_files_are_no_models);
    tcase_add_loop_test(tests, bad_safetensors_are_refused, 0, RFS_COUNT_OF(bad_json));
    tcase_add_test(tests, a_bulky_value_is_refused);
    tcase_add_test(tests, bad_gguf_is_refused);
    tcase_add_test(tests, the_number_of_tensors_is_bounded);
    tcase_add_loop_test(tests, a_truncated_header_asks_for_more_if_there_is_any, 0,
                        RFS_COUNT_OF(samples));
    tcase_add_loop_test(tests, a_mutated_header_is_refused_or_gives_sound_routes, 0,
                        RFS_COUNT_OF(samples));
}
