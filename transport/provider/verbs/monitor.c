#include "transport/provider/verbs/monitor.h"

#include "common/event/workqueue.h"
#include "common/fork.h"

#include <errno.h>
#include <linux/netlink.h>
#include <linux/rtnetlink.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* After a failure, and after news of a device, whose files udev has yet to make accessible. */
#define SCAN_AGAIN_US RFS_SECOND
/* For what no event tells: in a user namespace the kernel sends no news of devices. */
#define SCAN_ANYWAY_US (30 * RFS_SECOND)

enum { KERNEL_UEVENTS = 1, MESSAGE_SIZE = 2048 };

struct rfs_monitor {
    struct rfs_loop *loop;
    void (*scanned)(void *owner);
    void *owner;
    struct rfs_workqueue *workqueue;
    struct rfs_watch watch; /* an epoll set of the two sockets and the devices' events */
    struct rfs_timer timer;
    uint64_t due_us; /* of the timer, which is stopped while the work item runs */
    struct rfs_work work;
    bool stopping;
    struct rfs_scan latest;

    /* These belong to the work item while it runs. */
    int address_fd;
    int uevent_fd;
    bool timed;
    bool looked;
    bool failed;
    bool again_soon;
    struct rfs_scanner scanner;
};

/* A sandbox may refuse it. The timer's scans then find the changes. */
static int subscribe(int epoll_fd, int protocol, uint32_t groups)
{
    struct sockaddr_nl address = { .nl_family = AF_NETLINK, .nl_groups = groups };
    struct epoll_event readable = { .events = EPOLLIN };
    int fd = rfs_fork_safe_socket(AF_NETLINK, SOCK_RAW, protocol);

    if (fd < 0 || (bind(fd, (struct sockaddr *)&address, sizeof(address)) == 0 &&
                   epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &readable) == 0))
        return fd;
    close(fd);
    return -1;
}

/* Returns whether any message has `word` in it, or may have had. */
static bool take_messages(int fd, const char *word)
{
    char message[MESSAGE_SIZE];
    bool found = false;
    ssize_t length;

    while ((length = recv(fd, message, sizeof(message), 0)) >= 0 || errno == ENOBUFS)
        found |= length < 0 || memmem(message, (size_t)length, word, strlen(word));
    return found;
}

static void look(struct rfs_work *work)
{
    struct rfs_monitor *monitor = container_of(work, struct rfs_monitor, work);
    bool devices_changed = take_messages(monitor->uevent_fd, "infiniband");
    bool addresses_changed = take_messages(monitor->address_fd, "");
    bool gids_changed = rfs_scanner_take_events(&monitor->scanner);

    monitor->looked = monitor->timed || devices_changed || addresses_changed || gids_changed;
    if (!monitor->looked)
        return;
    monitor->failed = rfs_scanner_scan(&monitor->scanner,
                                       monitor->timed || devices_changed || monitor->failed) != 0;
    monitor->again_soon = devices_changed;
}

static void start_looking(struct rfs_monitor *monitor, bool timed)
{
    rfs_watch_stop(monitor->loop, &monitor->watch);
    rfs_timer_stop(&monitor->timer);
    monitor->timed = timed;
    rfs_workqueue_submit(monitor->workqueue, &monitor->work);
}

static void event_ready(struct rfs_watch *watch, uint32_t events)
{
    (void)events;
    start_looking(container_of(watch, struct rfs_monitor, watch), false);
}

static void timer_fired(struct rfs_timer *timer)
{
    start_looking(container_of(timer, struct rfs_monitor, timer), true);
}

static void await_changes(struct rfs_monitor *monitor)
{
    if (monitor->timed)
        monitor->due_us = rfs_now_us() + SCAN_ANYWAY_US;
    /* After a failure the events wait as well, since a failed device stays readable. */
    if (monitor->failed || rfs_watch_start(monitor->loop, &monitor->watch, EPOLLIN) ||
        monitor->again_soon)
        monitor->due_us = rfs_min(monitor->due_us, rfs_now_us() + SCAN_AGAIN_US);
    monitor->again_soon = false;
    rfs_timer_start(monitor->loop, &monitor->timer, monitor->due_us);
}

static void looked(struct rfs_work *work)
{
    struct rfs_monitor *monitor = container_of(work, struct rfs_monitor, work);

    if (monitor->stopping)
        return;
    await_changes(monitor);
    if (monitor->looked && !monitor->failed) {
        monitor->latest = monitor->scanner.found;
        monitor->scanned(monitor->owner);
    }
}

int rfs_monitor_create(struct rfs_loop *loop, const char *devices, void (*scanned)(void *owner),
                       void *owner, struct rfs_monitor **out, struct rfs_error *error)
{
    struct rfs_monitor *monitor = calloc(1, sizeof(*monitor));
    int result;

    if (!monitor)
        return rfs_fail_memory(error);
    monitor->loop = loop;
    monitor->scanned = scanned;
    monitor->owner = owner;
    monitor->timer.fire = timer_fired;
    monitor->work = (struct rfs_work){ .run = look, .done = looked };
    monitor->watch = (struct rfs_watch){ .fd = epoll_create1(EPOLL_CLOEXEC), .ready = event_ready };
    result = monitor->watch.fd < 0
                 ? -errno
                 : rfs_workqueue_create(loop, "verbs-scan", 1, &monitor->workqueue);
    monitor->address_fd = subscribe(monitor->watch.fd, NETLINK_ROUTE,
                                    RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR);
    monitor->uevent_fd = subscribe(monitor->watch.fd, NETLINK_KOBJECT_UEVENT, KERNEL_UEVENTS);
    rfs_scanner_init(&monitor->scanner, devices, monitor->watch.fd);
    if (result) {
        rfs_monitor_destroy(monitor);
        return rfs_fail_errno(error, RFS_RESOURCE, -result, "cannot watch for RDMA devices");
    }
    monitor->timed = true;
    look(&monitor->work);
    monitor->latest = monitor->scanner.found;
    await_changes(monitor);
    *out = monitor;
    return 0;
}

void rfs_monitor_destroy(struct rfs_monitor *monitor)
{
    const int fds[] = { monitor->address_fd, monitor->uevent_fd, monitor->watch.fd };

    monitor->stopping = true;
    rfs_watch_stop(monitor->loop, &monitor->watch);
    rfs_timer_stop(&monitor->timer);
    if (monitor->workqueue)
        rfs_workqueue_destroy(monitor->workqueue);
    rfs_scanner_finish(&monitor->scanner);
    for (size_t i = 0; i < RFS_COUNT_OF(fds); i++) {
        if (fds[i] >= 0)
            close(fds[i]);
    }
    free(monitor);
}

const struct rfs_scan *rfs_monitor_latest(const struct rfs_monitor *monitor)
{
    return &monitor->latest;
}
