#include "host/daemon/session/ipc.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "codec/base/log.h"
#include "codec/base/socket.h"
#include "proto/control.pb-c.h"

enum {
    HOST_EXPORT_MAX = 1 << 17,  /* an upgrade has to write them all down */
    SESSION_EXPORT_LEAST = 256, /* which it may have even so */
};

struct vgpu_ipc_export {
    LIST_ENTRY(vgpu_ipc_export) place;
    struct vgpu_ipc_exporter *owner;
    uint8_t token[VGPU_IPC_EXPORT_TOKEN_BYTES];
    uint32_t kind;
    uint8_t content[VGPU_IPC_EXPORT_CONTENT_BYTES];
    int fd;
};

static int compare(const void *left, const void *right)
{
    const struct vgpu_ipc_export *a = left, *b = right;
    int order = strcmp(a->owner->tenant, b->owner->tenant);
    return order ? order : memcmp(a->token, b->token, sizeof a->token);
}

/* No session may take more than half of the handles or descriptors that the others have left. */
static bool has_room(const struct vgpu_ipc_exporter *exporter, bool for_descriptor)
{
    if ((exporter->export_count < SESSION_EXPORT_LEAST ||
         exporter->export_count + exporter->all->count < HOST_EXPORT_MAX) &&
        (!for_descriptor || exporter->fd_count < exporter->all->fds_left))
        return true;
    vgpu_log(VGPU_LOG_WARN, "session %" PRIu64 " has exported too many %s", exporter->session,
             for_descriptor ? "descriptors; raise this host's limit on open files" : "handles");
    return false;
}

static bool add(const struct vgpu_ipc_export *wanted, int *fd)
{
    struct vgpu_ipc_exporter *exporter = wanted->owner;
    struct vgpu_ipc_export *export = malloc(sizeof *export);
    if (!export)
        return false;
    *export = *wanted;
    struct vgpu_ipc_export **node = tsearch(export, &exporter->all->tree, compare);
    if (!node || *node != export) {
        free(export);
        return false;
    }
    export->fd = *fd;
    *fd = -1;
    LIST_INSERT_HEAD(&exporter->exports, export, place);
    exporter->export_count++;
    exporter->all->count++;
    exporter->fd_count += export->fd >= 0;
    exporter->all->fds_left -= export->fd >= 0;
    return true;
}

static void withdraw(struct vgpu_ipc_export *export)
{
    struct vgpu_ipc_exporter *exporter = export->owner;
    tdelete(export, &exporter->all->tree, compare);
    LIST_REMOVE(export, place);
    exporter->export_count--;
    exporter->all->count--;
    exporter->fd_count -= export->fd >= 0;
    exporter->all->fds_left += export->fd >= 0;
    vgpu_close(&export->fd);
    free(export);
}

vgpu_status vgpu_ipc_exporter_serve(struct vgpu_ipc_exporter *exporter, int ipc,
                                    struct vgpu_worker_ipc_message *message)
{
    const Vgpu__WorkerIpcRequest *request = (const Vgpu__WorkerIpcRequest *)message->body;
    struct vgpu_ipc_export key = {.owner = exporter, .kind = request->kind};
    if (request->token.len != sizeof key.token || request->content.len != sizeof key.content)
        return VGPU_PROTOCOL;
    memcpy(key.token, request->token.data, sizeof key.token);
    memcpy(key.content, request->content.data, sizeof key.content);
    struct vgpu_ipc_export **node = tfind(&key, &exporter->all->tree, compare);
    struct vgpu_ipc_export *found = node && (*node)->kind == key.kind ? *node : NULL;

    Vgpu__WorkerIpcReply answer = VGPU__WORKER_IPC_REPLY__INIT;
    int fd = -1;
    if (request->action == VGPU__WORKER_IPC_REQUEST__ACTION__WITHDRAW) {
        if (found && found->owner == exporter)
            withdraw(found);
        return VGPU_OK;
    }
    if (request->action == VGPU__WORKER_IPC_REQUEST__ACTION__EXPORT) {
        answer.done = has_room(exporter, message->fd >= 0) && add(&key, &message->fd);
    } else if (found) {
        answer.done = true;
        answer.content = (ProtobufCBinaryData){sizeof found->content, found->content};
        fd = found->fd;
    }
    /* A worker asks one thing at a time, so there is always room for this. */
    return vgpu_worker_ipc_send(ipc, VGPU__CONTROL_METHOD__CONTROL_WORKER_IPC_REPLY, &answer.base,
                                fd, 0);
}

void vgpu_ipc_exporter_fini(struct vgpu_ipc_exporter *exporter)
{
    for (struct vgpu_ipc_export *export = LIST_FIRST(&exporter->exports), *next; export;
         export = next) {
        next = LIST_NEXT(export, place);
        withdraw(export);
    }
}

#define FIELD(kind, member) VGPU_FIELD(kind, struct vgpu_ipc_export, member)
static const struct vgpu_field EXPORT[] = {
    FIELD(BYTES, token), FIELD(BYTES, kind), FIELD(BYTES, content), FIELD(DESCRIPTOR, fd), {0},
};
#undef FIELD

json_t *vgpu_ipc_exporter_save(const struct vgpu_ipc_exporter *exporter)
{
    json_t *saved = json_array();
    const struct vgpu_ipc_export *export;
    LIST_FOREACH (export, &exporter->exports, place)
        saved = vgpu_snapshot_append(saved, vgpu_fields_save(export, EXPORT));
    return saved;
}

bool vgpu_ipc_exporter_load(struct vgpu_ipc_exporter *exporter, const json_t *saved)
{
    for (size_t i = 0; i < json_array_size(saved); i++) {
        struct vgpu_ipc_export export = {.owner = exporter, .fd = -1};
        if (!vgpu_fields_load(&export, EXPORT, json_array_get(saved, i)) ||
            !add(&export, &export.fd))
            return false;
    }
    return true;
}
