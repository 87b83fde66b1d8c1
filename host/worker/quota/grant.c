#include "host/worker/quota/grant.h"

#include "codec/base/clock.h"
#include "codec/base/log.h"
#include "host/common/worker_ipc.h"
#include "host/worker/quota/ledger.h"
#include "host/worker/quota/meter.h"
#include "proto/cuda.pb-c.h"
#include "proto/worker_bodies.h"

#define READING_INTERVAL (250 * VGPU_MILLISECOND)
#define SHORTFALL_PAUSE (50 * VGPU_MILLISECOND)

static struct vgpu_room *room_of(const struct vgpu_session *session)
{
    return &session->tenancy.seat->room;
}

void vgpu_grant_notify(void)
{
    Vgpu__WorkerRoom message = VGPU__WORKER_ROOM__INIT;
    vgpu_session_require(vgpu_worker_ipc_send(VGPU_WORKER_IPC_FD,
                                              VGPU__CONTROL_METHOD__CONTROL_WORKER_ROOM,
                                              &message.base, -1, VGPU_NEVER));
}

/* From these the daemon learns what other programs use. `devices` has a bit for each, by the
 * tenant's numbers. */
static void publish_readings(const struct vgpu_session *session, uint64_t devices)
{
    const struct vgpu_tenancy *tenancy = &session->tenancy;
    struct vgpu_room *room = room_of(session);
    uint32_t epoch = room->epoch;
    uint64_t unused[VGPU_HOST_DEVICE_MAX];
    memset(unused, UINT8_MAX, sizeof unused);
    for (size_t i = 0; i < tenancy->device_count; i++) {
        if (devices >> i & 1)
            unused[tenancy->devices[i].ordinal] = vgpu_meter_unused(tenancy->devices[i].uuid);
    }
    for (size_t i = 0; i < VGPU_HOST_DEVICE_MAX; i++)
        atomic_store_explicit(&room->unused[i], unused[i], memory_order_relaxed);
    room->reading_epoch = epoch;
    room->readings++;
}

/* False while the request is neither answered nor queued. */
static bool read_answer(const struct vgpu_room *room, uint32_t serial, struct vgpu_answer *answer)
{
    bool is_answered = room->answered == serial;
    answer->place = !is_answered && room->queued == serial ? room->place : 0;
    answer->verdict = (enum vgpu_verdict)room->verdict;
    return is_answered || answer->place;
}

static bool is_queued_for(const struct vgpu_room *room, unsigned resource, uint64_t total)
{
    return room->kind == VGPU_REQUEST_FIRST && room->closed != room->asked &&
           total <= room->need[resource];
}

static struct vgpu_answer ask(struct vgpu_job *job, CUdevice device, uint64_t total, bool queues)
{
    struct vgpu_session *session = job->session;
    struct vgpu_room *room = room_of(session);
    unsigned resource = vgpu_ledger_resource(session, device);
    struct vgpu_answer answer;
    pthread_mutex_lock(&session->ledger->asking);
    publish_readings(session, UINT64_C(1) << device);
    if (!queues || !is_queued_for(room, resource, total)) {
        for (unsigned i = 0; i < VGPU_HOST_DEVICE_MAX; i++)
            atomic_store_explicit(&room->need[i], i == resource ? total : 0, memory_order_relaxed);
        room->kind = queues ? VGPU_REQUEST_FIRST : VGPU_REQUEST_GROWTH;
        room->asked++;
    }
    job->request = room->asked;
    job->has_asked = true;
    vgpu_grant_notify();
    for (uint32_t bell = room->bell; !read_answer(room, job->request, &answer); bell = room->bell)
        vgpu_bell_await(&room->bell, bell, VGPU_SECOND);
    if (!answer.place && !answer.verdict && room->granted[resource] < total)
        answer.verdict = VGPU_VERDICT_FULL;
    if (answer.verdict && !answer.place)
        room->closed = job->request;
    pthread_mutex_unlock(&session->ledger->asking);
    return answer;
}

static void tell_place(struct vgpu_job *job, struct vgpu_answer answer, bool is_waking)
{
    Vgpu__Cuda__VgpuPlaceRequest place = VGPU__CUDA__VGPU_PLACE_REQUEST__INIT;
    place.number = answer.place;
    place.text = (char *)vgpu_verdict_text(answer.verdict);
    place.is_waking = is_waking;
    vgpu_job_send_now(job, VGPU__CUDA__METHOD__METHOD_vgpuPlace, &place.base);
}

struct vgpu_answer vgpu_grant_ask(struct vgpu_job *job, CUdevice device, uint64_t total)
{
    bool queues = job->allocates && vgpu_job_is_waited(job) && vgpu_ledger_may_queue(job->session);
    job->session->ledger->doubts_grant = false;
    vgpu_job_leave(job);
    struct vgpu_answer answer = ask(job, device, total, queues);
    if (answer.place)
        tell_place(job, answer, false);
    vgpu_job_return(job);
    job->is_queued = answer.place;
    return answer;
}

/* Unless another thread has made a later one. */
static void close_request(struct vgpu_room *room, uint32_t serial)
{
    for (uint32_t closed = room->closed; (int32_t)(serial - closed) > 0;) {
        if (atomic_compare_exchange_weak(&room->closed, &closed, serial))
            return;
    }
}

static void leave_queue(struct vgpu_session *session)
{
    struct vgpu_ledger *ledger = session->ledger;
    if (!ledger->is_queued)
        return;
    ledger->is_queued = false;
    close_request(room_of(session), ledger->queued_request);
    vgpu_grant_notify();
}

