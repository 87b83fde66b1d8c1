#include <errno.h>
#include <fcntl.h>

#include "codec/base/log.h"
#include "codec/base/rlimit.h"
#include "codec/base/text.h"
#include "host/cli/command.h"
#include "host/common/account.h"
#include "host/daemon/daemon.h"
#include "host/daemon/handover.h"

/* The limit holds for files in memory too, and shm's is sparse and larger than any that is set. */
static vgpu_status check_file_size_limit(struct vgpu_error *error)
{
    if (vgpu_file_size_limit() < sizeof(struct vgpu_account))
        return vgpu_fail(error, VGPU_SYSTEM, "cannot keep tenants' accounts in memory: %s",
                         vgpu_cause_of(EFBIG, NULL).text);
    if (vgpu_errno_is_limit(EFBIG))
        vgpu_log(
            VGPU_LOG_WARN,
            "local clients cannot use shm, and the image cache and kernels' output are limited: %s",
            vgpu_cause_of(EFBIG, NULL).text);
    return VGPU_OK;
}

static vgpu_status run(const struct vgpu_arguments *arguments, struct vgpu_error *error)
{
    const char *ready_text =
        vgpu_handover_role() ? NULL : vgpu_arguments_get(arguments, "ready-fd");
    unsigned ready_fd = 0;
    if (ready_text &&
        (!vgpu_text_number(ready_text, 1, INT_MAX, &ready_fd) || fcntl((int)ready_fd, F_GETFD) < 0))
        return vgpu_fail(error, VGPU_INVALID,
                         "--ready-fd cannot be \"%.40s\"; use the number of an open descriptor",
                         ready_text);
    struct vgpu_host_config config = {0};
    if (vgpu_handover_role() != VGPU_HANDOVER_RESUME) { /* which brings its own */
        VGPU_TRY(vgpu_host_config_load(&config, vgpu_arguments_get(arguments, "dir"), error));
        VGPU_TRY(vgpu_host_config_override(&config, arguments, error));
    }
    vgpu_log_set_json(config.logs_json);
    vgpu_log_add_times();
    VGPU_TRY(check_file_size_limit(error));
    return vgpu_daemon_serve(&config, ready_text ? (int)ready_fd : -1, error);
}

static const struct vgpu_setting FLAGS[] = {
    FOLDER_FLAG,
    {.flag = "ready-fd",
     .argument = "N",
     .help = "Once serving, write the address here instead of the ready line"},
    {0},
};

const struct command command_serve = {
    .name = "serve",
    .summary = "Serve clients until SIGTERM or SIGINT",
    .example = "vgpu-host serve --dir /var/lib/vgpu --listen 0.0.0.0:7447",
    .syntax.flags = FLAGS,
    .syntax.settings = vgpu_host_settings,
    .run = run,
};
