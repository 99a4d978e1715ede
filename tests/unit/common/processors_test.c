#include "common/processors.h"
#include "common/text.h"
#include "tests/unit/suites.h"

#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { ALLOWED = 0x0ff0 };

static const struct {
    const char *list;
    unsigned kept;
} lists[] = {
    { "0-5,8,10-4000000000\n", 0x0d30 },
    { "7\n", 0x0080 },
    { "0-3,64-79\n", ALLOWED },
    { "\n", ALLOWED },
    { "", ALLOWED },
};

START_TEST(a_list_narrows_the_allowed_processors_but_never_to_none)
{
    int fd = memfd_create("local_cpulist", 0);
    char path[32];
    cpu_set_t set;

    ck_assert_int_ge(write(fd, lists[_i].list, strlen(lists[_i].list)), 0);
    rfs_text_format(path, sizeof(path), "/proc/self/fd/%d", fd);
    CPU_ZERO(&set);
    for (unsigned i = 0; i < 16; i++) {
        if (ALLOWED >> i & 1)
            CPU_SET(i, &set);
    }
    rfs_processors_narrow(&set, path);
    close(fd);
    rfs_processors_narrow(&set, path);
    ck_assert_int_eq(CPU_COUNT(&set), __builtin_popcount(lists[_i].kept));
    for (unsigned i = 0; i < 16; i++)
        ck_assert_int_eq(CPU_ISSET(i, &set) != 0, lists[_i].kept >> i & 1);
}

RFS_TESTS(processors)
{
    tcase_add_loop_test(tests, a_list_narrows_the_allowed_processors_but_never_to_none, 0,
                        RFS_COUNT_OF(lists));
}
