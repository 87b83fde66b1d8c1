#include "stub/placement/poll_hosts.h"

#include <stdlib.h>
#include <sys/random.h>
#include <unistd.h>

#include "codec/base/log.h"
#include "stub/placement/hosts.h"
#include "stub/placement/report.h"

/* The least time that the other hosts get to answer, once one would do. */
#define GRACE (300 * VGPU_MILLISECOND)

enum {
    SAMPLE = 8,      /* hosts with room to compare */
    ASKED_MOST = 32, /* once any would do */
    CONDITIONAL_HOLD_MAX = 32,
    SLACK_DIVISOR = 8,
};

struct round {
    const struct poll_request *request;
    struct hosts hosts; /* those that were asked come first */
    struct queries queries;
    size_t asked;
    int64_t started, last_asked;
    int64_t first_answer; /* how long after the start the first that would do came, or zero */
    /* Those with room, best first; and the best of the rest. */
    struct report *candidates[SAMPLE + 1], storage[SAMPLE + 1], other;
    size_t candidate_count;
    unsigned holds_asked;
    unsigned short random[3];
    bool may_recover;
};

static void seed(struct round *round)
{
    uint64_t bits;
    if (getrandom(&bits, sizeof bits, GRND_NONBLOCK) != sizeof bits)
        bits = (uint64_t)vgpu_now() ^ (uint64_t)getpid() << 24;
    for (size_t i = 0; i < VGPU_COUNT(round->random); i++)
        round->random[i] = (unsigned short)(bits >> 16 * i);
}

static uint32_t draw(struct round *round)
{
    return (uint32_t)nrand48(round->random);
}

static const struct host *draw_host(struct round *round)
{
    struct hosts *hosts = &round->hosts;
    size_t end = round->asked < hosts->local_count ? hosts->local_count : hosts->count;
    struct host *next = &hosts->each[round->asked];
    struct host *drawn = next + draw(round) % (end - round->asked), passed_over = *next;
    *next = *drawn;
    *drawn = passed_over;
    round->asked++;
    return next;
}

static void swap_candidates(struct round *round, size_t later)
{
    struct report *report = round->candidates[later];
    round->candidates[later] = round->candidates[later - 1];
    round->candidates[later - 1] = report;
}

static void consider(struct round *round, const struct answer *answer)
{
    struct report *report = round->candidates[round->candidate_count];
    bool is_local = answer->host < round->hosts.each + round->hosts.local_count;
    report_init(report, round->request, answer, is_local, draw(round));
    round->may_recover |= report->may_recover;
    if (!report_would_do(report))
        vgpu_log(VGPU_LOG_TRACE, "passing over a host: %s", report->error.text);
    else if (!round->first_answer)
        round->first_answer = vgpu_now() - round->started + 1;
    if (!report_has_room(report)) {
        if (report_is_better(report, &round->other))
            round->other = *report;
        return;
    }
    /* Of equals, one that was asked earlier wins. The quickest to answer would always be the same.
     */
    for (size_t i = round->candidate_count; i > 0; i--) {
        const struct report *ahead = round->candidates[i - 1];
        if (report_is_better(ahead, report) ||
            (!report_is_better(report, ahead) && ahead->host < report->host))
            break;
        swap_candidates(round, i);
    }
    round->candidate_count += round->candidate_count < SAMPLE;
}

static const struct report *best_of(const struct round *round)
{
    return round->candidate_count ? round->candidates[0] : &round->other;
}

static bool is_settled(const struct round *round)
{
    const struct report *best = best_of(round);
    return best->outcome == OUTCOME_HAS_FORMER_DEVICES ||
           (round->request->any_will_do && report_would_do(best));
}

static bool wants_another(const struct round *round)
{
    size_t pending = round->queries.count;
    int64_t now = vgpu_now();
    if (round->asked == round->hosts.count || pending == QUERY_MAX ||
        (round->asked && now >= round->request->deadline))
        return false;
    /* Former devices may be at any address. */
    if (round->request->former)
        return true;
    if (report_would_do(best_of(round)))
        return round->asked < ASKED_MOST && round->candidate_count + pending < SAMPLE;
    return pending < SAMPLE || round->asked >= ASKED_MOST || now >= round->started + GRACE;
}

static vgpu_status gather(struct round *round)
{
    while (!is_settled(round)) {
        while (wants_another(round)) {
            VGPU_TRY(queries_add(&round->queries, draw_host(round), NULL));
            round->last_asked = vgpu_now();
        }
        bool would_do = report_would_do(best_of(round));
        /* Its own delay tells how slow the network or this machine is, unless it came late. */
        int64_t patience = GRACE + VGPU_MIN(2 * round->first_answer, 2 * GRACE);
        int64_t since = VGPU_MAX(round->last_asked, round->started + round->first_answer);
        struct answer answer;
        vgpu_status status = queries_take(
            &round->queries, would_do ? since + patience : vgpu_now() + GRACE, &answer);
        if (status == VGPU_OK)
            consider(round, &answer);
        else if (status != VGPU_TIMEOUT)
            return status;
        else if (would_do || !round->queries.count)
            break;
    }
    return VGPU_OK;
}

