#include "fs/cache/manifest/store.h"

#include "common/codec.h"
#include "common/log.h"

#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define FILE_NAME "manifests-1"
#define NEW_FILE_NAME FILE_NAME ".new"
#define SEAL_SIZE sizeof(struct rfs_hash)
#define RETRY_US (10 * RFS_SECOND)

enum { KIND_MANIFEST = 1, KIND_FILE = 2, KIND_NAMES = 3 };
enum { FLAG_PINNED = 1 };   /* of a file */
enum { FLAG_REPLACED = 1 }; /* of a manifest */

struct saving {
    struct rfs_meta_op op;
    struct rfs_manifest_store *store;
    size_t size; /* with the seal, which the metadata thread adds */
    uint8_t data[];
};

static void encode_file(struct rfs_encoder *encoder, struct rfs_manifest_file *file)
{
    const struct rfs_content *content = file->link.content;
    size_t record = rfs_begin_record(encoder);

    if (content && rfs_hash_known(&content->digest))
        file->key.digest = content->digest;
    rfs_put_u8(encoder, KIND_FILE);
    rfs_put_u8(encoder, file->link.pinned ? FLAG_PINNED : 0);
    rfs_put_u64(encoder, content ? content->id : 0);
    rfs_put_u64(encoder, file->key.size);
    rfs_put_hash(encoder, &file->key.identity);
    rfs_put_hash(encoder, &file->key.digest);
    rfs_put_text(encoder, file->name);
    rfs_end_record(encoder, record);
}

static void encode_manifest(struct rfs_encoder *encoder, const struct rfs_manifest *manifest)
{
    size_t record = rfs_begin_record(encoder);

    rfs_put_u8(encoder, KIND_MANIFEST);
    rfs_put_text(encoder, manifest->path);
    rfs_put_text(encoder, manifest->target);
    rfs_put_u8(encoder, manifest->replaced ? FLAG_REPLACED : 0);
    rfs_end_record(encoder, record);
    RFS_LIST_EACH (&manifest->files, file, struct rfs_manifest_file, in_manifest)
        encode_file(encoder, file);
    for (size_t done = 0; done < manifest->names_size; done += RFS_MANIFEST_NAMES_PART) {
        record = rfs_begin_record(encoder);
        rfs_put_u8(encoder, KIND_NAMES);
        rfs_put_bytes(encoder, manifest->names + done,
                      rfs_min(manifest->names_size - done, RFS_MANIFEST_NAMES_PART));
        rfs_end_record(encoder, record);
    }
}

static int write_all(int fd, const uint8_t *data, size_t size)
{
    for (size_t done = 0; done < size;) {
        ssize_t written = write(fd, data + done, size - done);

        if (written < 0)
            return -errno;
        done += (size_t)written;
    }
    return fsync(fd) ? -errno : 0;
}

static int replace_file(struct rfs_meta_op *op)
{
    struct saving *saving = container_of(op, struct saving, op);
    size_t sealed = saving->size - SEAL_SIZE;
    int top = op->disk->directory.top;
    int fd =
        openat(top, NEW_FILE_NAME, O_WRONLY | O_CREAT | O_TRUNC | O_NOFOLLOW | O_CLOEXEC, 0600);
    int result;

    if (fd < 0)
        return -errno;
    memcpy(saving->data + sealed, rfs_hash_of(saving->data, sealed).bytes, SEAL_SIZE);
    result = write_all(fd, saving->data, saving->size);
    close(fd);
    if (result == 0 && (renameat(top, NEW_FILE_NAME, top, FILE_NAME) || fsync(top)))
        result = -errno;
    if (result)
        unlinkat(top, NEW_FILE_NAME, 0);
    return result;
}

static void count_bytes(const struct rfs_manifest_store *store)
{
    rfs_room_set_manifest_bytes(store->room, store->file_bytes + store->writing_bytes);
}

