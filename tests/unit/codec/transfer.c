/* How transfers are cut, and which addresses a host may be asked to dial. */
#include "codec/cuda/transfer.h"

#include <criterion/criterion.h>

#include "codec/base/address.h"
#include "tests/support/random.h"

Test(transfer, pieces_cover_a_copy_of_any_shape_and_fit_their_slot)
{
    uint64_t seed = 1;
    for (int i = 0; i < 10000; i++) {
        uint64_t width = 1 + random_below(&seed, UINT64_C(1) << random_below(&seed, 36));
        uint64_t height = 1 + random_below(&seed, UINT64_C(1) << random_below(&seed, 12));
        struct vgpu_chunking chunking;
        bool is_good =
            vgpu_chunking_init(&chunking, width, height) && chunking.count <= VGPU_PIECE_MAX &&
            chunking.count * chunking.piece >= chunking.size &&
            (chunking.count - 1) * chunking.piece < chunking.size &&
            (height == 1 || chunking.piece % width == 0) && chunking.capacity <= chunking.size &&
            (chunking.capacity == chunking.size ||
             chunking.capacity == chunking.buffers * chunking.piece);
        if (!is_good)
            cr_assert_fail("%zu by %zu", (size_t)width, (size_t)height);
    }
    cr_assert_not(vgpu_chunking_init(&(struct vgpu_chunking){0}, UINT64_MAX / 2, 4));
}

Test(transfer, addresses_have_their_scopes)
{
    static const char *const OF_SCOPE[][7] = {
        [VGPU_SCOPE_SPECIAL] = {"0.0.0.0:1", "169.254.1.2:1", "224.0.0.1:1", "[::]:1",
                                "[fe80::1]:1", "[::ffff:169.254.1.2]:1"},
        [VGPU_SCOPE_LOOPBACK] = {"127.0.0.1:1", "127.8.9.1:1", "[::1]:1", "[::ffff:127.0.0.1]:1"},
        [VGPU_SCOPE_ROUTED] = {"10.0.0.7:1", "192.0.2.1:1", "[2001:db8::1]:1"},
    };
    struct sockaddr_storage address;
    socklen_t size;
    for (size_t scope = 0; scope < VGPU_COUNT(OF_SCOPE); scope++) {
        for (const char *const *text = OF_SCOPE[scope]; *text; text++)
            cr_assert(vgpu_address_parse(*text, &address, &size) &&
                          vgpu_address_scope(&address) == scope,
                      "%s", *text);
    }
    cr_assert_not(vgpu_address_parse("localhost:1", &address, &size));
}
