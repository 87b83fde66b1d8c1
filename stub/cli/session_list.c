#include "stub/cli/session_list.h"

#include "codec/base/clock.h"
#include "codec/base/text.h"
#include "stub/cli/fleet.h"
#include "stub/client/session_query.h"

enum {
    ROW_MAX = 1 << 14 /* more than a host has for one tenant */
};

static json_t *text_or_null(const char *text)
{
    char clean[1024];
    vgpu_text_clean(clean, sizeof clean, text);
    return *clean ? json_string(clean) : json_null();
}

static json_t *describe(const Vgpu__TenantSession *session, const char *host)
{
    double wake_seconds = (double)session->wake_nanoseconds / VGPU_SECOND;
    return json_pack("{so so so so so sI so so sI sI sI so}", "id", text_or_null(session->id),
                     "host", text_or_null(host), "state", text_or_null(session->state), "place",
                     session->place ? json_integer(session->place) : json_null(), "program",
                     text_or_null(session->program), "pid", (json_int_t)session->pid, "pod",
                     text_or_null(session->pod), "user", text_or_null(session->user), "age_seconds",
                     (json_int_t)session->age_seconds, "memory_used_bytes",
                     (json_int_t)session->memory, "parked_bytes", (json_int_t)session->parked,
                     "wake_seconds",
                     session->wake_nanoseconds ? json_real(wake_seconds) : json_null());
}

static json_t *describe_host(const Vgpu__Capacity *answer, const char *host)
{
    struct vgpu_error drain = {""};
    if (*answer->drain)
        vgpu_explain(&drain, "The host %s", answer->drain);
    return json_pack("{so sI so}", "host", text_or_null(host), "waiting",
                     (json_int_t)answer->session_list->waiting, "drain", text_or_null(drain.text));
}

static vgpu_status add_host(const struct vgpu_settings *settings, const char *address,
                            json_t *hosts, json_t *sessions, struct vgpu_error *error)
{
    Vgpu__SessionQuery query = VGPU__SESSION_QUERY__INIT;
    for (bool has_more = true; has_more;) {
        Vgpu__Capacity *answer;
        VGPU_TRY(vgpu_session_query_ask(settings, address, &query, &answer, error));
        const Vgpu__SessionList *list = answer->session_list;
        if (!query.skip)
            json_array_append_new(hosts, describe_host(answer, settings->host));
        for (size_t i = 0; i < list->n_sessions; i++)
            json_array_append_new(sessions, describe(list->sessions[i], settings->host));
        query.skip += (uint32_t)list->n_sessions;
        has_more = list->has_more && list->n_sessions && query.skip < ROW_MAX;
        vgpu__capacity__free_unpacked(answer, NULL);
    }
    return VGPU_OK;
}

struct listing {
    json_t *hosts, *sessions;
    vgpu_status status;
    struct vgpu_error *error;
};

static bool visit(const struct vgpu_settings *host, const char *address, void *argument)
{
    struct listing *listing = argument;
    listing->status = add_host(host, address, listing->hosts, listing->sessions, listing->error);
    return listing->status == VGPU_OK;
}

vgpu_status session_list_add(json_t *query, struct vgpu_error *error)
{
    struct listing listing = {json_array(), json_array(), VGPU_OK, error};
    json_object_set_new(query, "hosts", listing.hosts);
    json_object_set_new(query, "sessions", listing.sessions);
    VGPU_TRY(fleet_visit(visit, &listing, error));
    return listing.status;
}