static void save_within(struct rfs_manifest_store *store, uint64_t delay_us)
{
    store->unsaved = true;
    rfs_timer_advance(store->set->index->disk->loop, &store->timer, rfs_now_us() + delay_us);
}

static void file_replaced(struct rfs_meta_op *op)
{
    struct saving *saving = container_of(op, struct saving, op);
    struct rfs_manifest_store *store = saving->store;

    store->result = op->result;
    store->writing_bytes -= rfs_disk_round(saving->size);
    if (op->result == 0)
        store->file_bytes = rfs_disk_round(saving->size);
    else
        save_within(store, RETRY_US);
    count_bytes(store);
    free(saving);
}

void rfs_manifest_store_flush(struct rfs_manifest_store *store)
{
    struct rfs_manifests *set = store->set;
    struct rfs_encoder encoder;
    struct saving *saving;

    if (!store->unsaved)
        return;
    rfs_timer_stop(&store->timer);
    rfs_manifests_prune(set);
    saving = malloc(sizeof(*saving) + set->bytes + SEAL_SIZE);
    if (!saving) {
        store->result = -ENOMEM;
        save_within(store, RETRY_US);
        return;
    }
    encoder = (struct rfs_encoder){ .data = saving->data, .size = set->bytes };
    RFS_LIST_EACH (&set->all, manifest, struct rfs_manifest, in_set)
        encode_manifest(&encoder, manifest);
    assert(!encoder.failed);
    saving->op = (struct rfs_meta_op){ .action = "write the manifests",
                                       .run = replace_file,
                                       .done = file_replaced };
    saving->store = store;
    saving->size = encoder.used + SEAL_SIZE;
    store->unsaved = false;
    store->writing_bytes += rfs_disk_round(saving->size);
    count_bytes(store);
    rfs_meta_op_submit(set->index->disk, &saving->op, NULL);
}

void rfs_manifest_store_save(struct rfs_manifest_store *store)
{
    save_within(store, RFS_SECOND);
}

static void flush_now(struct rfs_timer *timer)
{
    rfs_manifest_store_flush(container_of(timer, struct rfs_manifest_store, timer));
}

static struct rfs_content *find_content(struct rfs_cache_index *index, uint64_t id,
                                        const struct rfs_manifest_file *file)
{
    struct rfs_content *content = rfs_content_by_id(index, id);

    if (!content || content->size != file->key.size)
        content = rfs_content_peek(index, &file->key);
    if (content || !file->link.pinned || !file->key.size || !rfs_hash_known(&file->key.identity))
        return content;
    /* The catalog is not synced, and has lost the entry. The pin is to hold when it is refilled. */
    return rfs_content_obtain(index, &(struct rfs_cache_key){ .identity = file->key.identity,
                                                              .size = file->key.size,
                                                              .path = file->manifest->path });
}

static int decode_file(struct rfs_cache_index *index, struct rfs_manifest *manifest,
                       struct rfs_decoder *record)
{
    uint8_t flags = rfs_get_u8(record);
    uint64_t id = rfs_get_u64(record);
    struct rfs_cache_key key = { .size = rfs_get_u64(record) };
    struct rfs_manifest_file *file;
    struct rfs_content *content;
    char name[PATH_MAX];

    key.identity = rfs_get_hash(record);
    key.digest = rfs_get_hash(record);
    rfs_get_text(record, name, sizeof(name));
    if (record->failed || !manifest || key.size > RFS_LARGEST_CONTENT)
        return -EBADMSG;
    file = rfs_manifest_add_file(manifest, name, &key);
    if (!file)
        return -ENOMEM;
    file->link.pinned = flags & FLAG_PINNED;
    content = find_content(index, id, file);
    if (content)
        rfs_content_link(&file->link, content);
    return 0;
}

static int decode_manifest(struct rfs_decoder *record, struct rfs_list *all,
                           struct rfs_manifest **out)
{
    char path[PATH_MAX];
    char target[PATH_MAX];

