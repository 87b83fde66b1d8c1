/* A mutex for a thread that takes it repeatedly. An ordinary mutex goes straight back to the thread
 * that released it, so a long copy would starve every other thread until it ended. */
#ifndef VGPU_BASE_FAIR_LOCK_H
#define VGPU_BASE_FAIR_LOCK_H

#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>

struct vgpu_fair_lock {
    pthread_mutex_t mutex;
    atomic_uint arrived, served; /* threads that have had to wait */
};

static inline void vgpu_fair_lock_init(struct vgpu_fair_lock *lock)
{
    *lock = (struct vgpu_fair_lock){.arrived = 0};
    pthread_mutex_init(&lock->mutex, NULL);
}

static inline void vgpu_fair_lock(struct vgpu_fair_lock *lock)
{
    if (pthread_mutex_trylock(&lock->mutex) == 0)
        return;
    lock->arrived++;
    pthread_mutex_lock(&lock->mutex);
    lock->served++;
}

static inline void vgpu_fair_unlock(struct vgpu_fair_lock *lock)
{
    pthread_mutex_unlock(&lock->mutex);
}

/* Unlocks. If threads are waiting, it returns only after one of them has had the lock. */
static inline void vgpu_fair_give_way(struct vgpu_fair_lock *lock)
{
    unsigned served = lock->served;
    pthread_mutex_unlock(&lock->mutex);
    while (lock->arrived != served && lock->served == served)
        sched_yield();
}

#endif
