#include "tests/compat/replay.h"

#include <stdlib.h>
#include <string.h>

#include "codec/cuda/diff.h"
#include "proto/cuda.pb-c.h"
#include "tests/compat/translation.h"

#define METHOD(name) VGPU__CUDA__METHOD__METHOD_##name

/* What a worker has sent besides replies. Bytes are summed, since it may cut and order them as it
 * likes. */
struct tally {
    uint64_t downloaded[VGPU_LANE_MAX], digest;
    size_t callbacks;
};

struct player {
    enum replay_kind kind;
    struct vgpu_channel *channel;
    struct translation translation;
    struct tally recorded, actual;
    struct {
        bool waits;
        ProtobufCMessage *reply;
    } lanes[VGPU_LANE_MAX];
    uint8_t bulk[VGPU_BULK_MAX];
};

static ProtobufCMessage *unpack(const struct player *player, const struct record *record)
{
    const ProtobufCMessageDescriptor *type =
        frame_type(&record->frame, player->kind == REPLAY_NVML);
    return type ? protobuf_c_message_unpack(type, NULL, record->frame.message_size, record->message)
                : NULL;
}

static uint8_t *translated_bulk(struct player *player, const struct record *record)
{
    memcpy(player->bulk, record->bulk, record->frame.bulk_size);
    if (record->frame.method != METHOD(vgpuStageImage))
        translate_bytes(&player->translation, player->bulk, record->frame.bulk_size);
    return player->bulk;
}

static vgpu_status send_call(struct player *player, const struct record *record)
{
    struct vgpu_outgoing call = {.method = record->frame.method,
                                 .flags = record->frame.flags,
                                 .lane = record->frame.lane,
                                 .message = record->message,
                                 .message_size = record->frame.message_size,
                                 .bulk = translated_bulk(player, record),
                                 .bulk_size = record->frame.bulk_size};
    ProtobufCMessage *request = unpack(player, record);
    translate_message(&player->translation, request);
    uint8_t *packed = request ? malloc(protobuf_c_message_get_packed_size(request) + 1) : NULL;
    if (packed) {
        call.message = packed;
        call.message_size = protobuf_c_message_pack(request, packed);
    }
    player->lanes[call.lane].waits |= call.flags & VGPU_FRAME_WAITED;
    vgpu_status status = vgpu_channel_send(player->channel, &call);
    protobuf_c_message_free_unpacked(request, NULL);
    free(packed);
    return status;
}

static void add_bytes(struct tally *tally, uint64_t place, const uint8_t *bytes, size_t size,
                      const uint8_t *mask)
{
    for (size_t i = 0; i < size; i++) {
        uint64_t mixed = ((place + i) << 9 | 256 | bytes[i]) * UINT64_C(0x9e3779b97f4a7c15);
        if (!mask || mask[i / 8] >> i % 8 & 1)
            tally->digest += mixed ^ mixed >> 29;
    }
}

static void add_notification(struct tally *tally, const struct vgpu_frame *frame,
                             const void *notification, const uint8_t *bulk)
{
    const Vgpu__Cuda__VgpuWriteBackRequest *piece = notification;
    if (frame->method == METHOD(vgpuCallback)) {
        tally->callbacks++;
    } else if (frame->method == METHOD(vgpuData)) {
        add_bytes(tally, tally->downloaded[frame->lane], bulk, frame->bulk_size, NULL);
        tally->downloaded[frame->lane] += frame->bulk_size;
    } else if (frame->method == METHOD(vgpuWriteBack) && piece) {
        size_t size = piece->masked ? vgpu_diff_span(frame->bulk_size) : frame->bulk_size;
        add_bytes(tally, (piece->ticket << 24) + piece->offset, bulk, size,
                  piece->masked ? bulk + size : NULL);
    }
}

static vgpu_status end_callback(struct player *player, const Vgpu__Cuda__VgpuCallbackRequest *run)
{
    Vgpu__Cuda__VgpuCallbackDoneRequest done = VGPU__CUDA__VGPU_CALLBACK_DONE_REQUEST__INIT;
    done.number = run->number;
    uint8_t bytes[16];
    struct vgpu_outgoing call = {.method = METHOD(vgpuCallbackDone),
                                 .lane = VGPU_LANE_MAX - 1,
                                 .message = bytes,
                                 .message_size = protobuf_c_message_pack(&done.base, bytes)};
    return vgpu_channel_send(player->channel, &call);
}