    rfs_get_text(record, path, sizeof(path));
    rfs_get_text(record, target, sizeof(target));
    if (record->failed)
        return -EBADMSG;
    *out = rfs_manifest_create(path, target);
    if (!*out)
        return -ENOMEM;
    (*out)->replaced = record->left && rfs_get_u8(record) & FLAG_REPLACED;
    rfs_list_append(all, &(*out)->in_set);
    return 0;
}

static int decode(struct rfs_manifests *set, const uint8_t *data, size_t size)
{
    struct rfs_decoder decoder = { .data = data, .left = size - rfs_min(size, SEAL_SIZE) };
    struct rfs_manifest *manifest = NULL;
    struct rfs_list all;
    int result = 0;

    rfs_list_init(&all);
    if (size < SEAL_SIZE ||
        memcmp(rfs_hash_of(data, decoder.left).bytes, data + decoder.left, SEAL_SIZE) != 0)
        return -EBADMSG;
    while (decoder.left && result == 0) {
        struct rfs_decoder record = rfs_get_record(&decoder);
        uint8_t kind = rfs_get_u8(&record);

        if (record.failed) {
            result = -EBADMSG;
        } else if (kind == KIND_FILE) {
            result = decode_file(set->index, manifest, &record);
        } else if (kind == KIND_NAMES && manifest) {
            result = rfs_manifest_add_names(manifest, record.data, record.left) ? 0 : -ENOMEM;
        } else if (kind == KIND_MANIFEST) {
            result = decode_manifest(&record, &all, &manifest);
        }
    }
    return rfs_manifests_add(set, &all) ? -EBADMSG : result;
}

void rfs_manifest_store_init(struct rfs_manifest_store *store, struct rfs_manifests *set,
                             struct rfs_room *room)
{
    *store = (struct rfs_manifest_store){ .set = set, .room = room, .timer.fire = flush_now };
}

int rfs_manifest_store_read(struct rfs_manifest_store *store, struct rfs_error *error)
{
    const struct rfs_cache_disk *disk = store->set->index->disk;
    int fd = openat(disk->directory.top, FILE_NAME, O_RDONLY | O_NONBLOCK | O_NOFOLLOW | O_CLOEXEC);
    int result = fd < 0 ? -errno : 0;

    assert(!store->file);
    if (fd >= 0) {
        /* A file that is too long is cut short here, and then fails its seal. */
        result = rfs_cache_files_read_whole(fd, RFS_MANIFESTS_LIMIT + SEAL_SIZE, &store->file,
                                            &store->file_size);
        close(fd);
    }
    /* What is no regular file counts as empty, and so as damaged. */
    if (result == -ESPIPE) {
        store->file = calloc(1, 1);
        result = store->file ? 0 : -ENOMEM;
    }
    if (result && result != -ENOENT)
        return rfs_fail_errno(error, RFS_IO, -result, "cannot read the manifests in cache_dir %s",
                              disk->path);
    unlinkat(disk->directory.top, NEW_FILE_NAME, 0);
    return 0;
}

bool rfs_manifest_store_load(struct rfs_manifest_store *store)
{
    struct rfs_cache_index *index = store->set->index;
    int result = store->file ? decode(store->set, store->file, store->file_size) : -ENOENT;

    free(store->file);
    store->file = NULL;
    store->file_bytes = rfs_disk_round(store->file_size);
    if (result == -ENOMEM)
        return false;
    if (result == -EBADMSG) {
        rfs_log("the manifests in cache_dir %s are damaged: entries keep their pins, but belong to "
                "no model until it is warmed again",
                index->disk->path);
        rfs_manifest_store_save(store);
    }
    rfs_cache_index_settle_pins(index, result == 0);
    count_bytes(store);
    return true;
}

void rfs_manifest_store_stop(struct rfs_manifest_store *store)
{
    assert(store->writing_bytes == 0);
    rfs_timer_stop(&store->timer);
    free(store->file);
}
