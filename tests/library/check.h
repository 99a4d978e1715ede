/* For programs that know librdmafs only by its header, and are built only with pkg-config. */
#ifndef TESTS_LIBRARY_CHECK_H
#define TESTS_LIBRARY_CHECK_H

#include <rdmafs.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#define CHECK(condition) check(condition, #condition, __LINE__)
#define MIB ((size_t)1 << 20)

static inline void check(int holds, const char *condition, int line)
{
    if (holds)
        return;
    printf("line %d: %s does not hold; last error: %s\n", line, condition, rdmafs_last_error());
    (void)fflush(stdout);
    _Exit(1);
}

static inline char *allocate(size_t size)
{
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

    CHECK(memory != MAP_FAILED);
    return memory;
}

/* The first `size` bytes of a local file. */
static inline char *read_local(const char *path, size_t size)
{
    char *bytes = allocate(size);
    FILE *file = fopen(path, "rb");

    CHECK(file && fread(bytes, 1, size, file) == size && fclose(file) == 0);
    return bytes;
}

#endif
