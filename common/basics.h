/* Small macros and arithmetic that every module uses. */
#ifndef RFS_COMMON_BASICS_H
#define RFS_COMMON_BASICS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define RFS_KIB ((uint64_t)1024)
#define RFS_MIB (1024 * RFS_KIB)
#define RFS_GIB (1024 * RFS_MIB)

#define RFS_COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define container_of(pointer, type, member)                                                        \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))
#define RFS_PRINTF(format_at, first_at) __attribute__((format(printf, format_at, first_at)))

static inline uint64_t rfs_min(uint64_t a, uint64_t b)
{
    return a < b ? a : b;
}

static inline uint64_t rfs_max(uint64_t a, uint64_t b)
{
    return a > b ? a : b;
}

static inline uint64_t rfs_clamp(uint64_t value, uint64_t low, uint64_t high)
{
    return rfs_max(low, rfs_min(value, high));
}

static inline uint64_t rfs_divide_up(uint64_t value, uint64_t unit)
{
    return value / unit + (value % unit != 0);
}

/* Scatters the bits of a number (the SplitMix64 finalizer). Not for secrets. */
static inline uint64_t rfs_mix(uint64_t value)
{
    value = (value ^ (value >> 30)) * 0xbf58476d1ce4e5b9U;
    value = (value ^ (value >> 27)) * 0x94d049bb133111ebU;
    return value ^ (value >> 31);
}

/* The next number of the repeatable sequence that *state seeds. Not for secrets. */
static inline uint64_t rfs_random(uint64_t *state)
{
    *state += 0x9e3779b97f4a7c15U;
    return rfs_mix(*state);
}

#endif
