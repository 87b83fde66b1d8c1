#include "stub/client/dial.h"

#include <errno.h>
#include <netdb.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

#include "codec/base/clock.h"
#include "codec/base/rlimit.h"
#include "codec/base/thread.h"
#include "stub/client/settings.h"

enum {
    SILENCE_SECONDS = 60
};

static const char UNIX_PREFIX[] = "unix:";

vgpu_status vgpu_dialer_init(struct vgpu_dialer *dialer, const char *host, struct vgpu_error *error)
{
    *dialer = (struct vgpu_dialer){.host = host, .endpoint.name = "localhost"};
    if (!*host)
        return vgpu_fail(
            error, VGPU_INVALID,
            "no host is set; set VGPU_HOST and VGPU_CREDENTIALS, save both with `vgpu "
            "login FILE HOST`, or use this machine with `vgpu run --local -- COMMAND`");
    if (strcmp(host, VGPU_LOCAL_WORD) == 0)
        return vgpu_fail(error, VGPU_INVALID,
                         "the host `local` is this machine's own GPUs, which only `vgpu run` can "
                         "serve; put `vgpu run --` before the command");
    if (strncmp(host, UNIX_PREFIX, strlen(UNIX_PREFIX)) == 0 && host[strlen(UNIX_PREFIX)]) {
        dialer->path = host + strlen(UNIX_PREFIX);
        return VGPU_OK;
    }
    if (!vgpu_endpoint_parse(host, &dialer->endpoint) || strcmp(dialer->endpoint.port, "0") == 0 ||
        host[0] == '.')
        return vgpu_fail(error, VGPU_INVALID,
                         "\"%.200s\" is not a host's address; set VGPU_HOST to name:port, "
                         "[IPv6]:port or unix:PATH",
                         host);
    return VGPU_OK;
}

/* Shared with a thread that may run past the caller's deadline. */
struct lookup {
    struct vgpu_endpoint endpoint;
    struct addrinfo *found;
    int result, cause;
    atomic_int holders;
};

static int get_addresses(const struct vgpu_endpoint *endpoint, int flags, struct addrinfo **found)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = AI_NUMERICSERV | flags};
    return getaddrinfo(endpoint->name, endpoint->port, &hints, found);
}

bool vgpu_dialer_set_address(struct vgpu_dialer *dialer, const char *address)
{
    struct vgpu_endpoint endpoint;
    struct addrinfo *found;
    if (!vgpu_endpoint_parse(address, &endpoint) ||
        get_addresses(&endpoint, AI_NUMERICHOST, &found) != 0)
        return false;
    memcpy(&dialer->address, found->ai_addr, found->ai_addrlen);
    dialer->address_size = found->ai_addrlen;
    freeaddrinfo(found);
    return true;
}

static void lookup_release(struct lookup *lookup)
{
    if (atomic_fetch_sub(&lookup->holders, 1) > 1)
        return;
    if (lookup->found)
        freeaddrinfo(lookup->found);
    free(lookup);
}

static void *lookup_run(void *argument)
{
    struct lookup *lookup = argument;
    lookup->result = get_addresses(&lookup->endpoint, 0, &lookup->found);
    lookup->cause = errno;
    lookup_release(lookup);
    return NULL;
}

static bool join_by(pthread_t thread, int64_t deadline)
{
    struct timespec wall;
    clock_gettime(CLOCK_REALTIME, &wall);
    int64_t end = wall.tv_sec * VGPU_SECOND + wall.tv_nsec + (deadline - vgpu_now());
    wall = (struct timespec){end / VGPU_SECOND, end % VGPU_SECOND};
    return pthread_timedjoin_np(thread, NULL, &wall) == 0;
}

