/* Finding the way through arguments, for filling and describing alike. */
#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#include "tests/marshalling/common/walk.h"
#include "tests/support/random.h"

const struct parameter PARAMETERS[PARAMETER_COUNT] = {{0, 4}, {8, 8}, {16, 1}, {18, 2}, {32, 24}};

static void join(char out[NAME_BYTES], const char *first, const char *between, const char *second)
{
    if (strlen(first) + strlen(second) + 3 > NAME_BYTES)
        give_up("the name of %s in %s is too long", second, first);
    stpcpy(stpcpy(stpcpy(out, first), *first && *second ? between : ""), second);
}

struct place place_of_arguments(const struct form *form, void *arguments)
{
    return (struct place){form->arguments, arguments, IN, .path = ""};
}

struct place place_of_field(const struct walk *walk, const struct place *scope,
                            const struct field *field)
{
    struct place place = {field->type, scope->at + field->offset, scope->direction, field, scope,
                          .path = ""};
    join(place.path, scope->path, ".", field->name);
    join(place.member, scope->type->name ? scope->type->name : "", ":", field->name);
    if (place_rule(walk, &place, WRITTEN))
        place.direction = OUT;
    return place;
}

struct place place_within(const struct place *place, void *items, const size_t *index)
{
    struct place inner = *place;
    inner.type = place->type->target;
    inner.at = items;
    if (!place->scope->field && place->field->direction)
        inner.direction = place->field->direction;
    if (index) {
        char number[] = {(char)('0' + *index / 10 % 10), (char)('0' + *index % 10), '\0'};
        inner.at += *index * inner.type->size;
        join(inner.path, place->path, ".", number + (*index < 10));
    } else if (inner.type->kind == POINTER || inner.type->kind == TEXT) {
        join(inner.path, place->path, ".", "given");
    }
    return inner;
}

uint64_t place_read(const struct place *place)
{
    uint64_t value = 0;
    memcpy(&value, place->at, place->type->size);
    return value;
}

void place_write(const struct place *place, uint64_t value)
{
    memcpy(place->at, &value, place->type->size);
}

void *place_pointer(const struct place *place)
{
    return (void *)(uintptr_t)place_read(place);
}

const struct rule *place_rule(const struct walk *walk, const struct place *place, enum verb verb)
{
    return rules_find(walk->rules, verb, place->path, place->member);
}

bool place_is_live(const struct walk *walk, const struct place *place)
{
    return (place->direction & walk->phase) &&
           (!walk->has_failed || place_rule(walk, place, SURVIVES));
}

bool place_is_used(const struct walk *walk, const struct place *place)
{
    if (place_rule(walk, place, ABSENT))
        return false;
    const struct rule *rule = place_rule(walk, place, ONLY_WHEN);
    if (rule)
        return rule_lists(rule, sibling_value(place, rule->text));
    /* A callback's argument is drawn and described with the callback. */
    const struct type *scope = place->scope->type;
    for (size_t i = 0; place->type->kind == UNKNOWN && i < scope->field_count; i++) {
        if (scope->fields[i].selector && strcmp(scope->fields[i].selector, place->field->name) == 0)
            return false;
    }
    return true;
}

const char *place_handle_type(const struct walk *walk, const struct place *place)
{
    if (place->type->kind == HANDLE || place->type->kind == OPAQUE)
        return place->type->name;
    const struct rule *rule = place_rule(walk, place, DEVICE_WHEN);
    return rule && rule_lists(rule, sibling_value(place, rule->text)) ? "CUdevice" : NULL;
}

bool length_names(const char *length, const struct field *field)
{
    if (!length)
        return false;
    length += *length == '*';
    size_t size = strcspn(length, "-");
    return strncmp(field->name, length, size) == 0 && !field->name[size];
}

static const struct field *sibling(const struct place *place, const char *name)
{
    const struct type *scope = place->scope->type;
    for (size_t i = 0; i < scope->field_count; i++) {
        if (scope->fields[i].type && length_names(name, &scope->fields[i]))
            return &scope->fields[i];
    }
    return NULL;
}

void *sibling_address(const struct place *place, const char *name)
{
    const struct field *field = sibling(place, name);
    return field ? place->scope->at + field->offset : NULL;
}

uint64_t sibling_value(const struct place *place, const char *name)
{
    const struct field *field = sibling(place, name);
    if (!field)
        give_up("%s depends on %s, which is not beside it", place->path, name);
    struct place other = {.type = field->type, .at = place->scope->at + field->offset};
    if (other.type->kind == POINTER)
        other = (struct place){.type = other.type->target, .at = place_pointer(&other)};
    return other.at ? place_read(&other) : 0;
}

bool place_length(const struct place *place, size_t *length)
{
    const char *text = place->field->length;
    *length = 1;
    if (place->type->kind == ARRAY)
        *length = place->type->size / place->type->target->size;
    else if (!text || place->type->target->kind == POINTER)
        return false;
    else if (isdigit((unsigned char)*text))
        *length = strtoul(text, NULL, 10);
    else
        *length = sibling_value(place, text);
    const char *less = place->type->kind == POINTER ? strchr(text, '-') : NULL;
    for (unsigned long left = less ? strtoul(less + 1, NULL, 10) : 0; left && *length; left--)
        --*length;
    return true;
}

const struct field *place_case(const struct place *place)
{
    const struct type *type = place->type;
    uint32_t selector;
    if (type->selector)
        memcpy(&selector, place->at, sizeof selector);
    else if (place->field->selector)
        selector = (uint32_t)sibling_value(place, place->field->selector);
    else
        give_up("the union %s has no selector", place->path);
    for (size_t i = 0; i < type->value_count; i++) {
        if (type->values[i] == selector && type->fields[i].type)
            return &type->fields[i];
    }
    return NULL;
}

const struct handle *draw_fixture(struct walk *walk, const char *type)
{
    const struct handle *drawn = NULL;
    for (size_t i = 0, count = 0; i < tape->fixture_count; i++) {
        if (strcmp(tape->fixtures[i].type, type) == 0 && !random_below(walk->seed, ++count))
            drawn = &tape->fixtures[i];
    }
    return drawn;
}
