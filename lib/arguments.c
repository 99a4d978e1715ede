/* Checks on what callers pass, and the error that each thread last met. */
#include "lib/library.h"

#include "common/text.h"
#include "common/version.h"

#include <errno.h>
#include <stdarg.h>
#include <string.h>

static _Thread_local char last_error[512];

const char *rdmafs_last_error(void)
{
    return last_error;
}

int rfs_library_fail(const struct rfs_error *error)
{
    rfs_text_escape(last_error, sizeof(last_error), error->message);
    return -error->code;
}

int rfs_library_refuse(int code, const char *format, ...)
{
    struct rfs_error error = { .code = code };
    va_list arguments;

    va_start(arguments, format);
    (void)vsnprintf(error.message, sizeof(error.message), format, arguments);
    va_end(arguments);
    return rfs_library_fail(&error);
}

int rfs_library_check_flags(unsigned flags, unsigned known)
{
    if (flags & ~known)
        return rfs_library_refuse(EINVAL, "librdmafs %s does not know the flags %#x", rfs_version,
                                  flags & ~known);
    return 0;
}

int rfs_library_check_size(size_t size, size_t min, const char *structure)
{
    if (size < min)
        return rfs_library_refuse(EINVAL, "%zu is not sizeof(struct %s)", size, structure);
    return 0;
}

int rfs_library_copy_in(void *ours, size_t our_size, const void *theirs, size_t their_size)
{
    for (size_t i = our_size; i < their_size; i++) {
        if (((const char *)theirs)[i])
            return rfs_library_refuse(E2BIG, "a field is set that librdmafs %s does not know",
                                      rfs_version);
    }
    rfs_library_copy_out(ours, our_size, theirs, their_size);
    return 0;
}

void rfs_library_copy_out(void *theirs, size_t their_size, const void *ours, size_t our_size)
{
    memset(theirs, 0, their_size);
    memcpy(theirs, ours, rfs_min(our_size, their_size));
}
