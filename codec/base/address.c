#include "codec/base/address.h"

#include <errno.h>
#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "codec/base/clock.h"
#include "codec/base/file.h"
#include "codec/base/rlimit.h"
#include "codec/base/socket.h"
#include "codec/base/text.h"

enum {
    KEEPALIVE_PROBES = 3,
    KEEPALIVE_MOST_SECONDS = 32767, /* the kernel's limit */
    BACKLOG_RETRY_MILLISECONDS = 2,
};

static const char NAME_CHARACTERS[] =
    "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789-._:%";

bool vgpu_endpoint_parse(const char *text, struct vgpu_endpoint *endpoint)
{
    bool bracketed = text[0] == '[';
    const char *name = text + bracketed;
    size_t size = strspn(name, NAME_CHARACTERS);
    if (bracketed && name[size] != ']')
        return false;
    const char *colon = strchr(name, ':');
    if (!bracketed && colon && colon == strrchr(name, ':') && colon < name + size)
        size = (size_t)(colon - name);
    const char *rest = name + size + bracketed;
    unsigned port = VGPU_DEFAULT_PORT;
    if (*rest && (*rest != ':' || !vgpu_text_number(rest + 1, 0, UINT16_MAX, &port)))
        return false;
    if (size == 0 || size >= sizeof endpoint->name)
        return false;
    memcpy(endpoint->name, name, size);
    endpoint->name[size] = '\0';
    snprintf(endpoint->port, sizeof endpoint->port, "%hu", (unsigned short)port);
    return true;
}

void vgpu_address_format(const struct sockaddr *address, socklen_t size,
                         char text[VGPU_ADDRESS_TEXT_BYTES])
{
    char host[INET6_ADDRSTRLEN + 16], port[sizeof "65535"];
    if (address->sa_family == AF_UNIX || getnameinfo(address, size, host, sizeof host, port,
                                                     sizeof port, NI_NUMERICHOST | NI_NUMERICSERV))
        snprintf(text, VGPU_ADDRESS_TEXT_BYTES, "local");
    else if (address->sa_family == AF_INET6)
        snprintf(text, VGPU_ADDRESS_TEXT_BYTES, "[%s]:%s", host, port);
    else
        snprintf(text, VGPU_ADDRESS_TEXT_BYTES, "%s:%s", host, port);
}

bool vgpu_address_parse(const char *text, struct sockaddr_storage *address, socklen_t *size)
{
    struct vgpu_endpoint endpoint;
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM,
                             .ai_flags = AI_NUMERICHOST | AI_NUMERICSERV},
                    *found;
    if (!vgpu_endpoint_parse(text, &endpoint) ||
        getaddrinfo(endpoint.name, endpoint.port, &hints, &found) != 0)
        return false;
    *address = (struct sockaddr_storage){0};
    memcpy(address, found->ai_addr, *size = found->ai_addrlen);
    freeaddrinfo(found);
    return true;
}

enum vgpu_address_scope vgpu_address_scope(const struct sockaddr_storage *address)
{
    const struct in6_addr *six = &((const struct sockaddr_in6 *)address)->sin6_addr;
    const uint8_t *four = (const uint8_t *)&((const struct sockaddr_in *)address)->sin_addr;
    if (address->ss_family == AF_INET6 && IN6_IS_ADDR_V4MAPPED(six))
        four = &six->s6_addr[12];
    else if (address->ss_family == AF_INET6 && IN6_IS_ADDR_LOOPBACK(six))
        return VGPU_SCOPE_LOOPBACK;
    else if (address->ss_family == AF_INET6)
        return !six->s6_addr[0] || IN6_IS_ADDR_LINKLOCAL(six) || IN6_IS_ADDR_MULTICAST(six)
                   ? VGPU_SCOPE_SPECIAL
                   : VGPU_SCOPE_ROUTED;
    if (four[0] == 0 || four[0] >= 224 || (four[0] == 169 && four[1] == 254))
        return VGPU_SCOPE_SPECIAL;
    return four[0] == IN_LOOPBACKNET ? VGPU_SCOPE_LOOPBACK : VGPU_SCOPE_ROUTED;
}

/* Closes `fd`, and returns -1 with errno set to `cause`. */
static int give_up(int fd, int cause)
{
    vgpu_close(&fd);
    errno = cause;
    return -1;
}

