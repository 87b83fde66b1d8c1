#include "stub/cuda/private/unknown.h"

#include <cuda.h>
#include <stdatomic.h>
#include <stdint.h>

#include "codec/base/log.h"

enum {
    REMEMBERED_TABLES = 32
};

static const char *table_ids[VGPU_TABLE_MAX];

/* True the first time. Past REMEMBERED_TABLES ids, always true. */
static bool is_new(const char *id)
{
    static _Atomic uint64_t seen[REMEMBERED_TABLES];
    uint64_t hash = 0;
    for (; *id; id++)
        hash = (hash ^ (uint8_t)*id) * UINT64_C(0x100000001b3);
    for (size_t i = 0; i < REMEMBERED_TABLES; i++) {
        uint64_t held = 0;
        if (atomic_compare_exchange_strong(&seen[i], &held, hash | 1) || held == (hash | 1))
            return !held;
    }
    return true;
}

void vgpu_unknown_table(const char *id)
{
    if (is_new(id))
        vgpu_log(VGPU_LOG_WARN,
                 "a library asked for the driver's private table %s, which is not served; if the "
                 "program fails now, report this line with the library's version",
                 id);
}

static CUresult refuse(size_t table, size_t slot)
{
    static atomic_flag said[VGPU_TABLE_MAX][VGPU_SLOT_MAX];
    if (!atomic_flag_test_and_set(&said[table][slot]))
        vgpu_log(VGPU_LOG_WARN,
                 "a library called slot %zu of the driver's private table %s, which is not served; "
                 "if the program fails now, report this line with the library's version",
                 slot, table_ids[table]);
    return CUDA_ERROR_NOT_SUPPORTED;
}

/* A slot's arguments don't say which it is, so each has a function of its own. */
// clang-format off
#define UNITS(m, t, tens) m(t, tens, 0) m(t, tens, 1) m(t, tens, 2) m(t, tens, 3) m(t, tens, 4) \
                          m(t, tens, 5) m(t, tens, 6) m(t, tens, 7) m(t, tens, 8) m(t, tens, 9)
#define SLOTS(m, t) UNITS(m, t, 0) UNITS(m, t, 1) UNITS(m, t, 2) UNITS(m, t, 3) UNITS(m, t, 4) \
                    UNITS(m, t, 5) UNITS(m, t, 6) UNITS(m, t, 7) UNITS(m, t, 8) UNITS(m, t, 9)
#define TABLES(m) SLOTS(m, 0) SLOTS(m, 1) SLOTS(m, 2) SLOTS(m, 3) SLOTS(m, 4) \
                  SLOTS(m, 5) SLOTS(m, 6) SLOTS(m, 7) SLOTS(m, 8) SLOTS(m, 9)
#define DEFINE(t, tens, units) \
    static CUresult slot_##t##tens##units(void) { return refuse(t, 10 * (tens) + (units)); }
#define LIST(t, tens, units) slot_##t##tens##units,
TABLES(DEFINE)
static CUresult (*const FUNCTIONS[])(void) = {TABLES(LIST)};
// clang-format on

_Static_assert(VGPU_COUNT(FUNCTIONS) == (size_t)VGPU_TABLE_MAX * VGPU_SLOT_MAX, "one for each");

const void *vgpu_unknown_slot(size_t table, const char *id, size_t slot)
{
    table_ids[table] = id;
    return (const void *)FUNCTIONS[table * VGPU_SLOT_MAX + slot];
}
