#include "server/backend/directory_reader.h"

#include "common/checksum.h"
#include "common/clock.h"
#include "common/list.h"
#include "server/backend/disk.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* A window may always have the smallest size, so that pressure only costs more passes. */
#define SMALLEST_WINDOW (64 * RFS_KIB)
#define LARGEST_WINDOW (32 * RFS_MIB)
#define ALL_WINDOWS (128 * RFS_MIB)
#define KEPT_FOR_US (30 * RFS_SECOND)

/* A cookie is a position and its window's serial number. The number keeps a listing from getting
 * another's window, which may be older than itself. */
enum { SERIAL_BITS = 16 };
#define END_POSITION ((uint64_t)1 << (64 - SERIAL_BITS))

/* The names whose positions are from `start` up to, but without, `end`. */
struct rfs_name_window {
    dev_t device;
    ino_t inode;
    uint64_t start;
    uint64_t end;
    char *bytes; /* the entries, in the directory's order */
    size_t used;
    size_t room;
    uint32_t *sorted; /* their offsets */
    size_t count;
    size_t next;

    uint64_t cookie;
    uint64_t kept_us;
    struct rfs_list in_kept;
};

static struct {
    pthread_mutex_t lock; /* guards the rest */
    struct rfs_list kept; /* the oldest first */
    size_t room;          /* of all windows, kept or in use */
    uint16_t serial;
} windows = { .lock = PTHREAD_MUTEX_INITIALIZER, .kept = { &windows.kept, &windows.kept } };

/* The caller holds the lock. */
static void destroy(struct rfs_name_window *window)
{
    rfs_list_remove(&window->in_kept);
    windows.room -= window->room;
    free(window->bytes);
    free(window->sorted);
    free(window);
}

/* Also drops the windows of listings that were abandoned. */
static struct rfs_name_window *take_kept(const struct stat *status, uint64_t cookie)
{
    struct rfs_name_window *found = NULL;

    pthread_mutex_lock(&windows.lock);
    RFS_LIST_EACH (&windows.kept, window, struct rfs_name_window, in_kept) {
        if (!found && window->cookie == cookie && window->device == status->st_dev &&
            window->inode == status->st_ino) {
            rfs_list_remove(&window->in_kept);
            found = window;
        } else if (rfs_now_us() - window->kept_us > KEPT_FOR_US) {
            destroy(window);
        }
    }
    pthread_mutex_unlock(&windows.lock);
    return found;
}

/* Kept windows give way only to one that has next to nothing, or listings would take turns in
 * dropping each other's. */
static bool reserve(struct rfs_name_window *window, size_t room)
{
    size_t more = room - window->room;
    bool granted;

    pthread_mutex_lock(&windows.lock);
    RFS_LIST_EACH (&windows.kept, oldest, struct rfs_name_window, in_kept) {
        if (windows.room + more <= ALL_WINDOWS || room > LARGEST_WINDOW / 16)
            break;
        destroy(oldest);
    }
    granted = room == SMALLEST_WINDOW || windows.room + more <= ALL_WINDOWS;
    if (granted) {
        windows.room += more;
        window->room = room;
    }
    pthread_mutex_unlock(&windows.lock);
    return granted;
}

static struct rfs_directory_entry *entry_at(const struct rfs_name_window *window, size_t offset)
{
    return (void *)(window->bytes + offset);
}

static size_t size_of_entry(const char *name)
{
    const size_t alignment = alignof(struct rfs_directory_entry);

    return alignment *
           rfs_divide_up(offsetof(struct rfs_directory_entry, name) + strlen(name) + 1, alignment);
}

/* Leaves the upper half of the window's positions to a later pass. */
static void halve(struct rfs_name_window *window)
{
    size_t used = window->used;

    window->end = window->start + (window->end - window->start) / 2;
    window->used = 0;
    window->count = 0;
    for (size_t offset = 0, size; offset < used; offset += size) {
        const struct rfs_directory_entry *entry = entry_at(window, offset);

        size = size_of_entry(entry->name);
        if (entry->position >= window->end)
            continue;
        memmove(window->bytes + window->used, entry, size);
        window->used += size;
        window->count++;
    }
}

static int make_room(struct rfs_name_window *window)
{
    size_t room = rfs_max(2 * window->room, SMALLEST_WINDOW);
    char *bytes;

    if (room > LARGEST_WINDOW || !reserve(window, room)) {
        halve(window);
        return window->end > window->start ? 0 : -EOVERFLOW;
    }
    bytes = realloc(window->bytes, room);
    if (!bytes)
        return -ENOMEM;
    window->bytes = bytes;
    return 0;
}

