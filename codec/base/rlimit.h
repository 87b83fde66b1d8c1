/* Names the resource limit behind a failed system call. Any thread may call these. */
#ifndef VGPU_BASE_RLIMIT_H
#define VGPU_BASE_RLIMIT_H

#include <stdbool.h>
#include <stdint.h>

struct vgpu_cause {
    char text[320];
};

/* Whether that errno comes from this process's `ulimit -n` or `ulimit -f`. */
bool vgpu_errno_is_limit(int number);

/* In place of strerror: the cause, and then `remedy` unless that is null. A limit is named with its
 * value and its own remedy instead. Leaves errno as it was. */
struct vgpu_cause vgpu_cause_of(int number, const char *remedy);

/* In bytes; UINT64_MAX for none. It holds for files in memory too. */
uint64_t vgpu_file_size_limit(void);

/* Makes a write past that limit fail with EFBIG instead of killing the process. Programs that this
 * one executes are unaffected. A library must not call it. */
void vgpu_catch_file_size_signal(void);

#endif
