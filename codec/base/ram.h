/* The size of the RAM, and how much a process holds. Any thread may call these. */
#ifndef VGPU_BASE_RAM_H
#define VGPU_BASE_RAM_H

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* The machine's, or the limit of this process's cgroup if that is less. */
uint64_t vgpu_ram_size(void);

/* The same without the limit. */
uint64_t vgpu_ram_of_machine(void);

/* The process's bytes in RAM or swap, excluding its libraries. Zero if it has exited. */
uint64_t vgpu_ram_held_by(pid_t pid);

/* Whether a device may write some of this process's pages at any time. True if Linux won't say. */
bool vgpu_ram_is_pinned(void);

#endif
