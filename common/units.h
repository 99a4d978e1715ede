/* Sizes, times and counts as people write them. The parsers return 0 or -EINVAL. */
#ifndef RFS_COMMON_UNITS_H
#define RFS_COMMON_UNITS_H

#include "common/basics.h"

/* 4096, 512M, 512MiB, 1.5G, 2g: all powers of 1024. */
int rfs_parse_size(const char *text, uint64_t *bytes);
/* A size, or a part of `whole`: 25%, 12.5%, at most 100%. */
int rfs_parse_size_or_share(const char *text, uint64_t whole, uint64_t *bytes);
/* Bytes a second: a size, a size with /s or ps (1GB/s), or bits in powers of 1000 (10Gbit, 10Gbps,
 * 10Gb/s). 10Gb is a size, and so is bytes. */
int rfs_parse_rate(const char *text, uint64_t *bytes);
/* 250us, 500ms, 5s, 2m, 1h, or bare seconds. */
int rfs_parse_time(const char *text, uint64_t *microseconds);
/* Digits of the given base, and nothing else. */
int rfs_parse_count(const char *text, int base, uint64_t *count);

struct rfs_unit_text {
    char text[24];
};

/* "1.5 GiB" and "500 ms". As temporaries they last to the end of the full expression. */
struct rfs_unit_text rfs_size_text(uint64_t bytes);
struct rfs_unit_text rfs_time_text(uint64_t microseconds);

#endif
