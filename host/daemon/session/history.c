#include "host/daemon/session/history.h"

#include <openssl/crypto.h>
#include <stdlib.h>
#include <string.h>

static struct vgpu_history_entry *newest_but(const struct vgpu_history *history, uint64_t newer)
{
    if (newer >= history->count || newer >= VGPU_HISTORY_MAX)
        return NULL;
    return &history->entries[(history->count - 1 - newer) % VGPU_HISTORY_MAX];
}

static struct vgpu_history_entry *find(const struct vgpu_history *history, const uint8_t *id)
{
    struct vgpu_history_entry *entry;
    for (uint64_t i = 0; (entry = newest_but(history, i)); i++) {
        if (CRYPTO_memcmp(entry->id, id, sizeof entry->id) == 0)
            break;
    }
    return entry;
}

const struct vgpu_history_entry *vgpu_history_find(const struct vgpu_history *history,
                                                   const uint8_t *id)
{
    return find(history, id);
}

void vgpu_history_record(struct vgpu_history *history, const struct vgpu_history_entry *entry)
{
    if (!history->entries)
        history->entries = calloc(VGPU_HISTORY_MAX, sizeof *history->entries);
    if (!history->entries)
        return;
    struct vgpu_history_entry *slot = find(history, entry->id);
    if (!slot)
        slot = &history->entries[history->count++ % VGPU_HISTORY_MAX];
    *slot = *entry;
}

void vgpu_history_fini(struct vgpu_history *history)
{
    free(history->entries);
    *history = (struct vgpu_history){0};
}

const struct vgpu_history_entry *vgpu_history_previous(const struct vgpu_history *history,
                                                       const char *tenant, const char *serial,
                                                       const struct vgpu_client *client)
{
    const struct vgpu_history_entry *entry, *elsewhere = NULL;
    for (uint64_t i = 0; (entry = newest_but(history, i)); i++) {
        if (strcmp(entry->tenant, tenant) != 0 || strcmp(entry->serial, serial) != 0 ||
            strcmp(entry->client.program, client->program) == 0)
            continue;
        if (strcmp(entry->client.machine, client->machine) == 0)
            return entry;
        elsewhere = elsewhere ? elsewhere : entry;
    }
    return elsewhere;
}
