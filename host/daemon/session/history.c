#include "host/daemon/session/history.h"

#include <openssl/crypto.h>
#include <stdlib.h>
#include <string.h>

static struct vgpu_ending *newest_but(const struct vgpu_daemon *daemon, uint64_t newer)
{
    if (newer >= daemon->ending_count || newer >= VGPU_HISTORY_MAX)
        return NULL;
    return &daemon->history[(daemon->ending_count - 1 - newer) % VGPU_HISTORY_MAX];
}

static struct vgpu_ending *find(const struct vgpu_daemon *daemon, const uint8_t *id)
{
    struct vgpu_ending *ending;
    for (uint64_t i = 0; (ending = newest_but(daemon, i)); i++) {
        if (CRYPTO_memcmp(ending->id, id, sizeof ending->id) == 0)
            break;
    }
    return ending;
}

const struct vgpu_ending *vgpu_history_find(const struct vgpu_daemon *daemon, const uint8_t *id)
{
    return find(daemon, id);
}

void vgpu_history_record(const struct vgpu_host_session *session, Vgpu__Refusal__Reason reason,
                         const char *why)
{
    struct vgpu_daemon *daemon = session->daemon;
    if (!daemon->history)
        daemon->history = calloc(VGPU_HISTORY_MAX, sizeof *daemon->history);
    if (!daemon->history || session->is_monitor)
        return;
    struct vgpu_ending *ending = find(daemon, session->id);
    if (!ending)
        ending = &daemon->history[daemon->ending_count++ % VGPU_HISTORY_MAX];
    *ending = (struct vgpu_ending){.when = vgpu_now(), .reason = reason, .client = session->client};
    memcpy(ending->id, session->id, sizeof ending->id);
    memcpy(ending->tenant, session->tenant->name, sizeof ending->tenant);
    memcpy(ending->serial, session->serial, sizeof ending->serial);
    snprintf(ending->why, sizeof ending->why, "%s", why);
}

const struct vgpu_ending *vgpu_history_before(const struct vgpu_host_session *session)
{
    const struct vgpu_ending *ending, *elsewhere = NULL;
    for (uint64_t i = 0; (ending = newest_but(session->daemon, i)); i++) {
        if (strcmp(ending->tenant, session->tenant->name) != 0 ||
            strcmp(ending->serial, session->serial) != 0 ||
            strcmp(ending->client.program, session->client.program) == 0)
            continue;
        if (strcmp(ending->client.machine, session->client.machine) == 0)
            return ending;
        elsewhere = elsewhere ? elsewhere : ending;
    }
    return elsewhere;
}
