#include "host/softgpu/driver/model.h"
#include "codec/base/text.h"

#include <strings.h>

#include "host/softgpu/driver/identity.h"

#define KIB(count) ((count)*1024U)

/* From published outputs of deviceQuery, and NVIDIA's tuning guides. The size of memory varies a
 * little with the driver, and the GPCs from chip to chip. */
static const struct soft_model MODELS[] = {
    {.setting = "t4",
     .name = "Tesla T4",
     .arch = 75,
     .memory_bytes = 15642329088,
     .pci_device = 0x1eb8,
     .multiprocessors = 40,
     .threads = 1024,
     .blocks = 16,
     .cores = 64,
     .shared_bytes = KIB(64),
     .clock_mhz = 1590,
     .memory_clock_mhz = 5001,
     .bus_bits = 256,
     .l2_bytes = KIB(4096),
     .copy_engines = 3,
     .fp64_ratio = 32},
    {.setting = "a100",
     .name = "NVIDIA A100-SXM4-80GB",
     .arch = 80,
     .memory_bytes = 84987740160,
     .pci_device = 0x20b2,
     .multiprocessors = 108,
     .threads = 2048,
     .blocks = 32,
     .cores = 64,
     .shared_bytes = KIB(164),
     .reserved_shared = KIB(1),
     .clock_mhz = 1410,
     .memory_clock_mhz = 1593,
     .bus_bits = 5120,
     .l2_bytes = KIB(40960),
     .persisting_l2_bytes = KIB(30720),
     .policy_window_bytes = KIB(131068),
     .copy_engines = 3,
     .fp64_ratio = 2},
    {.setting = "l4",
     .name = "NVIDIA L4",
     .arch = 89,
     .memory_bytes = 23612293120,
     .pci_device = 0x27b8,
     .multiprocessors = 58,
     .threads = 1536,
     .blocks = 24,
     .cores = 128,
     .shared_bytes = KIB(100),
     .reserved_shared = KIB(1),
     .clock_mhz = 2040,
     .memory_clock_mhz = 6251,
     .bus_bits = 192,
     .l2_bytes = KIB(49152),
     .persisting_l2_bytes = KIB(33792),
     .policy_window_bytes = KIB(131068),
     .copy_engines = 2,
     .fp64_ratio = 64},
    {.setting = "h100",
     .name = "NVIDIA H100 80GB HBM3",
     .arch = 90,
     .memory_bytes = 85017755648,
     .pci_device = 0x2330,
     .multiprocessors = 132,
     .threads = 2048,
     .blocks = 32,
     .cores = 128,
     .shared_bytes = KIB(228),
     .reserved_shared = KIB(1),
     .gpcs = {16, 16, 16, 16, 16, 16, 18, 18},
     .clock_mhz = 1980,
     .memory_clock_mhz = 2619,
     .bus_bits = 5120,
     .l2_bytes = KIB(51200),
     .persisting_l2_bytes = KIB(32000),
     .policy_window_bytes = KIB(131072),
     .copy_engines = 3,
     .fp64_ratio = 2},
    {.setting = "b200",
     .name = "NVIDIA B200",
     .arch = 100,
     .memory_bytes = UINT64_C(182631) << 20,
     .pci_device = 0x2901,
     .multiprocessors = 148,
     .threads = 2048,
     .blocks = 32,
     .cores = 128,
     .shared_bytes = KIB(228),
     .reserved_shared = KIB(1),
     .gpcs = {18, 18, 18, 18, 18, 18, 20, 20},
     .clock_mhz = 1965,
     .memory_clock_mhz = 3996,
     .bus_bits = 7680,
     .l2_bytes = KIB(129536),
     .persisting_l2_bytes = KIB(80960),
     .policy_window_bytes = KIB(131072),
     .copy_engines = 4,
     .fp64_ratio = 2},
};

/* Libraries pick kernels by compute capability, and expect the shared memory that goes with it. */
static unsigned shared_bytes_of(unsigned arch)
{
    if (arch < 80)
        return KIB(64);
    if (arch == 80 || arch == 87)
        return KIB(163);
    return arch >= 90 && arch < 120 ? KIB(227) : KIB(99);
}

static struct soft_model own_device(unsigned arch)
{
    return (struct soft_model){.name = "vgpu software device",
                               .arch = arch,
                               .memory_bytes = UINT64_C(16) << 30,
                               .multiprocessors = 4,
                               .threads = 1024,
                               .blocks = 16,
                               .shared_bytes = shared_bytes_of(arch),
                               .clock_mhz = 1000,
                               .memory_clock_mhz = 1000,
                               .bus_bits = 64,
                               .l2_bytes = KIB(1024),
                               .copy_engines = 2,
                               .fp64_ratio = 1};
}

static const char *variable(const char *name)
{
    const char *text = getenv(name);
    return text && *text ? text : NULL;
}

static bool choose_model(struct soft_model *model, struct vgpu_error *error)
{
    const char *name = variable("VGPU_SOFT_MODEL"), *capability = variable("VGPU_SOFT_ARCH");
    unsigned arch = SOFT_ARCH_DEFAULT;
    if (capability && !soft_parse_arch(capability, &arch))
        return vgpu_fail(error, false,
                         "VGPU_SOFT_ARCH is '%.200s'; set it to a compute capability from 7.5 to "
                         "19.9, such as 9.0 or 90",
                         capability);
    *model = own_device(arch);
    if (!name)
        return true;
    for (size_t i = 0; i < VGPU_COUNT(MODELS); i++)
        if (strcasecmp(name, MODELS[i].setting) == 0)
            *model = MODELS[i];
    if (!model->setting)
        return vgpu_fail(error, false,
                         "VGPU_SOFT_MODEL is '%.200s'; set it to t4, a100, l4, h100 or b200", name);
    if (capability && arch != model->arch)
        return vgpu_fail(error, false,
                         "VGPU_SOFT_ARCH is '%s', but the %s has compute capability %u.%u; unset "
                         "that or VGPU_SOFT_MODEL",
                         capability, model->setting, model->arch / 10, model->arch % 10);
    return true;
}

bool soft_model_load(struct soft_model *model, struct vgpu_error *error)
{
    if (!choose_model(model, error))
        return false;
    const char *size = variable("VGPU_SOFT_MEMORY");
    model->is_memory_shared = size;
    if (size && (!vgpu_text_bytes(size, &model->memory_bytes) || !model->memory_bytes ||
                 model->memory_bytes > SOFT_MEMORY_MAX))
        return vgpu_fail(
            error, false,
            "VGPU_SOFT_MEMORY is '%.200s'; set it to a size such as 512MiB, up to 1TiB", size);
    const char *p2p = variable("VGPU_SOFT_P2P");
    model->has_p2p = true;
    return !p2p || vgpu_text_switch(p2p, &model->has_p2p) ||
           vgpu_fail(error, false, "VGPU_SOFT_P2P is '%.200s'; set it to 0 or 1", p2p);
}
