/* Walks a call's arguments by the tables. The client fills the inputs and the driver the outputs;
 * each side describes both as facts, which must be the same on the two. */
#ifndef VGPU_TESTS_MARSHALLING_WALK_H
#define VGPU_TESTS_MARSHALLING_WALK_H

#include "tests/marshalling/common/rule.h"
#include "tests/marshalling/common/tape.h"

struct walk {
    const struct rules *rules;
    enum direction phase; /* only what goes this way is filled or described */
    bool has_failed;      /* then only outputs that survive are */
    /* For filling. */
    uint64_t *seed;
    struct style style;
    uint64_t nulls; /* a bit for each parameter that is to be null */
    /* For describing. */
    struct facts *facts;
    /* The first thing met that the tables can't explain. */
    char unknown[NAME_BYTES];
};

/* A value, and the field of a struct through which it was reached. */
struct place {
    const struct type *type;
    char *at;
    unsigned direction;
    const struct field *field;
    const struct place *scope;
    char path[NAME_BYTES], member[NAME_BYTES];
};

void fill(struct walk *walk, const struct form *form, void *arguments);
void describe(struct walk *walk, const struct form *form, void *arguments);

/* Every kernel has these parameters. */
enum {
    PARAMETER_COUNT = 5
};
extern const struct parameter {
    size_t offset, size;
} PARAMETERS[PARAMETER_COUNT];

/* The client and the driver each define these. */
uint64_t side_draw_handle(struct walk *walk, const struct place *place, const char *type);
void side_draw_opaque(struct walk *walk, const struct place *place);
CUdeviceptr side_draw_new_address(struct walk *walk, const struct place *place);
void side_draw_callback(struct walk *walk, const struct place *place, void **argument);
void side_describe_handle(struct fact *fact, const char *type);
void side_describe_callback(struct walk *walk, const struct place *place, void *argument);

/* For fill.c, describe.c and the above. */

struct place place_of_arguments(const struct form *form, void *arguments);
struct place place_of_field(const struct walk *walk, const struct place *scope,
                            const struct field *field);
/* What an array or pointer holds. With no index, the one thing. */
struct place place_within(const struct place *place, void *items, const size_t *index);

uint64_t place_read(const struct place *place);
void place_write(const struct place *place, uint64_t value);
void *place_pointer(const struct place *place);

const struct rule *place_rule(const struct walk *walk, const struct place *place, enum verb verb);
bool place_is_live(const struct walk *walk, const struct place *place);
bool place_is_used(const struct walk *walk, const struct place *place);
/* The type of handle that it is, if any. */
const char *place_handle_type(const struct walk *walk, const struct place *place);

/* Null if there is none. */
void *sibling_address(const struct place *place, const char *name);
/* Through a pointer if it is one; zero if that is null. */
uint64_t sibling_value(const struct place *place, const char *name);

/* Whether `length` is in terms of this field. */
bool length_names(const char *length, const struct field *field);
/* Whether an array or pointer holds a number of things, and how many. */
bool place_length(const struct place *place, size_t *length);
/* A union's member; null if its case has none, or is not known. */
const struct field *place_case(const struct place *place);

/* Null if there is none of that type. */
const struct handle *draw_fixture(struct walk *walk, const char *type);

#endif
