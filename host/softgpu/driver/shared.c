#include "host/softgpu/driver/shared.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

#include "codec/base/rlimit.h"
#include "host/softgpu/driver/call.h"
#include "host/softgpu/driver/device.h"
#include "host/softgpu/driver/lender.h"
#include "host/softgpu/driver/pages.h"
#include "host/softgpu/engine/engine.h"

enum {
    SEALS = F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL
};

static off_t label_offset(const struct soft_label *label)
{
    return (off_t)ptx_align(label->size, soft_page_size());
}

int soft_shared_create(struct soft_label *label)
{
    int fd = memfd_create("vgpu-soft-shared", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (fd >= 0 && getrandom(&label->token, sizeof label->token, 0) == sizeof label->token &&
        pwrite(fd, label, sizeof *label, label_offset(label)) == sizeof *label &&
        fcntl(fd, F_ADD_SEALS, SEALS) == 0)
        return fd;
    soft_report(
        CU_LOG_LEVEL_ERROR,
        "can't make memory to share: %s; each piece takes a descriptor, so raise the limit on "
        "those",
        vgpu_cause_of(errno, NULL).text);
    if (fd >= 0)
        close(fd);
    return -1;
}

bool soft_shared_read(int fd, enum soft_shared_kind kind, struct soft_label *label)
{
    struct stat status;
    if (fcntl(fd, F_GET_SEALS) != SEALS || fstat(fd, &status) != 0)
        return false;
    off_t offset = status.st_size - (off_t)sizeof *label;
    return pread(fd, label, sizeof *label, offset) == sizeof *label && label->kind == kind &&
           label->size <= soft_settings.model.memory_bytes && label_offset(label) == offset &&
           (soft_check_device(label->device) == CUDA_SUCCESS ||
            (kind == SOFT_SHARES_PHYSICAL && label->device == CU_DEVICE_CPU));
}

struct soft_ticket soft_shared_ticket(int fd, enum soft_shared_kind kind)
{
    struct soft_label label;
    return (struct soft_ticket){soft_shared_read(fd, kind, &label) ? label.token : 0, getpid(), fd,
                                soft_lender_start(), 0};
}

int soft_shared_open(struct soft_ticket ticket, enum soft_shared_kind kind,
                     struct soft_label *label)
{
    int fd = soft_lender_ask(ticket, kind);
    if (fd >= 0 && soft_shared_read(fd, kind, label) && label->token == ticket.token)
        return fd;
    soft_report(
        CU_LOG_LEVEL_ERROR,
        "nothing of process %d matches the handle; its maker must be alive, keep the object, "
        "and share this process's network namespace",
        ticket.pid);
    if (fd >= 0)
        close(fd);
    return -1;
}

bool soft_shared_map(int fd, uint64_t base, uint64_t size)
{
    return mmap(soft_pointer(base), size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, fd, 0) !=
           MAP_FAILED;
}
