/* Sleeping on a word, which may be in memory that processes share. */
#ifndef VGPU_BASE_FUTEX_H
#define VGPU_BASE_FUTEX_H

#include <linux/futex.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

/* Returns at once unless the word holds `value`, and may return early. A null timeout is none. */
static inline void vgpu_futex_wait(_Atomic uint32_t *word, uint32_t value,
                                   const struct timespec *timeout)
{
    syscall(SYS_futex, word, FUTEX_WAIT, value, timeout, NULL, 0);
}

/* Wakes one sleeper. */
static inline void vgpu_futex_wake(_Atomic uint32_t *word)
{
    syscall(SYS_futex, word, FUTEX_WAKE, 1, NULL, NULL, 0);
}

#endif