void vgpu_grant_end_job(struct vgpu_job *job, CUresult result)
{
    struct vgpu_ledger *ledger = job->session->ledger;
    uint16_t method = job->frame->method;
    if (job->is_queued) {
        ledger->is_queued = true;
        ledger->queued_request = job->request;
        return;
    }
    if (job->has_asked)
        close_request(room_of(job->session), job->request);
    if (!job->allocates)
        return;
    leave_queue(job->session);
    if (result == CUDA_SUCCESS)
        vgpu_ledger_note_peak(job->session);
    ledger->has_allocated |= result == CUDA_SUCCESS &&
                             method != VGPU__CUDA__METHOD__METHOD_cuDevicePrimaryCtxRetain &&
                             method != VGPU__CUDA__METHOD__METHOD_cuCtxCreate;
}

CUresult vgpu_serve_vgpuLeaveQueue(struct vgpu_job *job)
{
    leave_queue(job->session);
    return CUDA_SUCCESS;
}

static bool has_room_to_restore(const struct vgpu_session *session)
{
    const struct vgpu_tenancy *tenancy = &session->tenancy;
    for (size_t i = 0; i < tenancy->device_count; i++) {
        uint64_t footprint = room_of(session)->footprint[tenancy->devices[i].ordinal];
        uint64_t unused = footprint ? vgpu_meter_unused(tenancy->devices[i].uuid) : 0;
        if (unused < footprint || unused == VGPU_NO_READING)
            return false;
    }
    return true;
}

static uint64_t devices_of_footprint(const struct vgpu_session *session)
{
    uint64_t devices = 0;
    for (size_t i = 0; i < session->tenancy.device_count; i++)
        devices |= (uint64_t)(room_of(session)->footprint[session->tenancy.devices[i].ordinal] != 0)
                   << i;
    return devices;
}

static bool has_readings(const struct vgpu_session *session)
{
    for (size_t i = 0; i < session->tenancy.device_count; i++) {
        unsigned ordinal = session->tenancy.devices[i].ordinal;
        if (room_of(session)->footprint[ordinal] &&
            room_of(session)->unused[ordinal] == VGPU_NO_READING)
            return false;
    }
    return true;
}

/* It reads NVML again now and then, since other programs may leave. `told` is the place that the
 * client knows. False if NVML gives no reading. */
static bool await_turn(struct vgpu_job *job, unsigned *told)
{
    struct vgpu_room *room = room_of(job->session);
    uint64_t devices = devices_of_footprint(job->session);
    uint32_t serial = room->asked + 1, wanted = 0;
    room->kind = VGPU_REQUEST_WAKE;
    for (int64_t due = 0;;) {
        uint32_t bell = room->bell;
        struct vgpu_answer answer;
        if (read_answer(room, serial, &answer) && !answer.place)
            return true;
        if (answer.place && answer.place != *told) {
            *told = answer.place;
            tell_place(job, answer, true);
        }
        if (vgpu_now() >= due || room->readings_wanted != wanted) {
            wanted = room->readings_wanted;
            due = vgpu_now() + READING_INTERVAL;
            publish_readings(job->session, devices);
            if (!has_readings(job->session))
                return false;
            room->asked = serial;
            vgpu_grant_notify();
        }
        vgpu_bell_await(&room->bell, bell, READING_INTERVAL);
    }
}

void vgpu_grant_await_wake(struct vgpu_job *job)
{
    unsigned told = 0;
    for (bool has_warned = false;;) {
        bool is_granted = await_turn(job, &told);
        if (is_granted && has_room_to_restore(job->session))
            return;
        /* A request that can't be served would keep its room, and others' turns, from them. */
        if (!is_granted)
            close_request(room_of(job->session), room_of(job->session)->asked);
        if (!is_granted && !has_warned)
            vgpu_log(VGPU_LOG_WARN,
                     "a session can't wake until NVML says what is free; check nvidia-smi");
        has_warned |= !is_granted;
        nanosleep(&(struct timespec){.tv_nsec = SHORTFALL_PAUSE}, NULL);
    }
}

void vgpu_grant_end_wake(struct vgpu_session *session)
{
    struct vgpu_room *room = room_of(session);
    room->is_parked = false;
    close_request(room, room->asked);
    vgpu_grant_notify();
}

uint64_t vgpu_grant_available(struct vgpu_job *job, CUdevice device)
{
    struct vgpu_session *session = job->session;
    struct vgpu_room *room = room_of(session);
    vgpu_job_leave(job);
    pthread_mutex_lock(&session->ledger->querying);
    publish_readings(session, UINT64_C(1) << device);
    room->query_device = vgpu_ledger_resource(session, device);
    uint32_t serial = ++room->queries;
    vgpu_grant_notify();
    for (uint32_t bell = room->bell; room->queries_answered != serial; bell = room->bell)
        vgpu_bell_await(&room->bell, bell, VGPU_SECOND);
    uint64_t available = room->available;
    pthread_mutex_unlock(&session->ledger->querying);
    vgpu_job_return(job);
    return available;
}

/* Partner: `bar` in host/daemon/room/arbiter.c. */
void vgpu_grant_begin_taking(struct vgpu_job *job)
{
    struct vgpu_room *room = room_of(job->session);
    for (room->takers++; room->is_barred; room->takers++) {
        vgpu_grant_end_taking(job);
        vgpu_job_leave(job);
        for (uint32_t bell = room->bell; room->is_barred; bell = room->bell)
            vgpu_bell_await(&room->bell, bell, VGPU_SECOND);
        vgpu_job_return(job);
    }
}

void vgpu_grant_end_taking(struct vgpu_job *job)
{
    struct vgpu_room *room = room_of(job->session);
    if (--room->takers == 0 && room->is_barred)
        vgpu_grant_notify();
}
