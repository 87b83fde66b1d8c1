#include "stub/cuda/private/check.h"

#include <sys/types.h>

#include <md2.h>
#include <string.h>
#include <unistd.h>

#include "stub/cuda/core/process.h"
#include "stub/cuda/core/version.h"

enum {
    BLOCK_BYTES = 16,
    INNER_PAD = 0x36,
    OUTER_PAD = 0x5c
};

static const uint8_t KEY[BLOCK_BYTES] = {0x14, 0x6a, 0xdd, 0xae, 0x53, 0xa9, 0xa7, 0x52,
                                         0xaa, 0x08, 0x41, 0x36, 0x0b, 0xf5, 0x5a, 0x9f};

/* For versions that end in 0 and in 1. */
static const uint64_t FIXED[2][2] = {
    {UINT64_C(0x3341181c03cb675c), UINT64_C(0x8ed383aa1f4cd1e8)},
    {UINT64_C(0x1841181c03cb675c), UINT64_C(0x8ed383aa1f4cd1e8)},
};

static void feed(MD2_CTX *hash, const void *bytes, size_t size)
{
    MD2Update(hash, bytes, (unsigned)size);
}

/* One of the two passes of HMAC (RFC 2104). */
static void start_pass(MD2_CTX *hash, uint8_t pad)
{
    uint8_t block[BLOCK_BYTES];
    for (size_t i = 0; i < BLOCK_BYTES; i++)
        block[i] = KEY[i] ^ pad;
    MD2Init(hash);
    feed(hash, block, sizeof block);
}

static void feed_devices(MD2_CTX *hash)
{
    for (int i = 0; vgpu_is_ready() && i < vgpu_process.device_count; i++) {
        const vgpuDevice *device = &vgpu_process.devices[i].facts;
        int32_t slot[] = {device->attributes[CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID],
                          device->attributes[CU_DEVICE_ATTRIBUTE_PCI_BUS_ID],
                          device->attributes[CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID]};
        feed(hash, &device->uuid, sizeof device->uuid);
        feed(hash, slot, sizeof slot);
    }
}

void vgpu_check_answer(unsigned version, uint64_t seconds, struct vgpu_check_addresses addresses,
                       uint64_t out[2])
{
    if (version % 10 < VGPU_COUNT(FIXED)) {
        memcpy(out, FIXED[version % 10], sizeof *FIXED);
        return;
    }
    uint32_t identity[] = {(uint32_t)vgpu_version(), version, (uint32_t)getpid(),
                           (uint32_t)pthread_self()};
    uint8_t digest[MD2_DIGEST_LENGTH];
    MD2_CTX hash;
    start_pass(&hash, INNER_PAD);
    feed(&hash, identity, sizeof identity);
    feed(&hash, &addresses, sizeof addresses);
    feed(&hash, &seconds, sizeof seconds);
    feed_devices(&hash);
    MD2Final(digest, &hash);
    start_pass(&hash, OUTER_PAD);
    feed(&hash, digest, sizeof digest);
    MD2Final(digest, &hash);
    memcpy(out, digest, sizeof digest);
}
