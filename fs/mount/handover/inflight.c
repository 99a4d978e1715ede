#include "fs/mount/handover/inflight.h"

#include "common/clock.h"
#include "fs/mount/handover/proc.h"

#include <assert.h>
#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

/* Set in a request's number, it names the INTERRUPT of that request. */
#define INTERRUPT_BIT 1
/* Set in an entry's number, it says that the kernel has had its answer, and ignores another. */
#define ACKNOWLEDGED_BIT ((uint64_t)1 << 62)
/* FORGETs and releases that are kept for the next worker may fill only this many entries. Further
 * ones are dropped. */
#define ENTRIES_FOR_LATER (RFS_INFLIGHT_ENTRIES / 2)

_Static_assert(sizeof(struct rfs_inflight_entry) == 384 &&
                   offsetof(struct rfs_shared_memory, init) == 256,
               "other releases share this layout");

int rfs_inflight_create(void)
{
    int fd = memfd_create("rdmafs-inbox", MFD_CLOEXEC);
    int result;

    if (fd < 0)
        return -errno;
    if (ftruncate(fd, sizeof(struct rfs_shared_memory)) == 0)
        return fd;
    result = -errno;
    close(fd);
    return result;
}

int rfs_inflight_open(struct rfs_inflight *inflight, int memory, int device)
{
    struct stat status;
    void *shared;

    if (fstat(memory, &status) || (size_t)status.st_size < sizeof(struct rfs_shared_memory))
        return -EPROTO;
    shared =
        mmap(NULL, sizeof(struct rfs_shared_memory), PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
    if (shared == MAP_FAILED)
        return -errno;
    *inflight = (struct rfs_inflight){ .shared = shared, .device = device };
    inflight->sees_callers =
        inflight->shared->pid_namespace == rfs_pid_namespace() && rfs_proc_is_ours();
    return 0;
}

void rfs_inflight_close(struct rfs_inflight *inflight)
{
    if (inflight->shared)
        munmap(inflight->shared, sizeof(*inflight->shared));
    inflight->shared = NULL;
}

static bool is_taken(const struct rfs_inflight_entry *entry)
{
    return atomic_load_explicit(&entry->arrived_us, memory_order_relaxed) != 0;
}

static struct rfs_inflight_entry *find_free(struct rfs_inflight *inflight)
{
    struct rfs_shared_memory *shared = inflight->shared;

    while (inflight->first_free < RFS_INFLIGHT_ENTRIES &&
           is_taken(&shared->entries[inflight->first_free]))
        inflight->first_free++;
    if (inflight->first_free == RFS_INFLIGHT_ENTRIES)
        return NULL;
    if (shared->entries_touched <= inflight->first_free)
        shared->entries_touched = inflight->first_free + 1;
    return &shared->entries[inflight->first_free];
}

/* This store comes last and marks the entry as taken, so a crash leaves no half-written entry. */
static void publish(struct rfs_inflight_entry *entry)
{
    atomic_store_explicit(&entry->arrived_us, rfs_now_us() | 1, memory_order_release);
}

static void copy_rx_buffer(const struct rfs_shared_memory *shared, struct rfs_inflight_entry *entry)
{
    entry->header = shared->rx_buffer;
    memcpy(entry->body, shared->rx_body,
           rfs_min(shared->rx_buffer.len - sizeof(shared->rx_buffer), sizeof(entry->body)));
    publish(entry);
}

/* Copies the received request to where it outlives this process. A FORGET is not copied: losing one
 * costs some memory, but repeating one would free a node that the kernel still uses. */
static struct rfs_inflight_entry *admit(struct rfs_shared_memory *shared,
                                        struct rfs_inflight_entry *entry)
{
    if (shared->rx_buffer.opcode == FUSE_INIT) {
        copy_rx_buffer(shared, &shared->init);
        return NULL;
    }
    if (rfs_is_forget(&shared->rx_buffer) || shared->rx_buffer.opcode == FUSE_INTERRUPT)
        return NULL;
    copy_rx_buffer(shared, entry);
    return entry;
}

bool rfs_inflight_has_ended(const struct rfs_inflight *inflight)
{
    struct pollfd device = { .fd = inflight->device };

    return poll(&device, 1, 0) == 1 && (device.revents & POLLERR);
}

/* An errno may come from a lack of memory or from a security module, so the device is asked whether
 * the connection is over. */
static int explain_failure(const struct rfs_inflight *inflight, int code)
{
    if (code == EAGAIN || code == EINTR || code == ENOENT)
        return -EAGAIN;
    if (rfs_inflight_has_ended(inflight))
        return -ENODEV;
    return code == ENODEV || code == ENOBUFS ? -EIO : -code;
}

int rfs_inflight_receive(struct rfs_inflight *inflight, struct rfs_inflight_entry **entry)
{
    struct rfs_shared_memory *shared = inflight->shared;
    struct rfs_inflight_entry *free_entry = find_free(inflight);
    ssize_t length;

    if (!free_entry)
        return -ENOBUFS;
    length =
        read(inflight->device, (uint8_t *)shared + offsetof(struct rfs_shared_memory, rx_buffer),
             RFS_RX_BUFFER_SIZE);
    if (length < (ssize_t)sizeof(shared->rx_buffer))
        return explain_failure(inflight, length < 0 ? errno : EIO);
    *entry = admit(shared, free_entry);
    return 0;
}

void rfs_inflight_clear_rx_buffer(struct rfs_inflight *inflight)
{
    atomic_signal_fence(memory_order_seq_cst);
    inflight->shared->rx_buffer.len = 0;
}

static void keep_forget(struct rfs_inflight *inflight, uint64_t node, uint64_t count)
{
    const struct fuse_forget_in body = { .nlookup = count };
    struct rfs_inflight_entry *entry = find_free(inflight);

    if (inflight->first_free >= ENTRIES_FOR_LATER)
        return;
    entry->header = (struct fuse_in_header){ .len = sizeof(entry->header) + sizeof(body),
                                             .opcode = FUSE_FORGET,
                                             .nodeid = node };
    memcpy(entry->body, &body, sizeof(body));
    publish(entry);
}

void rfs_inflight_keep_forgets(struct rfs_inflight *inflight)
{
    const struct rfs_shared_memory *shared = inflight->shared;
    struct fuse_forget_in single;
    struct fuse_forget_one each;

    if (shared->rx_buffer.opcode == FUSE_FORGET) {
        memcpy(&single, shared->rx_body, sizeof(single));
        keep_forget(inflight, shared->rx_buffer.nodeid, single.nlookup);
    }
    if (shared->rx_buffer.opcode != FUSE_BATCH_FORGET)
        return;
    for (size_t at = sizeof(struct fuse_batch_forget_in);
         sizeof(shared->rx_buffer) + at + sizeof(each) <= shared->rx_buffer.len;
         at += sizeof(each)) {
        memcpy(&each, shared->rx_body + at, sizeof(each));
        keep_forget(inflight, each.nodeid, each.nlookup);
    }
}

struct rfs_inflight_entry *rfs_inflight_next(struct rfs_inflight *inflight,
                                             const struct rfs_inflight_entry *entry)
{
    struct rfs_shared_memory *shared = inflight->shared;
    size_t end = rfs_min(shared->entries_touched, RFS_INFLIGHT_ENTRIES);

    for (size_t i = entry ? (size_t)(entry - shared->entries) + 1 : 0; i < end; i++) {
        if (is_taken(&shared->entries[i]))
            return &shared->entries[i];
    }
    return NULL;
}

void rfs_inflight_free(struct rfs_inflight *inflight, struct rfs_inflight_entry *entry)
{
    assert(entry >= inflight->shared->entries &&
           entry < inflight->shared->entries + RFS_INFLIGHT_ENTRIES);
    atomic_store_explicit(&entry->arrived_us, 0, memory_order_release);
    inflight->first_free =
        rfs_min(inflight->first_free, (size_t)(entry - inflight->shared->entries));
}

static int write_answer(const struct rfs_inflight *inflight, uint64_t unique, int code, void *body,
                        size_t size)
{
    struct fuse_out_header header = { .len = (uint32_t)(sizeof(header) + size),
                                      .error = -code,
                                      .unique = unique };
    const struct iovec parts[] = { { &header, sizeof(header) }, { body, size } };

    return writev(inflight->device, parts, size ? 2 : 1) < 0 ? -errno : 0;
}

void rfs_inflight_answer(struct rfs_inflight *inflight, struct rfs_inflight_entry *entry, int code,
                         void *body, size_t size)
{
    assert(code == 0 || (code > 0 && size == 0));
    write_answer(inflight, entry->header.unique, code, body, size);
    rfs_inflight_free(inflight, entry);
}

bool rfs_inflight_peek(struct rfs_inflight_entry *entry, struct rfs_inflight_entry *copy)
{
    copy->arrived_us = entry->arrived_us;
    copy->header = entry->header;
    memcpy(copy->body, entry->body, sizeof(copy->body));
    /* The addition keeps the copying ahead of this second look. */
    return copy->arrived_us && copy->arrived_us == atomic_fetch_add(&entry->arrived_us, 0);
}

void rfs_inflight_refuse(const struct rfs_inflight *inflight, uint64_t unique, int code)
{
    write_answer(inflight, unique, code, NULL, 0);
}

static bool is_acknowledged(const struct rfs_inflight_entry *entry)
{
    return entry->header.unique & ACKNOWLEDGED_BIT;
}

void rfs_inflight_acknowledge(struct rfs_inflight *inflight, struct rfs_inflight_entry *entry)
{
    if (is_acknowledged(entry))
        return;
    write_answer(inflight, entry->header.unique, 0, NULL, 0);
    entry->header.unique |= ACKNOWLEDGED_BIT;
    if (entry - inflight->shared->entries >= ENTRIES_FOR_LATER)
        rfs_inflight_free(inflight, entry);
}

/* An empty answer to a request's INTERRUPT changes nothing, and fails if the request is over. */
static bool was_answered(const struct rfs_inflight *inflight,
                         const struct rfs_inflight_entry *entry)
{
    return !rfs_is_forget(&entry->header) && !is_acknowledged(entry) &&
           write_answer(inflight, entry->header.unique | INTERRUPT_BIT, 0, NULL, 0) == -ENOENT;
}

static bool rx_buffer_is_kept(struct rfs_inflight *inflight)
{
    for (struct rfs_inflight_entry *entry = NULL; (entry = rfs_inflight_next(inflight, entry));) {
        if (entry->header.unique == inflight->shared->rx_buffer.unique)
            return true;
    }
    return false;
}

void rfs_inflight_recover(struct rfs_inflight *inflight)
{
    struct rfs_shared_memory *shared = inflight->shared;

    inflight->first_free = 0;
    if (shared->rx_buffer.len >= sizeof(shared->rx_buffer) && !rx_buffer_is_kept(inflight) &&
        find_free(inflight))
        admit(shared, find_free(inflight));
    /* This also maps the page: the kernel fails a request whose killed reader would fault. */
    rfs_inflight_clear_rx_buffer(inflight);
    memset(shared->rx_body, 0, sizeof(shared->init.body));
    for (struct rfs_inflight_entry *entry = NULL; (entry = rfs_inflight_next(inflight, entry));) {
        if (was_answered(inflight, entry))
            rfs_inflight_free(inflight, entry);
    }
}

uint64_t rfs_pid_namespace(void)
{
    struct stat status;

    return stat("/proc/self/ns/pid", &status) ? 0 : status.st_ino;
}
