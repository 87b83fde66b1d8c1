#include "host/worker/nvml/monitor.h"

#include <stdio.h>
#include <stdlib.h>

#include "codec/base/log.h"
#include "codec/base/thread.h"
#include "codec/wire/channel.h"
#include "host/worker/core/session.h"
#include "host/worker/nvml/query.h"
#include "proto/nvml.pb-c.h"

struct vgpu_monitor {
    struct vgpu_view view;
    struct vgpu_channel channel;
    struct vgpu_arena arena;
};

/* NVML numbers devices in its own way and ignores CUDA_VISIBLE_DEVICES, so only a UUID will do. */
static vgpu_status find_devices(const Vgpu__WorkerStart *start, struct vgpu_view *view,
                                struct vgpu_error *error)
{
    for (size_t i = 0; i < start->n_devices; i++) {
        const Vgpu__HostDevice *listed = start->devices[i];
        if (i >= VGPU_COUNT(view->devices) || listed->ordinal >= VGPU_HOST_DEVICE_MAX)
            return vgpu_fail(error, VGPU_PROTOCOL, "the daemon named too many devices");
        struct vgpu_view_device *device = &view->devices[view->device_count++];
        device->ordinal = listed->ordinal;
        device->memory = listed->memory;
        nvmlReturn_t result = vgpu_nvml.nvmlDeviceGetHandleByUUID(listed->uuid, &device->handle);
        if (result != NVML_SUCCESS)
            return vgpu_fail(error, VGPU_NOT_FOUND, "%s cannot find the device %s (error %d)",
                             start->nvml, listed->uuid, (int)result);
    }
    return VGPU_OK;
}

vgpu_status vgpu_monitor_create(void *library, const Vgpu__WorkerStart *start,
                                const struct vgpu_account *account, struct vgpu_monitor **out,
                                struct vgpu_error *error)
{
    struct vgpu_view view = {.account = account};
    VGPU_TRY(vgpu_nvml_load(library, start->nvml, error));
    VGPU_TRY(find_devices(start, &view, error));
    *out = calloc(1, sizeof **out);
    if (!*out)
        return vgpu_fail(error, VGPU_NO_MEMORY, "out of memory");
    (*out)->view = view;
    return VGPU_OK;
}

static vgpu_status send_reply(struct vgpu_monitor *monitor, const struct vgpu_frame *question,
                              ProtobufCMessage *reply, nvmlReturn_t result)
{
    Vgpu__Nvml__Status status = VGPU__NVML__STATUS__INIT;
    struct vgpu_coder coder = {.arena = &monitor->arena, .name = "an NVML query"};
    struct vgpu_outgoing frame = {
        .method = question->method, .flags = VGPU_FRAME_REPLY, .lane = question->lane};
    if (reply) {
        ((Vgpu__Nvml__Status *)reply)->result = (int32_t)result; /* every reply starts alike */
        frame.message = vgpu_coder_serialize(&coder, reply, &frame.message_size);
    }
    uint8_t bytes[16];
    if (!frame.message) {
        status.result = (int32_t)(reply ? NVML_ERROR_INVALID_ARGUMENT : result);
        frame.message_size = vgpu__nvml__status__pack(&status, bytes);
        frame.message = bytes;
    }
    return vgpu_channel_send(&monitor->channel, &frame);
}

static vgpu_status answer_one(struct vgpu_monitor *monitor)
{
    struct vgpu_frame frame;
    const void *message;
    VGPU_TRY(vgpu_channel_peek(&monitor->channel, &frame));
    VGPU_TRY(vgpu_channel_take(&monitor->channel, &message));
    if (frame.flags != VGPU_FRAME_WAITED)
        return VGPU_PROTOCOL;
    vgpu_arena_rewind(&monitor->arena, 0);
    if (frame.method >= vgpu_query_method_count || !vgpu_query_methods[frame.method].handle)
        return send_reply(monitor, &frame, NULL, NVML_ERROR_NOT_SUPPORTED);

    const struct vgpu_query_method *method = &vgpu_query_methods[frame.method];
    struct vgpu_query query = {.coder = {.arena = &monitor->arena, .name = method->name},
                               .view = &monitor->view};
    const ProtobufCMessage *request =
        vgpu_coder_parse(&query.coder, method->request, message, frame.message_size);
    if (!request)
        return VGPU_PROTOCOL;
    nvmlReturn_t result = method->handle(&query, request);
    vgpu_log(VGPU_LOG_TRACE, "%s: %d", method->name, (int)result);
    if (query.coder.is_short)
        return send_reply(monitor, &frame, NULL, NVML_ERROR_INVALID_ARGUMENT);
    return send_reply(monitor, &frame, query.reply, result);
}

static void *answer_all(void *monitor)
{
    vgpu_status status = VGPU_OK;
    while (status == VGPU_OK)
        status = answer_one(monitor);
    vgpu_session_end(status);
}

vgpu_status vgpu_monitor_start(struct vgpu_monitor *monitor, struct vgpu_transport *transport)
{
    if (vgpu_channel_init(&monitor->channel, transport) != VGPU_OK) {
        transport->ops->destroy(transport);
        return VGPU_NO_MEMORY;
    }
    return vgpu_thread_start("vgpu-monitor", answer_all, monitor);
}
