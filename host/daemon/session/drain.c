#include "host/daemon/session/drain.h"

#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "codec/base/file.h"
#include "codec/base/log.h"
#include "codec/base/text.h"
#include "host/common/worker_ipc.h"
#include "host/daemon/config/folder.h"
#include "host/daemon/session/session.h"

static const char *folder_of(const struct vgpu_sessions *sessions)
{
    return sessions->tenants->machine->config->folder;
}

struct vgpu_error vgpu_drain_describe(const struct vgpu_drain *drain)
{
    char date[32] = "", when[80] = "";
    struct tm parts;
    if (drain->deadline && gmtime_r(&drain->deadline, &parts) &&
        strftime(date, sizeof date, "%F %R UTC", &parts))
        snprintf(when, sizeof when, ", and %s at %s",
                 drain->deadline < time(NULL) ? "was due to go down" : "goes down", date);
    struct vgpu_error clause;
    if (*drain->message)
        vgpu_explain(&clause, "is draining%s (its operator says: %s)", when, drain->message);
    else
        vgpu_explain(&clause, "is draining%s", when);
    return clause;
}

static void tell(const struct vgpu_host_session *session)
{
    const struct vgpu_drain *drain = &session->all->drain;
    if (session->is_monitor || session->state < VGPU_SESSION_ACTIVE ||
        session->state >= VGPU_SESSION_ENDING)
        return;
    struct vgpu_error line = {"the host is no longer draining"};
    if (session->all->is_draining)
        vgpu_explain(&line, "the host %s; this program may run until the host stops",
                     vgpu_drain_describe(drain).text);
    Vgpu__WorkerNotice notice = VGPU__WORKER_NOTICE__INIT;
    notice.id = drain->id;
    notice.text = line.text;
    if (vgpu_worker_ipc_send(session->ipc, VGPU__CONTROL_METHOD__CONTROL_WORKER_NOTICE,
                             &notice.base, -1, 0) != VGPU_OK)
        vgpu_log(VGPU_LOG_WARN, "session %" PRIu64 ": its worker did not take the drain's notice",
                 session->number);
}

void vgpu_drain_tell_newcomer(const struct vgpu_host_session *session)
{
    if (session->all->drain.id)
        tell(session);
}

static void tell_all(const struct vgpu_sessions *sessions)
{
    const struct vgpu_host_session *session;
    TAILQ_FOREACH (session, &sessions->list, place)
        tell(session);
}

static vgpu_status save(const struct vgpu_sessions *sessions, struct vgpu_error *error)
{
    const struct vgpu_drain *drain = &sessions->drain;
    char path[PATH_MAX];
    VGPU_TRY(vgpu_path_join(path, folder_of(sessions), VGPU_FOLDER_DRAIN, error));
    json_t *record = json_pack("{sI sI ss}", "id", (json_int_t)drain->id, "deadline",
                               (json_int_t)drain->deadline, "message", drain->message);
    char *text = json_dumps(record, JSON_INDENT(2));
    vgpu_status status =
        text ? vgpu_file_write(path, text, strlen(text), 0644, VGPU_WRITE_REPLACE, error)
             : vgpu_fail(error, VGPU_NO_MEMORY, "out of memory");
    free(text);
    json_decref(record);
    return status;
}

/* A file that can't be read still says that the operator wants no session here. */
void vgpu_drain_load(struct vgpu_sessions *sessions)
{
    struct vgpu_drain *drain = &sessions->drain;
    char path[PATH_MAX];
    struct vgpu_file file = {0};
    if (vgpu_path_join(path, folder_of(sessions), VGPU_FOLDER_DRAIN, NULL) != VGPU_OK ||
        vgpu_file_read(path, &file, NULL) == VGPU_NOT_FOUND)
        return;
    json_t *record = file.bytes ? json_loadb(file.bytes, file.size, 0, NULL) : NULL;
    const char *message = json_string_value(json_object_get(record, "message"));
    *drain =
        (struct vgpu_drain){.id = (uint64_t)json_integer_value(json_object_get(record, "id")),
                            .deadline = json_integer_value(json_object_get(record, "deadline")),
                            .lasts = true};
    vgpu_text_clean(drain->message, sizeof drain->message, message ? message : "");
    sessions->is_draining = true;
    vgpu_log(VGPU_LOG_WARN, "the host %s, as %s records; run `vgpu-host undrain` to take sessions",
             vgpu_drain_describe(drain).text, path);
    json_decref(record);
    vgpu_file_fini(&file);
}

vgpu_status vgpu_drain_begin(struct vgpu_sessions *sessions, const struct vgpu_drain_order *order,
                             struct vgpu_error *error)
{
    struct vgpu_drain *drain = &sessions->drain, before = *drain;
    sessions->is_draining = true;
    if (order->message)
        vgpu_text_clean(drain->message, sizeof drain->message, order->message);
    if (order->deadline)
        drain->deadline = order->deadline;
    bool has_changed =
        drain->deadline != before.deadline || strcmp(drain->message, before.message) != 0;
    if (has_changed) {
        drain->id = (uint64_t)arc4random() << 16 | ((before.id + 1) & UINT16_MAX);
        tell_all(sessions);
    }
    if (drain->lasts ? !has_changed : !order->lasts)
        return VGPU_OK;
    VGPU_TRY(save(sessions, error));
    drain->lasts = true;
    return VGPU_OK;
}

vgpu_status vgpu_drain_remove_file(const char *folder, struct vgpu_error *error)
{
    char path[PATH_MAX];
    VGPU_TRY(vgpu_path_join(path, folder, VGPU_FOLDER_DRAIN, error));
    /* A read-only file system refuses even to remove what is not there. */
    if (access(path, F_OK) != 0 && errno == ENOENT)
        return VGPU_NOT_FOUND;
    if (unlink(path) == 0)
        return VGPU_OK;
    return vgpu_fail(error, VGPU_SYSTEM,
                     "cannot remove %s (%s), so the host's next start will be drained; remove it",
                     path, strerror(errno));
}

vgpu_status vgpu_drain_end(struct vgpu_sessions *sessions, struct vgpu_error *error)
{
    bool has_told = sessions->drain.id;
    sessions->is_draining = false;
    sessions->drain = (struct vgpu_drain){0};
    if (has_told)
        tell_all(sessions);
    vgpu_status status = vgpu_drain_remove_file(folder_of(sessions), error);
    return status == VGPU_NOT_FOUND ? VGPU_OK : status;
}
