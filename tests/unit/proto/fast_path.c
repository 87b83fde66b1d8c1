/* The straight-line coders against protobuf-c, on seeded messages and on damaged ones. */
#include "codec/wire/fast_path.h"

#include <criterion/criterion.h>

#include "proto/cuda.pb-c.h"
#include "tests/support/random.h"

static uint64_t seed = 1;
static struct vgpu_arena arena;
static struct vgpu_coder coder = {.arena = &arena, .name = "a test"};

/* Of every length on the wire, and often zero or negative. */
static uint64_t any_number(void)
{
    uint64_t value = random_next(&seed) >> random_below(&seed, 64);
    uint64_t choices[] = {0, value, value, -value};
    return choices[random_below(&seed, VGPU_COUNT(choices))];
}

static ProtobufCMessage *any_message(const ProtobufCMessageDescriptor *type);

static void fill_repeated(const ProtobufCFieldDescriptor *field, char *message)
{
    size_t count = random_below(&seed, 4);
    ProtobufCMessage **items = vgpu_arena_alloc(&arena, count * sizeof(void *));
    for (size_t i = 0; i < count; i++)
        items[i] = any_message(field->descriptor);
    memcpy(message + field->quantifier_offset, &count, sizeof count);
    memcpy(message + field->offset, &items, sizeof items);
}

static void fill(const ProtobufCFieldDescriptor *field, void *place)
{
    uint64_t number = any_number();
    if (field->type == PROTOBUF_C_TYPE_MESSAGE) {
        *(void **)place = number ? any_message(field->descriptor) : NULL;
    } else if (field->type == PROTOBUF_C_TYPE_BYTES) {
        ProtobufCBinaryData *bytes = place;
        *bytes = (ProtobufCBinaryData){number % 300, vgpu_arena_alloc(&arena, 300)};
        for (size_t i = 0; i < bytes->len; i++)
            bytes->data[i] = (uint8_t)random_next(&seed);
    } else if (field->type == PROTOBUF_C_TYPE_BOOL) {
        *(protobuf_c_boolean *)place = (int)(number % 3);
    } else {
        bool is_long =
            field->type == PROTOBUF_C_TYPE_UINT64 || field->type == PROTOBUF_C_TYPE_INT64;
        memcpy(place, &number, is_long ? 8 : 4);
    }
}

static ProtobufCMessage *any_message(const ProtobufCMessageDescriptor *type)
{
    char *message = vgpu_arena_alloc(&arena, type->sizeof_message);
    protobuf_c_message_init(type, message);
    for (unsigned i = 0; i < type->n_fields; i++) {
        if (type->fields[i].label == PROTOBUF_C_LABEL_REPEATED)
            fill_repeated(&type->fields[i], message);
        else
            fill(&type->fields[i], message + type->fields[i].offset);
    }
    return (ProtobufCMessage *)message;
}

static ProtobufCBinaryData reference(const ProtobufCMessage *message)
{
    ProtobufCBinaryData bytes;
    bytes.data = vgpu_coder_serialize(&coder, message, &bytes.len);
    return bytes;
}

static bool are_same(ProtobufCBinaryData a, ProtobufCBinaryData b)
{
    return a.len == b.len && memcmp(a.data, b.data, a.len) == 0;
}

static void check_whole(const struct vgpu_fast_path *quick, const ProtobufCMessage *message)
{
    ProtobufCBinaryData wanted = reference(message),
                        made = {.data = malloc(quick->bound(message) + 1)};
    made.len = (size_t)(quick->put(made.data, message) - made.data);
    cr_assert(made.len <= quick->bound(message) && are_same(made, wanted), "%s is written wrongly",
              quick->type->name);
    struct vgpu_reader reader = {made.data, made.data + made.len, &arena, false};
    const ProtobufCMessage *read = quick->get(&reader);
    free(made.data);
    cr_assert(vgpu_get_done(&reader) && are_same(reference(read), wanted), "%s is read wrongly",
              quick->type->name);
}

/* Whatever protobuf-c takes, they take alike. */
static void check_damaged(uint16_t method, const ProtobufCMessage *message)
{
    ProtobufCBinaryData bytes = reference(message);
    if (!bytes.len)
        return;
    size_t size = random_below(&seed, 2) ? bytes.len : 1 + random_below(&seed, bytes.len);
    uint8_t *damaged = memcpy(malloc(size), bytes.data, size);
    damaged[random_below(&seed, size)] = (uint8_t)random_next(&seed);
    const ProtobufCMessage *slowly = vgpu_coder_parse(&coder, message->descriptor, damaged, size);
    const ProtobufCMessage *quickly =
        vgpu_fast_path_parse(&coder, method, message->descriptor, damaged, size);
    free(damaged);
    cr_assert(!slowly || (quickly && are_same(reference(quickly), reference(slowly))),
              "a damaged %s is read differently", message->descriptor->name);
}

Test(quick, coders_agree_with_protobuf_c)
{
    cr_assert(vgpu_fast_path_coders[VGPU__CUDA__METHOD__METHOD_cuLaunchKernel].type);
    cr_assert(vgpu_fast_path_coders[VGPU__CUDA__METHOD__METHOD_cuLaunchKernelEx].type);
    for (size_t method = 0; method < vgpu_fast_path_count; method++) {
        const struct vgpu_fast_path *quick = &vgpu_fast_path_coders[method];
        for (int round = 0; quick->type && round < 500; round++) {
            const ProtobufCMessage *message = any_message(quick->type);
            check_whole(quick, message);
            check_damaged((uint16_t)method, message);
            vgpu_arena_rewind(&arena, 0);
        }
    }
    vgpu_arena_fini(&arena);
}
