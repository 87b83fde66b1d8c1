#include "host/worker/quota/gang.h"

#include "codec/base/clock.h"

/* Work that has not progressed for this long is stalled. */
#define LEAST_PATIENCE (2 * VGPU_MILLISECOND)
/* The kernels of one collective end within this time of one another. */
#define SKEW (200 * VGPU_MICROSECOND)
/* Once extra launches have taken this long, each is followed by a pause. */
#define EXTRA_TIME (50 * VGPU_MILLISECOND)

enum {
    PAUSE_FACTOR = 4,
    DOUBLINGS_MAX = 24,
    BUSY_IN_GANG = VGPU_DEMAND_BUSY | VGPU_DEMAND_IN_GANG,
};

static void follow_rests(const struct vgpu_session *session, struct vgpu_gang_member *member)
{
    uint32_t rests = session->tenancy.account->rests;
    if (member->rests != rests)
        *member = (struct vgpu_gang_member){.ordinal = member->ordinal, .rests = rests};
}

static enum vgpu_gang_need need_of(const struct vgpu_position *other,
                                   const struct vgpu_gang_member *member, int64_t ended)
{
    if (other->launches > member->launches)
        return VGPU_GANG_AHEAD;
    int64_t latest = member->extra_began ? ended - member->extra_began : 0;
    int64_t pause = member->extra_time + latest > EXTRA_TIME ? PAUSE_FACTOR * latest : 0;
    return other->stalled_at > ended + SKEW + pause ? VGPU_GANG_STALLED : VGPU_GANG_BUSY;
}

enum vgpu_gang_need vgpu_gang_need(const struct vgpu_session *session,
                                   struct vgpu_gang_member *member, int64_t ended)
{
    const struct vgpu_account *account = session->tenancy.account;
    const struct vgpu_position *own = &session->tenancy.seat->positions[member->ordinal];
    enum vgpu_gang_need most = VGPU_GANG_IDLE;
    follow_rests(session, member);
    for (uint32_t i = 0, count = VGPU_MIN(account->seat_count, VGPU_SEAT_MAX); i < count; i++) {
        const struct vgpu_seat *seat = &account->seats[i];
        for (size_t device = 0; seat->session && device < VGPU_HOST_DEVICE_MAX; device++) {
            if ((seat->demand[device] & BUSY_IN_GANG) != BUSY_IN_GANG ||
                &seat->positions[device] == own)
                continue;
            enum vgpu_gang_need need = need_of(&seat->positions[device], member, ended);
            most = VGPU_MAX(most, need);
        }
    }
    return most;
}

void vgpu_gang_count(struct vgpu_session *session, struct vgpu_gang_member *member, bool is_extra,
                     int64_t ended)
{
    struct vgpu_position *position = &session->tenancy.seat->positions[member->ordinal];
    follow_rests(session, member);
    /* If these counted, the others would follow them, and the gang might never stop. */
    member->launches += !is_extra;
    if (is_extra && member->has_stalled) {
        member->doublings += member->doublings < DOUBLINGS_MAX;
        member->has_stalled = false;
    }
    if (member->extra_began && ended > member->extra_began)
        member->extra_time += ended - member->extra_began;
    member->extra_began = is_extra ? vgpu_now() : 0;
    position->launches = member->launches;
    position->stalled_at = 0;
}

void vgpu_gang_report(struct vgpu_session *session, struct vgpu_gang_member *member,
                      bool has_started, int64_t progressed, int64_t looked)
{
    struct vgpu_position *position = &session->tenancy.seat->positions[member->ordinal];
    bool is_stalled = has_started && looked - progressed >= LEAST_PATIENCE << member->doublings;
    member->has_stalled |= is_stalled;
    position->launches = has_started ? member->launches : 0;
    position->stalled_at = is_stalled ? looked : 0;
}
