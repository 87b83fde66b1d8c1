/* With HMM, a kernel can read and write all of its process's ordinary memory, and so the tenant's
 * account. NVIDIA's module turns HMM off for a process that asks in UVM_INITIALIZE, but libcuda has
 * no setting for that. So the worker exports `ioctl`, and adds the flag to the driver's own call.
 * The probe checks the outcome. */
#include <stdarg.h>
#include <stdint.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* From nvidia-uvm in NVIDIA's open kernel modules, 555 to 595. The flags are the first member. */
enum {
    UVM_INITIALIZE = 0x30000001,
    UVM_INIT_FLAGS_DISABLE_HMM = 1,
};

__attribute__((visibility("default"))) int ioctl(int fd, unsigned long request, ...)
{
    va_list rest;
    va_start(rest, request);
    void *argument = va_arg(rest, void *);
    va_end(rest);
    if ((uint32_t)request == UVM_INITIALIZE && argument)
        *(uint64_t *)argument |= UVM_INIT_FLAGS_DISABLE_HMM;
    return (int)syscall(SYS_ioctl, fd, request, argument);
}
