#include "common/units.h"

#include "common/clock.h"
#include "common/text.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define LARGEST 0x1p62

/* Reads a decimal number whatever the locale. Returns the unit after it, or NULL. */
static const char *read_number(const char *text, double *number)
{
    double scale = 1;
    bool seen_digit = false;
    bool seen_point = false;

    *number = 0;
    for (; isdigit((unsigned char)*text) || (*text == '.' && !seen_point); text++) {
        if (*text == '.') {
            seen_point = true;
            continue;
        }
        seen_digit = true;
        *number = *number * 10 + (*text - '0');
        scale *= seen_point ? 10 : 1;
    }
    *number /= scale;
    return seen_digit ? text + (*text == ' ') : NULL;
}

static int scale_by(double number, uint64_t unit, uint64_t *out)
{
    double value = number * (double)unit + 0.5;

    if (!(value < LARGEST))
        return -EINVAL;
    *out = (uint64_t)value;
    return 0;
}

int rfs_parse_size(const char *text, uint64_t *bytes)
{
    static const char prefixes[] = "kmgtp";
    static const char *const endings[] = { "", "b", "i", "ib" };
    double number;
    const char *unit = read_number(text, &number);
    const char *prefix;

    if (!unit)
        return -EINVAL;
    if (*unit == '\0' || strcasecmp(unit, "b") == 0)
        return scale_by(number, 1, bytes);
    prefix = strchr(prefixes, tolower((unsigned char)*unit));
    for (size_t i = 0; prefix && i < RFS_COUNT_OF(endings); i++) {
        if (strcasecmp(unit + 1, endings[i]) == 0)
            return scale_by(number, RFS_KIB << (10 * (prefix - prefixes)), bytes);
    }
    return -EINVAL;
}

int rfs_parse_size_or_share(const char *text, uint64_t whole, uint64_t *bytes)
{
    double number;
    const char *unit = read_number(text, &number);

    if (!unit || strcmp(unit, "%") != 0)
        return rfs_parse_size(text, bytes);
    return number > 100 ? -EINVAL : scale_by(number / 100, whole, bytes);
}

int rfs_parse_rate(const char *text, uint64_t *bytes)
{
    static const char prefixes[] = "kmgtp";
    static const char *const of_bits[] = { "bit", "bits",  "bit/s", "bits/s",
                                           "Bit", "Bit/s", "bps",   "b/s" };
    static const char *const of_bytes[] = { "/s", "B/s", "Bps", "iB/s", "iBps" };
    double number;
    const char *unit = read_number(text, &number);
    const char *prefix = unit && *unit ? strchr(prefixes, tolower((unsigned char)*unit)) : NULL;
    size_t power = prefix ? (size_t)(prefix - prefixes) + 1 : 0;
    uint64_t thousands = 1;

    if (!unit)
        return -EINVAL;
    unit += prefix != NULL;
    if (rfs_text_find(of_bytes, RFS_COUNT_OF(of_bytes), unit) >= 0)
        return scale_by(number, UINT64_C(1) << (10 * power), bytes);
    if (rfs_text_find(of_bits, RFS_COUNT_OF(of_bits), unit) < 0)
        return rfs_parse_size(text, bytes);
    while (power--)
        thousands *= 1000;
    return scale_by(number / 8, thousands, bytes);
}

int rfs_parse_time(const char *text, uint64_t *microseconds)
{
    static const char *const names[] = { "us", "ms", "", "s", "m", "min", "h" };
    static const uint64_t units[] = { 1,
                                      RFS_MILLISECOND,
                                      RFS_SECOND,
                                      RFS_SECOND,
                                      60 * RFS_SECOND,
                                      60 * RFS_SECOND,
                                      3600 * RFS_SECOND };
    double number;
    const char *unit = read_number(text, &number);
    int index = unit ? rfs_text_find(names, RFS_COUNT_OF(names), unit) : -1;

    return index < 0 ? -EINVAL : scale_by(number, units[index], microseconds);
}

int rfs_parse_count(const char *text, int base, uint64_t *count)
{
    char *end;

    if (!isxdigit((unsigned char)*text))
        return -EINVAL;
    errno = 0;
    *count = strtoull(text, &end, base);
    return errno || *end ? -EINVAL : 0;
}

struct rfs_unit_text rfs_size_text(uint64_t bytes)
{
    static const char *const names[] = { "B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB" };
    struct rfs_unit_text out;
    double value = (double)bytes;
    size_t unit = 0;

    for (; value >= 1024; unit++)
        value /= 1024;
    rfs_text_format(out.text, sizeof(out.text), "%.4g %s", value, names[unit]);
    return out;
}

struct rfs_unit_text rfs_time_text(uint64_t microseconds)
{
    uint64_t milliseconds = microseconds / RFS_MILLISECOND;
    struct rfs_unit_text out;

    if (microseconds < RFS_SECOND)
        rfs_text_format(out.text, sizeof(out.text), "%.4g ms", (double)microseconds / 1e3);
    else
        rfs_text_format(out.text, sizeof(out.text), "%.14g s", (double)milliseconds / 1e3);
    return out;
}
