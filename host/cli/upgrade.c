#include <errno.h>
#include <poll.h>
#include <string.h>
#include <unistd.h>

#include "codec/base/rlimit.h"
#include "host/cli/ask.h"
#include "host/cli/command.h"
#include "host/daemon/config/folder.h"

enum {
    POLL_MILLISECONDS = 10
};

/* Links stay as they are, since later upgrades go by the same path. */
static vgpu_status find_program(const char *given, char path[PATH_MAX], struct vgpu_error *error)
{
    if (!getcwd(path, PATH_MAX))
        return vgpu_fail(error, VGPU_SYSTEM, "cannot find the working folder: %s", strerror(errno));
    return vgpu_path_join(path, path, given, error);
}

static vgpu_status await_outcome(const char *folder, const json_t *before, json_t **after,
                                 struct vgpu_error *error)
{
    for (;; poll(NULL, 0, POLL_MILLISECONDS)) {
        VGPU_TRY(ask_host(folder, "status", after, error));
        if (number_of(*after, "pid") != number_of(before, "pid"))
            return vgpu_fail(error, VGPU_SYSTEM, "the host was restarted meanwhile; see its log");
        if (number_of(*after, "upgrade_attempts") > number_of(before, "upgrade_attempts"))
            break;
        json_decref(*after);
        *after = NULL;
    }
    if (!json_is_string(json_object_get(*after, "upgrade_error")))
        return VGPU_OK;
    return vgpu_fail(error, VGPU_DENIED, "the host goes on with vgpu %s, as it %s",
                     text_of(*after, "release"), text_of(*after, "upgrade_error"));
}

static vgpu_status ask_for_program(const char *folder, const char *given, json_t **before,
                                   struct vgpu_error *error)
{
    char path[PATH_MAX], link[PATH_MAX];
    VGPU_TRY(find_program(given, path, error));
    VGPU_TRY(vgpu_folder_find(folder, link, error));
    VGPU_TRY(vgpu_path_join(link, link, VGPU_FOLDER_NEXT_PROGRAM, error));
    unlink(link);
    if (symlink(path, link) != 0)
        return vgpu_fail(error, VGPU_SYSTEM, "cannot make %s: %s", link,
                         vgpu_cause_of(errno, "run this as the host's user").text);
    vgpu_status status = ask_host_for(
        folder, json_pack("{ssss}", "command", "upgrade", "program", path), before, error);
    unlink(link);
    return status;
}

static vgpu_status run(const struct vgpu_arguments *arguments, struct vgpu_error *error)
{
    const char *folder = vgpu_arguments_get(arguments, "dir"),
               *given = vgpu_arguments_get(arguments, "program");
    json_t *before = NULL, *after = NULL;
    VGPU_TRY(given ? ask_for_program(folder, given, &before, error)
                   : ask_host(folder, "upgrade", &before, error));
    vgpu_status status = await_outcome(folder, before, &after, error);
    long long sessions = number_of(after, "sessions");
    if (status == VGPU_OK)
        printf("Upgraded from vgpu %s to %s, with %lld session%s open.\n",
               text_of(before, "release"), text_of(after, "release"), sessions,
               sessions == 1 ? "" : "s");
    json_decref(before);
    json_decref(after);
    return status;
}

static const struct vgpu_setting FLAGS[] = {
    FOLDER_FLAG,
    {.flag = "program",
     .argument = "PATH",
     .help = "The new vgpu-host (the path that the host was started by)"},
    {0},
};

const struct command command_upgrade = {
    .name = "upgrade",
    .summary = "Have the running host become the installed program, and keep its sessions",
    .example = "vgpu-host upgrade --dir /var/lib/vgpu",
    .syntax.flags = FLAGS,
    .run = run,
};
