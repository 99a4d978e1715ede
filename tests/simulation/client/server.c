/* A server that follows docs/protocol.md, with a disk that the schedule can slow, hang or fail. */
#include "tests/simulation/client/world.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

struct handle {
    struct rfs_list in_server;
    uint64_t id;
    struct copy *copy;
    bool wants_digest;
    bool inherited; /* from an earlier connection, so the session's timeout would close it */
};

struct lease {
    struct server *server;
    struct rfs_list in_server;
    uint64_t id;
    const struct copy *copy;
    uint64_t extent;
    uint64_t asked_us;
    struct rfs_timer disk_read;
    uint64_t expires_us; /* RFS_NEVER until it is granted */
    uint64_t stamp;
};

/* A look-up or a listing that waits for the disk. */
struct name_request {
    struct rfs_list in_server;
    enum rfs_message type;
    uint64_t id;
    int file; /* -1 for the root */
};

static struct rfs_hash version_of(const struct copy *copy)
{
    return (struct rfs_hash){ { (uint8_t)(copy - world.copies + 1) } };
}

struct copy *server_copy_with(const struct rfs_hash *version)
{
    return version->bytes[0] ? &world.copies[version->bytes[0] - 1] : NULL;
}

static struct rfs_hash digest_of(const struct copy *copy)
{
    return copy->digest_known
               ? rfs_hash_of(copy->editions, rfs_extent_count(world.sizes[copy->file]))
               : (struct rfs_hash){ 0 };
}

struct copy *server_publish(struct server *server, const struct copy *model)
{
    struct copy *copy = &world.copies[world.copy_count];

    REQUIRE(++world.copy_count <= MAX_COPIES);
    *copy = *model;
    copy->server = server;
    server->named[copy->file] = copy;
    return copy;
}

static void refuse(struct server *server, uint64_t id, enum rfs_category category, int code)
{
    uint8_t bytes[64];
    struct rfs_encoder body = RFS_ENCODER(bytes);
    struct rfs_error error;

    rfs_fail(&error, category, code, "refused");
    rfs_put_error(&body, &error);
    peer_send(server, RFS_FAILURE, id, &body);
    world.counts[LEASE_REFUSED]++;
}

/* The files are named "0", "1" and so on. */
static struct copy *copy_at_path(const struct server *server, struct rfs_decoder *request)
{
    char path[2];

    rfs_get_text(request, path, sizeof(path));
    REQUIRE(!request->failed && path[0] >= '0' && path[0] < '0' + FILES);
    return server->named[path[0] - '0'];
}

static void put_attributes(struct rfs_encoder *body, const struct copy *copy)
{
    const struct rfs_attributes attributes = { .mode = S_IFREG | 0444,
                                               .size = world.sizes[copy->file],
                                               .modified.tv_sec = copy->modified,
                                               .version = version_of(copy) };

    rfs_put_attributes(body, &attributes, "");
}

/* Answers a look-up, which ignores the digest, or an open. */
static void describe(struct server *server, uint64_t id, const struct copy *copy)
{
    const struct rfs_hash digest = digest_of(copy);
    uint8_t bytes[256];
    struct rfs_encoder body = RFS_ENCODER(bytes);

    put_attributes(&body, copy);
    rfs_put_hash(&body, &digest);
    peer_send(server, RFS_REPLY, id, &body);
}

static void describe_root(struct server *server, uint64_t id, enum rfs_message type)
{
    uint8_t bytes[512];
    struct rfs_encoder body = RFS_ENCODER(bytes);

    if (type == RFS_LOOKUP)
        rfs_put_attributes(&body, &(struct rfs_attributes){ .mode = S_IFDIR | 0555 }, "");
    for (unsigned file = 0; type == RFS_LIST && file < FILES; file++) {
        rfs_put_text(&body, (char[]){ (char)('0' + file), '\0' });
        put_attributes(&body, server->named[file]);
    }
    rfs_put_text(&body, "");
    rfs_put_u8(&body, 0);
    rfs_put_u64(&body, 0);
    peer_send(server, RFS_REPLY, id, &body);
}

static void answer_name_requests(struct server *server)
{
    struct name_request *request;

    while (server->disk != DISK_HANGS &&
           (request = RFS_LIST_POP(&server->name_requests, struct name_request, in_server))) {
        if (request->file < 0)
            describe_root(server, request->id, request->type);
        else
            describe(server, request->id, server->named[request->file]);
        free(request);
    }
}

