#include "common/access.h"

#include "common/codec.h"
#include "tests/unit/scratch.h"
#include "tests/unit/suites.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/posix_acl.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/xattr.h>
#include <unistd.h>

enum { OWNER = 7, READ = 1, EXECUTE = 0x20, ALLOW = 0, DENY = 1, INHERIT_ONLY = 8 };

static const struct {
    mode_t mode; /* its group's bits are the mask */
    uint16_t group;
    uint16_t tag;
    uint16_t granted;
    uint32_t id;
    mode_t narrowed;
} posix_cases[] = {
    { 0640, 0, ACL_USER, 4, 1, 0600 },     { 0644, 4, ACL_USER, 0, 1, 0600 },
    { 0644, 4, ACL_GROUP, 0, 1, 0640 },    { 0775, 5, ACL_GROUP, 7, 1, 0755 },
    { 0644, 4, ACL_USER, 0, OWNER, 0644 }, { 0745, 5, ACL_GROUP, 5, 1, 0744 },
};

START_TEST(a_class_keeps_what_a_posix_acl_gives_all_of_it)
{
    const struct stat status = { .st_mode = S_IFREG | posix_cases[_i].mode, .st_uid = OWNER };
    uint8_t bytes[64];
    struct rfs_encoder acl = RFS_ENCODER(bytes);

    rfs_put_u32(&acl, 2);
    rfs_put_u16(&acl, ACL_GROUP_OBJ);
    rfs_put_u16(&acl, posix_cases[_i].group);
    rfs_put_u32(&acl, UINT32_MAX);
    rfs_put_u16(&acl, posix_cases[_i].tag);
    rfs_put_u16(&acl, posix_cases[_i].granted);
    rfs_put_u32(&acl, posix_cases[_i].id);
    ck_assert_uint_eq(rfs_access_under_posix_acl(&status, bytes, acl.used),
                      S_IFREG | posix_cases[_i].narrowed);
    ck_assert_uint_eq(rfs_access_under_posix_acl(&status, bytes, acl.used - 1) & 077, 0);
}

static const struct {
    struct {
        uint32_t type;
        uint32_t flags;
        uint32_t mask;
        const char *who;
    } entries[2];
    mode_t narrowed; /* from 0755 */
} nfs4_cases[] = {
    { { { DENY, 0, READ, "OWNER@" }, { ALLOW, 0, READ | EXECUTE, "EVERYONE@" } }, 0755 },
    { { { DENY, 0, READ, "somebody@a.long.example" }, { ALLOW, 0, READ | EXECUTE, "EVERYONE@" } },
      0711 },
    { { { ALLOW, 0, READ, "EVERYONE@" }, { DENY, 0, READ, "bob@x" } }, 0744 },
    { { { DENY, INHERIT_ONLY, READ, "bob@x" }, { ALLOW, 0, READ, "EVERYONE@" } }, 0744 },
    { { { DENY, 0, READ, "GROUP@" }, { ALLOW, 0, READ, "EVERYONE@" } }, 0704 },
    { { { ALLOW, 0, READ, "bob@x" }, { ALLOW, 0, EXECUTE, "GROUP@" } }, 0710 },
};

START_TEST(a_class_keeps_what_an_nfs4_acl_gives_all_of_it)
{
    uint8_t bytes[128];
    struct rfs_encoder acl = RFS_ENCODER(bytes);

    rfs_put_u32(&acl, __builtin_bswap32(2));
    for (size_t i = 0; i < 2; i++) {
        const char *who = nfs4_cases[_i].entries[i].who;

        rfs_put_u32(&acl, __builtin_bswap32(nfs4_cases[_i].entries[i].type));
        rfs_put_u32(&acl, __builtin_bswap32(nfs4_cases[_i].entries[i].flags));
        rfs_put_u32(&acl, __builtin_bswap32(nfs4_cases[_i].entries[i].mask));
        rfs_put_u32(&acl, __builtin_bswap32((uint32_t)strlen(who)));
        rfs_put_bytes(&acl, who, strlen(who));
        while (acl.used % 4)
            rfs_put_u8(&acl, 0);
    }
    ck_assert_uint_eq(rfs_access_under_nfs4_acl(0755, bytes, acl.used), nfs4_cases[_i].narrowed);
    ck_assert_uint_eq(rfs_access_under_nfs4_acl(0755, bytes, acl.used - 1), 0700);
}

