/* The file that the client and the recording driver both map, and which is all that they share
 * outside vgpu. The client writes it between calls, and the driver during them. */
#ifndef VGPU_TESTS_MARSHALLING_TAPE_H
#define VGPU_TESTS_MARSHALLING_TAPE_H

#include <stdatomic.h>
#include <stdint.h>

#include "tests/marshalling/common/reflection.h"

#define TAPE_VARIABLE "VGPU_TEST_TAPE"
#define DEVICE_MEMORY_BYTES (UINT64_C(64) << 30)

enum {
    NAME_BYTES = 112,
    OPAQUE_BYTES = 96,
    FACT_MAX = 1024,
    RECORDING_MAX = CU_FUNC_ATTRIBUTE_MAX,
    FIXTURE_MAX = 256,
    UNION_MAX = 64,
    PINNED_BYTES = 64 << 10,
    NEW_ALLOCATION_BYTES = 64 << 10,
};

/* One leaf of a call's arguments, such as `config.attrs.2.value.priority`. A handle has the
 * driver's value, bytes have their hash, and `NAME?` says whether a pointer is there. */
struct fact {
    char path[NAME_BYTES];
    uint64_t value;
    size_t size;
    bool is_stream;
    /* In the client: the type of a handle that it has not met, whose value is its own. */
    const char *new_handle;
    const void *bytes;
};

struct facts {
    size_t count;
    struct fact at[FACT_MAX];
};

struct recording {
    struct facts inputs, outputs;
};

struct handle {
    char type[NAME_BYTES];
    uint64_t client, driver;
    unsigned char bytes[OPAQUE_BYTES]; /* the client's, if it is opaque */
};

/* How values are drawn. */
struct style {
    bool is_narrow; /* small numbers, with which calls look valid enough to be posted */
    int length;     /* of every array, or -1 for any */
    bool has_nulls; /* pointers within structs may be null */
};

struct tape {
    /* The driver records its next `wanted` calls of `function`, and returns `result` from them. */
    char function[NAME_BYTES];
    atomic_uint wanted, recorded;
    CUresult result;
    uint64_t seed;
    struct style style;
    struct recording recordings[RECORDING_MAX];

    /* Objects that last, for either side to draw from. */
    struct handle fixtures[FIXTURE_MAX];
    size_t fixture_count;
    CUdeviceptr device_memory, pinned_memory;
    bool is_over_tls;

    /* A union's cases take turns. */
    unsigned turns[UNION_MAX];

    /* What the client's function was last called with. */
    atomic_uint callback_count;
    _Atomic uint64_t callback_data, callback_stream, callback_status;
};

extern struct tape *tape;

/* Maps the file that the environment names. Ends the process if it can't. */
void tape_open(void);

/* For a fault in the test's own tables. Ends the process. */
_Noreturn __attribute__((format(printf, 1, 2))) void give_up(const char *format, ...);

/* Zeroed memory that is never freed, with a guard after it. For one thread at a time. */
void *room_for(size_t size);

/* Whether the guards that were set since the last such check are whole. */
bool guards_hold(void);

struct fact *facts_add(struct facts *facts, const char *path, uint64_t value);
const struct fact *facts_find(const struct facts *facts, const char *path);

uint64_t hash_of(const void *bytes, size_t size);

/* A new open file, and a number that is the same for one in every process. */
int open_new_file(void);
uint64_t identity_of_file(int file);

#endif