static int open_socket(int family)
{
    return vgpu_fd_raise(socket(family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
}

static int finish_connect(int fd, int64_t deadline)
{
    if (vgpu_socket_wait(fd, POLLOUT, deadline) != VGPU_OK)
        return give_up(fd, ETIMEDOUT);
    int cause = 0;
    getsockopt(fd, SOL_SOCKET, SO_ERROR, &cause, &(socklen_t){sizeof cause});
    return cause ? give_up(fd, cause) : fd;
}

int vgpu_connect(const struct sockaddr *address, socklen_t size, int64_t deadline)
{
    int fd = open_socket(address->sa_family);
    while (fd >= 0 && connect(fd, address, size) != 0) {
        if (errno == EINPROGRESS)
            return finish_connect(fd, deadline);
        if (errno != EAGAIN)
            return give_up(fd, errno);
        /* A Unix socket's backlog is full, and nothing signals when it has room. */
        if (vgpu_now() >= deadline)
            return give_up(fd, ETIMEDOUT);
        poll(NULL, 0, BACKLOG_RETRY_MILLISECONDS);
    }
    return fd;
}

int vgpu_connect_begin(const struct sockaddr *address, socklen_t size)
{
    int fd = open_socket(address->sa_family);
    if (fd >= 0 && connect(fd, address, size) != 0 && errno != EINPROGRESS)
        return give_up(fd, errno);
    /* Or the Hello would wait for the acknowledgement of the handshake's end. */
    if (fd >= 0)
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    return fd;
}

/* A long path goes by way of its folder, which stays open in `*folder` while it is used. */
static bool unix_address(const char *path, struct sockaddr_un *address, int *folder)
{
    const size_t room = sizeof address->sun_path;
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    *folder = -1;
    if ((size_t)snprintf(address->sun_path, room, "%s", path) < room)
        return true;
    char parent[PATH_MAX];
    vgpu_path_parent(parent, path);
    *folder = open(parent, O_PATH | O_DIRECTORY | O_CLOEXEC);
    if (*folder < 0)
        return false;
    errno = ENAMETOOLONG;
    return (size_t)snprintf(address->sun_path, room, "/proc/self/fd/%d/%s", *folder,
                            basename(path)) < room;
}

int vgpu_unix_connect(const char *path, int64_t deadline)
{
    struct sockaddr_un address;
    int folder, fd = -1;
    if (unix_address(path, &address, &folder))
        fd = vgpu_connect((struct sockaddr *)&address, sizeof address, deadline);
    give_up(folder, errno);
    return fd;
}

static int bind_unix(const char *path)
{
    struct sockaddr_un address;
    int folder, fd = -1;
    if (unix_address(path, &address, &folder))
        fd = open_socket(AF_UNIX);
    if (fd >= 0 && bind(fd, (struct sockaddr *)&address, sizeof address) != 0)
        fd = give_up(fd, errno);
    give_up(folder, errno);
    return fd;
}

/* Removes a socket that a dead server left behind, and nothing else. */
static vgpu_status clear_stale(const char *path, struct vgpu_error *error)
{
    struct stat found;
    if (lstat(path, &found) != 0)
        return VGPU_OK;
    if (!S_ISSOCK(found.st_mode))
        return vgpu_fail(error, VGPU_INVALID, "%s exists and is not a socket; move it away", path);
    int fd = vgpu_unix_connect(path, 0);
    if (fd >= 0 || errno == ETIMEDOUT) {
        vgpu_close(&fd);
        return vgpu_fail(error, VGPU_DENIED,
                         "another program is listening on %s; stop it, or choose another --socket",
                         path);
    }
    if (errno == ECONNREFUSED)
        unlink(path);
    return VGPU_OK;
}

vgpu_status vgpu_unix_claim(const char *path, mode_t permissions, int *fd, struct vgpu_error *error)
{
    VGPU_TRY(clear_stale(path, error));
    mode_t mask = umask(0777 & ~permissions);
    *fd = bind_unix(path);
    umask(mask);
    if (*fd < 0)
        return vgpu_fail(error, VGPU_SYSTEM, "cannot make the socket %s: %s", path,
                         vgpu_cause_of(errno, "its folder must exist and be writable").text);
    return VGPU_OK;
}

static void set_option(int fd, int level, int name, unsigned value)
{
    setsockopt(fd, level, name, &(int){(int)value}, sizeof(int));
}

static unsigned keepalive_seconds(unsigned wanted)
{
    if (wanted > KEEPALIVE_MOST_SECONDS)
        return KEEPALIVE_MOST_SECONDS;
    return wanted ? wanted : 1;
}

static int bind_tcp(const struct addrinfo *address)
{
    int fd = socket(address->ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return -1;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (address->ai_family == AF_INET6)
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    if (bind(fd, address->ai_addr, address->ai_addrlen) == 0)
        return fd;
    int cause = errno;
    close(fd);
    errno = cause;
    return -1;
}

vgpu_status vgpu_tcp_claim(const struct vgpu_endpoint *wanted, const char *flag, int *out,
                           char address[VGPU_ADDRESS_TEXT_BYTES], struct vgpu_error *error)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV}, *found;
    int result = getaddrinfo(wanted->name, wanted->port, &hints, &found);
    if (result != 0)
        return vgpu_fail(error, VGPU_NOT_FOUND,
                         "cannot look up %s: %s; give %s one of this machine's addresses",
                         wanted->name, gai_strerror(result), flag);
    int fd = bind_tcp(found);
    for (const struct addrinfo *at = found->ai_next; fd < 0 && errno != EADDRINUSE && at;
         at = at->ai_next)
        fd = bind_tcp(at);
    int cause = errno;
    freeaddrinfo(found);
    if (fd < 0 && vgpu_errno_is_limit(cause))
        return vgpu_fail(error, VGPU_SYSTEM, "cannot listen: %s", vgpu_cause_of(cause, NULL).text);
    if (fd < 0)
        return vgpu_fail(error, VGPU_SYSTEM,
                         "cannot listen on port %s of %s: %s; choose another with %s", wanted->port,
                         wanted->name, strerror(cause), flag);
    struct sockaddr_storage bound = {0};
    socklen_t size = sizeof bound;
    getsockname(fd, (struct sockaddr *)&bound, &size);
    vgpu_address_format((struct sockaddr *)&bound, size, address);
    *out = fd;
    return VGPU_OK;
}

void vgpu_tcp_tune(int fd, unsigned silence)
{
    set_option(fd, IPPROTO_TCP, TCP_NODELAY, 1);
    set_option(fd, IPPROTO_TCP, TCP_KEEPIDLE, keepalive_seconds(silence / 2));
    set_option(fd, IPPROTO_TCP, TCP_KEEPINTVL, keepalive_seconds(silence / 2 / KEEPALIVE_PROBES));
    set_option(fd, IPPROTO_TCP, TCP_KEEPCNT, KEEPALIVE_PROBES);
    set_option(fd, SOL_SOCKET, SO_KEEPALIVE, 1);
}

void vgpu_tcp_limit(int fd, unsigned silence)
{
    set_option(fd, IPPROTO_TCP, TCP_USER_TIMEOUT, silence * 1000);
}
