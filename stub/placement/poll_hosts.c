#include "stub/placement/poll_hosts.h"

#include <stdlib.h>
#include <string.h>

#include "codec/base/log.h"
#include "codec/base/thread.h"
#include "stub/placement/hosts.h"

enum {
    ASKER_MAX = 32
};

/* The result of asking a host. Of several failures, the user is told of the last in this list. */
enum outcome {
    OUTCOME_NONE,
    OUTCOME_NO_SOCKET, /* which is usual on a node that has no host */
    OUTCOME_UNREACHED,
    OUTCOME_BUSY,
    OUTCOME_REFUSED,
    OUTCOME_NO_MATCH,
    /* The rest would do, from worst to best. */
    OUTCOME_SHUNNED,
    OUTCOME_FULL,
    OUTCOME_MATCHES,
    OUTCOME_MATCHES_LOCALLY,
    OUTCOME_HAS_FORMER_DEVICES,
};

struct report {
    enum outcome outcome;
    bool may_recover; /* by itself, and soon */
    const struct host *host;
    struct match match;
    struct vgpu_error error;
};

struct round {
    const struct poll_request *request;
    struct hosts hosts;
    pthread_mutex_t lock;
    size_t asked;
    struct report best;
    bool may_recover;
};

static vgpu_status ask(struct host_connection *connection, const struct poll_request *request,
                       const struct host *host, struct vgpu_error *error)
{
    return host_connection_query(connection, request->settings, request->context, host,
                                 request->deadline, error);
}

static enum outcome rank_match(const struct poll_request *request, const Vgpu__Capacity *capacity,
                               struct report *report)
{
    if (request->shunned && strcmp(request->shunned->address, report->host->address) == 0)
        return OUTCOME_SHUNNED;
    if (capacity->full || capacity->draining)
        return OUTCOME_FULL;
    if (request->former && capacity_has_all(capacity, &request->former->devices)) {
        report->match.devices = request->former->devices;
        return OUTCOME_HAS_FORMER_DEVICES;
    }
    return host_is_local(report->host) ? OUTCOME_MATCHES_LOCALLY : OUTCOME_MATCHES;
}

static void judge_capacity(const struct poll_request *request,
                           const struct host_connection *connection, struct report *report)
{
    const Vgpu__Capacity *capacity = (const Vgpu__Capacity *)connection->answer;
    struct vgpu_error cause;
    vgpu_status status =
        match_find(capacity, request->requirements, arc4random(), &report->match, &cause);
    report->may_recover = status != VGPU_DENIED;
    if (status != VGPU_OK) {
        report->outcome = OUTCOME_NO_MATCH;
        vgpu_explain(&report->error, "the host at %s %s", connection->label, cause.text);
    } else if (!request->is_query &&
               (capacity->draining || (capacity->full && !request->may_wait))) {
        report->outcome = OUTCOME_BUSY;
        vgpu_explain(&report->error, "the host at %s %s; try again later, or add a host",
                     connection->label,
                     capacity->draining ? capacity->drain
                                        : "has all the sessions that it or the tenant may have");
    } else {
        report->outcome = rank_match(request, capacity, report);
    }
}

static void examine(const struct poll_request *request, struct report *report)
{
    struct host_connection connection;
    vgpu_status status = ask(&connection, request, report->host, &report->error);
    if (status == VGPU_OK) {
        judge_capacity(request, &connection, report);
    } else if (status == VGPU_NOT_FOUND && host_is_local(report->host)) {
        report->outcome = OUTCOME_NO_SOCKET;
    } else {
        report->outcome = status == VGPU_DENIED ? OUTCOME_REFUSED : OUTCOME_UNREACHED;
        /* A new tenant, or a new CA, takes a while to reach every host. */
        report->may_recover =
            !connection.was_refused || connection.reason == VGPU__REFUSAL__REASON__UNKNOWN_TENANT;
    }
    host_connection_fini(&connection);
}

static bool would_do(const struct report *report)
{
    return report->outcome >= OUTCOME_SHUNNED;
}

static bool is_better(const struct report *report, const struct report *other)
{
    if (report->outcome != other->outcome)
        return report->outcome > other->outcome;
    return would_do(report) && match_is_better(&report->match, &other->match);
}

static bool is_over(const struct round *round)
{
    return round->asked == round->hosts.count ||
           (round->request->any_will_do && would_do(&round->best)) ||
           (round->asked && vgpu_now() >= round->request->deadline);
}

static void *ask_remaining(void *argument)
{
    struct round *round = argument;
    pthread_mutex_lock(&round->lock);
    while (!is_over(round)) {
        struct report report = {.host = &round->hosts.each[round->asked++]};
        pthread_mutex_unlock(&round->lock);
        examine(round->request, &report);
        if (!would_do(&report))
            vgpu_log(VGPU_LOG_TRACE, "passing over a host: %s", report.error.text);
        pthread_mutex_lock(&round->lock);
        round->may_recover |= report.may_recover;
        if (is_better(&report, &round->best))
            round->best = report;
    }
    pthread_mutex_unlock(&round->lock);
    return NULL;
}

static void ask_all(struct round *round)
{
    pthread_t helpers[ASKER_MAX - 1];
    size_t count = 0;
    while (count < VGPU_COUNT(helpers) && count + 1 < round->hosts.count &&
           vgpu_thread_create(&helpers[count], "vgpu-ask", ask_remaining, round) == VGPU_OK)
        count++;
    ask_remaining(round);
    while (count)
        pthread_join(helpers[--count], NULL);
}

static vgpu_status conclude(const struct round *round, struct choice *choice,
                            struct vgpu_error *error)
{
    const struct report *best = &round->best;
    if (would_do(best)) {
        *choice = (struct choice){*best->host, best->match.devices, best->outcome == OUTCOME_FULL};
        return VGPU_OK;
    }
    bool lacks_names = *round->hosts.fault.text, lacks_hosts = best->outcome <= OUTCOME_NO_SOCKET;
    if (lacks_hosts && lacks_names)
        *error = round->hosts.fault;
    else if (round->hosts.count > 1)
        vgpu_explain(error, "none of %zu hosts will do; for one, %s", round->hosts.count,
                     best->error.text);
    else
        *error = best->error;
    return round->may_recover || lacks_names || lacks_hosts ? VGPU_NOT_FOUND : VGPU_DENIED;
}

vgpu_status poll_hosts(const struct poll_request *request, struct choice *choice,
                       struct vgpu_error *error)
{
    struct round round = {.request = request, .lock = PTHREAD_MUTEX_INITIALIZER};
    int64_t now = vgpu_now();
    /* A name server that is down must leave time for the hosts that need none. */
    hosts_init(&round.hosts, request->settings->host, now + (request->deadline - now) / 2);
    ask_all(&round);
    vgpu_status status = conclude(&round, choice, error);
    hosts_fini(&round.hosts);
    return status;
}

enum standing poll_former_host(const struct poll_request *request)
{
    struct host_connection connection;
    struct vgpu_error error;
    enum standing standing = STANDING_GONE;
    if (ask(&connection, request, &request->former->host, &error) == VGPU_OK) {
        const Vgpu__Capacity *capacity = (const Vgpu__Capacity *)connection.answer;
        if (capacity_has_all(capacity, &request->former->devices))
            standing = capacity->draining ? STANDING_DRAINING : STANDING_GOOD;
    }
    host_connection_fini(&connection);
    return standing;
}
