#include "host/daemon/config/config.h"

#include <errno.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "codec/base/config_file.h"
#include "codec/base/file.h"
#include "codec/base/log.h"
#include "codec/base/text.h"
#include "host/daemon/config/folder.h"

struct vgpu_setting_kind {
    /* Relative paths start at `base`. */
    bool (*parse)(void *field, const char *value, const char *base);
    const char *remedy;
};

static bool parse_endpoint(void *field, const char *value, const char *base)
{
    (void)base;
    return vgpu_endpoint_parse(value, field);
}

static bool parse_path(void *field, const char *value, const char *base)
{
    return *value && vgpu_path_join(field, base, value, NULL) == VGPU_OK;
}

static bool parse_driver(void *field, const char *value, const char *base)
{
    static const char *const NAMES[] = {"nvidia", "soft"};
    for (size_t i = 0; i < VGPU_COUNT(NAMES); i++) {
        if (strcasecmp(value, NAMES[i]) == 0)
            return snprintf(field, PATH_MAX, "%s", NAMES[i]) > 0;
    }
    return strchr(value, '/') && parse_path(field, value, base);
}

static bool parse_count(void *field, const char *value, const char *base)
{
    (void)base;
    return vgpu_text_number(value, 1, 100000, field);
}

static bool parse_seconds(void *field, const char *value, const char *base)
{
    (void)base;
    return vgpu_text_seconds(value, field);
}

static bool parse_bytes(void *field, const char *value, const char *base)
{
    (void)base;
    return vgpu_text_bytes(value, field);
}

static bool parse_amount(void *field, const char *value, const char *base)
{
    (void)base;
    return vgpu_text_amount(value, field);
}

static bool parse_switch(void *field, const char *value, const char *base)
{
    (void)base;
    return vgpu_text_switch(value, field);
}

static bool parse_level(void *field, const char *value, const char *base)
{
    (void)field, (void)base;
    return vgpu_log_set_level(value);
}

static bool parse_format(void *field, const char *value, const char *base)
{
    (void)base;
    bool *is_json = field;
    if (strcasecmp(value, "json") != 0 && strcasecmp(value, "text") != 0)
        return false;
    *is_json = strcasecmp(value, "json") == 0;
    return true;
}

static bool parse_optional_endpoint(void *field, const char *value, const char *base)
{
    *(struct vgpu_endpoint *)field = (struct vgpu_endpoint){0};
    return strcasecmp(value, "none") == 0 ||
           (strchr(value, ':') && parse_endpoint(field, value, base));
}

static bool parse_user(void *field, const char *value, const char *base)
{
    (void)base;
    return *value && snprintf(field, LOGIN_NAME_MAX, "%s", value) < LOGIN_NAME_MAX;
}

static bool parse_paths(void *field, const char *value, const char *base)
{
    (void)base;
    if (strcasecmp(value, "none") == 0)
        value = "";
    for (const char *at = value; *at; at += strcspn(at, ":"), at += *at == ':') {
        if (*at != '/')
            return false;
    }
    return snprintf(field, PATH_MAX, "%s", value) < PATH_MAX;
}

static const struct vgpu_setting_kind
    FORMAT = {parse_format, "use text or json"},
    OPTIONAL_ENDPOINT = {parse_optional_endpoint, "use none, or ADDR:PORT, such as 127.0.0.1:9447"},
    USER = {parse_user, "use a user's name or number"},
    PATHS = {parse_paths, "use none, or absolute paths with colons between"},
    ENDPOINT = {parse_endpoint, "use ADDR:PORT, such as 127.0.0.1:7447, 0.0.0.0:7447 or [::]:7447"},
    PATH = {parse_path, "use a file's path"},
    DRIVER = {parse_driver, "use nvidia, soft, or a library's path with a / in it"},
    COUNT = {parse_count, "use a whole number from 1 to 100000"},
    SECONDS = {parse_seconds, "use a time from 1 s to 24 h, such as 30 or 2 min"},
    BYTES = {parse_bytes, "use 0, or a size with a unit, such as 512MiB or 2GiB"},
    AMOUNT = {parse_amount, "use none, a size such as 64GiB, or a part of the RAM such as 80%"},
    SWITCH = {parse_switch, "use yes or no"},
    LEVEL = {parse_level, "use error, warn, info or trace"};

