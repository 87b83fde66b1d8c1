#include "codec/transport/stripes.h"

#include <sched.h>

#include "codec/base/clock.h"
#include "codec/transport/resumable.h"

/* From this round trip on, Linux's default socket buffers limit a connection before its cipher. */
#define LONG_DELAY (10 * VGPU_MILLISECOND)
/* A link is slow once bulk bytes are this far behind 330 MB/s, a third of what one core seals. */
#define NANOSECONDS_PER_BYTE 3
#define SLOW_LATENESS (30 * VGPU_MILLISECOND)
/* One long wait says that the sender stalled, and only many that the link is slow. */
#define LONGEST_WAIT (4 * VGPU_MILLISECOND)

enum {
    /* A program that moves less than this opens no stripe. */
    LEAST_BYTES = 4 << 20,
    /* On a fast link stripes only spread the cipher, at the cost of a copy on each side. */
    LEAST_BYTES_IF_FAST = 32 << 20,
    LEAST_CORES_IF_FAST = 4,
    USUAL_COUNT = 4,
};

void vgpu_stripes_init(struct vgpu_stripes *stripes)
{
    *stripes = (struct vgpu_stripes){.lock = PTHREAD_MUTEX_INITIALIZER};
}

void vgpu_stripes_fini(struct vgpu_stripes *stripes)
{
    for (size_t i = 0; i < VGPU_STRIPE_MAX; i++)
        vgpu_stripe_destroy(stripes->opened[i]);
    pthread_mutex_destroy(&stripes->lock);
}

void vgpu_stripes_shutdown(struct vgpu_stripes *stripes)
{
    pthread_mutex_lock(&stripes->lock);
    stripes->is_shut = true;
    for (size_t i = 0; i < VGPU_STRIPE_MAX; i++) {
        if (stripes->opened[i])
            vgpu_stripe_shutdown(stripes->opened[i]);
    }
    pthread_mutex_unlock(&stripes->lock);
}

void vgpu_stripes_abandon(struct vgpu_stripes *stripes)
{
    for (size_t i = 0; i < VGPU_STRIPE_MAX; i++) {
        if (stripes->opened[i])
            vgpu_resumable_abandon(vgpu_stripe_stream(stripes->opened[i]));
    }
}

/* Bytes back up in a stripe only when its connection is full. Until then they take turns. */
struct vgpu_stripe *vgpu_stripes_pick(struct vgpu_stripes *stripes, unsigned *number)
{
    struct vgpu_stripe *best = NULL;
    size_t least = SIZE_MAX;
    for (unsigned i = 0, first = stripes->latest; i < VGPU_STRIPE_MAX; i++) {
        unsigned index = (first + i) % VGPU_STRIPE_MAX;
        struct vgpu_stripe *stripe = stripes->confirmed[index];
        if (!stripe || !vgpu_resumable_is_up(vgpu_stripe_stream(stripe)))
            continue;
        size_t backlog = vgpu_stripe_backlog(stripe);
        if (backlog < least) {
            best = stripe;
            least = backlog;
            *number = stripes->latest = index + 1;
        }
    }
    return best;
}

struct vgpu_stripe *vgpu_stripes_confirm(struct vgpu_stripes *stripes, unsigned number)
{
    unsigned index = number - 1;
    if (index >= VGPU_STRIPE_MAX)
        return NULL;
    if (!stripes->confirmed[index]) {
        pthread_mutex_lock(&stripes->lock);
        stripes->confirmed[index] = stripes->opened[index];
        pthread_mutex_unlock(&stripes->lock);
    }
    return stripes->confirmed[index];
}

void vgpu_stripes_observe(struct vgpu_stripes *stripes, size_t size, int64_t wait)
{
    stripes->bulk_bytes += size;
    stripes->lateness += VGPU_MIN(wait, LONGEST_WAIT) - (int64_t)size * NANOSECONDS_PER_BYTE;
    stripes->lateness = VGPU_MAX(stripes->lateness, 0);
    if (stripes->lateness > SLOW_LATENESS)
        stripes->is_slow = true;
}

static bool has_spare_cores(void)
{
    cpu_set_t cores;
    /* It fails if the machine has more cores than the set can hold. */
    return sched_getaffinity(0, sizeof cores, &cores) != 0 ||
           CPU_COUNT(&cores) >= LEAST_CORES_IF_FAST;
}

bool vgpu_stripes_would_help(const struct vgpu_stripes *stripes, int64_t delay)
{
    if (stripes->is_slow || delay >= LONG_DELAY)
        return stripes->bulk_bytes >= LEAST_BYTES;
    return stripes->bulk_bytes >= LEAST_BYTES_IF_FAST && has_spare_cores();
}

unsigned vgpu_stripes_best_count(int64_t delay)
{
    return delay >= LONG_DELAY ? VGPU_STRIPE_MAX : USUAL_COUNT;
}

vgpu_status vgpu_stripes_open(struct vgpu_stripes *stripes, unsigned number, enum vgpu_side side,
                              int fd, SSL *proof)
{
    struct vgpu_stripe *stripe;
    VGPU_TRY(vgpu_stripe_create(side, fd, proof, &stripe));
    unsigned index = number - 1;
    pthread_mutex_lock(&stripes->lock);
    bool fits = index < VGPU_STRIPE_MAX && !stripes->confirmed[index] && !stripes->is_shut;
    struct vgpu_stripe *unwanted = fits ? stripes->opened[index] : stripe;
    if (fits)
        stripes->opened[index] = stripe;
    pthread_mutex_unlock(&stripes->lock);
    vgpu_stripe_destroy(unwanted);
    return fits ? VGPU_OK : VGPU_INVALID;
}
