#include "host/daemon/config/config.h"

#include <errno.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#include "codec/base/file.h"
#include "codec/base/text.h"
#include "host/daemon/config/folder.h"

enum {
    DAY_SECONDS = 24 * 3600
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

static bool parse_optional_path(void *field, const char *value, const char *base)
{
    *(char *)field = '\0';
    return strcasecmp(value, "none") == 0 || parse_path(field, value, base);
}

/* A bare number would be seconds, and so delete nearly everything. */
static bool parse_retention(void *field, const char *value, const char *base)
{
    (void)base;
    unsigned *seconds = field;
    *seconds = 0;
    return strcasecmp(value, "none") == 0 ||
           (value[strspn(value, "0123456789")] &&
            vgpu_text_duration(value, 3650 * DAY_SECONDS, seconds) && *seconds >= DAY_SECONDS);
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

static bool parse_log_format(void *field, const char *value, const char *base)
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

/* Here `none` is no swap, and there is no word for one with no limit. */
static bool parse_swap(void *field, const char *value, const char *base)
{
    (void)base;
    struct vgpu_amount *swap = field;
    *swap = (struct vgpu_amount){0};
    return strcasecmp(value, "none") == 0 || strcmp(value, "0") == 0 ||
           (vgpu_text_amount(value, swap) && (swap->percent || swap->bytes != UINT64_MAX));
}

static bool parse_idle_time(void *field, const char *value, const char *base)
{
    (void)base;
    *(unsigned *)field = 0;
    return strcmp(value, "0") == 0 || strcasecmp(value, "0s") == 0 ||
           vgpu_text_seconds(value, field);
}

static bool parse_folder_format(void *field, const char *value, const char *base)
{
    (void)field, (void)base;
    return vgpu_text_number(value, 1, VGPU_FOLDER_FORMAT, &(unsigned){0});
}

_Static_assert(VGPU_FOLDER_FORMAT == 1, "the remedy for the format says so");

static const struct vgpu_setting_type
    FOLDER_FORMAT = {parse_folder_format,
                     "this release reads folders of format 1, so upgrade vgpu-host"},
    LOG_FORMAT = {parse_log_format, "use text or json"},
    OPTIONAL_ENDPOINT = {parse_optional_endpoint, "use none, or ADDR:PORT, such as 127.0.0.1:9447"},
    USER = {parse_user, "use a user's name or number"},
    PATHS = {parse_paths, "use none, or absolute paths with colons between"},
    ENDPOINT = {parse_endpoint, "use ADDR:PORT, such as 127.0.0.1:7447, 0.0.0.0:7447 or [::]:7447"},
    PATH = {parse_path, "use a file's path"},
    OPTIONAL_PATH = {parse_optional_path, "use none, or a file's path"},
    RETENTION = {parse_retention, "use none to keep all, or a time from 1d to 3650d"},
    DRIVER = {parse_driver, "use nvidia, soft, or a library's path with a / in it"},
    COUNT = {parse_count, "use a whole number from 1 to 100000"},
    SECONDS = {vgpu_setting_parse_seconds, "use a time from 1 s to 24 h, such as 30 or 2 min"},
    BYTES = {vgpu_setting_parse_bytes, "use 0, or a size with a unit, such as 512MiB or 2GiB"},
    AMOUNT = {vgpu_setting_parse_amount,
              "use none, a size such as 64GiB, or a part of the RAM such as 80%"},
    SWAP = {parse_swap, "use none, a size such as 256GiB, or a part of the RAM such as 50%"},
    IDLE_TIME = {parse_idle_time, "use 0, or a time from 1 s to 24 h, such as 30 or 5 min"},
    SWITCH = {vgpu_setting_parse_switch, "use yes or no"};

#define FIELD(kind, name) .type = &(kind), .offset = offsetof(struct vgpu_host_config, name)

const struct vgpu_setting vgpu_host_settings[] = {
    {"listen", "listen", "ADDR:PORT", "127.0.0.1:7447",
     "Where clients connect; port 0 picks a free one", FIELD(ENDPOINT, listen)},
    {"socket", "socket", "PATH", "vgpu.sock", "The Unix socket for clients on this machine",
     FIELD(PATH, socket)},
    {"driver", "driver", "nvidia|soft|PATH", "nvidia", "The GPU driver that sessions load",
     FIELD(DRIVER, driver)},
    {"log", "log", "LEVEL", "info", "How much to log: error, warn, info or trace",
     .type = &vgpu_setting_log_level},
    {"log_format", "log-format", "text|json", "text", "The form of the log's lines",
     FIELD(LOG_FORMAT, logs_json)},
    {"metrics", "metrics", "ADDR:PORT", "none", "Where to serve /metrics, /healthz and /readyz",
     FIELD(OPTIONAL_ENDPOINT, metrics)},
    {"max_sessions", "max-sessions", "N", "256", "Sessions at once; further ones are refused",
     FIELD(COUNT, max_sessions)},
    {"max_handshakes", "max-handshakes", "N", "1024",
     "Connections not yet admitted; the oldest makes way", FIELD(COUNT, max_handshakes)},
    {"handshake_timeout", "handshake-timeout", "SECONDS", "10",
     "Time for a client to authenticate, and to open its channel",
     FIELD(SECONDS, handshake_timeout)},
    {"start_timeout", "start-timeout", "SECONDS", "60", "Time for a worker to start the driver",
     FIELD(SECONDS, start_timeout)},
    {"stop_timeout", "stop-timeout", "SECONDS", "5",
     "Time for a worker to exit before it is killed", FIELD(SECONDS, stop_timeout)},
    {"peer_timeout", "peer-timeout", "SECONDS", "60",
     "Time after which an unreachable client counts as dead", FIELD(SECONDS, peer_timeout)},
    {"image_cache", "image-cache", "PATH", "cache", "The folder that keeps tenants' module images",
     FIELD(PATH, image_cache)},
    {"image_cache_size", "image-cache-size", "SIZE", "2GiB",
     "How much of it each tenant may fill; 0 keeps none", FIELD(BYTES, image_cache_size)},
    {"spare_worker", "spare-worker", "yes|no", "yes", "Start the driver ahead of the next session",
     FIELD(SWITCH, spare_worker)},
    {"host_links", "host-links", "yes|no", "yes",
     "Let a program's copies go straight to its other hosts", FIELD(SWITCH, host_links)},
    {"sandbox", "sandbox", "yes|no", "yes", "Confine workers with Landlock and seccomp",
     FIELD(SWITCH, sandbox)},
    {"sandbox_read", "sandbox-read", "PATHS", "none", "Further paths that the driver may read",
     FIELD(PATHS, sandbox_read)},
    {"sandbox_write", "sandbox-write", "PATHS", "none", "Further paths that it may write too",
     FIELD(PATHS, sandbox_write)},
    {"worker_user", "worker-user", "USER", "nobody",
     "Whom workers run as, when the host runs as root", FIELD(USER, worker_user)},
    {"any_issuer", "any-issuer", "yes|no", "no",
     "Take a tenant's certificate from any CA under those in ca.crt", FIELD(SWITCH, any_issuer)},
    {"check_driver", "check-driver", "yes|no", "yes",
     "Whether to try at the start what vgpu assumes of the driver", FIELD(SWITCH, check_driver)},
    {"zero_memory", "zero-memory", "yes|no", "yes", "Zero device memory before a program gets it",
     FIELD(SWITCH, zero_memory)},
    {"trust_tenants", "trust-tenants", "yes|no", "no",
     "Serve although the driver can't keep tenants apart", FIELD(SWITCH, trust_tenants)},
    {"worker_memory", "worker-memory", "SIZE", "80%", "The RAM that all workers together may hold",
     FIELD(AMOUNT, worker_memory)},
    {"swap", "swap", "SIZE", "none", "The RAM for parked sessions; none parks none",
     FIELD(SWAP, swap)},
    {"park_after", "park-after", "TIME", "30s",
     "The idle time before a session may be parked for others", FIELD(IDLE_TIME, park_after)},
    {"usage_file", "usage-file", "PATH", "usage.db", "Where usage is recorded; none measures none",
     FIELD(OPTIONAL_PATH, usage_file)},
    {"usage_retention", "usage-retention", "TIME", "400d", "How long it is kept; none keeps all",
     FIELD(RETENTION, usage_retention)},
    {.key = "format", .type = &FOLDER_FORMAT},
    {0},
};

static struct vgpu_setting_loader loader_for(struct vgpu_host_config *config, const char *base)
{
    return (struct vgpu_setting_loader){
        .table = vgpu_host_settings, .target = config, .base = base};
}

static vgpu_status set_defaults(struct vgpu_host_config *config, struct vgpu_error *error)
{
    struct vgpu_setting_loader loader = loader_for(config, config->folder);
    if (vgpu_setting_load_defaults(&loader, NULL) != VGPU_OK)
        return vgpu_fail(error, VGPU_INVALID, "the folder's path is too long; move the folder");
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
    struct vgpu_setting_loader loader = loader_for(config, config->folder);
    return vgpu_setting_load_file(&loader, path, "host", error);
}

vgpu_status vgpu_host_config_override(struct vgpu_host_config *config,
                                      const struct vgpu_arguments *arguments,
                                      struct vgpu_error *error)
{
    char here[PATH_MAX];
    struct vgpu_setting_loader loader = loader_for(config, getcwd(here, sizeof here) ? here : ".");
    return vgpu_arguments_load(arguments, &loader, error);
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
    VGPU_SETTINGS_FOREACH (setting, vgpu_host_settings) {
        if (setting->fallback)
            fprintf(out, "\n# %s\n#%s = %s\n", setting->help, setting->key, setting->fallback);
    }
    vgpu_status status = fclose(out) == 0
                             ? vgpu_file_write(path, text, size, 0644, VGPU_WRITE_NEW, error)
                             : vgpu_fail(error, VGPU_NO_MEMORY, "out of memory");
    free(text);
    return status;
}
