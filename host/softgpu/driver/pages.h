/* The host's pages behind device and pinned memory. Any thread may call these. */
#ifndef VGPU_SOFTGPU_DRIVER_PAGES_H
#define VGPU_SOFTGPU_DRIVER_PAGES_H

#include <stdbool.h>
#include <stdint.h>

uint64_t soft_page_size(void);

/* At `hint` if that is free, else anywhere; 0 if there is no room. They hold zeros unless
 * `patterned`. */
uint64_t soft_pages_map(uint64_t hint, uint64_t size, bool patterned);
void soft_pages_unmap(uint64_t base, uint64_t size);

/* Zeroes bytes of a region. Many whole pages are given back in place of being written, so that they
 * still cost nothing until they are used. */
void soft_pages_clear(uint64_t base, uint64_t size, bool is_shared);

bool soft_pages_exist(uint64_t base, uint64_t size);

/* Faults the pages in, as pinning does. False if they don't allow that access. */
bool soft_pages_touch(uint64_t base, uint64_t size, bool for_writing);

/* For a checkpoint of private pages. `save` moves their bytes elsewhere and leaves them with no
 * access, or gives null and changes nothing. `restore` undoes that. */
void *soft_pages_save(uint64_t base, uint64_t size);
void soft_pages_restore(uint64_t base, uint64_t size, void *saved);

#endif
