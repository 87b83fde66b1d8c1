#include "stub/placement/sites.h"

#include <netdb.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "stub/client/dial.h"

vgpu_status sites_check(const char *list, struct vgpu_error *error)
{
    char name[PATH_MAX];
    size_t count = 0;
    for (; vgpu_settings_take_host(&list, name); count++) {
        struct vgpu_dialer dialer;
        VGPU_TRY(vgpu_dialer_init(&dialer, name, error));
        if (strlen(name) >= SITE_TEXT_BYTES)
            return vgpu_fail(error, VGPU_INVALID,
                             "\"%.60s...\" is longer than %d bytes; give VGPU_HOST a shorter path",
                             name, SITE_TEXT_BYTES - 1);
    }
    if (!count)
        return vgpu_fail(error, VGPU_INVALID,
                         "no host is set; set VGPU_HOST to one or more, with commas between");
    return VGPU_OK;
}

static void add(struct sites *sites, const char *name, const char *address)
{
    if (sites->count == SITE_MAX)
        return;
    size_t place = arc4random_uniform((uint32_t)sites->count + 1);
    if (place < sites->count)
        sites->each[sites->count] = sites->each[place];
    sites->count++;
    snprintf(sites->each[place].name, SITE_TEXT_BYTES, "%.*s", SITE_TEXT_BYTES - 1, name);
    snprintf(sites->each[place].address, SITE_TEXT_BYTES, "%.*s", SITE_TEXT_BYTES - 1, address);
}

static void add_addresses(struct sites *sites, const struct vgpu_dialer *dialer, int64_t deadline)
{
    struct addrinfo *found = NULL;
    int result = vgpu_resolve(&dialer->endpoint, deadline, &found);
    if (result != 0) {
        vgpu_explain(&sites->fault,
                     "cannot look up the name %s: %s; correct VGPU_HOST, or if that is a Service, "
                     "see why none of its hosts is ready",
                     dialer->endpoint.name, gai_strerror(result));
        return;
    }
    for (const struct addrinfo *at = found; at; at = at->ai_next) {
        char address[VGPU_ADDRESS_TEXT_BYTES];
        vgpu_address_format(at->ai_addr, at->ai_addrlen, address);
        add(sites, dialer->host, address);
    }
    freeaddrinfo(found);
}

void sites_init(struct sites *sites, const char *list, int64_t deadline)
{
    *sites = (struct sites){.each = malloc(SITE_MAX * sizeof *sites->each)};
    if (!sites->each) {
        vgpu_explain(&sites->fault, "out of memory");
        return;
    }
    for (char name[PATH_MAX]; vgpu_settings_take_host(&list, name);) {
        struct vgpu_dialer dialer;
        if (vgpu_dialer_init(&dialer, name, &sites->fault) != VGPU_OK)
            continue;
        if (dialer.path)
            add(sites, name, name);
        else
            add_addresses(sites, &dialer, deadline);
    }
}

void sites_fini(struct sites *sites)
{
    free(sites->each);
}

bool site_is_local(const struct site *site)
{
    struct vgpu_dialer dialer;
    return vgpu_dialer_init(&dialer, site->address, NULL) == VGPU_OK && dialer.path;
}
