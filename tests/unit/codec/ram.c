#include "codec/base/ram.h"

#include <criterion/criterion.h>
#include <fcntl.h>
#include <unistd.h>

Test(ram, a_file_that_is_read_past_the_page_cache_counts_as_a_pin)
{
    cr_assert_not(vgpu_ram_is_pinned());
    int file = open("/proc/self/exe", O_RDONLY | O_DIRECT | O_CLOEXEC);
    if (file < 0)
        cr_skip_test("SKIPPED: this file system has no O_DIRECT");
    cr_assert(vgpu_ram_is_pinned());
    close(file);
    cr_assert_not(vgpu_ram_is_pinned());
}
