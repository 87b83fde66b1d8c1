#include "stub/cli/destination.h"

#include <openssl/ssl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "codec/base/log.h"
#include "stub/cli/topology.h"
#include "stub/client/context.h"
#include "stub/placement/hosts.h"
#include "stub/placement/pool.h"
#include "stub/placement/shared_choice.h"

static struct vgpu_settings settings;

static void set_list(const char *list, bool is_pool)
{
    setenv(is_pool ? "VGPU_POOL" : "VGPU_HOST", list, 1);
    unsetenv(is_pool ? "VGPU_HOST" : "VGPU_POOL");
}

/* Copies the settings' list with `instead` for the word, or with nothing. False if it lacks that.
 */
static bool replace_local(char out[2 * PATH_MAX], const char *instead)
{
    bool is_listed = false;
    char name[PATH_MAX], *end = out;
    *out = '\0';
    for (const char *list = settings.host; vgpu_settings_take_host(&list, name);) {
        bool is_local = strcmp(name, VGPU_LOCAL_WORD) == 0;
        if (!is_local || (instead && !is_listed))
            end = stpcpy(stpcpy(end, end == out ? "" : ","), is_local ? instead : name);
        is_listed |= is_local;
    }
    return is_listed;
}

/* Each flag has the name of its setting. */
static vgpu_status set_variables(const struct vgpu_arguments *arguments, struct vgpu_error *error)
{
    static const char *const FLAGS[] = {"host", "pool", "gpus", "memory", "model", "wait"};
    struct vgpu_setting_loader loader = {.table = vgpu_client_settings, .target = &settings};
    for (size_t i = 0; i < VGPU_COUNT(FLAGS); i++) {
        const struct vgpu_setting *setting = vgpu_setting_find(vgpu_client_settings, FLAGS[i]);
        const char *value = vgpu_arguments_get(arguments, FLAGS[i]);
        char name[16];
        snprintf(name, sizeof name, "--%s", FLAGS[i]);
        if (value) {
            VGPU_TRY(vgpu_setting_load(&loader, setting, name, value, error));
            setenv(setting->variable, value, 1);
        }
    }
    return VGPU_OK;
}

static vgpu_status check_list(struct vgpu_error *error)
{
    char others[2 * PATH_MAX];
    VGPU_TRY(vgpu_settings_count_hosts(&settings, &(unsigned){0}, error));
    if (replace_local(others, NULL) && !*others)
        return VGPU_OK;
    vgpu_status status = hosts_check(others, error);
    if (status != VGPU_OK)
        pool_reword(&settings, error);
    return status;
}

vgpu_status destination_take_flags(const struct vgpu_arguments *arguments, bool *wants_local,
                                   struct vgpu_error *error)
{
    const char *host = vgpu_arguments_get(arguments, "host"),
               *pool = vgpu_arguments_get(arguments, "pool");
    if (host && pool)
        return vgpu_fail(
            error, VGPU_INVALID,
            "give --host for the devices of all its hosts, or --pool to pick one host, "
            "but not both");
    VGPU_TRY(set_variables(arguments, error));
    const char *given = pool ? pool : host;
    char list[2 * PATH_MAX];
    *wants_local = vgpu_arguments_get(arguments, "local");
    if (*wants_local && !(given && replace_local(list, NULL))) {
        snprintf(list, sizeof list, VGPU_LOCAL_WORD "%s%s", given ? "," : "", given ? given : "");
        set_list(list, pool);
    } else if (given) {
        set_list(given, pool);
    }
    /* Otherwise bad settings are left to the command, which may not use CUDA. */
    bool must_check = *wants_local || given || vgpu_arguments_get(arguments, "wait");
    vgpu_status status = vgpu_settings_load(&settings, error);
    if (status != VGPU_OK)
        return must_check ? status : VGPU_OK;
    *wants_local = replace_local(list, NULL);
    return given ? check_list(error) : VGPU_OK;
}

static bool suits(const struct local_host *host)
{
    static struct vgpu_settings own;
    own = settings;
    own.pem = NULL;
    snprintf(own.host, sizeof own.host, "%s", host->address);
    snprintf(own.credentials, sizeof own.credentials, "%s", host->credentials);
    struct poll_request request = {
        .settings = &own, .requirements = &own.requirements, .deadline = vgpu_now() + POLL_TIMEOUT};
    struct choice choice;
    struct vgpu_error error;
    bool does = vgpu_client_context(&own, false, &request.context, &error) == VGPU_OK &&
                poll_hosts(&request, &choice, &error) == VGPU_OK;
    SSL_CTX_free(request.context);
    if (!does)
        vgpu_log(VGPU_LOG_INFO, "passing over this machine's GPUs: %s", error.text);
    return does;
}

bool destination_has_others(void)
{
    char others[2 * PATH_MAX];
    return replace_local(others, NULL) && *others;
}

bool destination_use_local(const struct local_host *host)
{
    char list[2 * PATH_MAX];
    replace_local(list, NULL);
    if (!host || (*list && settings.is_pool && !suits(host))) {
        set_list(list, settings.is_pool);
        return false;
    }
    if (!*list || settings.is_pool) {
        set_list(host->address, settings.is_pool);
        setenv("VGPU_CREDENTIALS", host->credentials, 1);
        return true;
    }
    replace_local(list, host->address);
    set_list(list, false);
    snprintf(list, sizeof list, "%s,%s", host->address, host->credentials);
    setenv(VGPU_LOCAL_VARIABLE, list, 1);
    return true;
}

void destination_begin_command(void)
{
    static struct vgpu_settings one;
    if (vgpu_settings_load(&settings, NULL) != VGPU_OK || !vgpu_settings_pick(&settings))
        return;
    vgpu_settings_for_host(&settings, 0, &one);
    shared_choice_begin_command(&one, topology_is_set());
}
