#include "tests/unit/assertions.h"

#include <check.h>
#include <stdlib.h>
#include <string.h>

void assert_contains(const char *text, const char *part)
{
    ck_assert_msg(strstr(text, part), "\"%s\" lacks \"%s\"", text, part);
}

void assert_failed(int result, const struct rfs_error *error, const char *part)
{
    ck_assert_msg(result < 0, "no failure with \"%s\"", part);
    ck_assert_int_eq(result, -error->code);
    assert_contains(error->message, part);
}

json_t *json_from(const char *text)
{
    char *copy = strdup(text);
    json_t *value;

    ck_assert_ptr_nonnull(copy);
    for (char *quote = strchr(copy, '\''); quote; quote = strchr(quote, '\''))
        *quote = '"';
    value = json_loads(copy, JSON_DECODE_ANY, NULL);
    free(copy);
    ck_assert_msg(value, "not JSON: %s", text);
    return value;
}

void assert_json(json_t *given, const char *wanted)
{
    json_t *value = json_from(wanted);

    ck_assert_msg(json_equal(given, value), "%s is not %s", json_dumps(given, JSON_ENCODE_ANY),
                  wanted);
    json_decref(value);
    json_decref(given);
}
