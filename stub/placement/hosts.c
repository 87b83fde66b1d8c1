#include "stub/placement/hosts.h"

#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "stub/client/dial.h"

vgpu_status hosts_check(const char *list, struct vgpu_error *error)
{
    char name[PATH_MAX];
    size_t count = 0;
    for (; vgpu_settings_take_host(&list, name); count++) {
        struct vgpu_dialer dialer;
        VGPU_TRY(vgpu_dialer_init(&dialer, name, error));
        if (strlen(name) >= HOST_TEXT_BYTES)
            return vgpu_fail(error, VGPU_INVALID,
                             "\"%.60s...\" is longer than %d bytes; give VGPU_HOST a shorter path",
                             name, HOST_TEXT_BYTES - 1);
    }
    if (!count)
        return vgpu_fail(error, VGPU_INVALID,
                         "no host is set; set VGPU_HOST to one or more, with commas between");
    return VGPU_OK;
}

static void add(struct hosts *hosts, const char *name, const char *address)
{
    if (hosts->count == hosts->capacity) {
        size_t capacity = 2 * hosts->capacity + 16;
        struct host *larger = reallocarray(hosts->each, capacity, sizeof *larger);
        if (!larger) {
            vgpu_explain(&hosts->fault, "out of memory");
            return;
        }
        hosts->each = larger;
        hosts->capacity = capacity;
    }
    size_t place = hosts->count++;
    snprintf(hosts->each[place].name, HOST_TEXT_BYTES, "%.*s", HOST_TEXT_BYTES - 1, name);
    snprintf(hosts->each[place].address, HOST_TEXT_BYTES, "%.*s", HOST_TEXT_BYTES - 1, address);
}

static void add_addresses(struct hosts *hosts, const struct vgpu_dialer *dialer, int64_t deadline)
{
    struct addrinfo *found = NULL;
    int result = vgpu_resolve(&dialer->endpoint, deadline, &found);
    if (result != 0) {
        vgpu_explain(&hosts->fault,
                     "cannot look up the name %s: %s; correct VGPU_HOST, or if that is a Service, "
                     "see why none of its hosts is ready",
                     dialer->endpoint.name, gai_strerror(result));
        return;
    }
    for (const struct addrinfo *at = found; at; at = at->ai_next) {
        char address[VGPU_ADDRESS_TEXT_BYTES];
        vgpu_address_format(at->ai_addr, at->ai_addrlen, address);
        add(hosts, dialer->host, address);
    }
    freeaddrinfo(found);
}

void hosts_init(struct hosts *hosts, const char *list, int64_t deadline)
{
    *hosts = (struct hosts){0};
    char name[PATH_MAX];
    struct vgpu_dialer dialer;
    for (const char *rest = list; vgpu_settings_take_host(&rest, name);) {
        if (vgpu_dialer_init(&dialer, name, &hosts->fault) == VGPU_OK && dialer.path)
            add(hosts, name, name);
    }
    hosts->local_count = hosts->count;
    for (const char *rest = list; vgpu_settings_take_host(&rest, name);) {
        if (vgpu_dialer_init(&dialer, name, NULL) == VGPU_OK && !dialer.path)
            add_addresses(hosts, &dialer, deadline);
    }
}

void hosts_fini(struct hosts *hosts)
{
    free(hosts->each);
}
