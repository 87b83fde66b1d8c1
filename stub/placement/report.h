/* What one host's answer means for a request. This is pure. */
#ifndef VGPU_STUB_PLACEMENT_REPORT_H
#define VGPU_STUB_PLACEMENT_REPORT_H

#include "stub/placement/poll_hosts.h"
#include "stub/placement/queries.h"

/* Of several failures, the user is told of the last in this list. */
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
    /* These have room. */
    OUTCOME_MATCHES,
    OUTCOME_MATCHES_LOCALLY,
    OUTCOME_HAS_FORMER_DEVICES,
};

struct report {
    const struct host *host;
    struct match match;
    struct vgpu_error error; /* if it would not do */
    enum outcome outcome;
    uint32_t driver_version;
    bool may_recover; /* by itself, and soon */
};

void report_init(struct report *report, const struct poll_request *request,
                 const struct answer *answer, bool is_local, unsigned tie_breaker);

static inline bool report_would_do(const struct report *report)
{
    return report->outcome >= OUTCOME_SHUNNED;
}

static inline bool report_has_room(const struct report *report)
{
    return report->outcome >= OUTCOME_MATCHES;
}

bool report_is_better(const struct report *report, const struct report *other);

#endif
