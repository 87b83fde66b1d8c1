/* A channel's bytes, arriving in pieces of the size that the first one gives, and each frame's
 * message. The straight-line coders must read what protobuf-c reads. */
#include "codec/cuda/diff.h"
#include "codec/wire/channel.h"
#include "codec/wire/fast_path.h"
#include "tests/compat/conversation.h"
#include "tests/fuzz/fuzz.h"
#include "tests/fuzz/played.h"

struct stream {
    struct played played;
    struct input input;
    size_t piece;
};

static vgpu_status receive(struct played *played, void *bytes, size_t capacity, size_t *size)
{
    struct stream *stream = (struct stream *)played;
    *size = input_take(&stream->input, bytes, VGPU_MIN(capacity, stream->piece));
    return *size ? VGPU_OK : VGPU_CLOSED;
}

static void check_message(const struct vgpu_frame *frame, const void *message)
{
    const ProtobufCMessageDescriptor *type = frame_type(frame, false);
    if (!type)
        return;
    /* The channel's buffer would hide a read past the message's end. */
    uint8_t *bytes = malloc(frame->message_size);
    memcpy(bytes, message, frame->message_size);
    struct vgpu_arena arena = {0};
    struct vgpu_coder coder = {.arena = &arena, .name = type->name};
    const ProtobufCMessage *quick =
        vgpu_fast_path_parse(&coder, frame->method, type, bytes, frame->message_size);
    const ProtobufCMessage *plain = vgpu_coder_parse(&coder, type, bytes, frame->message_size);
    HOLDS(!quick == !plain);
    if (quick) {
        size_t size, plain_size;
        const void *packed = vgpu_coder_serialize(&coder, quick, &size);
        const void *plain_packed = vgpu_coder_serialize(&coder, plain, &plain_size);
        HOLDS(size == plain_size && (!packed || memcmp(packed, plain_packed, size) == 0));
    }
    vgpu_arena_fini(&arena);
    free(bytes);
}

/* Whatever could be a set of changes is applied as one, and other bulk bytes are passed over. */
static vgpu_status take_bulk(struct vgpu_channel *channel, size_t bulk_size)
{
    static struct vgpu_diff changes;
    changes.size = vgpu_diff_span(bulk_size);
    if (!changes.size)
        return VGPU_OK;
    VGPU_TRY(vgpu_channel_read_bulk(channel, changes.bytes, bulk_size));
    unsigned char *memory = calloc(changes.size, 1), *shadow = calloc(changes.size, 1);
    vgpu_diff_apply(&changes, memory, shadow);
    HOLDS(memcmp(memory, shadow, changes.size) == 0);
    free(memory);
    free(shadow);
    return VGPU_OK;
}

static vgpu_status take_frame(struct vgpu_channel *channel, uint32_t number)
{
    struct vgpu_frame frame;
    const void *message;
    VGPU_TRY(vgpu_channel_peek(channel, &frame));
    HOLDS(frame.number == number && !frame.acknowledged && frame.lane < VGPU_LANE_MAX);
    HOLDS(frame.message_size <= VGPU_MESSAGE_MAX && frame.bulk_size <= VGPU_BULK_MAX);
    VGPU_TRY(vgpu_channel_take(channel, &message));
    check_message(&frame, message);
    return take_bulk(channel, frame.bulk_size);
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size)
{
    struct stream stream = {.played.receive = receive, .input = {bytes, size}};
    size_t scale = input_number(&stream.input, 1);
    stream.piece = 1 + scale * scale;
    struct vgpu_channel channel;
    HOLDS(vgpu_channel_init(&channel, played_init(&stream.played)) == VGPU_OK);
    vgpu_status status = VGPU_OK;
    for (uint32_t number = 1; status == VGPU_OK; number++)
        status = take_frame(&channel, number);
    HOLDS(status == VGPU_CLOSED || status == VGPU_PROTOCOL);
    HOLDS(take_frame(&channel, 0) == status);
    vgpu_channel_fini(&channel);
    return 0;
}
