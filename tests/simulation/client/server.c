/* A server that follows docs/protocol.md, with a disk that the schedule can slow, hang or fail. */
#include "common/text.h"
#include "tests/simulation/client/world.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

struct handle {
    struct rfs_list in_server;
    uint64_t id;
    uint64_t request_id; /* of its last open */
    struct copy *copy;   /* NULL unless an open has succeeded */
    bool wants_digest;
    bool inherited; /* from an earlier connection, so the session's timeout would close it */
};

struct lease {
    struct server *server;
    struct rfs_list in_server;
    uint64_t id;
    struct copy *copy;
    uint64_t extent;
    uint64_t asked_us;
    struct rfs_timer disk_read;
    uint64_t expires_us; /* RFS_NEVER until it is granted */
    uint64_t stamp;
    bool unsent; /* its grant is */
};

/* A look-up, a listing or an open that waits for the disk. */
struct name_request {
    struct server *server;
    struct rfs_timer disk_read;
    struct rfs_list in_server;
    enum rfs_message type;
    uint64_t id;
    struct path path;
    struct rfs_hash parent; /* the inode that a look-up expects */
    uint64_t number;        /* a listing's cookie, or an open's handle */
};

static struct rfs_hash digest_of(const struct copy *copy)
{
    const uint64_t size_and_name = copy->size << 8 | copy->name;
    const size_t extents = rfs_min(rfs_extent_count(copy->size), MAX_EXTENTS);
    struct rfs_hash parts[] = { rfs_hash_of(copy->editions, extents),
                                rfs_hash_of(&size_and_name, sizeof(size_and_name)) };

    return copy->digest_known ? rfs_hash_of(parts, sizeof(parts)) : (struct rfs_hash){ 0 };
}

static struct rfs_hash inode_of(const struct copy *copy)
{
    struct rfs_hash inode = { 0 };

    if (!copy->server->released)
        memcpy(inode.bytes, &copy->inode, sizeof(copy->inode));
    return inode;
}

static void refuse(struct server *server, uint64_t id, enum rfs_category category, int code)
{
    uint8_t bytes[64];
    struct rfs_encoder body = RFS_ENCODER(bytes);
    struct rfs_error error;

    rfs_fail(&error, category, code, "refused");
    rfs_put_error(&body, &error);
    peer_send(server, RFS_FAILURE, id, &body);
}

static void put_attributes(struct rfs_encoder *body, const struct copy *copy)
{
    const struct rfs_attributes attributes = { .mode = copy->mode,
                                               .size = copy->size,
                                               .modified.tv_sec = copy->modified,
                                               .version = store_version_of(copy),
                                               .inode = inode_of(copy) };
    char target[32] = "";

    if (S_ISLNK(copy->mode))
        rfs_text_format(target, sizeof(target), "%s/%s", store_text_of(NAME_REVISIONS),
                        store_text_of(copy->revision));
    rfs_put_attributes(body, &attributes, target);
}

/* The errno for a look-up whose parent is not the one that it expects, or 0. */
static int check_parent(const struct server *server, const struct name_request *request)
{
    struct path path = request->path;
    const struct copy *parent;
    struct rfs_hash inode;

    if (server->released || !rfs_hash_known(&request->parent))
        return 0;
    REQUIRE(path.depth-- > 0);
    parent = store_find(server, &path, false);
    if (!parent)
        return ENXIO;
    inode = inode_of(parent);
    return rfs_hash_equal(&inode, &request->parent) ? 0 : ESTALE;
}

static void look_up(struct server *server, const struct name_request *request)
{
    const struct copy *copy = store_find(server, &request->path, false);
    int code = check_parent(server, request);
    uint8_t bytes[256];
    struct rfs_encoder body = RFS_ENCODER(bytes);

    world.counts[PARENT_REPLACED] += code == ESTALE;
    world.counts[PARENT_MISSING] += code == ENXIO;
    if (code || !copy) {
        refuse(server, request->id, RFS_IO, code ? code : ENOENT);
        return;
    }
    put_attributes(&body, copy);
    peer_send(server, RFS_REPLY, request->id, &body);
}

