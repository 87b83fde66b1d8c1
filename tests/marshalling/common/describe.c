/* A call's inputs, or its outputs, as facts. */
#include <stdio.h>
#include <string.h>

#include "tests/marshalling/common/walk.h"

/* A length that came back wrong is a fact of its own, and must not lead the walk astray. */
enum {
    ITEMS_READ_MAX = 32,
    BYTES_READ_MAX = 4096,
};

static void describe_place(struct walk *walk, const struct place *place);

static void add_suffixed(struct walk *walk, const struct place *place, const char *suffix,
                         uint64_t value)
{
    char path[2 * NAME_BYTES];
    stpcpy(stpcpy(path, place->path), suffix);
    facts_add(walk->facts, path, value);
}

static void describe_field(struct walk *walk, const struct place *scope, const struct field *field)
{
    struct place place = place_of_field(walk, scope, field);
    if (place_is_used(walk, &place))
        describe_place(walk, &place);
}

static void describe_items(struct walk *walk, const struct place *place, void *items)
{
    struct place first = place_within(place, items, NULL);
    /* An output holds anything until it is written. */
    if (first.direction == OUT && walk->phase == IN)
        return;
    size_t length;
    bool is_array = place_length(place, &length);
    if (first.type->kind == BYTE) {
        if (place_is_live(walk, &first) && length && length <= BYTES_READ_MAX)
            facts_add(walk->facts, place->path, hash_of(items, length));
        return;
    }
    for (size_t i = 0; i < length && i < ITEMS_READ_MAX; i++) {
        struct place item = place_within(place, items, is_array ? &i : NULL);
        describe_place(walk, &item);
    }
}

static void describe_file(struct walk *walk, const struct place *place, const char *path)
{
    char bytes[BYTES_READ_MAX];
    bool is_due = walk->phase == (place->field->direction == OUT ? OUT : IN) && !walk->has_failed;
    FILE *file = is_due ? fopen(path, "re") : NULL;
    if (file) {
        facts_add(walk->facts, place->path, hash_of(bytes, fread(bytes, 1, sizeof bytes, file)));
        fclose(file);
    }
}

static void describe_parameters(struct walk *walk, const struct place *place, void **each)
{
    for (size_t i = 0; i < PARAMETER_COUNT; i++)
        add_suffixed(walk, place, (char[]){'.', (char)('0' + i), '\0'},
                     hash_of(each[i], PARAMETERS[i].size));
}

static void describe_extra(struct walk *walk, const struct place *place, void **extra)
{
    const void *bytes = NULL;
    size_t size = 0;
    for (; extra[0] != CU_LAUNCH_PARAM_END; extra += 2) {
        if (extra[0] == CU_LAUNCH_PARAM_BUFFER_POINTER)
            bytes = extra[1];
        else if (extra[0] == CU_LAUNCH_PARAM_BUFFER_SIZE)
            size = *(size_t *)extra[1];
    }
    facts_add(walk->facts, place->path, bytes ? hash_of(bytes, size) : 0);
}

/* Memory that was never written holds no pointer to follow. */
static bool is_pointer(uint64_t value)
{
    return value && !(value >> 56);
}

static void describe_pointer(struct walk *walk, const struct place *place)
{
    enum kind kind = place->type->kind;
    void *pointer = is_pointer(place_read(place)) ? place_pointer(place) : NULL;
    bool is_live = place_is_live(walk, place);
    if (is_live)
        add_suffixed(walk, place, "?", pointer ? 1 : place_read(place));
    size_t alignment = kind == POINTER ? place->type->target->alignment : 0;
    if (is_live && alignment && (uintptr_t)pointer % alignment)
        add_suffixed(walk, place, ".misalignment", (uintptr_t)pointer % alignment);
    if (!pointer || (!is_live && kind != POINTER && kind != FILE_NAME))
        return;
    if (kind == POINTER)
        describe_items(walk, place, pointer);
    else if (kind == FILE_NAME)
        describe_file(walk, place, pointer);
    else if (kind == TEXT)
        facts_add(walk->facts, place->path, hash_of(pointer, strlen(pointer)));
    else if (kind == KERNEL_PARAMS)
        describe_parameters(walk, place, pointer);
    else if (kind == KERNEL_EXTRA)
        describe_extra(walk, place, pointer);
    else
        side_describe_callback(walk, place,
                               *(void **)sibling_address(place, place->field->selector));
}

static void describe_value(struct walk *walk, const struct place *place)
{
    size_t size = place->type->size;
    struct fact *fact =
        facts_add(walk->facts, place->path,
                  place->type->kind == OPAQUE ? hash_of(place->at, size) : place_read(place));
    fact->size = size;
    fact->bytes = place->at;
    const char *handle = place_handle_type(walk, place);
    if (handle) {
        fact->is_stream = strcmp(handle, "CUstream") == 0;
        side_describe_handle(fact, handle);
    }
}

static void describe_zeros(struct walk *walk, const struct place *place)
{
    uint64_t bits = 0;
    for (size_t i = 0; i < place->type->size; i++)
        bits |= (unsigned char)place->at[i];
    facts_add(walk->facts, place->path, bits);
}

static void describe_place(struct walk *walk, const struct place *place)
{
    switch (place->type->kind) {
    case STRUCT:
        for (size_t i = 0; i < place->type->field_count; i++)
            describe_field(walk, place, &place->type->fields[i]);
        break;
    case UNION:
        if (place_case(place))
            describe_field(walk, place, place_case(place));
        break;
    case ARRAY:
        describe_items(walk, place, place->at);
        break;
    case NUMBER:
    case REAL:
    case HANDLE:
    case OPAQUE:
    case ADDRESS:
        if (place_is_live(walk, place))
            describe_value(walk, place);
        break;
    case ZEROS:
        /* The driver refuses inputs whose reserved members are not zero. */
        if (walk->phase == IN && place_is_live(walk, place))
            describe_zeros(walk, place);
        break;
    case UNKNOWN:
    case BYTE:
        memcpy(walk->unknown, place->path, NAME_BYTES);
        break;
    default:
        describe_pointer(walk, place);
    }
}

void describe(struct walk *walk, const struct form *form, void *arguments)
{
    struct place all = place_of_arguments(form, arguments);
    walk->facts->count = 0;
    describe_place(walk, &all);
}
