/* Seeded random values for a call's inputs, or for its outputs. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/marshalling/common/walk.h"
#include "tests/support/random.h"

enum {
    ITEM_MAX = 5,
    BYTES_PER_ITEM = 61,
    NOT_YET_WRITTEN = 0xa5,
};

static void fill_place(struct walk *walk, const struct place *place);

static uint64_t below(struct walk *walk, uint64_t bound)
{
    return random_below(walk->seed, bound);
}

static void *random_bytes(struct walk *walk, void *bytes, size_t size)
{
    for (size_t i = 0; i < size; i++)
        ((unsigned char *)bytes)[i] = (unsigned char)below(walk, 256);
    return bytes;
}

static char *random_text(struct walk *walk)
{
    size_t length = 8 + below(walk, 100);
    char *text = room_for(length + 1);
    for (size_t i = 0; i < length; i++)
        text[i] = (char)(' ' + below(walk, 95));
    return text;
}

static const struct type *innermost(const struct type *type)
{
    return type->kind == POINTER ? innermost(type->target) : type;
}

static uint64_t next_case(const struct type *choice)
{
    if (choice->number >= UNION_MAX)
        give_up("there are more than %d unions", UNION_MAX);
    return (uint64_t)choice->values[tape->turns[choice->number]++ % choice->value_count];
}

static uint64_t draw_length(struct walk *walk, const struct place *place, const struct type *item)
{
    /* The program has said how many fit. */
    if (walk->phase == OUT && place->direction == (IN | OUT))
        return walk->style.length < 0 ? below(walk, place_read(place) + 1) : place_read(place);
    uint64_t scale = item->kind == BYTE ? BYTES_PER_ITEM : 1;
    return walk->style.length < 0 ? below(walk, ITEM_MAX * scale + 1)
                                  : (uint64_t)walk->style.length * scale;
}

static uint64_t draw_plain_number(struct walk *walk, const struct place *place)
{
    const struct type *type = place->type;
    const struct rule *rule = place_rule(walk, place, NOT_BOTH);
    /* An enum's only value would be zero, which arrives even if it is dropped. */
    while (type->value_count > 1) {
        uint64_t value = (uint64_t)type->values[below(walk, type->value_count)];
        if (!rule || !rule_lists(rule, value) || value != sibling_value(place, rule->text))
            return value;
    }
    if (walk->style.is_narrow)
        return strcasestr(place->field->name, "flags") ? below(walk, 2) : 1 + below(walk, 10);
    /* Past 32 bits, and yet within device memory, should it be a size. */
    if (type->size == sizeof(uint64_t) && place_rule(walk, place, BOUNDED))
        return (UINT64_C(1) << 32) + below(walk, UINT64_C(1) << 32);
    return random_next(walk->seed);
}

static uint64_t draw_number(struct walk *walk, const struct place *place)
{
    const struct rule *rule = place_rule(walk, place, ONE_OF);
    if (rule)
        return (uint64_t)rule->values[below(walk, rule->value_count)];
    rule = place_rule(walk, place, WITHIN);
    if (rule)
        return rule->values[0] + below(walk, (uint64_t)(rule->values[1] - rule->values[0] + 1));
    const struct type *scope = place->scope->type;
    for (const struct field *other = scope->fields;
         scope->kind == STRUCT && other < scope->fields + scope->field_count; other++) {
        if (length_names(other->length, place->field))
            return draw_length(walk, place, innermost(other->type));
        if (length_names(other->selector, place->field) && innermost(other->type)->kind == UNION)
            return next_case(innermost(other->type));
    }
    return draw_plain_number(walk, place);
}

static CUdeviceptr draw_address(struct walk *walk, const struct place *place)
{
    if (place_rule(walk, place, walk->phase == IN ? MADE_BY : NEW))
        return side_draw_new_address(walk, place);
    if (place_rule(walk, place, PINNED))
        return tape->pinned_memory + 16 * below(walk, PINNED_BYTES / 4 / 16);
    return tape->device_memory + 16 * below(walk, DEVICE_MEMORY_BYTES / 8 / 16);
}

/* Lengths and selectors come before what depends on them. */
static int depth_of(const struct walk *walk, const struct place *place)
{
    enum kind kind = place->type->kind;
    if (place_rule(walk, place, ONLY_WHEN))
        return 2;
    if (kind == POINTER)
        return place->field->length || place->field->selector ? 2 : 1;
    return kind == NUMBER || kind == HANDLE ? 0 : 2;
}

static void fill_struct(struct walk *walk, const struct place *scope)
{
    const char *chosen = scope->scope ? scope->scope->type->selector : NULL;
    for (int depth = 0; depth <= 2; depth++) {
        for (size_t i = 0; i < scope->type->field_count; i++) {
            struct place place = place_of_field(walk, scope, &scope->type->fields[i]);
            if (depth_of(walk, &place) != depth || length_names(chosen, place.field))
                continue;
            if (!scope->field && (walk->nulls >> i & 1))
                continue;
            if (place_is_used(walk, &place))
                fill_place(walk, &place);
        }
    }
}

