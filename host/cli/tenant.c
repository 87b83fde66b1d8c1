#include "host/daemon/tenant.h"
#include "codec/base/text.h"
#include "host/cli/command.h"

enum {
    DEFAULT_DAYS = 730,
    MOST_DAYS = 3653
};

static vgpu_status run(const struct arguments *arguments, struct vgpu_error *error)
{
    const char *days_text = arguments_get(arguments, "days");
    unsigned days = DEFAULT_DAYS;
    if (days_text && !vgpu_text_number(days_text, 1, MOST_DAYS, &days))
        return vgpu_fail(error, VGPU_INVALID,
                         "--days cannot be \"%.40s\"; use a whole number from 1 to %d", days_text,
                         MOST_DAYS);
    struct vgpu_host_config config;
    VGPU_TRY(vgpu_host_config_load(&config, arguments_get(arguments, "dir"), error));
    struct vgpu_tenant_request request = {.name = arguments->operand,
                                          .out = arguments_get(arguments, "out"),
                                          .days = (int)days,
                                          .renew = arguments_get(arguments, "renew")};
    char expiry[VGPU_DATE_BYTES];
    VGPU_TRY(vgpu_tenant_add(config.folder, &request, expiry, error));
    printf("Wrote the credentials of the tenant %s to %s, valid until %s.\n"
           "The file holds a private key. Its user saves it with `vgpu login FILE HOST`.\n",
           request.name, request.out, expiry);
    return VGPU_OK;
}

static const struct option_row OPTIONS[] = {
    {"dir", "D", "The host's folder", true},
    {"out", "FILE", "Where to write the credentials; must not exist", true},
    {"days", "N", "How long they are valid (730)", false},
    {"renew", NULL, "Issue further credentials to a tenant that exists", false},
    {.flag = "memory", .argument = "SIZE"},
    {.flag = "weight", .argument = "N"},
    {.flag = "devices", .argument = "LIST"},
    {.flag = "transports", .argument = "LIST"},
    {0},
};

const struct command command_tenant_add = {
    .name = "tenant add",
    .operand = "NAME",
    .summary = "Declare a tenant, and write the file that its clients need",
    .example = "vgpu-host tenant add research --dir /var/lib/vgpu --out research.pem",
    .options = OPTIONS,
    .run = run,
};
