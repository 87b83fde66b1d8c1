#include "host/worker/process/address_space.h"

#include <sys/resource.h>

#include "tests/unit/worker/fixture.h"

TestSuite(address_space, .timeout = TIMEOUT);

Test(address_space, under_a_limit_takes_no_window_and_reserves_nothing)
{
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
    cr_skip_test("a sanitizer needs all of the address space");
#endif
    struct vgpu_address_space space = {0};
    struct vgpu_window small = {vgpu_window_areas[0].first.base, 16 << 20};
    struct rlimit limit = {UINT64_C(64) << 30, UINT64_C(64) << 30};
    cr_assert_eq(setrlimit(RLIMIT_AS, &limit), 0);
    cr_assert_not(vgpu_address_space_confine(&space, small));
    cr_assert_eq(space.count, 0);
}
