/* Orders plain accesses to memory that a program polls, or writes while it is being read. x86-64
 * keeps these orders by itself, and Arm does not. */
#ifndef VGPU_BASE_ORDER_H
#define VGPU_BASE_ORDER_H

#include <stdatomic.h>

#if defined(__x86_64__) /* where ThreadSanitizer refuses the other kind */
#define VGPU_FENCE atomic_signal_fence
#else
#define VGPU_FENCE atomic_thread_fence
#endif

/* After reading what may be a flag: later reads see the data that it announces. */
static inline void vgpu_order_reads(void)
{
    VGPU_FENCE(memory_order_acquire);
}

/* Before writing what may be a flag: whoever sees it sees the earlier writes. */
static inline void vgpu_order_writes(void)
{
    VGPU_FENCE(memory_order_release);
}

#endif
