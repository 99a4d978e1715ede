/* Assertions that several test files share. */
#ifndef RFS_TESTS_UNIT_ASSERTIONS_H
#define RFS_TESTS_UNIT_ASSERTIONS_H

#include "common/error.h"

void assert_contains(const char *text, const char *part);
/* That a call failed, and that its message holds `part`. */
void assert_failed(int result, const struct rfs_error *error, const char *part);
/* Takes `given`. `wanted` is JSON with ' in place of ". */
void assert_json(json_t *given, const char *wanted);
/* Parses JSON with ' in place of ". */
json_t *json_from(const char *text);

#endif
