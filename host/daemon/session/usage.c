#include "host/daemon/session/usage.h"

#include <openssl/crypto.h>
#include <stdlib.h>
#include <string.h>

#include "codec/base/clock.h"

/* Workers report time a little after it has passed. */
#define REPORT_LAG (50 * VGPU_MILLISECOND)
#define LATEST_REPORT (3600 * VGPU_SECOND)

struct growth {
    uint64_t timed, sampled;
};

struct member {
    struct vgpu_host_session *session;
    struct growth growth; /* on the device at hand */
    struct vgpu_usage_row row;
};

/* A worker may have written anything. */
static struct growth growth_of(const struct vgpu_host_session *session, size_t device,
                               uint64_t most)
{
    uint64_t timed = session->seat->timed_nanoseconds[device] - session->usage.timed_seen[device];
    uint64_t sampled =
        session->seat->sampled_nanoseconds[device] - session->usage.sampled_seen[device];
    return (struct growth){VGPU_MIN(timed, most), VGPU_MIN(sampled, most)};
}

static double part_that_fits(uint64_t reported, uint64_t room)
{
    return reported > room ? (double)room / (double)reported : 1;
}

/* Sessions whose work overlaps share the time that passed. A session that reports more than that
 * by itself is late, as after a call that held the driver's lock, and gets time that was idle. */
static void share_time(struct vgpu_sessions *sessions, struct member *members, size_t count,
                       size_t device, int64_t elapsed)
{
    uint64_t *unused = &sessions->usage.unused_nanoseconds[device];
    uint64_t *idle = &sessions->usage.idle_nanoseconds[device];
    uint64_t passed = *unused + (uint64_t)elapsed, most = passed + *idle + VGPU_SECOND;
    uint64_t prompt = 0, late = 0;
    for (size_t i = 0; i < count; i++) {
        struct growth growth = members[i].growth = growth_of(members[i].session, device, most);
        uint64_t all = growth.timed + growth.sampled;
        prompt += VGPU_MIN(all, passed);
        late += all - VGPU_MIN(all, passed);
    }
    double prompt_part = part_that_fits(prompt, passed), late_part = part_that_fits(late, *idle);
    uint64_t spare = passed - VGPU_MIN(passed, prompt);
    *unused = VGPU_MIN(spare, REPORT_LAG);
    *idle = VGPU_MIN(*idle - VGPU_MIN(*idle, late) + spare - *unused, LATEST_REPORT);
    for (size_t i = 0; i < count; i++) {
        struct vgpu_host_session *session = members[i].session;
        struct growth growth = members[i].growth;
        uint64_t all = growth.timed + growth.sampled, in_time = VGPU_MIN(all, passed);
        if (!all)
            continue;
        double counted = prompt_part * (double)in_time + late_part * (double)(all - in_time);
        session->usage.timed_seen[device] += growth.timed;
        session->usage.sampled_seen[device] += growth.sampled;
        session->tenant->sampled_nanoseconds[device] +=
            (uint64_t)(counted * (double)growth.sampled / (double)all);
        members[i].row.device_seconds += counted / VGPU_SECOND;
    }
}

/* What is parked is not on a device. */
static void measure_memory(struct member *member, int64_t elapsed)
{
    struct vgpu_host_session *session = member->session;
    uint64_t held = 0, size = 0;
    for (size_t i = 0; i < session->machine->driver->n_devices; i++) {
        uint64_t bytes = session->seat->room.is_parked ? 0 : session->seat->held[i];
        held += VGPU_MIN(bytes, session->machine->driver->devices[i]->memory);
        size += session->machine->driver->devices[i]->memory;
    }
    uint64_t peak = atomic_exchange(&session->seat->peak_bytes, 0);
    member->row.peaks[VGPU_PEAK_SESSION] = VGPU_MAX(held, VGPU_MIN(peak, size));
    member->row.byte_seconds =
        (double)(held + session->usage.held_bytes) / 2 * (double)elapsed / VGPU_SECOND;
    session->usage.held_bytes = held;
}

static void describe(struct member *member)
{
    const struct vgpu_host_session *session = member->session;
    struct vgpu_usage_row *row = &member->row;
    row->hour = time(NULL) / VGPU_HOUR_SECONDS * VGPU_HOUR_SECONDS;
    OPENSSL_buf2hexstr_ex(row->session, sizeof row->session, NULL, session->id, sizeof session->id,
                          '\0');
    memcpy(row->tenant, session->tenant->name, sizeof row->tenant);
    memcpy(row->user, session->user, sizeof row->user);
    memcpy(row->program, session->client.program, sizeof row->program);
    memcpy(row->pod, session->client.pod, sizeof row->pod);
    memcpy(row->pod_namespace, session->client.pod_namespace, sizeof row->pod_namespace);
}

static int by_group(const void *left, const void *right, void *which)
{
    const struct vgpu_usage_row *a = &((const struct member *)left)->row,
                                *b = &((const struct member *)right)->row;
    enum vgpu_peak group = *(const enum vgpu_peak *)which;
    int order = group == VGPU_PEAK_HOST ? 0 : strcmp(a->tenant, b->tenant);
    if (!order && group == VGPU_PEAK_USER)
        order = strcmp(a->user, b->user);
    if (!order && group == VGPU_PEAK_POD)
        order = strcmp(a->pod_namespace, b->pod_namespace);
    return !order && group == VGPU_PEAK_POD ? strcmp(a->pod, b->pod) : order;
}

static void add_up_peaks(struct member *members, size_t count, enum vgpu_peak group)
{
    qsort_r(members, count, sizeof *members, by_group, &group);
    for (size_t first = 0, end = 0; first < count; first = end) {
        uint64_t sum = 0;
        for (; end < count && by_group(&members[first], &members[end], &group) == 0; end++)
            sum += members[end].row.peaks[VGPU_PEAK_SESSION];
        for (size_t i = first; i < end; i++)
            members[i].row.peaks[group] = sum;
    }
}

/* Without memory it does nothing, and the next call catches up. */
void vgpu_usage_collect(struct vgpu_sessions *sessions)
{
    struct member *members = calloc(sessions->worker_count + 1, sizeof *members);
    if (!members)
        return;
    int64_t now = vgpu_now(), since = sessions->usage.collected_at;
    size_t count = 0;
    struct vgpu_host_session *session;
    TAILQ_FOREACH (session, &sessions->list, place) {
        if (!session->seat || !session->transport)
            continue;
        members[count].session = session;
        describe(&members[count]);
        measure_memory(&members[count++], now - VGPU_MAX(since, session->started));
    }
    sessions->usage.collected_at = now;
    for (size_t i = 0; i < sessions->tenants->machine->driver->n_devices; i++)
        share_time(sessions, members, count, i, now - since);
    for (enum vgpu_peak group = VGPU_PEAK_USER; group < VGPU_PEAK_COUNT; group++)
        add_up_peaks(members, count, group);
    for (size_t i = 0; i < count; i++) {
        struct vgpu_session_usage *usage = &members[i].session->usage;
        usage->device_seconds += members[i].row.device_seconds;
        usage->peak_bytes = VGPU_MAX(usage->peak_bytes, members[i].row.peaks[VGPU_PEAK_SESSION]);
        vgpu_recorder_add(sessions->recorder, &members[i].row);
    }
    free(members);
}