static void request_name(struct server *server, enum rfs_message type, uint64_t id,
                         struct rfs_decoder *body)
{
    struct name_request *request = world_allocate(sizeof(*request));

    *request = (struct name_request){
        .type = type, .id = id, .file = body->data[0] ? (int)copy_at_path(server, body)->file : -1
    };
    rfs_list_append(&server->name_requests, &request->in_server);
    answer_name_requests(server);
}

static struct handle *find_handle(const struct server *server, uint64_t id)
{
    RFS_LIST_EACH (&server->handles, handle, struct handle, in_server) {
        if (handle->id == id)
            return handle;
    }
    return NULL;
}

static void close_handle(struct handle *handle)
{
    if (handle)
        rfs_list_remove(&handle->in_server);
    free(handle);
}

static void announce_digests(struct rfs_timer *timer)
{
    struct server *server = container_of(timer, struct server, digest_timer);

    RFS_LIST_EACH (&server->handles, handle, struct handle, in_server) {
        uint8_t bytes[2 * sizeof(struct rfs_hash)];
        struct rfs_encoder body = RFS_ENCODER(bytes);
        struct rfs_hash version = version_of(handle->copy);
        struct rfs_hash digest;

        if (!handle->wants_digest || handle->copy->refusal)
            continue;
        handle->wants_digest = false;
        handle->copy->digest_known = true;
        digest = digest_of(handle->copy);
        rfs_put_hash(&body, &version);
        rfs_put_hash(&body, &digest);
        peer_send(server, RFS_NOTICE_DIGEST, handle->id, &body);
        world.counts[DIGEST_CAME_LATE]++;
    }
}

static void open_file(struct server *server, uint64_t id, struct rfs_decoder *request)
{
    struct handle *handle = world_allocate(sizeof(*handle));
    struct rfs_hash wanted;
    uint32_t flags;

    handle->id = rfs_get_u64(request);
    wanted = rfs_get_hash(request);
    flags = rfs_get_u32(request);
    handle->copy = copy_at_path(server, request);
    RFS_LIST_EACH (&server->handles, other, struct handle, in_server) {
        if (!other->copy->refusal && other->copy == server_copy_with(&wanted))
            handle->copy = other->copy;
    }
    close_handle(find_handle(server, handle->id));
    rfs_list_append(&server->handles, &handle->in_server);
    describe(server, id, handle->copy);
    handle->wants_digest = flags & RFS_OPEN_WANT_DIGEST && !handle->copy->digest_known;
    if (handle->wants_digest && !rfs_list_linked(&server->digest_timer.in_loop))
        world_start_timer(&server->digest_timer, announce_digests,
                          world_one_in(2) ? 60 * RFS_SECOND : world_duration_us(RFS_SECOND));
}

static struct lease *find_lease(const struct server *server, uint64_t id)
{
    RFS_LIST_EACH (&server->leases, lease, struct lease, in_server) {
        if (lease->id == id)
            return lease;
    }
    return NULL;
}

static void end_lease(struct lease *lease)
{
    if (!lease)
        return;
    rfs_timer_stop(&lease->disk_read);
    rfs_list_remove(&lease->in_server);
    free(lease);
}

static void grant(struct lease *lease)
{
    const struct copy *copy = lease->copy;
    bool silent = copy->silent_extents >> lease->extent & 1;
    struct rfs_grant grant = { .address = lease->id };
    uint8_t bytes[256];
    struct rfs_encoder body = RFS_ENCODER(bytes);

    lease->stamp = oracle_stamp(copy->file, lease->extent,
                                silent ? SILENT_EDITION : copy->editions[lease->extent]);
    lease->expires_us = world.now_us + lease->server->lease_us;
    grant.lasts_us = lease->expires_us - lease->asked_us;
    grant.sums.hash = rfs_hash_of(&lease->stamp, sizeof(lease->stamp));
    rfs_put_grant(&body, &grant);
    peer_send(lease->server, RFS_REPLY, lease->id, &body);
}

