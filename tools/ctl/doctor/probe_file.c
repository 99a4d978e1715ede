/* Finds the probe something to READ. */
#include "tools/ctl/doctor/probe.h"

#include "common/reserved.h"
#include "common/text.h"
#include "fs/client/names/listing.h"

#include <errno.h>
#include <sys/stat.h>

/* Depth first, since the files of a model store are at its leaves. Only first pages are read. */
enum { MAX_DIRECTORIES = 200, MAX_DEPTH = 12 };

struct search {
    struct rfs_probe *probe;
    unsigned directories;
    char *best_path;
    uint64_t best_size;
};

static struct rfs_listing *list(struct rfs_probe *probe, const char *directory,
                                struct rfs_error *error)
{
    uint8_t bytes[PATH_MAX + 16];
    struct rfs_encoder body = RFS_ENCODER(bytes);
    struct rfs_listing *listing;
    struct rfs_decoder reply;
    uint64_t cookie = 0;

    rfs_put_text(&body, directory);
    rfs_put_u64(&body, cookie);
    if (rfs_probe_ask(probe, RFS_LIST, &body, &reply, error))
        return NULL;
    listing = rfs_listing_create(&probe->session.server_identity);
    if (!listing) {
        rfs_fail_memory(error);
        return NULL;
    }
    if (rfs_listing_add_page(listing, &reply, &cookie, error) >= 0)
        return listing;
    rfs_listing_put(listing);
    return NULL;
}

/* Makes it the open file, if the server lets us. */
static int open_file(struct search *search, const char *path, struct rfs_error *error)
{
    uint8_t bytes[PATH_MAX + 64];
    struct rfs_encoder body = RFS_ENCODER(bytes);
    struct rfs_lookup_result seen;
    struct rfs_decoder reply;

    rfs_put_u64(&body, RFS_PROBE_HANDLE);
    rfs_put_hash(&body, &(struct rfs_hash){ 0 });
    rfs_put_u32(&body, 0);
    rfs_put_text(&body, path);
    if (rfs_probe_ask(search->probe, RFS_OPEN, &body, &reply, error))
        return rfs_error_prefix(error, "%s", path);
    rfs_get_lookup_result(&reply, &seen);
    if (reply.failed)
        return rfs_fail_malformed(error, "answer to an open");
    if (seen.attributes.size == 0)
        return rfs_fail(error, RFS_IO, ENODATA, "%s has become empty", path);
    search->probe->extent_length = rfs_extent_length(seen.attributes.size, 0);
    return 0;
}

static bool is_over(const struct search *search)
{
    return search->best_size >= RFS_EXTENT_SIZE || search->directories >= MAX_DIRECTORIES;
}

/* Below the top, a directory that is refused is passed over; one that gives no answer is not. */
static int explore(struct search *search, const char *directory, unsigned depth,
                   struct rfs_error *error)
{
    struct rfs_listing *listing = list(search->probe, directory, error);
    int result = 0;

    search->directories++;
    if (!listing)
        return depth && !error->recoverable ? 0 : -error->code;
    for (size_t i = 0; i < listing->count && result == 0 && !is_over(search); i++) {
        struct rfs_lookup_result entry;
        char path[PATH_MAX];

        rfs_listing_entry(listing, i, &entry);
        if (rfs_name_is_work_in_progress(entry.name) ||
            !rfs_text_format(path, sizeof(path), "%s%s%s", directory, depth ? "/" : "", entry.name))
            continue;
        if (S_ISDIR(entry.attributes.mode) && depth < MAX_DEPTH) {
            result = explore(search, path, depth + 1, error);
        } else if (S_ISREG(entry.attributes.mode) && entry.attributes.size > search->best_size) {
            search->best_size = entry.attributes.size;
            rfs_text_format(search->best_path, PATH_MAX, "%s", path);
        }
    }
    rfs_listing_put(listing);
    return result;
}

int rfs_probe_open_a_file(struct rfs_probe *probe, char *path, struct rfs_error *error)
{
    struct search search = { .probe = probe, .best_path = path };

    if (explore(&search, "", 0, error))
        return -error->code;
    if (search.best_size == 0)
        return rfs_fail(error, RFS_IO, ENODATA, "found no file with any data in it");
    return open_file(&search, path, error);
}
