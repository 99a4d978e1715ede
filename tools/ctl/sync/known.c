/* The file is only appended to, so what an interrupted sync has learned is kept. It needs no
 * checksum: a torn record matches no version, or gives a digest that no other file has. */
#include "tools/ctl/sync/known.h"

#include "common/table.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define NEXT_NAME RFS_KNOWN_NAME ".next"
#define FLAGS (O_RDWR | O_CREAT | O_APPEND | O_NOFOLLOW | O_CLOEXEC)

struct record {
    struct rfs_hash version;
    struct rfs_hash digest;
};

/* The first record. Its last character is the format's version. */
static const struct record header = { .version.bytes = "RDMAFSS1" };

struct slot {
    struct rfs_table_entry entry;
    bool used;
};

struct rfs_known {
    int staging;
    int fd;
    struct record *records; /* the header too */
    struct slot *slots;     /* one for each record */
    size_t count;
    size_t used;
    struct rfs_table table;
};

static bool append(int fd, const struct record *records, size_t count)
{
    return write(fd, records, count * sizeof(*records)) == (ssize_t)(count * sizeof(*records));
}

static int load(struct rfs_known *known)
{
    struct stat status;
    size_t size;

    if (known->fd < 0 || fstat(known->fd, &status))
        return -errno;
    known->count = (size_t)status.st_size / sizeof(struct record);
    size = known->count * sizeof(struct record);
    known->records = calloc(known->count + 1, sizeof(*known->records));
    known->slots = calloc(known->count + 1, sizeof(*known->slots));
    if (!known->records || !known->slots)
        return -ENOMEM;
    if (pread(known->fd, known->records, size, 0) != (ssize_t)size ||
        memcmp(known->records, &header, sizeof(header)) != 0)
        known->count = size = 0;
    if (size != (size_t)status.st_size && ftruncate(known->fd, (off_t)size))
        return -errno;
    if (size == 0)
        append(known->fd, &header, 1);
    for (size_t i = 1; i < known->count; i++)
        rfs_table_insert(&known->table, &known->slots[i].entry,
                         rfs_hash_key(&known->records[i].version));
    return 0;
}

int rfs_known_open(int staging, struct rfs_known **out, struct rfs_error *error)
{
    struct rfs_known *known = calloc(1, sizeof(*known));
    int result;

    if (!known)
        return rfs_fail_memory(error);
    known->staging = staging;
    known->fd = openat(staging, RFS_KNOWN_NAME, FLAGS, 0600);
    result = load(known);
    if (result) {
        rfs_known_close(known);
        return rfs_fail_errno(error, RFS_IO, -result, "cannot keep digests in the destination");
    }
    *out = known;
    return 0;
}

void rfs_known_close(struct rfs_known *known)
{
    if (!known)
        return;
    if (known->fd >= 0)
        close(known->fd);
    rfs_table_clear(&known->table, NULL);
    free(known->records);
    free(known->slots);
    free(known);
}

struct rfs_hash rfs_known_find(struct rfs_known *known, const struct rfs_hash *version)
{
    struct slot *slot = RFS_TABLE_FIND(&known->table, rfs_hash_key(version), struct slot, entry);

    for (; slot; slot = RFS_TABLE_FIND_NEXT(slot, struct slot, entry)) {
        const struct record *record = &known->records[slot - known->slots];

        if (rfs_hash_equal(&record->version, version) && rfs_hash_known(&record->digest)) {
            known->used += !slot->used;
            slot->used = true;
            return record->digest;
        }
    }
    return (struct rfs_hash){ 0 };
}

void rfs_known_compact(struct rfs_known *known)
{
    struct record *kept;
    size_t count = 0;
    int fd;

    if (known->count <= 2 * known->used + 1)
        return;
    kept = calloc(known->used + 1, sizeof(*kept));
    for (size_t i = 0; kept && i < known->count; i++) {
        if (i == 0 || known->slots[i].used)
            kept[count++] = known->records[i];
    }
    fd = kept ? openat(known->staging, NEXT_NAME, FLAGS | O_TRUNC, 0600) : -1;
    if (fd >= 0 && append(fd, kept, count) && fdatasync(fd) == 0 &&
        renameat(known->staging, NEXT_NAME, known->staging, RFS_KNOWN_NAME) == 0) {
        close(known->fd);
        known->fd = fd;
    } else if (fd >= 0) {
        close(fd);
    }
    free(kept);
}

void rfs_known_add(struct rfs_known *known, const struct rfs_hash *version,
                   const struct rfs_hash *digest)
{
    append(known->fd, &(struct record){ *version, *digest }, 1);
}