static int add(struct rfs_name_window *window, const struct dirent *found)
{
    const struct rfs_hash hash = rfs_hash_of(found->d_name, strlen(found->d_name));
    uint64_t position = rfs_hash_key(&hash) >> SERIAL_BITS;
    size_t size = size_of_entry(found->d_name);
    struct rfs_directory_entry *entry;

    while (position >= window->start && position < window->end) {
        int result;

        if (window->used + size <= window->room) {
            entry = entry_at(window, window->used);
            entry->position = position;
            entry->type = found->d_type;
            memcpy(entry->name, found->d_name, strlen(found->d_name) + 1);
            window->used += size;
            window->count++;
            break;
        }
        result = make_room(window);
        if (result)
            return result;
    }
    return 0;
}

static int compare_offsets(const void *a, const void *b, void *window)
{
    const struct rfs_directory_entry *first = entry_at(window, *(const uint32_t *)a);
    const struct rfs_directory_entry *second = entry_at(window, *(const uint32_t *)b);

    return (first->position > second->position) - (first->position < second->position);
}

static int sort(struct rfs_name_window *window)
{
    free(window->sorted);
    window->sorted = calloc(window->count + 1, sizeof(*window->sorted));
    if (!window->sorted)
        return -ENOMEM;
    for (size_t i = 0, offset = 0; i < window->count; i++) {
        window->sorted[i] = (uint32_t)offset;
        offset += size_of_entry(entry_at(window, offset)->name);
    }
    qsort_r(window->sorted, window->count, sizeof(*window->sorted), compare_offsets, window);
    return 0;
}

static int collect(struct rfs_directory_reader *reader, uint64_t start)
{
    struct rfs_name_window *window = reader->window;
    int fd = openat(reader->path_fd, ".", O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    DIR *directory = fd >= 0 ? fdopendir(fd) : NULL;
    const struct dirent *found;
    int result;

    if (!directory) {
        result = -errno;
        if (fd >= 0)
            close(fd);
        return result;
    }
    window->start = start;
    window->end = END_POSITION;
    window->used = window->count = window->next = 0;
    do {
        errno = 0;
        found = readdir(directory);
        result = found ? add(window, found) : -errno;
        rfs_disk_note_progress();
    } while (found && result == 0);
    closedir(directory);
    return result ? result : sort(window);
}

int rfs_directory_reader_start(struct rfs_directory_reader *reader, int path_fd,
                               const struct stat *status, uint64_t cookie)
{
    *reader = (struct rfs_directory_reader){ path_fd, take_kept(status, cookie) };
    if (reader->window)
        return 0;
    reader->window = malloc(sizeof(*reader->window));
    if (!reader->window)
        return -ENOMEM;
    *reader->window = (struct rfs_name_window){ .device = status->st_dev, .inode = status->st_ino };
    return collect(reader, cookie >> SERIAL_BITS);
}

int rfs_directory_reader_next(struct rfs_directory_reader *reader,
                              const struct rfs_directory_entry **entry)
{
    struct rfs_name_window *window = reader->window;

    while (window->next == window->count) {
        int result;

        if (window->end == END_POSITION)
            return 0;
        result = collect(reader, window->end);
        if (result)
            return result;
    }
    *entry = entry_at(window, window->sorted[window->next++]);
    return 1;
}

bool rfs_directory_reader_visit_all(const struct rfs_directory_reader *reader, size_t limit,
                                    bool (*visit)(void *context,
                                                  const struct rfs_directory_entry *entry),
                                    void *context)
{
    const struct rfs_name_window *window = reader->window;

    if (window->start || window->end != END_POSITION || window->count > limit)
        return false;
    for (size_t at = 0; at < window->used; at += size_of_entry(entry_at(window, at)->name)) {
        if (!visit(context, entry_at(window, at)))
            return false;
    }
    return true;
}

uint64_t rfs_directory_reader_pause(struct rfs_directory_reader *reader, uint64_t position)
{
    struct rfs_name_window *window = reader->window;
    uint64_t cookie;

    while (window->next && entry_at(window, window->sorted[window->next - 1])->position >= position)
        window->next--;
    reader->window = NULL;
    window->kept_us = rfs_now_us();
    pthread_mutex_lock(&windows.lock);
    cookie = window->cookie = position << SERIAL_BITS | ++windows.serial;
    rfs_list_append(&windows.kept, &window->in_kept);
    pthread_mutex_unlock(&windows.lock);
    return cookie;
}

void rfs_directory_reader_finish(struct rfs_directory_reader *reader)
{
    if (!reader->window)
        return;
    pthread_mutex_lock(&windows.lock);
    destroy(reader->window);
    pthread_mutex_unlock(&windows.lock);
    reader->window = NULL;
}