static vgpu_status hear(struct player *player)
{
    struct record heard;
    const struct vgpu_frame *frame = &heard.frame;
    VGPU_TRY(vgpu_channel_peek(player->channel, &heard.frame));
    VGPU_TRY(vgpu_channel_take(player->channel, (const void **)&heard.message));
    void *message = unpack(player, &heard);
    if (frame->flags & VGPU_FRAME_REPLY) {
        protobuf_c_message_free_unpacked(player->lanes[frame->lane].reply, NULL);
        player->lanes[frame->lane].reply = message;
        player->lanes[frame->lane].waits = false;
        return VGPU_OK;
    }
    vgpu_status status = vgpu_channel_read_bulk(player->channel, player->bulk, frame->bulk_size);
    if (player->kind != REPLAY_ALTERED)
        add_notification(&player->actual, frame, message, player->bulk);
    else if (status == VGPU_OK && frame->method == METHOD(vgpuCallback) && message)
        status = end_callback(player, message);
    protobuf_c_message_free_unpacked(message, NULL);
    return status;
}

/* Beyond its result, such a reply tells of the machine, the release or the moment. */
static bool may_vary(const ProtobufCMessageDescriptor *type)
{
    static const char *const NAMES[] = {"VgpuDescribeDevicesReply",
                                        "CuEventElapsedTimeReply",
                                        "CuMemGetInfoReply",
                                        "CuLogsDump",
                                        "NvmlSystemGet",
                                        "NvmlDeviceGetMemory",
                                        "NvmlDeviceGetUtilization"};
    for (size_t i = 0; i < VGPU_COUNT(NAMES); i++) {
        if (strncmp(type->short_name, NAMES[i], strlen(NAMES[i])) == 0)
            return true;
    }
    return false;
}

static vgpu_status compare_reply(struct player *player, const struct vgpu_frame *frame,
                                 const ProtobufCMessage *recorded, struct vgpu_error *error)
{
    const ProtobufCMessage *actual = player->lanes[frame->lane].reply;
    const char *differing = "its method";
    if (recorded && actual && recorded->descriptor == actual->descriptor) {
        if (!may_vary(recorded->descriptor))
            differing = translation_learn(&player->translation, recorded, actual);
        else if (((const Vgpu__Cuda__Status *)recorded)->result ==
                 ((const Vgpu__Cuda__Status *)actual)->result)
            differing = NULL;
        else
            differing = "result";
    }
    if (!differing || player->kind == REPLAY_ALTERED)
        return VGPU_OK;
    return vgpu_fail(error, VGPU_INVALID, "the worker's frame %u, of method %u, differs in %s",
                     frame->number, frame->method, differing);
}

/* What the client sent next may have depended on a reply or a callback, so those are awaited. */
static vgpu_status expect(struct player *player, const struct record *record,
                          struct vgpu_error *error)
{
    const struct vgpu_frame *frame = &record->frame;
    bool is_reply = frame->flags & VGPU_FRAME_REPLY;
    ProtobufCMessage *recorded = unpack(player, record);
    if (!is_reply && player->kind != REPLAY_ALTERED)
        add_notification(&player->recorded, frame, recorded, translated_bulk(player, record));
    vgpu_status status = VGPU_OK;
    while (status == VGPU_OK && (is_reply ? player->lanes[frame->lane].waits
                                          : player->actual.callbacks < player->recorded.callbacks))
        status = hear(player);
    if (status == VGPU_OK && is_reply)
        status = compare_reply(player, frame, recorded, error);
    protobuf_c_message_free_unpacked(recorded, NULL);
    return status;
}

static vgpu_status play(struct player *player, struct conversation conversation,
                        struct vgpu_error *error)
{
    for (struct record record; conversation_next(&conversation, &record);) {
        if (record.speaker == CLIENT_TO_WORKER)
            VGPU_TRY(send_call(player, &record));
        else if (record.speaker == WORKER_TO_CLIENT)
            VGPU_TRY(expect(player, &record, error));
    }
    if (conversation.at != conversation.end)
        return vgpu_fail(error, VGPU_INVALID, "a record is not a whole frame");
    if (player->actual.callbacks != player->recorded.callbacks)
        return vgpu_fail(error, VGPU_INVALID, "there were more callbacks");
    if (player->actual.digest != player->recorded.digest)
        return vgpu_fail(error, VGPU_INVALID, "other bytes came back");
    return VGPU_OK;
}

vgpu_status replay(struct conversation conversation, enum replay_kind kind,
                   struct vgpu_channel *channel, struct vgpu_error *error)
{
    struct player *player = calloc(1, sizeof *player);
    if (!player)
        return VGPU_NO_MEMORY;
    player->kind = kind;
    player->channel = channel;
    vgpu_status status = play(player, conversation, error);
    for (size_t i = 0; i < VGPU_LANE_MAX; i++)
        protobuf_c_message_free_unpacked(player->lanes[i].reply, NULL);
    free(player);
    return status;
}
