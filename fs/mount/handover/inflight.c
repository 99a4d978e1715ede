#include "fs/mount/handover/inflight.h"

#include "common/clock.h"
#include "common/process.h"
#include "common/text.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/uio.h>
#include <unistd.h>

/* Set in a request's number, it names the INTERRUPT of that request. */
#define INTERRUPT_BIT 1
/* Set in a slot's number, it says that the kernel has had its answer, and ignores another. */
#define ACKNOWLEDGED_BIT ((uint64_t)1 << 62)
/* What nobody waits for may fill only these, and is otherwise dropped. */
#define SLOTS_FOR_LATER (RFS_INBOX_SLOTS / 2)

_Static_assert(sizeof(struct rfs_slot) == 384 && offsetof(struct rfs_shared, init) == 256,
               "other releases share this layout");

int rfs_inbox_create(void)
{
    int fd = memfd_create("rdmafs-inbox", MFD_CLOEXEC);
    int result;

    if (fd < 0)
        return -errno;
    if (ftruncate(fd, sizeof(struct rfs_shared)) == 0)
        return fd;
    result = -errno;
    close(fd);
    return result;
}

int rfs_inbox_open(struct rfs_inbox *inbox, int memory, int device)
{
    struct stat status;
    void *shared;

    if (fstat(memory, &status) || (size_t)status.st_size < sizeof(struct rfs_shared))
        return -EPROTO;
    shared = mmap(NULL, sizeof(struct rfs_shared), PROT_READ | PROT_WRITE, MAP_SHARED, memory, 0);
    if (shared == MAP_FAILED)
        return -errno;
    *inbox = (struct rfs_inbox){ .shared = shared, .device = device };
    return 0;
}

void rfs_inbox_close(struct rfs_inbox *inbox)
{
    if (inbox->shared)
        munmap(inbox->shared, sizeof(*inbox->shared));
    inbox->shared = NULL;
}

static bool is_taken(const struct rfs_slot *slot)
{
    return atomic_load_explicit(&slot->arrived_us, memory_order_relaxed) != 0;
}

static struct rfs_slot *find_free(struct rfs_inbox *inbox)
{
    struct rfs_shared *shared = inbox->shared;

    while (inbox->first_free < RFS_INBOX_SLOTS && is_taken(&shared->slots[inbox->first_free]))
        inbox->first_free++;
    if (inbox->first_free == RFS_INBOX_SLOTS)
        return NULL;
    if (shared->slots_touched <= inbox->first_free)
        shared->slots_touched = inbox->first_free + 1;
    return &shared->slots[inbox->first_free];
}

/* One store, after all the others, makes the slot count. */
static void publish(struct rfs_slot *slot)
{
    atomic_store_explicit(&slot->arrived_us, rfs_now_us() | 1, memory_order_release);
}

static void copy_landing(const struct rfs_shared *shared, struct rfs_slot *slot)
{
    slot->header = shared->landing;
    memcpy(slot->body, shared->landing_body,
           rfs_min(shared->landing.len - sizeof(shared->landing), sizeof(slot->body)));
    publish(slot);
}

/* A FORGET is never kept by the one who acts on it: lost, it costs some memory, but done twice it
 * would free a node that the kernel still uses. */
static struct rfs_slot *admit(struct rfs_shared *shared, struct rfs_slot *slot)
{
    if (shared->landing.opcode == FUSE_INIT) {
        copy_landing(shared, &shared->init);
        return NULL;
    }
    if (rfs_is_forget(&shared->landing) || shared->landing.opcode == FUSE_INTERRUPT)
        return NULL;
    copy_landing(shared, slot);
    return slot;
}

int rfs_inbox_receive(struct rfs_inbox *inbox, struct rfs_slot **slot)
{
    struct rfs_shared *shared = inbox->shared;
    struct rfs_slot *free_slot = find_free(inbox);
    ssize_t length;

    if (!free_slot)
        return -ENOBUFS;
    length = read(inbox->device, (uint8_t *)shared + offsetof(struct rfs_shared, landing),
                  RFS_INBOX_LANDING_SIZE);
    if (length < 0 && (errno == EAGAIN || errno == EINTR || errno == ENOENT))
        return -EAGAIN;
    if (length < (ssize_t)sizeof(shared->landing))
        return -ENODEV;
    *slot = admit(shared, free_slot);
    return 0;
}

void rfs_inbox_clear_landing(struct rfs_inbox *inbox)
{
    atomic_signal_fence(memory_order_seq_cst);
    inbox->shared->landing.len = 0;
}

static void keep_forget(struct rfs_inbox *inbox, uint64_t node, uint64_t count)
{
    const struct fuse_forget_in body = { .nlookup = count };
    struct rfs_slot *slot = find_free(inbox);

    if (inbox->first_free >= SLOTS_FOR_LATER)
        return;
    slot->header = (struct fuse_in_header){ .len = sizeof(slot->header) + sizeof(body),
                                            .opcode = FUSE_FORGET,
                                            .nodeid = node };
    memcpy(slot->body, &body, sizeof(body));
    publish(slot);
}

