#include "common/notify.h"

#include "common/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

static int send_datagram(const char *name, const char *message)
{
    /* The manager's queue can be full for a moment during boot. */
    static const struct timeval timeout = { .tv_sec = 5 };
    struct sockaddr_un address = { .sun_family = AF_UNIX };
    size_t length = strlen(name);
    int result = 0;
    int fd;

    if (name[0] != '/' && name[0] != '@')
        return -EAFNOSUPPORT;
    if (length >= sizeof(address.sun_path))
        return -ENAMETOOLONG;
    memcpy(address.sun_path, name, length);
    if (name[0] == '@')
        address.sun_path[0] = '\0';
    fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -errno;
    setsockopt(fd, SOL_SOCKET, SO_SNDTIMEO, &timeout, sizeof(timeout));
    if (sendto(fd, message, strlen(message), MSG_NOSIGNAL, (struct sockaddr *)&address,
               (socklen_t)(offsetof(struct sockaddr_un, sun_path) + length)) < 0)
        result = -errno;
    close(fd);
    return result;
}

int rfs_notify(const char *format, ...)
{
    const char *name = getenv("NOTIFY_SOCKET");
    char message[512];
    va_list arguments;
    int result;

    if (!name || !*name)
        return 0;
    va_start(arguments, format);
    (void)vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    result = send_datagram(name, message);
    if (result)
        rfs_log("cannot notify the service manager at %s: %s", name, strerror(-result));
    return result;
}
