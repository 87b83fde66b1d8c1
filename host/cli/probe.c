#include "codec/base/text.h"
#include "host/cli/command.h"
#include "host/daemon/worker_process.h"

static vgpu_status run(const struct arguments *arguments, struct vgpu_error *error)
{
    const char *folder = arguments_get(arguments, "dir");
    struct vgpu_host_config config;
    VGPU_TRY(folder ? vgpu_host_config_load(&config, folder, error)
                    : vgpu_host_config_init(&config, error));
    VGPU_TRY(arguments_override(arguments, &config, error));
    struct vgpu_worker_recipe recipe;
    VGPU_TRY(vgpu_worker_recipe_init(&recipe, config.driver, error));
    Vgpu__WorkerReady *found = NULL;
    VGPU_TRY(vgpu_worker_probe(&recipe, &config, &found, error));

    printf("Driver    %s, CUDA %u.%u\n", config.driver, found->driver_version / 1000,
           found->driver_version % 1000 / 10);
    for (size_t i = 0; i < found->n_devices; i++) {
        char name[256];
        vgpu_text_clean(name, sizeof name, found->devices[i]);
        printf("Device %-2zu %s\n", i, name);
    }
    vgpu__worker_ready__free_unpacked(found, NULL);
    return VGPU_OK;
}

static const struct option_row OPTIONS[] = {
    {"dir", "D", "Take the driver from this host's settings", false},
    {"driver", "nvidia|soft|PATH", "The driver to try (nvidia)", false},
    {"start-timeout", "SECONDS", "Time for it to start", false},
    {0},
};

const struct command command_probe = {
    .name = "probe",
    .summary = "Start the GPU driver as a session would, and list its devices",
    .example = "vgpu-host probe --driver nvidia",
    .options = OPTIONS,
    .run = run,
};