static void fill_union(struct walk *walk, const struct place *place)
{
    if (place->type->selector && place_is_live(walk, place)) {
        uint32_t selector = (uint32_t)next_case(place->type);
        memcpy(place->at, &selector, sizeof selector);
    }
    const struct field *field = place_case(place);
    if (field) {
        struct place member = place_of_field(walk, place, field);
        fill_place(walk, &member);
    }
}

static void fill_items(struct walk *walk, const struct place *place, void *items)
{
    size_t length;
    bool is_array = place_length(place, &length);
    struct place first = place_within(place, items, NULL);
    if (first.type->kind == BYTE) {
        if (place_is_live(walk, &first))
            random_bytes(walk, items, length);
        return;
    }
    for (size_t i = 0; i < length; i++) {
        struct place item = place_within(place, items, is_array ? &i : NULL);
        fill_place(walk, &item);
    }
}

static void fill_pointer(struct walk *walk, const struct place *place)
{
    struct place first = place_within(place, NULL, NULL);
    if (place_is_live(walk, place)) {
        size_t length;
        place_length(place, &length);
        bool may_be_null = walk->style.has_nulls && place->scope->field && !length;
        if (may_be_null && below(walk, 2)) {
            place_write(place, 0);
            return;
        }
        /* The callee may write only as much as its case needs. */
        bool is_untyped = first.type->kind == UNION && matches("untyped*", first.type->name);
        size_t size = is_untyped ? place_case(&first)->type->size : length * first.type->size;
        void *items = room_for(size);
        place_write(place, (uintptr_t)items);
        if (walk->phase == IN && first.direction == OUT) {
            memset(items, NOT_YET_WRITTEN, size);
            return;
        }
    }
    if (place_pointer(place))
        fill_items(walk, place, place_pointer(place));
}

static void fill_file(struct walk *walk, const struct place *place)
{
    unsigned direction = place->field->direction == OUT ? OUT : IN;
    if (walk->phase == IN) {
        char *path = room_for(FILENAME_MAX / 16);
        snprintf(path, FILENAME_MAX / 16, "%s.file", getenv(TAPE_VARIABLE));
        place_write(place, (uintptr_t)path);
    }
    FILE *file = walk->phase == direction && !walk->has_failed && place_pointer(place)
                     ? fopen(place_pointer(place), "we")
                     : NULL;
    if (file) {
        fputs(random_text(walk), file);
        fclose(file);
    }
}

static void **draw_parameters(struct walk *walk)
{
    void **each = room_for(PARAMETER_COUNT * sizeof *each);
    for (size_t i = 0; i < PARAMETER_COUNT; i++)
        each[i] = random_bytes(walk, room_for(PARAMETERS[i].size), PARAMETERS[i].size);
    return each;
}

static void **draw_extra(struct walk *walk)
{
    size_t *size = room_for(sizeof *size);
    *size = 1 + below(walk, 100);
    void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, random_bytes(walk, room_for(*size), *size),
                     CU_LAUNCH_PARAM_BUFFER_SIZE, size, CU_LAUNCH_PARAM_END};
    return memcpy(room_for(sizeof extra), extra, sizeof extra);
}

static void fill_leaf(struct walk *walk, const struct place *place)
{
    const char *handle = place_handle_type(walk, place);
    float real = (float)below(walk, 1 << 24) / 1024 - 4096;
    switch (handle && place->type->kind == NUMBER ? HANDLE : place->type->kind) {
    case OPAQUE:
        side_draw_opaque(walk, place);
        break;
    case HANDLE:
        place_write(place, place_rule(walk, place, NULLABLE) && !below(walk, 3)
                               ? 0
                               : side_draw_handle(walk, place, handle));
        break;
    case NUMBER:
        place_write(place, draw_number(walk, place));
        break;
    case REAL:
        memcpy(place->at, &real, sizeof real);
        break;
    case ADDRESS:
        place_write(place, draw_address(walk, place));
        break;
    case TEXT:
        place_write(place, (uintptr_t)random_text(walk));
        break;
    case KERNEL_PARAMS:
        if (walk->phase == OUT || below(walk, 3))
            place_write(place, (uintptr_t)draw_parameters(walk));
        break;
    case KERNEL_EXTRA:
        if (!sibling_value(place, "kernelParams") && below(walk, 4))
            place_write(place, (uintptr_t)draw_extra(walk));
        break;
    case HOST_FUNCTION:
    case STREAM_CALLBACK:
        side_draw_callback(walk, place, sibling_address(place, place->field->selector));
        break;
    case ZEROS:
        memset(place->at, 0, place->type->size);
        break;
    default:
        memcpy(walk->unknown, place->path, NAME_BYTES);
    }
}

static void fill_place(struct walk *walk, const struct place *place)
{
    switch (place->type->kind) {
    case STRUCT:
        fill_struct(walk, place);
        break;
    case UNION:
        fill_union(walk, place);
        break;
    case ARRAY:
        fill_items(walk, place, place->at);
        break;
    case POINTER:
        fill_pointer(walk, place);
        break;
    case FILE_NAME:
        fill_file(walk, place);
        break;
    default:
        if (place_is_live(walk, place))
            fill_leaf(walk, place);
    }
}

void fill(struct walk *walk, const struct form *form, void *arguments)
{
    struct place all = place_of_arguments(form, arguments);
    fill_place(walk, &all);
}
