#include "host/daemon/tenant/expiry.h"

#include <criterion/criterion.h>

#include "codec/base/clock.h"

#define MINUTE (60 * VGPU_SECOND)

enum {
    OLD = 1900000000,
    RENEWED = 2000000000
};

Test(expiry, a_certificate_counts_for_half_an_hour_and_is_forgotten_within_one)
{
    for (int64_t shown = 0; shown < 90 * MINUTE; shown += MINUTE) {
        struct vgpu_expiry idle = {0};
        cr_assert_eq(vgpu_expiry_first(&idle, shown), 0);
        vgpu_expiry_note(&idle, OLD, shown);
        cr_assert_eq(vgpu_expiry_first(&idle, shown + 30 * MINUTE), OLD);
        cr_assert_eq(vgpu_expiry_first(&idle, shown + 60 * MINUTE), 0);
        struct vgpu_expiry busy = idle;
        for (int i = 1; i <= 60; i++)
            vgpu_expiry_note(&busy, RENEWED, shown + i * MINUTE);
        cr_assert_eq(vgpu_expiry_first(&busy, shown + 60 * MINUTE), RENEWED);
    }
}

Test(expiry, a_renewed_certificate_does_not_hide_one_that_is_still_in_use)
{
    struct vgpu_expiry expiry = {0};
    for (int i = 0; i < 300; i++) {
        vgpu_expiry_note(&expiry, i % 29 ? RENEWED : OLD, i * MINUTE);
        cr_assert_eq(vgpu_expiry_first(&expiry, i * MINUTE), OLD);
    }
}
