#include "tests/unit/worker/fixture.h"

#include <stdlib.h>
#include <unistd.h>

#include "host/worker/quota/ledger.h"

struct vgpu_driver vgpu_driver;
struct fake_driver fake;

static CUresult events[1024];

void fake_event_set(CUevent event, CUresult state)
{
    *(CUresult *)event = state;
}

static CUresult create_event(CUevent *event, unsigned flags)
{
    (void)flags;
    VGPU_CUDA_TRY(fake.create_result);
    cr_assert_lt(fake.events_created, VGPU_COUNT(events));
    *event = (CUevent)&events[fake.events_created++];
    return CUDA_SUCCESS;
}

static CUresult destroy_event(CUevent event)
{
    fake_event_set(event, CUDA_ERROR_INVALID_HANDLE);
    fake.events_destroyed++;
    return CUDA_SUCCESS;
}

static CUresult query_event(CUevent event)
{
    return *(CUresult *)event;
}

static CUresult record_event(CUevent event, CUstream stream)
{
    (void)stream;
    cr_assert_neq(query_event(event), CUDA_ERROR_INVALID_HANDLE, "a destroyed event is used");
    VGPU_CUDA_TRY(fake.record_result);
    fake_event_set(event, CUDA_ERROR_NOT_READY);
    return CUDA_SUCCESS;
}

static CUresult synchronize_event(CUevent event)
{
    if (query_event(event) == CUDA_ERROR_NOT_READY)
        fake_event_set(event, CUDA_SUCCESS);
    return query_event(event);
}

static CUresult set_context(CUcontext context)
{
    (void)context;
    return CUDA_SUCCESS;
}

static CUresult exchange_capture_mode(CUstreamCaptureMode *mode)
{
    (void)mode;
    return CUDA_SUCCESS;
}

static CUresult register_pages(void *pages, size_t size, unsigned flags)
{
    (void)pages, (void)size, (void)flags;
    return CUDA_SUCCESS;
}

static CUresult get_device_pointer(CUdeviceptr *address, void *pages, unsigned flags)
{
    (void)flags;
    *address = (uintptr_t)pages;
    return CUDA_SUCCESS;
}

static CUresult create_stream(CUstream *stream, unsigned flags)
{
    (void)flags;
    *stream = (CUstream)events;
    return CUDA_SUCCESS;
}

static CUresult context_init(struct vgpu_context *context)
{
    context->events = vgpu_event_pool_create();
    return CUDA_SUCCESS;
}

static void context_fini(struct vgpu_session *session, struct vgpu_context *context)
{
    (void)session;
    vgpu_event_pool_destroy(context->events);
}

static void context_destroyed(struct vgpu_session *session, uint64_t id)
{
    (void)session, (void)id;
}

static void install_driver(void)
{
    vgpu_driver.cuEventCreate = create_event;
    vgpu_driver.cuEventDestroy = destroy_event;
    vgpu_driver.cuEventQuery = query_event;
    vgpu_driver.cuEventRecord = record_event;
    vgpu_driver.cuEventSynchronize = synchronize_event;
    vgpu_driver.cuCtxSetCurrent = set_context;
    vgpu_driver.cuThreadExchangeStreamCaptureMode = exchange_capture_mode;
    vgpu_driver.cuMemHostRegister = register_pages;
    vgpu_driver.cuMemHostGetDevicePointer = get_device_pointer;
    vgpu_driver.cuStreamCreate = create_stream;
}

struct vgpu_job *open_session(void)
{
    static const struct vgpu_hooks HOOKS = {.context_init = context_init,
                                            .context_fini = context_fini,
                                            .context_destroyed = context_destroyed};
    static const struct vgpu_frame POSTED;
    static struct vgpu_account *account;
    static struct {
        struct vgpu_session session;
        struct vgpu_ledger ledger;
        struct vgpu_runner runner;
        struct vgpu_job job;
    } all[2];
    if (!account) {
        int fd;
        cr_assert_eq(vgpu_account_create(&account, &fd), VGPU_OK);
        close(fd);
        install_driver();
    }
    size_t seat = account->seat_count++;
    cr_assert_lt(seat, VGPU_COUNT(all));
    struct vgpu_session *session = all[seat].runner.session = &all[seat].session;
    session->tenancy = (struct vgpu_tenancy){.account = account,
                                             .seat = &account->seats[seat],
                                             .device_count = 2,
                                             .devices = {{.ordinal = 3}, {.ordinal = 5}}};
    session->hooks = &HOOKS;
    session->ledger = &all[seat].ledger;
    session->completion = vgpu_completion_create(session);
    vgpu_handles_init(session);
    pthread_mutex_init(&session->lock, NULL);
    pthread_mutex_lock(&session->lock);
    all[seat].job = vgpu_job_in_background(&all[seat].runner, "a test");
    all[seat].job.frame = &POSTED;
    return &all[seat].job;
}

uint64_t open_context(struct vgpu_job *job, unsigned number)
{
    job->new_id = vgpu_id(0, VGPU_CONTEXT, 0, number);
    cr_assert_eq(vgpu_context_activate(job, (CUcontext)&events[number], 0, true), CUDA_SUCCESS);
    return job->new_id;
}
