/* Socket addresses for tests, from numeric text. */
#ifndef RFS_TESTS_UNIT_ADDRESSES_H
#define RFS_TESTS_UNIT_ADDRESSES_H

#include "common/address.h"

/* HOST[:PORT], with IPv6 in brackets. */
union rfs_address address_from(const char *text);
void assert_address(const union rfs_address *address, const char *wanted);

#endif