int vgpu_resolve(const struct vgpu_endpoint *endpoint, int64_t deadline, struct addrinfo **found)
{
    if (get_addresses(endpoint, AI_NUMERICHOST, found) == 0)
        return 0;
    struct lookup *lookup = malloc(sizeof *lookup);
    if (!lookup)
        return EAI_MEMORY;
    *lookup = (struct lookup){.endpoint = *endpoint, .holders = 2};
    pthread_t thread;
    if (vgpu_thread_create(&thread, "vgpu-lookup", lookup_run, lookup) != VGPU_OK) {
        free(lookup);
        return get_addresses(endpoint, 0, found);
    }
    int result = EAI_AGAIN;
    if (join_by(thread, deadline)) {
        result = lookup->result;
        errno = lookup->cause;
        *found = lookup->found;
        lookup->found = NULL;
    } else {
        pthread_detach(thread);
    }
    lookup_release(lookup);
    return result;
}

/* Each address gets an equal share of the time left, so that a silent one can't hide the rest. */
static int connect_any(struct vgpu_dialer *dialer, const struct addrinfo *list, int64_t deadline)
{
    int64_t left = 0;
    for (const struct addrinfo *at = list; at; at = at->ai_next)
        left++;
    int cause = 0;
    for (const struct addrinfo *at = list; at && left > 0; at = at->ai_next, left--) {
        int64_t now = vgpu_now();
        int fd = vgpu_connect(at->ai_addr, at->ai_addrlen, now + (deadline - now) / left);
        if (fd >= 0) {
            memcpy(&dialer->address, at->ai_addr, at->ai_addrlen);
            dialer->address_size = at->ai_addrlen;
            return fd;
        }
        /* That this machine has no IPv6 says less than what another address answered. */
        if (!cause || errno == ECONNREFUSED || errno == ETIMEDOUT)
            cause = errno;
    }
    errno = cause;
    return -1;
}

vgpu_status vgpu_dial_explain(const struct vgpu_dialer *dialer, int cause, struct vgpu_error *error)
{
    if (cause == ECONNREFUSED || cause == ENOENT)
        return vgpu_fail(error, VGPU_NOT_FOUND,
                         "no host is listening at %s; start `vgpu-host serve` there, or correct "
                         "VGPU_HOST",
                         dialer->host);
    if (cause == ETIMEDOUT)
        return vgpu_fail(error, VGPU_TIMEOUT,
                         "nothing answered at %s in time; check VGPU_HOST and any firewall on the "
                         "way, or raise VGPU_TIMEOUT",
                         dialer->host);
    return vgpu_fail(error, VGPU_SYSTEM, "cannot connect to %s: %s", dialer->host,
                     vgpu_cause_of(cause, "check VGPU_HOST").text);
}

vgpu_status vgpu_dial(struct vgpu_dialer *dialer, int64_t deadline, int *fd,
                      struct vgpu_error *error)
{
    struct addrinfo *found = NULL;
    *fd = -1;
    if (dialer->path) {
        *fd = vgpu_unix_connect(dialer->path, deadline);
    } else if (dialer->address_size) {
        *fd = vgpu_connect((struct sockaddr *)&dialer->address, dialer->address_size, deadline);
    } else {
        errno = 0;
        int result = vgpu_resolve(&dialer->endpoint, deadline, &found);
        /* With no descriptor for its files, the resolver may say that the name is unknown. */
        if (result != 0 && vgpu_errno_is_limit(errno))
            return vgpu_dial_explain(dialer, errno, error);
        if (result != 0)
            return vgpu_fail(error, VGPU_NOT_FOUND,
                             "cannot look up the name %s: %s; correct VGPU_HOST, or give it an IP "
                             "address",
                             dialer->endpoint.name, gai_strerror(result));
        *fd = connect_any(dialer, found, deadline);
    }
    int cause = errno;
    if (found)
        freeaddrinfo(found);
    if (*fd < 0)
        return vgpu_dial_explain(dialer, cause, error);
    vgpu_tcp_tune(*fd, SILENCE_SECONDS);
    return VGPU_OK;
}
