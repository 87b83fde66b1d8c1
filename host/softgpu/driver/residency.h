/* For SOFT_RESIDENCY: which pages of managed memory a GPU would hold, and how many the CPU pulls
 * off it. Kernels run on the CPU too, so it is only the time that tells their accesses from the
 * CPU's. Between the device's uses the pages are out of the page table, and one that is back in it
 * has been touched. What the CPU touches while the device is using the allocation is not counted.
 *
 * Any thread may call these. All but `create` do nothing for null. */
#ifndef VGPU_SOFTGPU_DRIVER_RESIDENCY_H
#define VGPU_SOFTGPU_DRIVER_RESIDENCY_H

#include <stdbool.h>
#include <stdint.h>

struct soft_residency;

/* Maps new pages over these, with zeros. Null if that fails. */
struct soft_residency *soft_residency_create(uint64_t base, uint64_t size);
void soft_residency_destroy(struct soft_residency *residency);

/* Around the device's use. A kernel moves what it touches to the device, and a copy moves nothing.
 */
void soft_residency_enter(struct soft_residency *residency);
void soft_residency_leave(struct soft_residency *residency, bool is_kernel);

void soft_residency_prefetch(struct soft_residency *residency, uint64_t address, uint64_t size,
                             bool to_device);

#endif
