#include "server/backend/directory_reader.h"

#include "common/text.h"
#include "tests/unit/scratch.h"
#include "tests/unit/suites.h"

#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <unistd.h>

/* With long names, so that they fill the smallest window several times. */
enum { NAMES = 1000, PAGE = 150, CROWD = 700 };

static int directory;
static struct stat status;
static unsigned seen[2 * NAMES];

static void name_of(unsigned number, char *name)
{
    rfs_text_format(name, NAME_MAX + 1, "%0200u", number);
}

static void create(unsigned number)
{
    char name[NAME_MAX + 1];

    name_of(number, name);
    ck_assert_int_eq(mknod(name, S_IFREG | 0600, 0), 0);
}

static void set_up(void)
{
    scratch_set_up();
    for (unsigned i = 0; i < NAMES; i++)
        create(i);
    directory = open(".", O_PATH | O_CLOEXEC);
    ck_assert_int_eq(fstat(directory, &status), 0);
}

/* Returns the next cookie, or 0 at the end. */
static uint64_t read_page(uint64_t cookie)
{
    const struct rfs_directory_entry *entry;
    struct rfs_directory_reader reader;

    ck_assert_int_eq(rfs_directory_reader_start(&reader, directory, &status, cookie), 0);
    cookie = 0;
    for (unsigned count = 0; !cookie && rfs_directory_reader_next(&reader, &entry) > 0; count++) {
        if (count == PAGE)
            cookie = rfs_directory_reader_pause(&reader, entry->position);
        else if (entry->name[0] != '.')
            seen[strtoul(entry->name, NULL, 10)]++;
    }
    rfs_directory_reader_finish(&reader);
    return cookie;
}

static void check_each_seen_once(unsigned from, unsigned to)
{
    while (from < to && seen[from] == 1)
        from++;
    ck_assert_uint_eq(from, to);
}

/* In the second run the cookie's serial number is changed, so no window is found. */
START_TEST(untouched_names_come_once_while_others_come_and_go)
{
    char name[NAME_MAX + 1];
    uint64_t cookie = 0;

    for (unsigned page = 0; (cookie = read_page(cookie ? cookie ^ (_i ? 0x8000 : 0) : 0)); page++) {
        name_of(page, name);
        ck_assert_int_eq(unlink(name), 0);
        create(NAMES + page);
    }
    check_each_seen_once(NAMES / PAGE + 1, NAMES);
}

START_TEST(a_listing_never_gets_the_window_of_an_earlier_one)
{
    uint64_t cookie = 0;

    read_page(0);
    for (unsigned i = NAMES; i < NAMES + 10; i++)
        create(i);
    while ((cookie = read_page(cookie)))
        continue;
    check_each_seen_once(NAMES, NAMES + 10);
}

static bool go_on(void *context, const struct rfs_directory_entry *entry)
{
    (void)context;
    (void)entry;
    return true;
}

START_TEST(a_listing_without_memory_takes_more_passes)
{
    static struct rfs_directory_reader crowd[CROWD];
    uint64_t cookie = 0;
    size_t count = 0;

    /* The crowd grows until one of its windows no longer holds the whole directory. */
    do {
        ck_assert_uint_lt(count, CROWD);
        ck_assert_int_eq(rfs_directory_reader_start(&crowd[count], directory, &status, 0), 0);
    } while (rfs_directory_reader_visit_all(&crowd[count++], SIZE_MAX, go_on, NULL));
    while ((cookie = read_page(cookie)))
        continue;
    check_each_seen_once(0, NAMES);
    while (count)
        rfs_directory_reader_finish(&crowd[--count]);
}

RFS_TESTS(directory_reader)
{
    tcase_add_checked_fixture(tests, set_up, scratch_tear_down);
    tcase_add_loop_test(tests, untouched_names_come_once_while_others_come_and_go, 0, 2);
    tcase_add_test(tests, a_listing_never_gets_the_window_of_an_earlier_one);
    tcase_add_test(tests, a_listing_without_memory_takes_more_passes);
}