void rfs_inbox_keep_forgets(struct rfs_inbox *inbox)
{
    const struct rfs_shared *shared = inbox->shared;
    struct fuse_forget_in single;
    struct fuse_forget_one each;

    if (shared->landing.opcode == FUSE_FORGET) {
        memcpy(&single, shared->landing_body, sizeof(single));
        keep_forget(inbox, shared->landing.nodeid, single.nlookup);
    }
    if (shared->landing.opcode != FUSE_BATCH_FORGET)
        return;
    for (size_t at = sizeof(struct fuse_batch_forget_in);
         sizeof(shared->landing) + at + sizeof(each) <= shared->landing.len; at += sizeof(each)) {
        memcpy(&each, shared->landing_body + at, sizeof(each));
        keep_forget(inbox, each.nodeid, each.nlookup);
    }
}

struct rfs_slot *rfs_inbox_next(struct rfs_inbox *inbox, const struct rfs_slot *slot)
{
    struct rfs_shared *shared = inbox->shared;
    size_t end = rfs_min(shared->slots_touched, RFS_INBOX_SLOTS);

    for (size_t i = slot ? (size_t)(slot - shared->slots) + 1 : 0; i < end; i++) {
        if (is_taken(&shared->slots[i]))
            return &shared->slots[i];
    }
    return NULL;
}

void rfs_inbox_free(struct rfs_inbox *inbox, struct rfs_slot *slot)
{
    atomic_store_explicit(&slot->arrived_us, 0, memory_order_release);
    inbox->first_free = rfs_min(inbox->first_free, (size_t)(slot - inbox->shared->slots));
}

static int write_answer(const struct rfs_inbox *inbox, uint64_t unique, int code, void *body,
                        size_t size)
{
    struct fuse_out_header header = { .len = (uint32_t)(sizeof(header) + size),
                                      .error = -code,
                                      .unique = unique };
    const struct iovec parts[] = { { &header, sizeof(header) }, { body, size } };

    return writev(inbox->device, parts, size ? 2 : 1) < 0 ? -errno : 0;
}

void rfs_inbox_answer(struct rfs_inbox *inbox, struct rfs_slot *slot, int code, void *body,
                      size_t size)
{
    write_answer(inbox, slot->header.unique, code, body, size);
    rfs_inbox_free(inbox, slot);
}

static bool is_acknowledged(const struct rfs_slot *slot)
{
    return slot->header.unique & ACKNOWLEDGED_BIT;
}

void rfs_inbox_acknowledge(struct rfs_inbox *inbox, struct rfs_slot *slot)
{
    if (is_acknowledged(slot))
        return;
    write_answer(inbox, slot->header.unique, 0, NULL, 0);
    slot->header.unique |= ACKNOWLEDGED_BIT;
    if (slot - inbox->shared->slots >= SLOTS_FOR_LATER)
        rfs_inbox_free(inbox, slot);
}

/* An empty answer to a request's INTERRUPT changes nothing, and fails if the request is over. */
static bool was_answered(const struct rfs_inbox *inbox, const struct rfs_slot *slot)
{
    return !rfs_is_forget(&slot->header) && !is_acknowledged(slot) &&
           write_answer(inbox, slot->header.unique | INTERRUPT_BIT, 0, NULL, 0) == -ENOENT;
}

static bool landing_is_kept(struct rfs_inbox *inbox)
{
    for (struct rfs_slot *slot = NULL; (slot = rfs_inbox_next(inbox, slot));) {
        if (slot->header.unique == inbox->shared->landing.unique)
            return true;
    }
    return false;
}

void rfs_inbox_recover(struct rfs_inbox *inbox)
{
    struct rfs_shared *shared = inbox->shared;

    inbox->first_free = 0;
    inbox->sees_callers = shared->pid_namespace == rfs_pid_namespace();
    if (shared->landing.len >= sizeof(shared->landing) && !landing_is_kept(inbox) &&
        find_free(inbox))
        admit(shared, find_free(inbox));
    /* This also maps the page: the kernel fails a request whose killed reader would fault. */
    rfs_inbox_clear_landing(inbox);
    memset(shared->landing_body, 0, sizeof(shared->init.body));
    for (struct rfs_slot *slot = NULL; (slot = rfs_inbox_next(inbox, slot));) {
        if (was_answered(inbox, slot))
            rfs_inbox_free(inbox, slot);
    }
}

uint64_t rfs_pid_namespace(void)
{
    struct stat status;

    return stat("/proc/self/ns/pid", &status) ? 0 : status.st_ino;
}

static bool has_kill_pending(const char *status, const char *label)
{
    const char *line = strstr(status, label);

    return line && (strtoull(line + strlen(label), NULL, 16) >> (SIGKILL - 1) & 1);
}

/* Every fatal signal shows as SIGKILL. A caller outside the mount's pid namespace has pid 0. */
bool rfs_inbox_caller_killed(const struct rfs_inbox *inbox, pid_t thread)
{
    char path[40];
    char status[8192];

    rfs_text_format(path, sizeof(path), "/proc/%d/status", thread);
    if (thread <= 0 || !inbox->sees_callers ||
        rfs_read_small_file(path, status, sizeof(status)) < 0)
        return false;
    return has_kill_pending(status, "\nSigPnd:") || has_kill_pending(status, "\nShdPnd:");
}
