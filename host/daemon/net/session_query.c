#include "host/daemon/net/session_query.h"

#include <inttypes.h>
#include <string.h>

#include "codec/base/clock.h"
#include "host/daemon/session/parking.h"

enum {
    ROW_MAX = 128,
    ROWS_BYTES_MAX = VGPU_CONTROL_MESSAGE_MAX - 2048, /* the rest is for their tags and a drain */
};

struct id {
    char text[32];
};

struct page {
    Vgpu__SessionList list;
    Vgpu__TenantSession rows[ROW_MAX], *each[ROW_MAX];
    struct id ids[ROW_MAX];
    size_t bytes, to_skip;
    struct vgpu_error denial;
};

/* Other hosts use the same numbers, as does this one after a restart, and a user can't always
 * choose which host is asked. */
static struct id id_of(const struct vgpu_host_session *session)
{
    struct id id;
    snprintf(id.text, sizeof id.text, "%" PRIu64 "-%02x%02x", session->number, session->id[0],
             session->id[1]);
    return id;
}

static bool is_shown(const struct vgpu_host_session *session, const struct vgpu_tenant *tenant)
{
    return session->tenant == tenant && session->seat && session->state < VGPU_SESSION_ENDING;
}

static Vgpu__TenantSession row_of(const struct vgpu_client *client, int64_t since)
{
    Vgpu__TenantSession row = VGPU__TENANT_SESSION__INIT;
    row.program = (char *)client->program;
    row.pid = client->pid;
    row.pod = (char *)client->pod;
    row.age_seconds = (uint64_t)((vgpu_now() - since) / VGPU_SECOND);
    return row;
}

static void add_row(struct page *page, Vgpu__TenantSession row, struct id id)
{
    if (page->to_skip) {
        page->to_skip--;
        return;
    }
    size_t index = page->list.n_sessions;
    page->bytes += vgpu__tenant_session__get_packed_size(&row) + sizeof id;
    page->list.has_more = index == ROW_MAX || page->bytes > ROWS_BYTES_MAX;
    if (page->list.has_more)
        return;
    page->ids[index] = id;
    page->rows[index] = row;
    page->rows[index].id = page->ids[index].text;
    page->each[page->list.n_sessions++] = &page->rows[index];
}

static void add_session(struct page *page, const struct vgpu_host_session *session)
{
    const struct vgpu_occupant *occupant = &session->occupant;
    size_t device_count = session->machine->driver->n_devices;
    Vgpu__TenantSession row = row_of(&session->client, session->started);
    row.user = (char *)session->user;
    row.state = (char *)vgpu_session_state_name(session);
    row.place = vgpu_occupant_state(occupant) == VGPU_ROOM_WAITING ? occupant->request.place : 0;
    for (size_t i = 0; i < device_count; i++)
        row.memory += session->seat->held[i];
    if (occupant->phase >= VGPU_PHASE_PARKED)
        row.parked = vgpu_occupant_size(occupant, device_count);
    row.wake_nanoseconds = (uint64_t)occupant->wake_time;
    add_row(page, row, id_of(session));
}

static void list(struct page *page, const struct vgpu_client_connections *connections,
                 const struct vgpu_tenant *tenant)
{
    const struct vgpu_host_session *session;
    TAILQ_FOREACH (session, &connections->sessions->list, place) {
        if (is_shown(session, tenant))
            add_session(page, session);
    }
    const struct vgpu_waiter *waiter;
    TAILQ_FOREACH (waiter, &connections->queue.waiters, place) {
        if (strcmp(waiter->tenant, tenant->name) != 0)
            continue;
        Vgpu__TenantSession row = row_of(&waiter->client, waiter->since);
        row.state = "waiting";
        row.place = waiter->number;
        add_row(page, row, (struct id){""});
    }
    page->list.waiting =
        connections->queue.count + vgpu_parking_census(connections->sessions, NULL).waiting;
}

static void kill_session(struct page *page, struct vgpu_sessions *sessions,
                         const struct vgpu_session_request *request)
{
    struct vgpu_host_session *session;
    TAILQ_FOREACH (session, &sessions->list, place) {
        if (is_shown(session, request->tenant) &&
            strcmp(id_of(session).text, request->hello->session_query->kill) == 0)
            break;
    }
    if (!session)
        return;
    char user[VGPU_SUBJECT_BYTES];
    vgpu_certificate_user(request->certificate, user);
    if (*user && strcmp(user, session->user) != 0) {
        vgpu_explain(&page->denial,
                     "that session is not %s's; ask its owner or the operator to end it", user);
        return;
    }
    char serial[VGPU_SERIAL_BYTES];
    vgpu_certificate_serial(request->certificate, serial);
    struct vgpu_client client;
    vgpu_client_describe(&client, request->address, request->hello);
    struct vgpu_error why;
    vgpu_explain(&why, "%s ran `vgpu kill` (from %s%s%.64s, with certificate %s)",
                 *user ? user : "a member of its tenant", client.address,
                 *client.pod ? ", pod " : "", client.pod, serial);
    vgpu_session_evict(session, VGPU__REFUSAL__REASON__KILLED, why.text);
    page->list.has_killed = true;
}

void vgpu_session_query_answer(const struct vgpu_client_connections *connections,
                               struct vgpu_client_connection *connection,
                               const struct vgpu_session_request *request)
{
    struct vgpu_sessions *sessions = connections->sessions;
    const Vgpu__SessionQuery *query = request->hello->session_query;
    struct page page = {.list = VGPU__SESSION_LIST__INIT, .to_skip = query->skip};
    page.list.sessions = page.each;
    page.list.denial = page.denial.text;
    if (*query->kill)
        kill_session(&page, sessions, request);
    else
        list(&page, connections, request->tenant);
    struct vgpu_error drain = vgpu_drain_describe(&sessions->drain);
    Vgpu__Capacity capacity = VGPU__CAPACITY__INIT;
    capacity.session_list = &page.list;
    capacity.draining = sessions->is_draining;
    capacity.drain = capacity.draining ? drain.text : "";
    vgpu_client_connection_close_with(connection, VGPU__CONTROL_METHOD__CONTROL_CAPACITY,
                                      &capacity.base);
}
