#include "stub/placement/report.h"

#include <string.h>

static enum outcome rank_match(const struct poll_request *request, const Vgpu__Capacity *capacity,
                               bool is_local, struct report *report)
{
    for (size_t i = 0; i < request->shunned_count; i++) {
        if (strcmp(request->shunned[i].address, report->host->address) == 0)
            return OUTCOME_SHUNNED;
    }
    if (capacity->full || capacity->draining)
        return OUTCOME_FULL;
    if (request->former && capacity_has_all(capacity, &request->former->devices)) {
        report->match.devices = request->former->devices;
        return OUTCOME_HAS_FORMER_DEVICES;
    }
    return is_local ? OUTCOME_MATCHES_LOCALLY : OUTCOME_MATCHES;
}

static void judge_failure(struct report *report, const struct answer *answer, bool is_local)
{
    report->error = *answer->error;
    if (answer->status == VGPU_NOT_FOUND && is_local) {
        report->outcome = OUTCOME_NO_SOCKET;
        report->may_recover = false;
        return;
    }
    report->outcome = answer->status == VGPU_DENIED ? OUTCOME_REFUSED : OUTCOME_UNREACHED;
    /* A new tenant, or a new CA, takes a while to reach every host. */
    report->may_recover = !answer->connection->was_refused ||
                          answer->connection->reason == VGPU__REFUSAL__REASON__UNKNOWN_TENANT;
}

void report_init(struct report *report, const struct poll_request *request,
                 const struct answer *answer, bool is_local, unsigned tie_breaker)
{
    const Vgpu__Capacity *capacity = answer->capacity;
    report->host = answer->host;
    if (!capacity) {
        judge_failure(report, answer, is_local);
        return;
    }
    struct vgpu_error cause;
    vgpu_status status =
        match_find(capacity, request->requirements, tie_breaker, &report->match, &cause);
    report->driver_version = capacity->driver_version;
    report->may_recover = status != VGPU_DENIED;
    if (status != VGPU_OK) {
        report->outcome = OUTCOME_NO_MATCH;
        vgpu_explain(&report->error, "the host at %s %s", answer->connection->label, cause.text);
    } else if (!request->is_query &&
               (capacity->draining || (capacity->full && !request->may_wait))) {
        report->outcome = OUTCOME_BUSY;
        vgpu_explain(&report->error, "the host at %s %s; try again later, or add a host",
                     answer->connection->label,
                     capacity->draining ? capacity->drain
                                        : "has all the sessions that it or the tenant may have");
    } else {
        report->outcome = rank_match(request, capacity, is_local, report);
    }
}

bool report_is_better(const struct report *report, const struct report *other)
{
    if (report->outcome != other->outcome)
        return report->outcome > other->outcome;
    if (report_would_do(report))
        return match_is_better(&report->match, &other->match);
    /* So that a program that waits is not told another host's reason each time. */
    return strcmp(report->host->address, other->host->address) < 0;
}
