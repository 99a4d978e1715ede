/* What the machine allows this process, and how a program starts. */
#ifndef RFS_COMMON_PROCESS_H
#define RFS_COMMON_PROCESS_H

#include "common/error.h"

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { RFS_EXIT_FAILED = 1, RFS_EXIT_USAGE = 2 };

/* Bytes that it may lock, after raising the soft limit; UINT64_MAX where nothing limits it. */
uint64_t rfs_process_lockable(void);

/* Raises the limit on descriptors as far as allowed, and returns it. */
uint64_t rfs_process_descriptors(void);

/* Whether it has a CAP_* capability over the whole machine, not just a user namespace. */
bool rfs_process_capable(int capability);

/* Reads a small file as text. Returns its length, or -errno. */
int rfs_read_small_file(const char *path, char *text, size_t size);
int rfs_read_small_file_at(int directory, const char *path, char *text, size_t size);

/* The link in /proc that leads to the very file that a descriptor has open. */
struct rfs_descriptor_link {
    char path[32];
};
struct rfs_descriptor_link rfs_descriptor_link(int fd);

/* Makes a directory and any missing parents, with mode 0700. Returns 0 or -errno. */
int rfs_make_directories(const char *path);

/* Handles --help and --version among the arguments. Returns whether there was one. */
bool rfs_process_explain(int count, char **arguments, const char *name, void (*print_help)(void));

#endif
