#include "stub/cuda/memory/sole_twin.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "codec/base/log.h"
#include "codec/base/socket.h"
#include "stub/cuda/memory/mapping.h"
#include "stub/cuda/memory/twin_state.h"

/* They are reused and never freed, so that a forked child can walk them with no lock. */
struct vgpu_page_claim {
    struct vgpu_page_claim *next;
    atomic_int socket; /* -1 if it is unused */
};

static struct vgpu_page_claim *_Atomic claims;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for making one */

void vgpu_page_claim_release(struct vgpu_page_claim *claim)
{
    int fd = claim ? atomic_exchange(&claim->socket, -1) : -1;
    vgpu_close(&fd);
}

void vgpu_page_claims_abandon(void)
{
    for (struct vgpu_page_claim *claim = claims; claim; claim = claim->next)
        vgpu_page_claim_release(claim);
}

static struct vgpu_page_claim *find_unused(void)
{
    struct vgpu_page_claim *claim = claims;
    while (claim && claim->socket >= 0)
        claim = claim->next;
    if (!claim && (claim = malloc(sizeof *claim))) {
        *claim = (struct vgpu_page_claim){claims, -1};
        claims = claim;
    }
    return claim;
}

/* False for private pages. */
static bool name_pages(uint64_t address, struct sockaddr_un *name)
{
    struct vgpu_mappings mappings;
    bool is_known = vgpu_mappings_read(address + 1, &mappings) && mappings.count;
    struct vgpu_mapping last =
        is_known ? mappings.at[mappings.count - 1] : (struct vgpu_mapping){0};
    free(mappings.at);
    *name = (struct sockaddr_un){.sun_family = AF_UNIX};
    snprintf(name->sun_path + 1, sizeof name->sun_path - 1, "vgpu/twin/%jx/%jx/%" PRIx64,
             (uintmax_t)last.device, (uintmax_t)last.inode, last.offset + address - last.span.base);
    return last.is_shared && last.is_writable && vgpu_window_holds(last.span, address, 1);
}

/* False only if another twin has them. */
static bool try_claiming(struct vgpu_twin *twin)
{
    struct sockaddr_un name;
    if (!name_pages((uintptr_t)twin->memory, &name))
        return true;
    struct vgpu_page_claim *made = find_unused();
    if (!made)
        return true;
    made->socket = vgpu_fd_raise(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0));
    if (bind(made->socket, (struct sockaddr *)&name, sizeof name) == 0) {
        twin->claim = made;
        return true;
    }
    bool is_taken = errno == EADDRINUSE;
    vgpu_page_claim_release(made);
    return !is_taken;
}

CUresult vgpu_twin_claim(struct vgpu_twin *twin)
{
    if (twin->is_sole)
        return CUDA_SUCCESS;
    pthread_mutex_lock(&lock);
    bool is_sole = twin->is_sole || try_claiming(twin);
    twin->is_sole = is_sole;
    pthread_mutex_unlock(&lock);
    if (is_sole)
        return CUDA_SUCCESS;
    vgpu_log(VGPU_LOG_ERROR,
             "cuMemHostGetDevicePointer: a GPU already uses the shared memory at %p through "
             "another mapping, and vgpu can't carry it between the two; share device memory or "
             "memory from cuMemCreate, or register it read-only",
             (void *)twin->memory);
    return CUDA_ERROR_NOT_SUPPORTED;
}
