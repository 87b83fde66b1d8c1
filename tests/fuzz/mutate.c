#include "tests/fuzz/mutate.h"

#include "codec/wire/encoding.h"
#include "proto/cuda.pb-c.h"
#include "tests/fuzz/fuzz.h"
#include "tests/support/random.h"

enum {
    KNOWN_MAX = 512,
    GROWTH_BYTES = 4096, /* the most that one change adds to a message */
    DEPTH_MAX = 4,
    CHANGES_MAX = 12,
};

struct mutator {
    uint64_t seed;
    enum speaker speaker;
    /* The latest ids and addresses that the conversation has named. */
    uint64_t known[KNOWN_MAX];
    size_t known_count;
    FILE *out;
};

static uint64_t below(struct mutator *mutator, uint64_t bound)
{
    return random_below(&mutator->seed, bound);
}

/* Any long varint will do. */
static void note_numbers(struct mutator *mutator, const struct record *record)
{
    uint64_t value = 0;
    for (size_t i = 0, shift = 0; i < record->frame.message_size; i++) {
        value |= (uint64_t)(record->message[i] & 0x7f) << shift % 64;
        shift += 7;
        if (record->message[i] & 0x80)
            continue;
        if (value >> 32)
            mutator->known[mutator->known_count++ % KNOWN_MAX] = value;
        value = shift = 0;
    }
}

static uint64_t pick_number(struct mutator *mutator, bool is_wide)
{
    uint64_t choice = below(mutator, is_wide && mutator->known_count ? 12 : 6);
    if (choice < 3)
        return below(mutator, choice ? 4 : 130);
    if (choice < 5)
        return (UINT64_C(1) << below(mutator, is_wide ? 64 : 32)) + below(mutator, 3) - 1;
    if (choice == 5)
        return -below(mutator, 300);
    uint64_t known = mutator->known[below(mutator, VGPU_MIN(mutator->known_count, KNOWN_MAX))];
    return choice == 6 ? known + (below(mutator, 64) << below(mutator, 12)) - 16 : known;
}

static uint8_t *put_fields(struct mutator *mutator, uint8_t *at, const uint8_t *end,
                           const ProtobufCMessageDescriptor *type, int depth);

static uint8_t *put_field(struct mutator *mutator, uint8_t *at, const uint8_t *end,
                          const ProtobufCFieldDescriptor *field, int depth)
{
    if (end - at < 256 || (field->type == PROTOBUF_C_TYPE_MESSAGE && depth == DEPTH_MAX))
        return at;
    unsigned tag = field->id << 3;
    if (field->type == PROTOBUF_C_TYPE_FLOAT)
        return vgpu_put_float(at, tag | 5, (float)(int64_t)pick_number(mutator, false));
    if (field->type < PROTOBUF_C_TYPE_STRING)
        return vgpu_put_number(vgpu_put_number(at, tag),
                               pick_number(mutator, field->type == PROTOBUF_C_TYPE_UINT64));
    uint8_t *start = at = vgpu_put_open(at, tag | 2);
    if (field->type == PROTOBUF_C_TYPE_MESSAGE)
        return vgpu_put_close(start, put_fields(mutator, at, end, field->descriptor, depth + 1));
    for (size_t words = below(mutator, 9); words; words--, at += sizeof(uint64_t))
        memcpy(at, &(uint64_t){pick_number(mutator, true)}, sizeof(uint64_t));
    return vgpu_put_close(start, at - (at > start && !below(mutator, 4)));
}

/* Flags that say that a pointer is null are mostly left out. */
static uint8_t *put_fields(struct mutator *mutator, uint8_t *at, const uint8_t *end,
                           const ProtobufCMessageDescriptor *type, int depth)
{
    for (unsigned i = 0; i < type->n_fields; i++) {
        const ProtobufCFieldDescriptor *field = &type->fields[i];
        size_t count = field->label == PROTOBUF_C_LABEL_REPEATED ? below(mutator, 3)
                       : field->type == PROTOBUF_C_TYPE_BOOL     ? !below(mutator, 6)
                                                                 : below(mutator, 4) > 0;
        while (count--)
            at = put_field(mutator, at, end, field, depth);
    }
    return at;
}

