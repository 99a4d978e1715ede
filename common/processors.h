/* Which processors a thread should run on. Any thread may call. */
#ifndef RFS_COMMON_PROCESSORS_H
#define RFS_COMMON_PROCESSORS_H

#include <sched.h>

/* Keeps in `set` the processors that the file at `path` lists, in sysfs's form: "0-15,64-79". If
 * that would leave none, or there is no such file, `set` stays as it is. */
void rfs_processors_narrow(cpu_set_t *set, const char *path);

#endif
