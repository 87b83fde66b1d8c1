#include <string.h>

#include "host/cli/command.h"
#include "host/daemon/config/folder.h"

static vgpu_status describe(const char *folder, bool renewed, struct vgpu_error *error)
{
    struct vgpu_credentials host;
    VGPU_TRY(vgpu_folder_load_host(folder, &host, error));
    char names[1024], expiry[VGPU_DATE_BYTES];
    vgpu_certificate_names(host.identity.certificate, names, sizeof names);
    vgpu_certificate_expiry(host.identity.certificate, expiry);
    vgpu_credentials_fini(&host);
    printf("%s in %s.\nClients can reach it as %s, until %s.\n",
           renewed ? "Renewed the certificate of the host" : "Made a host", folder, names, expiry);
    puts(renewed ? "If it is serving, send it SIGHUP to take up the new certificate."
                 : "Next: `vgpu-host tenant add`, then `vgpu-host serve`.");
    return VGPU_OK;
}

static vgpu_status run(const struct vgpu_arguments *arguments, struct vgpu_error *error)
{
    const char *names[VGPU_GIVEN_MAX], *folder = vgpu_arguments_get(arguments, "dir");
    size_t count = 0;
    for (size_t i = 0; i < arguments->count; i++) {
        if (strcmp(arguments->given[i].flag, "name") == 0)
            names[count++] = arguments->given[i].value;
    }
    bool renew = vgpu_arguments_get(arguments, "renew");
    if (renew) {
        struct vgpu_host_config config;
        VGPU_TRY(vgpu_host_config_load(&config, folder, error));
        VGPU_TRY(vgpu_folder_renew(folder, names, count, error));
    } else {
        VGPU_TRY(vgpu_folder_init(folder, names, count, error));
    }
    return describe(folder, renew, error);
}

static const struct vgpu_setting FLAGS[] = {
    FOLDER_FLAG,
    {.flag = "name",
     .argument = "DNS_OR_IP",
     .help = "A name that clients use, besides the loopback ones; repeatable"},
    {.flag = "renew", .help = "Only replace the certificate; without --name, keep its names"},
    {0},
};

const struct command command_init = {
    .name = "init",
    .summary = "Make a host's folder: its CA, its certificate and its settings",
    .example = "vgpu-host init --dir /var/lib/vgpu --name gpu1.example.com --name 10.0.0.5",
    .syntax.flags = FLAGS,
    .run = run,
};
