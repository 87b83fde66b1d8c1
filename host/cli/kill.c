#include "codec/base/text.h"
#include "host/cli/ask.h"
#include "host/cli/command.h"

static vgpu_status run(const struct vgpu_arguments *arguments, struct vgpu_error *error)
{
    const char *id = arguments->operands[0], *tenant = vgpu_arguments_get(arguments, "tenant");
    unsigned number = 0;
    if (!id == !tenant || (id && !vgpu_text_number(id, 1, UINT_MAX, &number)))
        return vgpu_fail(error, VGPU_INVALID,
                         "give either an ID from `vgpu-host sessions`, or --tenant NAME");
    json_t *ended = NULL;
    VGPU_TRY(ask_host_for(
        vgpu_arguments_get(arguments, "dir"),
        json_pack("{sssIss*}", "command", "kill", "session", (json_int_t)number, "tenant", tenant),
        &ended, error));
    size_t count = json_array_size(ended);
    if (vgpu_arguments_get(arguments, "json"))
        print_json(ended);
    for (size_t i = 0; !vgpu_arguments_get(arguments, "json") && i < count; i++)
        printf("Ended session %lld.\n", json_integer_value(json_array_get(ended, i)));
    json_decref(ended);
    if (count)
        return VGPU_OK;
    return vgpu_fail(error, VGPU_NOT_FOUND,
                     "there is no session %s%.100s; `vgpu-host sessions` lists them",
                     id ? "" : "of the tenant ", id ? id : tenant);
}

static const struct vgpu_setting FLAGS[] = {
    FOLDER_FLAG,
    {.flag = "tenant", .argument = "NAME", .help = "End all of this tenant's sessions instead"},
    {.flag = "json", .help = "Print the ids of those that ended as a JSON array"},
    {0},
};

const struct command command_kill = {
    .name = "kill",
    .syntax.operands[0] = "ID",
    .syntax.operands_are_optional = true,
    .summary = "End a session, and free all that it holds",
    .example = "vgpu-host kill 42 --dir /var/lib/vgpu",
    .syntax.flags = FLAGS,
    .run = run,
};
