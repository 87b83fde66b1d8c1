/* How much RAM there is, and who holds it, as Linux tells. Any thread may call these. */
#ifndef VGPU_BASE_RAM_H
#define VGPU_BASE_RAM_H

#include <stdint.h>
#include <sys/types.h>

/* The machine's, or the limit of this process's cgroup if that is less. */
uint64_t vgpu_ram_size(void);

/* What the process has in RAM or swap, but for its libraries. Zero if it has gone. */
uint64_t vgpu_ram_held_by(pid_t pid);

#endif
