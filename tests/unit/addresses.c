#include "tests/unit/addresses.h"

#include <check.h>

union rfs_address address_from(const char *text)
{
    union rfs_address address;
    struct rfs_error error;
    char host[RFS_HOST_SIZE];
    uint16_t port;

    ck_assert_int_eq(rfs_address_split(text, host, &port, &error), 0);
    ck_assert(rfs_host_is_numeric(host));
    ck_assert_int_eq(rfs_address_resolve(host, port, &address, 1, &error), 1);
    return address;
}

void assert_address(const union rfs_address *address, const char *wanted)
{
    struct rfs_address_text given = rfs_address_text(address);

    ck_assert_str_eq(given.text, wanted);
}