#define FIELD(name) offsetof(struct vgpu_host_config, name)

const struct vgpu_host_setting vgpu_host_settings[] = {
    {"listen", "listen", "ADDR:PORT", "127.0.0.1:7447",
     "Where clients connect; port 0 picks a free one", &ENDPOINT, FIELD(listen)},
    {"socket", "socket", "PATH", "vgpu.sock", "The Unix socket for clients on this machine", &PATH,
     FIELD(socket)},
    {"driver", "driver", "nvidia|soft|PATH", "nvidia", "The GPU driver that sessions load", &DRIVER,
     FIELD(driver)},
    {"log", "log", "LEVEL", "info", "How much to log: error, warn, info or trace", &LEVEL, 0},
    {"log_format", "log-format", "text|json", "text", "The form of the log's lines", &FORMAT,
     FIELD(logs_json)},
    {"metrics", "metrics", "ADDR:PORT", "none", "Where to serve /metrics, /healthz and /readyz",
     &OPTIONAL_ENDPOINT, FIELD(metrics)},
    {"max_sessions", "max-sessions", "N", "256", "Sessions at once; further ones are refused",
     &COUNT, FIELD(max_sessions)},
    {"max_handshakes", "max-handshakes", "N", "1024",
     "Connections not yet admitted; the oldest makes way", &COUNT, FIELD(max_handshakes)},
    {"handshake_timeout", "handshake-timeout", "SECONDS", "10",
     "Time for a client to authenticate, and to open its channel", &SECONDS,
     FIELD(handshake_timeout)},
    {"start_timeout", "start-timeout", "SECONDS", "60", "Time for a worker to start the driver",
     &SECONDS, FIELD(start_timeout)},
    {"stop_timeout", "stop-timeout", "SECONDS", "5",
     "Time for a worker to exit before it is killed", &SECONDS, FIELD(stop_timeout)},
    {"peer_timeout", "peer-timeout", "SECONDS", "60",
     "Time after which an unreachable client counts as dead", &SECONDS, FIELD(peer_timeout)},
    {"image_cache", "image-cache", "PATH", "cache", "The folder that keeps tenants' module images",
     &PATH, FIELD(image_cache)},
    {"image_cache_size", "image-cache-size", "SIZE", "2GiB",
     "How much of it each tenant may fill; 0 keeps none", &BYTES, FIELD(image_cache_size)},
    {"spare_worker", "spare-worker", "yes|no", "yes", "Start the driver ahead of the next session",
     &SWITCH, FIELD(spare_worker)},
    {"host_links", "host-links", "yes|no", "yes",
     "Let a program's copies go straight to its other hosts", &SWITCH, FIELD(host_links)},
    {"sandbox", "sandbox", "yes|no", "yes", "Confine workers with Landlock and seccomp", &SWITCH,
     FIELD(sandbox)},
    {"sandbox_read", "sandbox-read", "PATHS", "none", "Further paths that the driver may read",
     &PATHS, FIELD(sandbox_read)},
    {"sandbox_write", "sandbox-write", "PATHS", "none", "Further paths that it may write too",
     &PATHS, FIELD(sandbox_write)},
    {"worker_user", "worker-user", "USER", "nobody",
     "Whom workers run as, when the host runs as root", &USER, FIELD(worker_user)},
    {"any_issuer", "any-issuer", "yes|no", "no",
     "Take a tenant's certificate from any CA under those in ca.crt", &SWITCH, FIELD(any_issuer)},
    {"check_driver", "check-driver", "yes|no", "yes",
     "Whether to try at the start what vgpu assumes of the driver", &SWITCH, FIELD(check_driver)},
    {"zero_memory", "zero-memory", "yes|no", "yes", "Zero device memory before a program gets it",
     &SWITCH, FIELD(zero_memory)},
    {"trust_tenants", "trust-tenants", "yes|no", "no",
     "Serve although the driver can't keep tenants apart", &SWITCH, FIELD(trust_tenants)},
    {"worker_memory", "worker-memory", "SIZE", "80%", "The RAM that all workers together may hold",
     &AMOUNT, FIELD(worker_memory)},
};

static bool parse(struct vgpu_host_config *config, const struct vgpu_host_setting *setting,
                  const char *value, const char *base)
{
    return setting->kind->parse((char *)config + setting->offset, value, base);
}

