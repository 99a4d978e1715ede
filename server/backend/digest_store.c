#include "server/backend/digest_store.h"

#include "common/codec.h"
#include "common/process.h"
#include "common/text.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define MAGIC "RDMAFSDG"

enum { FORMAT = 1, HEADER_SIZE = 52, MAX_IN_A_FOLDER = 2048 };

static void folder_path(const char *state_dir, const struct rfs_hash *key, char *path)
{
    rfs_text_format(path, PATH_MAX, "%s/digests/%02x", state_dir, key->bytes[0]);
}

static void record_path(const char *state_dir, const struct rfs_hash *key, char *path)
{
    char folder[PATH_MAX];

    folder_path(state_dir, key, folder);
    rfs_text_format(path, PATH_MAX, "%s/%s", folder, rfs_hash_text(key).text);
}

static void make_header(const struct rfs_hash *key, const struct rfs_digest_record *record,
                        uint8_t (*header)[HEADER_SIZE])
{
    struct rfs_encoder encoder = RFS_ENCODER(*header);

    rfs_put_bytes(&encoder, MAGIC, strlen(MAGIC));
    rfs_put_u32(&encoder, FORMAT);
    rfs_put_hash(&encoder, key);
    rfs_put_u64(&encoder, record->size);
    rfs_put_hash(&encoder, &record->digest);
}

static bool read_record(FILE *file, const struct rfs_hash *key, struct rfs_digest_record *record)
{
    size_t count = rfs_extent_count(record->size);
    uint8_t found[HEADER_SIZE];
    uint8_t wanted[HEADER_SIZE];

    if (fread(found, sizeof(found), 1, file) != 1 ||
        fread(record->extent_hashes, sizeof(struct rfs_hash), count, file) != count)
        return false;
    record->digest = rfs_content_digest(record->extent_hashes, record->size);
    make_header(key, record, &wanted);
    return memcmp(found, wanted, sizeof(found)) == 0;
}

static bool load_under(const char *state_dir, const struct rfs_hash *key,
                       struct rfs_digest_record *record)
{
    char path[PATH_MAX];
    FILE *file;
    bool found;

    if (!rfs_hash_known(key))
        return false;
    record_path(state_dir, key, path);
    file = fopen(path, "rbe");
    if (!file)
        return false;
    found = read_record(file, key, record);
    /* The records that were used longest ago are the first to go. */
    if (found)
        futimens(fileno(file), NULL);
    (void)fclose(file);
    if (!found) {
        record->digest = (struct rfs_hash){ 0 };
        memset(record->extent_hashes, 0, rfs_extent_count(record->size) * sizeof(struct rfs_hash));
    }
    return found;
}

static bool is_ours(const char *name)
{
    return strspn(name, "0123456789abcdef") == 2 * sizeof(struct rfs_hash);
}

static size_t count_records(DIR *folder)
{
    const struct dirent *entry;
    size_t count = 0;

    while ((entry = readdir(folder)))
        count += is_ours(entry->d_name);
    rewinddir(folder);
    return count;
}

static void remove_oldest(DIR *folder)
{
    const struct dirent *entry;
    char oldest[NAME_MAX + 1] = "";
    time_t oldest_time = 0;
    struct stat status;

    while ((entry = readdir(folder))) {
        if (!is_ours(entry->d_name) || fstatat(dirfd(folder), entry->d_name, &status, 0) ||
            (oldest[0] && status.st_mtime >= oldest_time))
            continue;
        rfs_text_format(oldest, sizeof(oldest), "%s", entry->d_name);
        oldest_time = status.st_mtime;
    }
    unlinkat(dirfd(folder), oldest, 0);
}

static int prepare_folder(const char *path)
{
    int result = rfs_make_directories(path);
    DIR *folder = result ? NULL : opendir(path);

    if (!folder)
        return result ? result : -errno;
    if (count_records(folder) >= MAX_IN_A_FOLDER)
        remove_oldest(folder);
    closedir(folder);
    return 0;
}

/* There is no fsync: a record that a power cut tears fails its check, and is computed again. */
static int write_record(const char *path, const struct rfs_hash *key,
                        const struct rfs_digest_record *record)
{
    size_t count = rfs_extent_count(record->size);
    uint8_t header[HEADER_SIZE];
    FILE *file = fopen(path, "wbe");
    bool written;

    if (!file)
        return -errno;
    make_header(key, record, &header);
    written = fwrite(header, sizeof(header), 1, file) == 1 &&
              fwrite(record->extent_hashes, sizeof(struct rfs_hash), count, file) == count;
    return fclose(file) == 0 && written ? 0 : -errno;
}

static int save_under(const char *state_dir, const struct rfs_hash *key,
                      const struct rfs_digest_record *record)
{
    char path[PATH_MAX];
    int result;

    if (!rfs_hash_known(key))
        return 0;
    folder_path(state_dir, key, path);
    result = prepare_folder(path);
    record_path(state_dir, key, path);
    return result ? result : write_record(path, key, record);
}

bool rfs_digest_load(const char *state_dir, struct rfs_digest_record *record)
{
    if (load_under(state_dir, &record->lasting_key, record))
        return true;
    if (!load_under(state_dir, &record->version, record))
        return false;
    /* An earlier release stored it, or the file had another path. A failure only costs the digest
     * at the next reboot. */
    save_under(state_dir, &record->lasting_key, record);
    return true;
}

static int explain(const char *state_dir, int result, struct rfs_error *error)
{
    return result ? rfs_fail_errno(error, RFS_IO, -result, "cannot keep a digest in %s", state_dir)
                  : 0;
}

int rfs_digest_save(const char *state_dir, const struct rfs_digest_record *record,
                    struct rfs_error *error)
{
    int result = save_under(state_dir, &record->version, record);

    if (result == 0)
        result = save_under(state_dir, &record->lasting_key, record);
    return explain(state_dir, result, error);
}

int rfs_digest_try_writing(const char *state_dir, struct rfs_error *error)
{
    struct rfs_hash nothing = { 0 };
    char path[PATH_MAX];
    int result;

    rfs_text_format(path, sizeof(path), "%s/digests", state_dir);
    result = rfs_make_directories(path);
    rfs_text_format(path, sizeof(path), "%s/digests/probe", state_dir);
    if (result == 0)
        result =
            write_record(path, &nothing, &(struct rfs_digest_record){ .extent_hashes = &nothing });
    unlink(path);
    return explain(state_dir, result, error);
}

void rfs_digest_forget(const char *state_dir, const struct rfs_digest_record *record)
{
    char path[PATH_MAX];

    record_path(state_dir, &record->version, path);
    unlink(path);
    record_path(state_dir, &record->lasting_key, path);
    unlink(path);
}
