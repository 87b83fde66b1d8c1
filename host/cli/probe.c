#include "host/daemon/tenant/probe.h"
#include "codec/base/text.h"
#include "host/cli/command.h"

static void show(const struct vgpu_host_config *config, const Vgpu__WorkerReady *found)
{
    static const char *const VERDICTS[] = {"not tried", "ok", "not tried", "LIMITED", "FAILED"};
    printf("Driver    %s, CUDA %u.%u\n", config->driver, found->driver_version / 1000,
           found->driver_version % 1000 / 10);
    for (size_t i = 0; i < found->n_devices; i++) {
        char name[256], size[VGPU_SIZE_TEXT_BYTES];
        vgpu_text_clean(name, sizeof name, found->devices[i]->name);
        vgpu_text_size(found->devices[i]->memory, size);
        printf("Device %-2zu %s, %s, %s\n", i, name, size, found->devices[i]->uuid);
    }
    for (size_t i = 0; i < found->n_assumptions; i++) {
        const Vgpu__Assumption *assumption = found->assumptions[i];
        printf("Check     %-22s%s%s%s\n", assumption->name,
               VERDICTS[assumption->verdict % VGPU_COUNT(VERDICTS)],
               *assumption->detail ? ": " : "", assumption->detail);
    }
}

static vgpu_status run(const struct vgpu_arguments *arguments, struct vgpu_error *error)
{
    const char *folder = vgpu_arguments_get(arguments, "dir");
    struct vgpu_host_config config;
    VGPU_TRY(folder ? vgpu_host_config_load(&config, folder, error)
                    : vgpu_host_config_init(&config, error));
    VGPU_TRY(vgpu_host_config_override(&config, arguments, error));
    struct vgpu_worker_recipe recipe;
    Vgpu__WorkerReady *found = NULL;
    vgpu_status status = vgpu_worker_recipe_init(&recipe, &config, error);
    if (status == VGPU_OK)
        status = vgpu_worker_probe(&recipe, config.check_driver, &found, error);
    vgpu_worker_recipe_fini(&recipe);
    if (found)
        show(&config, found);
    vgpu__worker_ready__free_unpacked(found, NULL);
    return status;
}

static const struct vgpu_setting FLAGS[] = {
    {.flag = "dir", .argument = "D", .help = "Take the driver from this host's settings"},
    {.flag = "driver", .argument = "nvidia|soft|PATH", .help = "The driver to try (nvidia)"},
    {.flag = "start-timeout", .argument = "SECONDS", .help = "Time for it to start"},
    {.flag = "sandbox",
     .argument = "yes|no",
     .help = "Whether to try it in the workers' sandbox (yes)"},
    {.flag = "check-driver",
     .argument = "yes|no",
     .help = "Whether to try what vgpu assumes of it (yes)"},
    {.flag = "worker-user",
     .argument = "USER",
     .help = "Whom to try it as, when this runs as root (nobody)"},
    {0},
};

const struct command command_probe = {
    .name = "probe",
    .summary = "Start the GPU driver as a session would, list its devices and check it",
    .example = "vgpu-host probe --driver nvidia",
    .syntax.flags = FLAGS,
    .run = run,
};
