#include "transport/client/rail_rules.h"

#include "common/text.h"
#include "common/units.h"

#include <arpa/inet.h>
#include <errno.h>
#include <string.h>

enum { LONGEST_RULE = 2 * (INET6_ADDRSTRLEN + sizeof("[]/128")) };

/* Cuts `text` up. */
static int parse_prefix(char *text, struct rfs_prefix *prefix, struct rfs_error *error)
{
    char *host = strsep(&text, "/");
    size_t length = strlen(host);
    bool v6 = strchr(host, ':');
    unsigned longest = v6 ? 128 : 32;
    uint64_t bits = longest;

    if (v6 && host[0] == '[' && host[length - 1] == ']') {
        host[length - 1] = '\0';
        host++;
    }
    memset(prefix, 0, sizeof(*prefix));
    prefix->address.any.sa_family = v6 ? AF_INET6 : AF_INET;
    if (inet_pton(prefix->address.any.sa_family, host,
                  v6 ? (void *)&prefix->address.v6.sin6_addr : &prefix->address.v4.sin_addr) != 1)
        return rfs_fail(error, RFS_REQUEST, EINVAL,
                        "'%s' is not an IP address; give one without a port, or a prefix such as "
                        "10.1.0.0/16",
                        host);
    if (text && (rfs_parse_count(text, 10, &bits) || bits > longest))
        return rfs_fail(error, RFS_REQUEST, EINVAL, "the prefix length '%s' is not 0 to %u", text,
                        longest);
    prefix->bits = (unsigned)bits;
    return 0;
}

static int parse_rule(const char *text, size_t length, struct rfs_rail_rule *rule,
                      struct rfs_error *error)
{
    char copy[LONGEST_RULE];
    char *remote = copy;
    bool fits = rfs_text_format(copy, sizeof(copy), "%.*s", (int)length, text);
    char *local = strsep(&remote, "=");

    if (!fits || !remote || strchr(remote, '='))
        return rfs_fail(error, RFS_REQUEST, EINVAL, "expected LOCAL=REMOTE[+LOCAL=REMOTE...]");
    if (parse_prefix(local, &rule->local, error) || parse_prefix(remote, &rule->remote, error))
        return -error->code;
    if (rule->local.address.any.sa_family != rule->remote.address.any.sa_family)
        return rfs_fail(error, RFS_REQUEST, EINVAL, "both sides must be IPv4, or both IPv6");
    return 0;
}

int rfs_rail_rules_parse(const char *text, struct rfs_rail_rules *rules, struct rfs_error *error)
{
    rules->count = 0;
    while (text) {
        size_t length = strcspn(text, "+");

        if (rules->count == RFS_COUNT_OF(rules->each))
            return rfs_fail(error, RFS_REQUEST, EINVAL,
                            "option rails: it takes at most %d pairs; name several by a prefix",
                            RFS_MAX_RAILS);
        if (parse_rule(text, length, &rules->each[rules->count], error))
            return rfs_error_prefix(error, "option rails: bad pair '%.*s'",
                                    (int)rfs_min(length, LONGEST_RULE), text);
        rules->count++;
        text = text[length] ? text + length + 1 : NULL;
    }
    return 0;
}

bool rfs_prefix_holds(const struct rfs_prefix *prefix, const union rfs_address *address)
{
    return rfs_address_common_bits(&prefix->address, address) >= (int)prefix->bits;
}

bool rfs_rail_rules_match(const struct rfs_rail_rules *rules, const union rfs_address *local,
                          const union rfs_address *remote)
{
    for (size_t i = 0; i < rules->count; i++) {
        if (rfs_prefix_holds(&rules->each[i].local, local) &&
            rfs_prefix_holds(&rules->each[i].remote, remote))
            return true;
    }
    return false;
}
