/* A library for LD_PRELOAD that makes allocations fail, as tests/rig/scarcity.py directs through
 * the file that SCARCE_MEMORY_FILE names. It works in front of a sanitizer's allocator too. */
#include "common/basics.h"

#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { MAX_SITES = 8192, MAX_FRAMES = 32, OWN_FRAMES = 2, PAGE = 4096 };

struct orders {
    _Atomic uint32_t armed;   /* the next allocation at a site that has never failed, fails */
    _Atomic uint32_t famine;  /* every allocation fails */
    _Atomic uint32_t refused; /* how many have failed */
    uint32_t frames;          /* how many callers tell sites apart */
    _Atomic uint64_t failed_sites[MAX_SITES];
};

static struct orders *orders;
static _Thread_local __attribute__((tls_model("initial-exec"))) bool spared;

__attribute__((constructor)) static void read_orders(void)
{
    const char *path = getenv("SCARCE_MEMORY_FILE");
    int fd = path ? open(path, O_RDWR | O_CLOEXEC) : -1;
    void *mapping;

    /* The first call allocates. */
    backtrace(&mapping, 1);
    mapping = mmap(NULL, sizeof(*orders), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (mapping == MAP_FAILED)
        abort();
    close(fd);
    orders = mapping;
}

/* Returns whether this thread is the one to fail the site. */
static bool claim(uint64_t site)
{
    size_t place = site % MAX_SITES;

    while (orders->failed_sites[place] && orders->failed_sites[place] != site)
        place = (place + 1) % MAX_SITES;
    if (orders->failed_sites[place] || !atomic_exchange(&orders->armed, 0))
        return false;
    orders->failed_sites[place] = site;
    return true;
}

__attribute__((noinline)) static bool refuses(void)
{
    void *frames[OWN_FRAMES + MAX_FRAMES];
    uint64_t site = 1;
    int count;

    if (!orders || spared || !(orders->armed || orders->famine))
        return false;
    count = backtrace(frames, OWN_FRAMES + (int)rfs_min(orders->frames, MAX_FRAMES));
    /* Only the place within a page is the same from one run of a program to the next. */
    for (int i = OWN_FRAMES; i < count; i++)
        site = rfs_mix(site + (uintptr_t)frames[i] % PAGE);
    if (!orders->famine && !claim(site))
        return false;
    orders->refused++;
    errno = ENOMEM;
    return true;
}

#define NEXT(name)                                                                                 \
    static __typeof__(name) *_Atomic next;                                                         \
    if (!next)                                                                                     \
    next = dlsym(RTLD_NEXT, #name)

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's are reserved. */
void *malloc(size_t size)
{
    NEXT(malloc);
    return refuses() ? NULL : next(size);
}

void *calloc(size_t count, size_t size)
{
    NEXT(calloc);
    return refuses() ? NULL : next(count, size);
}

void *realloc(void *old, size_t size)
{
    NEXT(realloc);
    return size && refuses() ? NULL : next(old, size);
}

void *aligned_alloc(size_t alignment, size_t size)
{
    NEXT(aligned_alloc);
    return refuses() ? NULL : next(alignment, size);
}

/* A sanitizer's versions of these two would not come through the ones above. */
void *reallocarray(void *old, size_t count, size_t size)
{
    NEXT(reallocarray);
    return refuses() ? NULL : next(old, count, size);
}

char *strdup(const char *text)
{
    NEXT(strdup);
    return refuses() ? NULL : next(text);
}

/* A sanitizer calls this as each thread starts, and dies if it fails. */
int pthread_getattr_np(pthread_t thread, pthread_attr_t *attributes)
{
    int result;

    spared = true;
    NEXT(pthread_getattr_np);
    result = next(thread, attributes);
    spared = false;
    return result;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