static void disk_read_done(struct rfs_timer *timer)
{
    struct lease *lease = container_of(timer, struct lease, disk_read);
    struct server *server = lease->server;
    int refusal = lease->copy->refusal;

    if (server->disk == DISK_HANGS)
        return;
    if (refusal) {
        refuse(server, lease->id, refusal == ESTALE ? RFS_IO : RFS_SESSION, refusal);
    } else if (server->disk == DISK_FAILS) {
        refuse(server, lease->id, RFS_IO, EIO);
    } else if (world_one_in(40)) {
        refuse(server, lease->id, RFS_CAPACITY, EBUSY);
    } else {
        grant(lease);
        return;
    }
    end_lease(lease);
}

static void read_disk(struct lease *lease)
{
    enum disk disk = lease->server->disk;
    uint64_t takes_us = world_duration_us(20 * RFS_MILLISECOND);

    if (disk == DISK_SLOW)
        takes_us = world_below(3 * RFS_SECOND);
    /* In half the schedules, a dying disk takes long to return its error. */
    if (disk == DISK_FAILS && world.seed % 2)
        takes_us += 500 * RFS_MILLISECOND;
    world_start_timer(&lease->disk_read, disk_read_done, takes_us);
}

static void request_lease(struct server *server, uint64_t id, struct rfs_decoder *request)
{
    const struct handle *handle = find_handle(server, rfs_get_u64(request));
    uint64_t extent = rfs_get_u64(request);
    struct lease *lease;

    REQUIRE(handle && extent < rfs_extent_count(world.sizes[handle->copy->file]));
    world.counts[LEASE_LOOKED_AHEAD] += rfs_get_u8(request) == RFS_NEED_LOOK_AHEAD;
    lease = world_allocate(sizeof(*lease));
    *lease = (struct lease){ .server = server,
                             .id = id,
                             .copy = handle->copy,
                             .extent = extent,
                             .asked_us = world.now_us,
                             .expires_us = RFS_NEVER };
    rfs_list_append(&server->leases, &lease->in_server);
    read_disk(lease);
}

void server_receive(struct server *server, enum rfs_message type, uint64_t id,
                    struct rfs_decoder *body)
{
    switch (type) {
    case RFS_LOOKUP:
    case RFS_LIST:
        request_name(server, type, id, body);
        break;
    case RFS_OPEN:
        open_file(server, id, body);
        break;
    case RFS_LEASE:
        request_lease(server, id, body);
        break;
    case RFS_RELEASE:
        end_lease(find_lease(server, id));
        break;
    case RFS_CLOSE:
        close_handle(find_handle(server, id));
        break;
    default:
        REQUIRE(type == RFS_HURRY);
        world.counts[LEASE_HURRIED]++;
    }
}

void server_set_disk(struct server *server, enum disk disk)
{
    server->disk = disk;
    answer_name_requests(server);
    RFS_LIST_EACH (&server->leases, lease, struct lease, in_server) {
        if (lease->expires_us == RFS_NEVER)
            read_disk(lease);
    }
}

uint64_t server_leased_stamp(const struct server *server, uint64_t lease_id)
{
    const struct lease *lease = find_lease(server, lease_id);

    REQUIRE(lease && lease->stamp && world.now_us < lease->expires_us);
    return lease->stamp;
}

void server_end_session(struct server *server)
{
    RFS_LIST_EACH (&server->handles, handle, struct handle, in_server)
        close_handle(handle);
    RFS_LIST_EACH (&server->leases, lease, struct lease, in_server)
        end_lease(lease);
    RFS_LIST_EACH (&server->name_requests, request, struct name_request, in_server)
        free(request);
    rfs_list_init(&server->name_requests);
    rfs_timer_stop(&server->digest_timer);
}

void server_join(struct server *server, bool resumed)
{
    if (!resumed)
        server_end_session(server);
    RFS_LIST_EACH (&server->handles, handle, struct handle, in_server)
        handle->inherited = true;
}

void server_require_nothing_held(const struct server *server)
{
    RFS_LIST_EACH (&server->handles, handle, struct handle, in_server)
        REQUIRE(handle->inherited);
    RFS_LIST_EACH (&server->leases, lease, struct lease, in_server)
        REQUIRE(lease->expires_us <= world.now_us);
}

void server_init(struct server *server)
{
    rfs_list_init(&server->messages);
    rfs_list_init(&server->transfers);
    rfs_list_init(&server->handles);
    rfs_list_init(&server->name_requests);
    rfs_list_init(&server->leases);
    server->lease_us = world_one_in(3) ? 40 * RFS_MILLISECOND : 30 * RFS_SECOND;
}