/* The cookie is the next name. */
static void list(struct server *server, const struct name_request *request)
{
    const struct copy *directory = store_find(server, &request->path, false);
    uint8_t bytes[NAMES * 256];
    struct rfs_encoder body = RFS_ENCODER(bytes);
    uint64_t name = request->number;
    struct rfs_hash inode;

    if (!directory || !S_ISDIR(directory->mode)) {
        refuse(server, request->id, RFS_IO, directory ? ENOTDIR : ENOENT);
        return;
    }
    world.counts[LISTING_CONTINUED] += name > 0;
    for (unsigned count = 0; name < NAMES && count < server->page_entries; name++) {
        if (!directory->entries[name])
            continue;
        rfs_put_text(&body, store_text_of((enum name)name));
        put_attributes(&body, directory->entries[name]);
        count++;
    }
    rfs_put_text(&body, "");
    rfs_put_u8(&body, name < NAMES);
    rfs_put_u64(&body, name);
    inode = inode_of(directory);
    if (!server->released)
        rfs_put_hash(&body, &inode);
    peer_send(server, RFS_REPLY, request->id, &body);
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

static void learn_digest(struct copy *copy)
{
    const struct rfs_hash version = store_version_of(copy);
    uint8_t bytes[2 * sizeof(struct rfs_hash)];
    struct rfs_encoder body = RFS_ENCODER(bytes);
    struct rfs_hash digest;

    if (copy->digest_known || copy->refusal || copy->has_writer || !copy->server->peer)
        return;
    copy->digest_known = true;
    digest = digest_of(copy);
    rfs_put_hash(&body, &version);
    rfs_put_hash(&body, &digest);
    RFS_LIST_EACH (&copy->server->handles, handle, struct handle, in_server) {
        if (handle->copy == copy)
            peer_send(copy->server, RFS_NOTICE_DIGEST, handle->id, &body);
    }
    world.counts[DIGEST_CAME_LATE]++;
}

static void learn_wanted_digests(struct rfs_timer *timer)
{
    struct server *server = container_of(timer, struct server, digest_timer);

    RFS_LIST_EACH (&server->handles, handle, struct handle, in_server) {
        if (handle->wants_digest && handle->copy)
            learn_digest(handle->copy);
    }
}

/* `copy` is what the path leads to. */
static void complete_open(struct server *server, struct handle *handle, struct copy *copy)
{
    uint8_t bytes[256];
    struct rfs_encoder body = RFS_ENCODER(bytes);
    struct rfs_hash digest;

    handle->copy = copy && S_ISREG(copy->mode) ? copy : NULL;
    if (!handle->copy) {
        refuse(server, handle->request_id, RFS_IO, ENOENT);
        return;
    }
    digest = digest_of(copy);
    put_attributes(&body, copy);
    rfs_put_hash(&body, &digest);
    if (!server->released)
        rfs_put_u8(&body, copy->has_writer ? RFS_OPENED_BEING_WRITTEN : 0);
    if (server->origin) {
        const struct rfs_hash provenance[] = { peer_identity_of(server->origin),
                                               store_version_of(copy) };

        rfs_put_bytes(&body, provenance, sizeof(provenance));
    }
    peer_send(server, RFS_REPLY, handle->request_id, &body);
    world.counts[WRITER_SHOWN] += copy->has_writer && !server->released;
    if (handle->wants_digest && !copy->digest_known &&
        !rfs_list_linked(&server->digest_timer.in_loop))
        world_start_timer(&server->digest_timer, learn_wanted_digests,
                          world_one_in(2) ? 60 * RFS_SECOND : world_duration_us(RFS_SECOND));
}

static void answer_name_request(struct rfs_timer *timer)
{
    struct name_request *request = container_of(timer, struct name_request, disk_read);
    struct server *server = request->server;
    struct handle *handle = find_handle(server, request->number);

    rfs_list_remove(&request->in_server);
    if (request->type == RFS_LOOKUP)
        look_up(server, request);
    else if (request->type == RFS_LIST)
        list(server, request);
    else if (handle && handle->request_id == request->id)
        complete_open(server, handle, store_find(server, &request->path, false));
    free(request);
}

/* What a busy or a crawling disk adds to each call. */
static uint64_t delay_us(enum disk disk)
{
    if (disk == DISK_CRAWLS)
        return 300 * RFS_MILLISECOND + world_duration_us(1700 * RFS_MILLISECOND);
    return disk == DISK_BUSY ? world_below(150 * RFS_MILLISECOND) : 0;
}

static void read_name(struct name_request *request)
{
    enum disk disk = request->server->disk;

    rfs_timer_stop(&request->disk_read);
    if (disk == DISK_BUSY || disk == DISK_CRAWLS)
        world_start_timer(&request->disk_read, answer_name_request, delay_us(disk));
    else if (disk != DISK_HANGS && disk != DISK_WAITS)
        answer_name_request(&request->disk_read);
}

/* `body` goes on with the path. `handle` is an open's. */
static void request_name(struct server *server, enum rfs_message type, uint64_t id,
                         struct rfs_decoder *body, uint64_t handle)
{
    struct name_request *request = world_allocate(sizeof(*request));
    char path[PATH_MAX];

    rfs_get_text(body, path, sizeof(path));
    *request = (struct name_request){
        .server = server, .type = type, .id = id, .path = store_parse(path)
    };
    request->number = type == RFS_LIST ? rfs_get_u64(body) : handle;
    if (type == RFS_LOOKUP && body->left)
        request->parent = rfs_get_hash(body);
    REQUIRE(!body->failed);
    rfs_list_append(&server->name_requests, &request->in_server);
    read_name(request);
}

void server_hold_open(struct server *server, struct copy *copy)
{
    struct handle *handle = world_allocate(sizeof(*handle));

    *handle = (struct handle){ .copy = copy, .inherited = true };
    rfs_list_append(&server->handles, &handle->in_server);
}

static bool holds_open(const struct server *server, const struct copy *copy)
{
    RFS_LIST_EACH (&server->handles, handle, struct handle, in_server) {
        if (copy && handle->copy == copy && !copy->refusal)
            return true;
    }
    return false;
}

/* The copy whose provenance follows the path, if a relay holds it open at the store; or NULL. */
static struct copy *find_by_provenance(const struct server *relay, struct rfs_decoder request)
{
    struct rfs_hash store = peer_identity_of(relay->origin);
    struct rfs_hash provenance[2];
    char path[PATH_MAX];

    rfs_get_text(&request, path, sizeof(path));
    if (!request.left || relay->disk != DISK_WORKS)
        return NULL;
    rfs_get_bytes(&request, provenance, sizeof(provenance));
    REQUIRE(!request.failed && rfs_hash_equal(provenance, &store));
    for (size_t i = 0; i < world.server_count; i++) {
        if (holds_open(&world.servers[i], store_copy_with(&provenance[1])))
            return store_copy_with(&provenance[1]);
    }
    return NULL;
}

/* A version that is open already needs no disk, and is found even if its name has gone. */
static void open_file(struct server *server, uint64_t id, struct rfs_decoder *request)
{
    uint64_t handle_id = rfs_get_u64(request);
    struct rfs_hash version = rfs_get_hash(request);
    struct copy *wanted = store_copy_with(&version);
    struct handle *handle = find_handle(server, handle_id);

    if (!handle) {
        handle = world_allocate(sizeof(*handle));
        handle->id = handle_id;
        rfs_list_append(&server->handles, &handle->in_server);
    }
    handle->request_id = id;
    handle->inherited = false;
    handle->wants_digest = rfs_get_u32(request) & RFS_OPEN_WANT_DIGEST;
    server->opens++;
    if (!holds_open(server, wanted))
        wanted = server->origin ? find_by_provenance(server, *request) : NULL;
    if (wanted)
        complete_open(server, handle, wanted);
    else
        request_name(server, RFS_OPEN, id, request, handle_id);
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

static struct rfs_grant terms_of(const struct lease *lease)
{
    return (struct rfs_grant){ .address = lease->id,
                               .lasts_us = lease->expires_us - lease->asked_us,
                               .sums.hash = rfs_hash_of(&lease->stamp, sizeof(lease->stamp)) };
}

/* A grant for a range may wait a little, and then leaves with the others that wait. */
static void send_grants(struct rfs_timer *timer)
{
    struct server *server = container_of(timer, struct lease, disk_read)->server;
    uint8_t bytes[4 * RFS_LONGEST_GRANTED];
    struct rfs_encoder body = RFS_ENCODER(bytes);
    struct rfs_keys keys = { .count = 0 };

    RFS_LIST_EACH (&server->leases, lease, struct lease, in_server) {
        if (!lease->unsent || body.size - body.used < RFS_LONGEST_GRANTED)
            continue;
        world.counts[GRANTED_TOGETHER] += body.used > 0;
        lease->unsent = false;
        rfs_put_granted(&body, &(struct rfs_granted){ .id = lease->id, .grant = terms_of(lease) },
                        &keys);
    }
    if (body.used)
        peer_send(server, RFS_NOTICE_GRANTS, 0, &body);
}

static void send_reply(const struct lease *lease)
{
    const struct rfs_grant grant = terms_of(lease);
    uint8_t bytes[256];
    struct rfs_encoder body = RFS_ENCODER(bytes);

    rfs_put_grant(&body, &grant);
    peer_send(lease->server, RFS_REPLY, lease->id, &body);
}

static void grant(struct lease *lease)
{
    struct copy *copy = lease->copy;
    bool silent = copy->silent_extents >> lease->extent & 1;

    lease->stamp = oracle_stamp(copy->name, lease->extent,
                                silent ? SILENT_EDITION : copy->editions[lease->extent]);
    lease->expires_us = world.now_us + lease->server->lease_us;
    lease->unsent = !lease->server->released;
    if (lease->unsent)
        world_start_timer(&lease->disk_read, send_grants, world_duration_us(2 * RFS_MILLISECOND));
    else
        send_reply(lease);
    copy->leased_extents |= 1U << lease->extent;
    if (copy->leased_extents + 1 == 1U << rfs_extent_count(copy->size)) {
        world.counts[DIGEST_LEARNED_BY_LEASES] += !copy->digest_known;
        learn_digest(copy);
    }
}

static void disk_read_done(struct rfs_timer *timer)
{
    struct lease *lease = container_of(timer, struct lease, disk_read);
    struct server *server = lease->server;
    int refusal = lease->copy->refusal;

    if (server->disk == DISK_HANGS || server->disk == DISK_HANGS_FOR_DATA ||
        server->disk == DISK_WAITS)
        return;
    if (refusal) {
        refuse(server, lease->id, refusal == ESTALE ? RFS_IO : RFS_SESSION, refusal);
    } else if (server->disk == DISK_FAILS) {
        refuse(server, lease->id, RFS_IO, EIO);
    } else if (!server->origin && world_one_in(40)) {
        refuse(server, lease->id, RFS_CAPACITY, EBUSY);
    } else {
        grant(lease);
        return;
    }
    world.counts[LEASE_REFUSED]++;
    end_lease(lease);
}

static void read_disk(struct lease *lease)
{
    enum disk disk = lease->server->disk;
    uint64_t takes_us = world_duration_us(20 * RFS_MILLISECOND) + delay_us(disk);

    if (disk == DISK_SLOW)
        takes_us = world_below(3 * RFS_SECOND);
    /* In half the schedules, a dying disk takes long to return its error. */
    if (disk == DISK_FAILS && world.seed % 2)
        takes_us += 500 * RFS_MILLISECOND;
    world_start_timer(&lease->disk_read, disk_read_done, takes_us);
}

static void request_lease(struct server *server, uint64_t id, const struct rfs_lease_range *range,
                          uint64_t extent)
{
    const struct handle *handle = find_handle(server, range->handle);
    struct lease *lease;

    REQUIRE(handle);
    if (!handle->copy) {
        refuse(server, id, RFS_SESSION, EBADF);
        return;
    }
    REQUIRE(extent < rfs_extent_count(handle->copy->size));
    server->asked[extent % MAX_EXTENTS]++;
    world.counts[LEASE_LOOKED_AHEAD] += range->need == RFS_NEED_LOOK_AHEAD;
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

static void request_leases(struct server *server, enum rfs_message type, uint64_t id,
                           struct rfs_decoder *body)
{
    struct rfs_lease_range range = { .extents.mask = 1 };

    REQUIRE(type == (server->released ? RFS_LEASE : RFS_LEASE_RANGE));
    if (server->released) {
        range.handle = rfs_get_u64(body);
        range.extents.first = rfs_get_u64(body);
        range.need = rfs_get_u8(body);
    } else {
        rfs_get_lease_range(body, &range);
    }
    REQUIRE(!body->failed);
    world.counts[RANGE_LEASED] += range.extents.mask > 1;
    while (range.extents.mask)
        request_lease(server, id++, &range, rfs_subset_pop(&range.extents));
}

static void release_ranges(struct server *server, struct rfs_decoder *body)
{
    while (body->left) {
        struct rfs_subset ids = rfs_get_subset(body);

        REQUIRE(!server->released && !body->failed);
        world.counts[RANGE_RELEASED] += ids.mask > 1;
        while (ids.mask)
            end_lease(find_lease(server, rfs_subset_pop(&ids)));
    }
}

void server_receive(struct server *server, enum rfs_message type, uint64_t id,
                    struct rfs_decoder *body)
{
    switch (type) {
    case RFS_LOOKUP:
    case RFS_LIST:
        server->name_questions++;
        request_name(server, type, id, body, 0);
        break;
    case RFS_OPEN:
        open_file(server, id, body);
        break;
    case RFS_LEASE:
    case RFS_LEASE_RANGE:
        request_leases(server, type, id, body);
        break;
    case RFS_RELEASE_RANGES:
        release_ranges(server, body);
        break;
    case RFS_RELEASE:
        end_lease(find_lease(server, id));
        break;
    case RFS_DRAIN_REPORT:
        if (id == server->drain_number)
            server->drain_report = rfs_get_u8(body);
        break;
    case RFS_CLOSE:
        close_handle(find_handle(server, id));
        break;
    default:
        REQUIRE(type == RFS_HURRY);
        world.counts[LEASE_HURRIED]++;
    }
}

static void say_waiting(struct rfs_timer *timer)
{
    struct server *server = container_of(timer, struct server, waiting_timer);
    uint8_t bytes[1];
    struct rfs_encoder body = RFS_ENCODER(bytes);

    if (server->disk != DISK_WAITS)
        return;
    if (server->is_cut_off)
        rfs_put_u8(&body, RFS_WAITING_CUT_OFF);
    if (!rfs_list_empty(&server->name_requests) || !rfs_list_empty(&server->leases))
        peer_send(server, RFS_NOTICE_WAITING, 0, &body);
    world_start_timer(timer, say_waiting, 100 * RFS_MILLISECOND);
}

void server_drain(struct server *server, bool draining)
{
    TRACE("server %d %s", store_number_of(server), draining ? "drains" : "serves");
    server->drain_number = draining ? world.now_us : 0;
    server->drain_report = -1;
    peer_send(server, RFS_NOTICE_DRAIN, server->drain_number, NULL);
}

void server_set_disk(struct server *server, enum disk disk)
{
    server->disk = disk;
    rfs_timer_stop(&server->waiting_timer);
    say_waiting(&server->waiting_timer);
    RFS_LIST_EACH (&server->name_requests, request, struct name_request, in_server)
        read_name(request);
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
    RFS_LIST_EACH (&server->name_requests, request, struct name_request, in_server) {
        rfs_timer_stop(&request->disk_read);
        free(request);
    }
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
    server->root = store_make_directory(server, NULL, NAMES);
    server->released = world_one_in(5);
    server->page_entries = world_one_in(3) ? 1 + (unsigned)world_below(3) : NAMES;
    server->troubled_us = RFS_NEVER;
    server->lease_us = world_one_in(3) ? 40 * RFS_MILLISECOND : 30 * RFS_SECOND;
}
