#include "server/backend/digest_store.h"
#include "tests/unit/scratch.h"
#include "tests/unit/suites.h"

#include "common/process.h"

#include <string.h>
#include <unistd.h>

#define FOLDER "state/digests/01"
#define RECORD FOLDER "/01020000000000000000000000000000"

enum { HEADER_SIZE = 52, RECORD_SIZE = HEADER_SIZE + 2 * sizeof(struct rfs_hash) };

static const struct rfs_hash version = { { 1, 2 } };
static struct rfs_hash stored_hashes[2] = { { { 3 } }, { { 4 } } };
static struct rfs_hash loaded_hashes[2];

static struct rfs_digest_record record_of(struct rfs_hash *hashes)
{
    return (struct rfs_digest_record){ .version = version,
                                       .size = RFS_EXTENT_SIZE + 1,
                                       .extent_hashes = hashes };
}

/* Format 1 as docs/protocol.md gives it. Every later release must load these bytes. */
static void spell_format_1(uint8_t *bytes)
{
    static const uint8_t digest[] = { 0xe1, 0x9c, 0xeb, 0x2d, 0xa9, 0x5c, 0x5f, 0x8d,
                                      0xed, 0x52, 0x93, 0x70, 0x29, 0xe5, 0x16, 0xd7 };
    static const uint8_t start[] = { 'R', 'D', 'M', 'A', 'F', 'S', 'D', 'G', 1, 0, 0, 0, 1, 2 };

    memset(bytes, 0, RECORD_SIZE);
    memcpy(bytes, start, sizeof(start));
    bytes[28] = 1;
    bytes[30] = 0x20;
    memcpy(bytes + 36, digest, sizeof(digest));
    bytes[HEADER_SIZE] = 3;
    bytes[HEADER_SIZE + sizeof(struct rfs_hash)] = 4;
}

static bool loads(const uint8_t *bytes, size_t length)
{
    struct rfs_digest_record record = record_of(loaded_hashes);
    bool found;

    ck_assert_int_eq(rfs_make_directories(FOLDER), 0);
    scratch_write(RECORD, bytes, length);
    found = rfs_digest_load("state", &record);
    ck_assert(rfs_hash_known(&record.digest) == found);
    ck_assert(rfs_hash_known(&loaded_hashes[0]) == found);
    return found;
}

START_TEST(format_1_is_written_and_loaded)
{
    struct rfs_digest_record record = record_of(stored_hashes);
    uint8_t wanted[RECORD_SIZE];
    char written[2 * RECORD_SIZE];
    struct rfs_error error;

    spell_format_1(wanted);
    record.digest = rfs_content_digest(stored_hashes, record.size);
    ck_assert_int_eq(rfs_digest_save("state", &record, &error), 0);
    ck_assert_int_eq(rfs_read_small_file(RECORD, written, sizeof(written)), RECORD_SIZE);
    ck_assert_mem_eq(written, wanted, RECORD_SIZE);
    ck_assert(loads(wanted, RECORD_SIZE));
    ck_assert_mem_eq(loaded_hashes, stored_hashes, sizeof(stored_hashes));
    rfs_digest_forget("state", &record);
    ck_assert_int_eq(access(RECORD, F_OK), -1);
}

START_TEST(a_damaged_or_torn_record_is_not_found)
{
    uint8_t bytes[RECORD_SIZE];

    for (size_t i = 0; i < RECORD_SIZE; i++) {
        spell_format_1(bytes);
        ck_assert(!loads(bytes, i));
        bytes[i] ^= 1;
        ck_assert(!loads(bytes, RECORD_SIZE));
    }
}

START_TEST(a_record_of_an_earlier_release_gets_its_lasting_key)
{
    struct rfs_digest_record record = record_of(loaded_hashes);
    uint8_t bytes[RECORD_SIZE];

    spell_format_1(bytes);
    ck_assert(loads(bytes, RECORD_SIZE));
    record.lasting_key.bytes[0] = 7;
    ck_assert(rfs_digest_load("state", &record));
    record.version.bytes[0] = 8;
    ck_assert(rfs_digest_load("state", &record));
    ck_assert_mem_eq(loaded_hashes, stored_hashes, sizeof(stored_hashes));
    rfs_digest_forget("state", &record);
    ck_assert(!rfs_digest_load("state", &record));
}

RFS_TESTS(digest_store)
{
    tcase_add_checked_fixture(tests, scratch_set_up, scratch_tear_down);
    tcase_add_test(tests, format_1_is_written_and_loaded);
    tcase_add_test(tests, a_damaged_or_torn_record_is_not_found);
    tcase_add_test(tests, a_record_of_an_earlier_release_gets_its_lasting_key);
}
