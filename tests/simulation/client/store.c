/* The trees that the servers export. */
#include "tests/simulation/client/world.h"

#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>

static const char *const texts[NAMES] = {
    [NAME_0] = "0",
    [NAME_1] = "1",
    [NAME_CONFIG] = "config.json",
    [NAME_SHARD_1] = "model-00001-of-00003.safetensors",
    [NAME_SHARD_2] = "model-00002-of-00003.safetensors",
    [NAME_SHARD_3] = "model-00003-of-00003.safetensors",
    [NAME_UNSHARDED] = "model.safetensors",
    [NAME_ADAPTER] = "adapter_config.json",
    [NAME_SUB] = "sub",
    [NAME_PLAIN] = "plain",
    [NAME_MODEL] = "model",
    [NAME_LINK] = "link",
    [NAME_REVISIONS] = "revisions",
    [NAME_FIRST_REVISION] = "a",
    [NAME_FIRST_REVISION + 1] = "b",
    [NAME_FIRST_REVISION + 2] = "c",
};

const char *store_text_of(enum name name)
{
    return texts[name];
}

/* The text ends at a slash too. */
enum name store_name_of(const char *text)
{
    size_t length = strcspn(text, "/");
    enum name name = 0;

    while (name < NAMES && (strncmp(texts[name], text, length) != 0 || texts[name][length]))
        name++;
    return name;
}

struct path store_parse(const char *text)
{
    struct path path = { 0 };

    while (*text) {
        REQUIRE(path.depth < MAX_DEPTH);
        path.names[path.depth++] = store_name_of(text);
        text += strcspn(text, "/");
        text += *text == '/';
    }
    return path;
}

struct copy *store_put(struct server *server, struct copy *directory, const struct copy *model)
{
    const struct copy *old = directory ? directory->entries[model->name] : NULL;
    struct copy *copy = &world.copies[world.copy_count];

    REQUIRE(++world.copy_count <= MAX_COPIES);
    *copy = *model;
    copy->server = server;
    copy->inode = model->inode ? model->inode : (unsigned)world.copy_count;
    copy->leased_extents = 0;
    copy->named_us = old && S_ISREG(old->mode) ? old->named_us : world.client ? world.now_us : 0;
    if (directory)
        directory->entries[copy->name] = copy;
    return copy;
}

struct copy *store_make_directory(struct server *server, struct copy *directory, enum name name)
{
    return store_put(server, directory, &(struct copy){ .name = name, .mode = S_IFDIR | 0555 });
}

struct copy *store_change(struct copy *directory, const struct copy *next, int refusal)
{
    struct copy *old = directory->entries[next->name];
    struct copy model = *next;

    model.inode = refusal ? old->inode : 0;
    old->changed = true;
    old->refusal = refusal;
    return store_put(directory->server, directory, &model);
}

struct copy *store_find(const struct server *server, const struct path *path, bool follow)
{
    const struct copy *revisions = server->root->entries[NAME_REVISIONS];
    struct copy *at = server->root;

    for (size_t i = 0; at && i < path->depth; i++) {
        at = path->names[i] < NAMES ? at->entries[path->names[i]] : NULL;
        if (at && S_ISLNK(at->mode) && (follow || i + 1 < path->depth))
            at = revisions->entries[at->revision];
    }
    return at;
}

int store_number_of(const struct server *server)
{
    return (int)(server - world.servers) + 1;
}

// NOLINTNEXTLINE(misc-no-recursion): a tree is at most MAX_DEPTH deep
static void trace_entries(const struct copy *directory, int indent)
{
    for (enum name name = 0; name < NAMES; name++) {
        const struct copy *copy = directory->entries[name];

        if (copy && S_ISREG(copy->mode))
            TRACE("%*s%s: version %td, %" PRIu64 " bytes, editions %d %d %d%s%s", indent, "",
                  texts[name], copy - world.copies + 1, copy->size, copy->editions[0],
                  copy->editions[1], copy->editions[2], copy->digest_known ? ", digest" : "",
                  copy->has_writer ? ", writer" : "");
        else if (copy)
            TRACE("%*s%s/: inode %u%s%s", indent, "", texts[name], copy->inode,
                  copy->revision ? ", a link to " : "",
                  copy->revision ? texts[copy->revision] : "");
        if (copy)
            trace_entries(copy, indent + 4);
    }
}

void store_trace(const struct server *server)
{
    TRACE("server %d%s%s has:", store_number_of(server), server->released ? ", released," : "",
          server->spared ? ", spared," : "");
    if (world.is_replay)
        trace_entries(server->root, 4);
}

struct rfs_hash store_version_of(const struct copy *copy)
{
    uint16_t number = (uint16_t)(copy - world.copies + 1);
    struct rfs_hash version = { 0 };

    memcpy(version.bytes, &number, sizeof(number));
    return version;
}

struct copy *store_copy_with(const struct rfs_hash *version)
{
    uint16_t number;

    memcpy(&number, version->bytes, sizeof(number));
    return number ? &world.copies[number - 1] : NULL;
}
