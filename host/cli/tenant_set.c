#include "host/cli/tenant_file.h"

static vgpu_status set(struct tenant_file *file, const struct vgpu_arguments *arguments,
                       struct vgpu_error *error)
{
    VGPU_TRY(tenant_file_need(file, error));
    if (file->editor.text)
        VGPU_TRY(vgpu_tenant_config_check_filled(file->path, file->editor.text, error));
    if (!tenant_file_set_limits(file, arguments))
        return vgpu_fail(error, VGPU_INVALID,
                         "there is nothing to set; give a flag such as --memory 8GiB");
    VGPU_TRY(tenant_file_save(file, error));
    VGPU_TRY(tenants_print(file->folder, file->name, false, error));
    tenant_file_check_devices(file, arguments);
    return tenant_file_announce(file, error);
}

static vgpu_status run(const struct vgpu_arguments *arguments, struct vgpu_error *error)
{
    return tenant_file_change(arguments, set, error);
}

static const struct vgpu_setting FLAGS[] = {
    FOLDER_FLAG,
    {0},
};

const struct command command_tenant_set = {
    .name = "tenant set",
    .syntax.operands[0] = "NAME",
    .summary = "Change a tenant's limits, also for its running programs; `none` lifts one",
    .example = "vgpu-host tenant set research --dir /var/lib/vgpu --memory 16GiB --weight 3",
    .syntax.flags = FLAGS,
    .syntax.settings = vgpu_tenant_settings,
    .run = run,
};
