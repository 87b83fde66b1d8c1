#include "host/worker/quota/ptx_variables.h"

#include <inttypes.h>
#include <string.h>

#include "tests/unit/worker/fixture.h"

static const struct {
    const char *ptx;
    uint64_t bytes;
} CASES[] = {
    {".visible .global .align 8 .v2 .f32 table[4][8], other;", 264},
    {".const .f16x2 a<3>; .shared .b8 b[100];", 12},
    {".global /* ; */ .b8 // ;\n a [ /**/ 0x100 ] ;", 256},
    {"/**/.global.b8 a[010];{}.visible.global.b8 b[0b11];", 11},
    {"// .global .b8 a[9];\n/* .global .b8 b[9]; */", 0},
    {".file 1 \"/* a\"\n.global .b8 a[9];", 9},
    {".global .u32 a[2] = {1, 2}, b = 3, c[10];", 52},
    {".global .u32 a[][100] = {{1, 2}, {3}, {4}}; .extern .global .u32 b[];", 1200},
    {".global .attribute(.unified(1, 2)) .b8 a[9];", 9},
    {".global .align 4096 .b8 a, b;", 8192},
    {".entry k(.param .u64 .ptr .global .align 16 p, .param .u32 n) { ld.global.u32 x, [p]; }", 0},
    {".global .b64 a[0xffffffffffffffff][2], b;", UINT64_MAX},
};

TestSuite(ptx_variables, .timeout = TIMEOUT);

Test(ptx_variables, are_found_however_they_are_written)
{
    for (size_t i = 0; i < VGPU_COUNT(CASES); i++) {
        uint64_t bytes = vgpu_ptx_variable_bytes(CASES[i].ptx, strlen(CASES[i].ptx));
        cr_expect_eq(bytes, CASES[i].bytes, "%" PRIu64 " bytes in %s", bytes, CASES[i].ptx);
    }
}

Test(ptx_variables, are_read_no_further_than_the_size)
{
    for (size_t i = 0; i < VGPU_COUNT(CASES); i++) {
        for (size_t size = 1; size < strlen(CASES[i].ptx); size++) {
            char *start = memcpy(malloc(size), CASES[i].ptx, size);
            cr_assert_eq(vgpu_ptx_variable_bytes(start, size),
                         vgpu_ptx_variable_bytes(CASES[i].ptx, size));
            free(start);
        }
    }
}