static void write_new(struct mutator *mutator, uint32_t lane)
{
    const ProtobufCEnumDescriptor *methods = &vgpu__cuda__method__descriptor;
    uint8_t message[GROWTH_BYTES], bulk[64] = {0};
    struct record record = {.speaker = mutator->speaker, .message = message, .bulk = bulk};
    record.frame = (struct vgpu_frame){
        .method = (uint16_t)methods->values[below(mutator, methods->n_values)].value,
        .flags = mutator->speaker == CLIENT_TO_WORKER && below(mutator, 2),
        .lane = lane,
        .bulk_size = below(mutator, 4) ? 0 : (uint32_t)below(mutator, sizeof bulk)};
    /* Only vgpu's own methods are notifications. */
    while (mutator->speaker == WORKER_TO_CLIENT && frame_type(&record.frame, false) &&
           strncmp(frame_type(&record.frame, false)->short_name, "Vgpu", 4) != 0)
        record.frame.method = (uint16_t)below(mutator, methods->n_values);
    const ProtobufCMessageDescriptor *type = frame_type(&record.frame, false);
    if (type)
        record.frame.message_size =
            (uint32_t)(put_fields(mutator, message, message + sizeof message, type, 0) - message);
    record_write(&record, mutator->out);
}

/* A field that comes again replaces the earlier one, or adds to its list. */
static size_t change_message(struct mutator *mutator, const ProtobufCMessageDescriptor *type,
                             uint8_t *message, size_t size)
{
    if (!type || !type->n_fields)
        return size;
    if (size && !below(mutator, 3)) {
        uint8_t *byte = &message[below(mutator, size)], before = *byte;
        *byte = (uint8_t)((before & 0x80) | (pick_number(mutator, false) & 0x7f));
        ProtobufCMessage *parsed = protobuf_c_message_unpack(type, NULL, size, message);
        *byte = parsed || !below(mutator, 50) ? *byte : before;
        protobuf_c_message_free_unpacked(parsed, NULL);
        return size;
    }
    const ProtobufCFieldDescriptor *field = &type->fields[below(mutator, type->n_fields)];
    return (size_t)(put_field(mutator, message + size, message + size + GROWTH_BYTES, field, 0) -
                    message);
}

static void write_changed(struct mutator *mutator, struct record record)
{
    static uint8_t message[VGPU_MESSAGE_MAX + GROWTH_BYTES], bulk[VGPU_BULK_MAX + GROWTH_BYTES];
    struct vgpu_frame *frame = &record.frame;
    record.message = memcpy(message, record.message, frame->message_size);
    record.bulk = memcpy(bulk, record.bulk, frame->bulk_size);
    uint64_t choice = below(mutator, 16);
    if (choice == 0)
        frame->flags ^= (uint16_t)(1 << below(mutator, 3));
    else if (choice == 1)
        frame->lane = (uint32_t)below(mutator, 3);
    else if (choice < 4 && frame->bulk_size)
        frame->bulk_size =
            (uint32_t)LLVMFuzzerMutate(bulk, frame->bulk_size, frame->bulk_size + 64);
    else
        frame->message_size = (uint32_t)change_message(mutator, frame_type(frame, false), message,
                                                       frame->message_size);
    record_write(&record, mutator->out);
}

/* Mostly the record stays as well, so that what follows still finds what it needs. */
static void mutate_record(struct mutator *mutator, const struct record *record)
{
    uint64_t choice = below(mutator, 10);
    bool may_repeat = !(record->frame.flags & VGPU_FRAME_REPLY);
    if (choice < 3)
        write_new(mutator, record->frame.lane);
    else if (choice < 9)
        write_changed(mutator, *record);
    if (choice < 3 || (choice < 7 && may_repeat))
        record_write(record, mutator->out);
}

size_t mutate_conversation(enum speaker speaker, uint8_t *bytes, size_t size, size_t capacity,
                           uint64_t seed)
{
    struct record record;
    size_t count = 0, changed_size;
    for (struct conversation rest = {bytes, bytes + size}; conversation_next(&rest, &record);)
        count += record.speaker == speaker;
    char *changed;
    struct mutator mutator = {
        .seed = seed, .speaker = speaker, .out = open_memstream(&changed, &changed_size)};
    uint64_t changes = 1 + below(&mutator, CHANGES_MAX);
    for (struct conversation rest = {bytes, bytes + size}; conversation_next(&rest, &record);) {
        note_numbers(&mutator, &record);
        if (record.speaker == speaker && below(&mutator, count + 1) < changes)
            mutate_record(&mutator, &record);
        else
            record_write(&record, mutator.out);
    }
    if (!count)
        write_new(&mutator, 0);
    HOLDS(fclose(mutator.out) == 0);
    size = VGPU_MIN(changed_size, capacity);
    memcpy(bytes, changed, size);
    free(changed);
    return size;
}
