#include "host/daemon/session/ram_guard.h"

#include <signal.h>

#include "codec/base/ram.h"
#include "codec/base/text.h"

#define MARGIN_MAX (UINT64_C(4) << 30)

enum {
    BYTES_PER_MILLISECOND = 16 << 20, /* as several threads could fill it, with huge pages */
    SOONEST_MILLISECONDS = 2,
    TICK_MILLISECONDS = 250,
    WHY_BYTES = 256,
};

static uint64_t less(uint64_t from, uint64_t amount)
{
    return from - VGPU_MIN(amount, from);
}

/* Workers are killed from one margin under the limit, and calls are refused from two. */
static uint64_t margin_of(const struct vgpu_ram_guard *guard)
{
    return VGPU_MIN(guard->limit / 16, MARGIN_MAX);
}

/* A killed worker takes a while to free its memory, so only further growth costs another. */
static uint64_t kill_line(const struct vgpu_ram_guard *guard)
{
    return guard->charged_at_kill ? (guard->charged_at_kill + guard->limit) / 2
                                  : guard->limit - margin_of(guard);
}

struct suspect {
    struct vgpu_host_session *session;
    uint64_t held, rank;
};

struct suspects {
    struct suspect largest, grown;
    uint64_t held, held_by_ending;
    bool has_dying; /* its memory is still charged, and may no longer show as its own */
};

static void consider(struct suspect *worst, struct suspect other)
{
    if (!worst->session || other.rank >= worst->rank)
        *worst = other;
}

static struct suspects measure_workers(const struct vgpu_sessions *sessions)
{
    struct suspects found = {0};
    struct vgpu_host_session *session;
    TAILQ_FOREACH (session, &sessions->list, place) {
        uint64_t held = vgpu_ram_held_by(session->worker);
        found.held += held;
        if (session->state == VGPU_SESSION_ENDING)
            found.held_by_ending += held;
        found.has_dying |= session->state == VGPU_SESSION_KILLED;
        if (session->state >= VGPU_SESSION_ENDING)
            continue;
        consider(&found.largest, (struct suspect){session, held, held});
        consider(&found.grown, (struct suspect){session, held, less(held, session->granted_ram)});
    }
    return found;
}

static void evict(const struct vgpu_ram_guard *guard, struct suspect culprit)
{
    char held[VGPU_SIZE_TEXT_BYTES], limit[VGPU_SIZE_TEXT_BYTES], why[WHY_BYTES];
    vgpu_text_size(culprit.held, held);
    vgpu_text_size(guard->limit, limit);
    snprintf(why, sizeof why, "it held %s of the host's RAM, and the host was near its limit of %s",
             held, limit);
    vgpu_session_evict(culprit.session, VGPU__REFUSAL__REASON__KILLED, why);
}

static void make_room(struct vgpu_ram_guard *guard)
{
    struct suspects found = measure_workers(guard->sessions);
    guard->charged_at_kill = guard->charged;
    uint64_t margin = margin_of(guard);
    bool has_grown = found.grown.rank >= margin / 4;
    if (*guard->expendable)
        kill(*guard->expendable, SIGKILL);
    if (*guard->expendable && !has_grown)
        return;
    /* Some other program is the cause, and Linux will kill that alone. */
    if (found.held < guard->charged / 2 && !vgpu_cgroup_dies_whole(&guard->group))
        return;
    if (found.largest.session && found.held_by_ending < margin && (has_grown || !found.has_dying))
        evict(guard, has_grown ? found.grown : found.largest);
    struct vgpu_host_session *session;
    TAILQ_FOREACH (session, &guard->sessions->list, place) {
        if (session->state == VGPU_SESSION_ENDING)
            vgpu_session_kill_worker(session);
    }
}

static void look(struct vgpu_ram_guard *guard)
{
    guard->charged = vgpu_cgroup_unreclaimable(&guard->group);
    if (guard->charged < guard->limit - margin_of(guard))
        guard->charged_at_kill = 0;
    if (!guard->sessions->worker_count)
        return;
    if (guard->charged > kill_line(guard))
        make_room(guard);
    uint64_t wait = less(kill_line(guard), guard->charged) / BYTES_PER_MILLISECOND;
    wait = wait > SOONEST_MILLISECONDS ? wait : SOONEST_MILLISECONDS;
    if (wait < TICK_MILLISECONDS)
        evtimer_add(guard->timer, &(struct timeval){.tv_usec = (suseconds_t)wait * 1000});
}

static void on_timer(evutil_socket_t fd, short what, void *guard)
{
    (void)fd, (void)what;
    look(guard);
}

void vgpu_ram_guard_check(struct vgpu_ram_guard *guard)
{
    uint64_t size = guard->sessions->tenants->machine->ram_size;
    guard->limit =
        size < vgpu_ram_of_machine() && guard->owns_group && vgpu_cgroup_find(&guard->group) ? size
                                                                                             : 0;
    evtimer_del(guard->timer);
    if (guard->limit)
        look(guard);
}

/* Memory that is being freed is still charged, and already no session's. So the overhead is not
 * measured while a worker exits, and must be seen twice. */
static void measure_overhead(struct vgpu_ram_guard *guard, uint64_t held)
{
    const struct vgpu_sessions *sessions = guard->sessions;
    if (sessions->worker_count > sessions->session_count + sessions->monitor_count)
        return;
    uint64_t now = less(guard->charged, held);
    guard->overhead = VGPU_MIN(now, guard->last_overhead);
    guard->last_overhead = now;
}

uint64_t vgpu_ram_guard_allowance(struct vgpu_ram_guard *guard, uint64_t held)
{
    if (!guard->limit)
        return UINT64_MAX;
    measure_overhead(guard, held);
    uint64_t allowance = less(guard->limit - 2 * margin_of(guard), guard->overhead);
    struct vgpu_host_session *session;
    TAILQ_FOREACH (session, &guard->sessions->list, place) {
        if (held <= allowance)
            session->granted_ram = session->ram;
    }
    return allowance;
}

bool vgpu_ram_guard_init(struct vgpu_ram_guard *guard, struct vgpu_sessions *sessions,
                         const pid_t *expendable)
{
    *guard = (struct vgpu_ram_guard){.sessions = sessions,
                                     .owns_group = vgpu_cgroup_is_own(),
                                     .expendable = expendable,
                                     .last_overhead = UINT64_MAX};
    guard->timer = evtimer_new(sessions->tenants->machine->events, on_timer, guard);
    return guard->timer;
}

void vgpu_ram_guard_fini(struct vgpu_ram_guard *guard)
{
    if (guard->timer)
        event_free(guard->timer);
    guard->timer = NULL;
}