static vgpu_status check_format(const char *value, struct vgpu_error *error)
{
    unsigned format;
    if (vgpu_text_number(value, 1, VGPU_FOLDER_FORMAT, &format))
        return VGPU_OK;
    return vgpu_fail(error, VGPU_INVALID,
                     "the folder has format \"%.40s\", and this release reads up to %d; upgrade "
                     "vgpu-host",
                     value, VGPU_FOLDER_FORMAT);
}

static vgpu_status take_line(void *user, const char *key, const char *value,
                             struct vgpu_error *error)
{
    struct vgpu_host_config *config = user;
    if (strcmp(key, "format") == 0)
        return check_format(value, error);
    char known[640] = "";
    for (size_t i = 0; i < VGPU_HOST_SETTING_COUNT; i++) {
        const struct vgpu_host_setting *setting = &vgpu_host_settings[i];
        vgpu_text_list(known, sizeof known, setting->key);
        if (strcmp(key, setting->key) != 0)
            continue;
        if (parse(config, setting, value, config->folder))
            return VGPU_OK;
        return vgpu_fail(error, VGPU_INVALID, "%s cannot be \"%.200s\"; %s", key, value,
                         setting->kind->remedy);
    }
    return vgpu_fail(error, VGPU_INVALID, "there is no setting \"%s\"; use one of %s", key, known);
}

static vgpu_status set_defaults(struct vgpu_host_config *config, struct vgpu_error *error)
{
    for (size_t i = 0; i < VGPU_HOST_SETTING_COUNT; i++) {
        if (!parse(config, &vgpu_host_settings[i], vgpu_host_settings[i].fallback, config->folder))
            return vgpu_fail(error, VGPU_INVALID, "the folder's path is too long; move the folder");
    }
    return VGPU_OK;
}

vgpu_status vgpu_host_config_init(struct vgpu_host_config *config, struct vgpu_error *error)
{
    *config = (struct vgpu_host_config){.folder = "."};
    return set_defaults(config, error);
}

vgpu_status vgpu_host_config_load(struct vgpu_host_config *config, const char *folder,
                                  struct vgpu_error *error)
{
    *config = (struct vgpu_host_config){0};
    VGPU_TRY(vgpu_folder_find(folder, config->folder, error));
    VGPU_TRY(set_defaults(config, error));
    char path[PATH_MAX];
    VGPU_TRY(vgpu_path_join(path, config->folder, VGPU_FOLDER_CONFIG, error));
    return vgpu_config_file_read(path, "host", take_line, config, error);
}

vgpu_status vgpu_host_config_override(struct vgpu_host_config *config,
                                      const struct vgpu_host_setting *setting, const char *value,
                                      struct vgpu_error *error)
{
    char here[PATH_MAX];
    if (!parse(config, setting, value, getcwd(here, sizeof here) ? here : "."))
        return vgpu_fail(error, VGPU_INVALID, "--%s cannot be \"%.200s\"; %s", setting->flag, value,
                         setting->kind->remedy);
    return VGPU_OK;
}

vgpu_status vgpu_host_config_write(const char *path, struct vgpu_error *error)
{
    char *text = NULL;
    size_t size = 0;
    FILE *out = open_memstream(&text, &size);
    if (!out)
        return vgpu_fail(error, VGPU_NO_MEMORY, "cannot write %s: %s", path, strerror(errno));
    fprintf(out,
            "# The settings of a vgpu host, each shown with its default. Paths start at this\n"
            "# folder. `vgpu-host serve` reads them when it starts, and its flags override them.\n"
            "[host]\n\n# The layout of this folder; leave it as it is\nformat = %d\n",
            VGPU_FOLDER_FORMAT);
    for (size_t i = 0; i < VGPU_HOST_SETTING_COUNT; i++) {
        const struct vgpu_host_setting *setting = &vgpu_host_settings[i];
        fprintf(out, "\n# %s\n#%s = %s\n", setting->help, setting->key, setting->fallback);
    }
    vgpu_status status = fclose(out) == 0
                             ? vgpu_file_write(path, text, size, 0644, VGPU_WRITE_NEW, error)
                             : vgpu_fail(error, VGPU_NO_MEMORY, "out of memory");
    free(text);
    return status;
}
