#include "fs/model/members.h"

#include <string.h>

#define LONGEST_VALUE (16 * RFS_KIB)
#define LONGEST_STRING (4 * RFS_MIB)

static void pass(struct rfs_members *members, size_t length)
{
    members->text += length;
    members->left -= length;
}

/* The next character that is not white space; NUL if there is none. */
static uint8_t peek(struct rfs_members *members)
{
    while (members->left && *members->text && strchr(" \t\r\n", *members->text))
        pass(members, 1);
    return members->left && !members->failed ? *members->text : 0;
}

static void expect(struct rfs_members *members, uint8_t character)
{
    if (peek(members) == character)
        pass(members, 1);
    else
        members->failed = true;
}

void rfs_members_enter(struct rfs_members *members)
{
    expect(members, '{');
    members->at_first = true;
}

json_t *rfs_members_decode(struct rfs_members *members)
{
    size_t longest = peek(members) == '"' ? LONGEST_STRING : LONGEST_VALUE;
    json_error_t error;
    json_t *value;

    if (members->failed)
        return NULL;
    value = json_loadb((const char *)members->text, rfs_min(members->left, longest),
                       JSON_DECODE_ANY | JSON_DISABLE_EOF_CHECK | JSON_ALLOW_NUL, &error);
    if (value)
        pass(members, rfs_min((size_t)error.position, members->left));
    else
        members->failed = true;
    return value;
}

static void decode_name(struct rfs_members *members)
{
    const uint8_t *quote;

    members->failed |= peek(members) != '"';
    quote = members->text;
    json_decref(rfs_members_decode(members));
    if (members->failed)
        return;
    members->name = quote + 1;
    members->name_length = (size_t)(members->text - quote) - 2;
}

bool rfs_members_next(struct rfs_members *members)
{
    bool first = members->at_first;

    members->at_first = false;
    if (peek(members) == '}') {
        pass(members, 1);
        return false;
    }
    if (!first)
        expect(members, ',');
    decode_name(members);
    expect(members, ':');
    return !members->failed;
}

bool rfs_members_at(const struct rfs_members *members, const char *name)
{
    return members->name_length == strlen(name) &&
           memcmp(members->name, name, members->name_length) == 0;
}

void rfs_members_skip(struct rfs_members *members)
{
    if (peek(members) != '{') {
        json_decref(rfs_members_decode(members));
        return;
    }
    rfs_members_enter(members);
    while (rfs_members_next(members))
        json_decref(rfs_members_decode(members));
}