/* The bits of the class that a user is in. Bit n of `groups` says that it is in group n. */
static unsigned bits_for(const struct stat *status, uid_t user, unsigned groups)
{
    if (user == status->st_uid)
        return status->st_mode >> 6 & 7;
    return status->st_mode >> (groups >> status->st_gid & 1 ? 3 : 0) & 7;
}

/* Every pair of modes, for every user. Owners have all permissions, since they can take them. */
START_TEST(confining_admits_nobody_whom_either_shuts_out)
{
    unsigned widened = 0;

    for (unsigned modes = 0; modes < 010000; modes++) {
        const struct stat directory = { .st_mode = 0700 | modes >> 6 };
        const struct stat file = { .st_mode = 0700 | (modes & 077),
                                   .st_uid = _i & 1 ? 1 : 0,
                                   .st_gid = _i & 2 ? 1 : 0 };
        struct stat shown = file;

        rfs_access_confine(&shown, &directory);
        for (unsigned i = 0; i < 3 * 4; i++) {
            unsigned allowed =
                bits_for(&directory, i / 4, i % 4) & 1 ? bits_for(&file, i / 4, i % 4) : 0;

            widened |= bits_for(&shown, i / 4, i % 4) & ~allowed;
        }
    }
    ck_assert_uint_eq(widened, 0);
}

/* For this process, which is the case's own. */
static void act_as_an_older_kernel(void)
{
    struct sock_filter steps[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, RFS_SYS_GETXATTRAT, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | ENOSYS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    const struct sock_fprog filter = { RFS_COUNT_OF(steps), steps };

    ck_assert_int_eq(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
    ck_assert_int_eq(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &filter), 0);
}

/* It leaves the mode at 0644. */
static void give_acl(const char *name)
{
    static const uint16_t tags[] = { ACL_USER_OBJ, ACL_GROUP_OBJ, ACL_MASK, ACL_OTHER };
    static const uint16_t granted[] = { 6, 0, 4, 4 };
    uint8_t bytes[64];
    struct rfs_encoder acl = RFS_ENCODER(bytes);

    rfs_put_u32(&acl, 2);
    for (size_t i = 0; i < RFS_COUNT_OF(tags); i++) {
        rfs_put_u16(&acl, tags[i]);
        rfs_put_u16(&acl, granted[i]);
        rfs_put_u32(&acl, UINT32_MAX);
    }
    ck_assert_int_eq(setxattr(name, "system.posix_acl_access", bytes, acl.used, 0), 0);
}

START_TEST(an_entry_has_no_acl_only_if_the_file_that_was_seen_has_none)
{
    unsigned unsupported = 0;
    struct stat plain;
    struct stat closed;
    int fd;

    scratch_set_up();
    if (_i)
        act_as_an_older_kernel();
    fd = open(".", O_PATH | O_CLOEXEC);
    ck_assert(mknod("plain", S_IFREG, 0) == 0 && chmod("plain", 0644) == 0);
    ck_assert_int_eq(mknod("closed", S_IFREG, 0), 0);
    give_acl("closed");
    ck_assert(stat("plain", &plain) == 0 && stat("closed", &closed) == 0);
    ck_assert(rfs_access_entry_has_no_acl(fd, "plain", &plain, &unsupported));
    ck_assert(!rfs_access_entry_has_no_acl(fd, "closed", &closed, &unsupported));
    ck_assert_int_eq(rename("plain", "closed"), 0);
    ck_assert(!rfs_access_entry_has_no_acl(fd, "closed", &closed, &unsupported));
    close(fd);
    scratch_tear_down();
}

RFS_TESTS(access)
{
    tcase_add_loop_test(tests, a_class_keeps_what_a_posix_acl_gives_all_of_it, 0,
                        RFS_COUNT_OF(posix_cases));
    tcase_add_loop_test(tests, a_class_keeps_what_an_nfs4_acl_gives_all_of_it, 0,
                        RFS_COUNT_OF(nfs4_cases));
    tcase_add_loop_test(tests, confining_admits_nobody_whom_either_shuts_out, 0, 4);
    tcase_add_loop_test(tests, an_entry_has_no_acl_only_if_the_file_that_was_seen_has_none, 0, 2);
}
