/* Which build this is. */
#ifndef RFS_COMMON_VERSION_H
#define RFS_COMMON_VERSION_H

/* What packaging/version printed. Only version.c is compiled again when that changes. */
extern const char rfs_version[];

#endif