/* What was seen of a host is stale when others choose at the same time. So it is asked for a hold
 * only if it is still no busier than the next best was. The slack saves most of the retries in a
 * large burst, and is none where a session more or less matters. */
static uint64_t most_sessions(const struct round *round)
{
    const struct report *best = round->candidates[0], *next = round->candidates[1];
    if (round->candidate_count < 2 || next->outcome != best->outcome)
        return UINT64_MAX;
    uint64_t most = next->match.sessions * best->match.devices.count / next->match.devices.count;
    return most + most / SLACK_DIVISOR;
}

static void take_choice(struct choice *choice, const struct report *report)
{
    *choice = (struct choice){*report->host, report->match.devices,
                              .driver_version = report->driver_version,
                              .has_room = report_has_room(report)};
}

/* Leaves the choice's hold zero if the best refuses, which is then ranked anew. */
static vgpu_status ask_for_hold(struct round *round, bool insists, struct choice *choice)
{
    const struct report *best = round->candidates[0];
    Vgpu__HoldRequest hold = VGPU__HOLD_REQUEST__INIT;
    hold.id = (uint64_t)draw(round) << 32 | 1;
    hold.id |= (uint64_t)draw(round) << 1;
    hold.suitable = best->match.suitable;
    hold.preferred = best->match.taken;
    hold.count = (uint32_t)best->match.devices.count;
    hold.most_sessions = insists ? UINT64_MAX : most_sessions(round);
    hold.keeps_place = round->request->hold == HOLD_PLACE;
    struct answer answer;
    VGPU_TRY(queries_add(&round->queries, best->host, &hold));
    VGPU_TRY(queries_take(&round->queries, VGPU_NEVER, &answer));
    if (answer.capacity && answer.capacity->held) {
        take_choice(choice, best);
        capacity_select(answer.capacity, answer.capacity->held, &choice->devices);
        choice->hold = hold.id;
        return VGPU_OK;
    }
    for (size_t i = 1; i < round->candidate_count; i++)
        swap_candidates(round, i);
    round->candidate_count--;
    consider(round, &answer);
    return VGPU_OK;
}

/* If it gets none in time, the choice goes without. */
static vgpu_status search(struct round *round, struct choice *choice)
{
    const struct poll_request *request = round->request;
    while (!choice->hold && round->holds_asked <= CONDITIONAL_HOLD_MAX) {
        if (!round->candidate_count)
            VGPU_TRY(gather(round));
        queries_drop(&round->queries);
        int64_t now = vgpu_now(), left = request->deadline - now;
        if (!request->hold || !round->candidate_count || is_settled(round) || left < GRACE)
            break;
        bool insists = round->holds_asked++ == CONDITIONAL_HOLD_MAX || left < now - round->started;
        VGPU_TRY(ask_for_hold(round, insists, choice));
    }
    return VGPU_OK;
}

static vgpu_status conclude(const struct round *round, struct choice *choice,
                            struct vgpu_error *error)
{
    const struct report *best = best_of(round);
    if (report_would_do(best)) {
        take_choice(choice, best);
        return VGPU_OK;
    }
    bool lacks_names = *round->hosts.fault.text, lacks_hosts = best->outcome <= OUTCOME_NO_SOCKET;
    if (lacks_hosts && lacks_names)
        *error = round->hosts.fault;
    else if (round->asked > 1)
        vgpu_explain(error, "none of %zu hosts will do; for one, %s", round->asked,
                     best->error.text);
    else
        *error = best->error;
    bool may_recover = round->may_recover || round->asked < round->hosts.count;
    return may_recover || lacks_names || lacks_hosts ? VGPU_NOT_FOUND : VGPU_DENIED;
}

vgpu_status poll_hosts(const struct poll_request *request, struct choice *choice,
                       struct vgpu_error *error)
{
    struct round *round = calloc(1, sizeof *round);
    if (!round)
        return vgpu_fail(error, VGPU_NO_MEMORY, "out of memory");
    round->request = request;
    round->queries = (struct queries){request->settings, request->context, request->deadline,
                                      .heeds_signals = request->heeds_signals};
    for (size_t i = 0; i < VGPU_COUNT(round->storage); i++)
        round->candidates[i] = &round->storage[i];
    seed(round);
    int64_t now = vgpu_now();
    /* A name server that is down must leave time for the hosts that need none. */
    hosts_init(&round->hosts, request->settings->host, now + (request->deadline - now) / 2);
    round->started = vgpu_now();
    choice->hold = 0;
    vgpu_status status = search(round, choice);
    if (status == VGPU_DENIED)
        status = vgpu_fail(error, VGPU_CLOSED, "a signal ended the wait for a host");
    else if (status != VGPU_OK)
        vgpu_explain(error, "out of memory");
    else if (!choice->hold)
        status = conclude(round, choice, error);
    vgpu_log(VGPU_LOG_TRACE,
             "asked %zu of %zu hosts, of which %zu had room, and for %u hold(s), in %lld ms",
             round->asked, round->hosts.count, round->candidate_count, round->holds_asked,
             (long long)((vgpu_now() - now) / VGPU_MILLISECOND));
    queries_drop(&round->queries);
    hosts_fini(&round->hosts);
    free(round);
    return status;
}
