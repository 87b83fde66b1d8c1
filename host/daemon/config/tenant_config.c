#include "host/daemon/config/tenant_config.h"

#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "codec/base/rlimit.h"
#include "codec/base/text.h"
#include "codec/transport/names.h"
#include "host/daemon/config/folder.h"

#define LETTERS_AND_DIGITS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
#define HEX_DIGITS "0123456789abcdef"

enum {
    ITEM_BYTES = 128,
    WEIGHT_MAX = 1000,
    IDLE_SECONDS_MAX = 365 * 24 * 3600,
};

typedef bool item_parser(void *target, char *item);

static bool is_none(const char *value)
{
    return strcasecmp(value, "none") == 0 || strcasecmp(value, "unlimited") == 0;
}

static char *trim(char *text)
{
    text += strspn(text, " \t");
    for (size_t size = strlen(text); size && strchr(" \t", text[size - 1]);)
        text[--size] = '\0';
    return text;
}

/* Gives `parse` each item in lower case. False if there is none. */
static bool parse_list(void *target, const char *value, const char *separators, item_parser *parse)
{
    bool has_any = false;
    for (size_t size; *value; value += size + (value[size] != '\0')) {
        char item[ITEM_BYTES] = "";
        size = strcspn(value, separators);
        if (size >= sizeof item)
            return false;
        for (size_t i = 0; i < size; i++)
            item[i] = (char)tolower((unsigned char)value[i]);
        char *word = trim(item);
        has_any |= *word != '\0';
        if (*word && !parse(target, word))
            return false;
    }
    return has_any;
}

static bool parse_limit(const char *value, uint64_t *limit)
{
    *limit = VGPU_UNLIMITED;
    return is_none(value) || vgpu_text_bytes(value, limit);
}

/* Unlike other amounts, it may be zero. */
static bool parse_amount(const char *value, struct vgpu_amount *amount)
{
    *amount = (struct vgpu_amount){0};
    return strchr(value, '%') ? vgpu_text_amount(value, amount)
                              : parse_limit(value, &amount->bytes);
}

static bool parse_common_amount(void *target, char *item)
{
    struct vgpu_amount *common = &((struct vgpu_device_amounts *)target)->common;
    /* A second one is more likely a decimal comma than a change of mind. */
    return strchr(item, ':') ||
           (common->bytes == VGPU_UNLIMITED && !common->percent && parse_amount(item, common));
}

static bool parse_device_amount(void *target, char *item)
{
    struct vgpu_device_amounts *amounts = target;
    char *colon = strchr(item, ':');
    if (!colon)
        return true;
    *colon = '\0';
    unsigned device;
    return vgpu_text_number(trim(item), 0, VGPU_HOST_DEVICE_MAX - 1, &device) &&
           parse_amount(trim(colon + 1), &amounts->each[device]);
}

static bool parse_amounts(struct vgpu_device_amounts *amounts, const char *value)
{
    amounts->common = (struct vgpu_amount){.bytes = VGPU_UNLIMITED};
    if (!parse_list(amounts, value, ",", parse_common_amount))
        return false;
    for (size_t i = 0; i < VGPU_HOST_DEVICE_MAX; i++)
        amounts->each[i] = amounts->common;
    return parse_list(amounts, value, ",", parse_device_amount);
}

static bool parse_memory(void *field, const char *value, const char *base)
{
    (void)base;
    return parse_amounts(field, value);
}

/* Here `none` is zero, and there is no word for all there is. */
static bool parse_reserved(void *field, const char *value, const char *base)
{
    (void)base;
    return !strcasestr(value, "unlimited") && parse_amounts(field, value);
}

static bool parse_pinned(void *field, const char *value, const char *base)
{
    (void)base;
    return parse_limit(value, field);
}

/* Here `none` is no cache, and there is no word for one with no limit. */
static bool parse_cache(void *field, const char *value, const char *base)
{
    (void)base;
    uint64_t *size = field;
    *size = 0;
    return strcasecmp(value, "none") == 0 || vgpu_text_bytes(value, size);
}

static bool parse_sessions(void *field, const char *value, const char *base)
{
    (void)base;
    unsigned *sessions = field;
    *sessions = 0;
    return is_none(value) || vgpu_text_number(value, 1, VGPU_SEAT_MAX, sessions);
}

static bool parse_device(void *target, char *item)
{
    struct vgpu_tenant_config *settings = target;
    size_t *count = &settings->device_count;
    if (strncmp(item, "gpu-", 4) == 0 || strncmp(item, "mig-", 4) == 0)
        return *count < VGPU_HOST_DEVICE_MAX && item[4] &&
               !item[4 + strspn(item + 4, HEX_DIGITS "-")] &&
               snprintf(settings->devices[(*count)++], VGPU_UUID_TEXT_BYTES, "%s", item) <
                   VGPU_UUID_TEXT_BYTES;
    char *dash = strchr(item, '-');
    if (dash)
        *dash = '\0';
    unsigned first, last;
    if (!vgpu_text_number(item, 0, VGPU_HOST_DEVICE_MAX - 1, &first) ||
        !vgpu_text_number(dash ? dash + 1 : item, first, VGPU_HOST_DEVICE_MAX - 1, &last) ||
        *count + (last - first) >= VGPU_HOST_DEVICE_MAX)
        return false;
    for (; first <= last; first++)
        snprintf(settings->devices[(*count)++], VGPU_UUID_TEXT_BYTES, "%u", first);
    return true;
}

static bool parse_devices(void *field, const char *value, const char *base)
{
    (void)base;
    struct vgpu_tenant_config *settings = field;
    settings->device_count = 0;
    return strcasecmp(value, "all") == 0 || parse_list(settings, value, ", ", parse_device);
}

static bool parse_transport(void *target, char *item)
{
    struct vgpu_tenant_config *settings = target;
    for (uint32_t i = 1; i <= VGPU_TRANSPORT_LAST; i++) {
        if (strcmp(item, vgpu_transport_name(i)) == 0) {
            settings->transports |= 1U << i;
            return true;
        }
    }
    return false;
}

static bool parse_transports(void *field, const char *value, const char *base)
{
    (void)base;
    struct vgpu_tenant_config *settings = field;
    settings->transports = 0;
    return parse_list(settings, value, ", ", parse_transport);
}

static bool parse_weight(void *field, const char *value, const char *base)
{
    (void)base;
    return vgpu_text_number(value, 1, WEIGHT_MAX, field);
}

static bool parse_cap(void *field, const char *value, const char *base)
{
    (void)base;
    unsigned *cap = field;
    char number[ITEM_BYTES];
    int size = snprintf(number, sizeof number, "%s", value);
    if (size > 0 && size < ITEM_BYTES && number[size - 1] == '%')
        number[size - 1] = '\0';
    *cap = 100;
    return is_none(value) || vgpu_text_number(trim(number), 1, 100, cap);
}

static bool parse_overrun(void *field, const char *value, const char *base)
{
    (void)base;
    unsigned *cap_overrun = field;
    *cap_overrun = 0;
    return is_none(value) || vgpu_text_seconds(value, cap_overrun);
}

static bool parse_idle(void *field, const char *value, const char *base)
{
    (void)base;
    unsigned *idle_timeout = field;
    *idle_timeout = 0;
    return is_none(value) || strcmp(value, "0") == 0 || strcasecmp(value, "never") == 0 ||
           vgpu_text_duration(value, IDLE_SECONDS_MAX, idle_timeout);
}

static bool parse_grace(void *field, const char *value, const char *base)
{
    (void)base;
    unsigned *grace = field;
    *grace = 0;
    return strcasecmp(value, "none") == 0 || strcmp(value, "0") == 0 ||
           vgpu_text_seconds(value, grace);
}

static const struct vgpu_setting_type
    MEMORY = {parse_memory,
              "use none, or a size with a unit, such as 8GiB or 1.5GB, or a percentage"},
    RESERVED = {parse_reserved,
                "use none, or a size with a unit, such as 8GiB or 0:8GiB, or a percentage"},
    PARKED_MEMORY = {vgpu_setting_parse_amount,
                     "use none, a size such as 64GiB, or a part of the swap such as 25%"},
    PINNED_MEMORY = {parse_pinned, "use none, or a size with a unit, such as 8GiB or 1.5GB"},
    HOST_MEMORY = {vgpu_setting_parse_amount,
                   "use none, a size such as 64GiB, or a part of the RAM such as 25%"},
    UPLOAD_CACHE = {parse_cache, "use none for no cache, or a size with a unit, such as 50GiB"},
    SESSIONS = {parse_sessions, "use none, or a whole number from 1 to 4096"},
    DEVICES = {parse_devices,
               "use all, or numbers and UUIDs from `vgpu-host probe`, such as 0,2-3"},
    TRANSPORTS = {parse_transports, "use some of shm, tls and ucx"},
    WEIGHT = {parse_weight, "use a whole number from 1 to 1000"},
    CAP = {parse_cap, "use none, or a whole percentage from 1 to 100, such as 25%"},
    CAP_OVERRUN = {parse_overrun, "use none, or a time from 1 s to a day, such as 90s or 10 min"},
    IDLE_TIMEOUT = {parse_idle, "use none, or a time from 1 s to 365 days, such as 30 min or 8h"},
    GRACE = {parse_grace, "use none, or a time from 1 s to a day, such as 90s or 10 min"},
    ENABLED = {vgpu_setting_parse_switch, "use yes or no"};

/* A row without this gives its parser the whole config, since it sets several fields. */
#define FIELD(kind, name) .type = &(kind), .offset = offsetof(struct vgpu_tenant_config, name)

const struct vgpu_setting vgpu_tenant_settings[] = {
    {"memory", "memory", "SIZE", "none", "Memory on each device; 50%,1:4GiB sets device 1 apart",
     FIELD(MEMORY, memory)},
    {"reserved", "reserved", "SIZE", "none",
     "Memory on each of its devices that no other tenant gets", FIELD(RESERVED, reservation)},
    {"parked_memory", "parked-memory", "SIZE", "none", "The most of the host's swap that it fills",
     FIELD(PARKED_MEMORY, parked_memory)},
    {"pinned_memory", "pinned-memory", "SIZE", "none", "Pinned memory on the host",
     FIELD(PINNED_MEMORY, limits[VGPU_HOST_MEMORY])},
    {"host_memory", "host-memory", "SIZE", "75%", "The host's RAM, pinned memory included",
     FIELD(HOST_MEMORY, host_memory)},
    {"upload_cache", "upload-cache", "SIZE", "none",
     "Disk on the host for its large uploads; none keeps none", FIELD(UPLOAD_CACHE, upload_cache)},
    {"sessions", "sessions", "N", "none", "Programs at once", FIELD(SESSIONS, sessions)},
    {"devices", "devices", "LIST", "all", "The devices that it sees, by number or UUID",
     .type = &DEVICES},
    {"transports", "transports", "LIST", "shm,tls",
     "Its transports: shm, tls, and ucx, which is not encrypted", .type = &TRANSPORTS},
    {"weight", "weight", "N", "1", "Its share of a device that several want",
     FIELD(WEIGHT, weight)},
    {"cap", "cap", "PERCENT", "none", "The most of a device's time that it gets", FIELD(CAP, cap)},
    {"cap_overrun", "cap-overrun", "TIME", "5min",
     "End a session whose kernels run this far past the cap", FIELD(CAP_OVERRUN, cap_overrun)},
    {"idle_timeout", "idle-timeout", "TIME", "none",
     "End a session that makes no call for this long", FIELD(IDLE_TIMEOUT, idle_timeout)},
    {"grace", "grace", "TIME", "60s", "Keep a session whose connection broke for this long",
     FIELD(GRACE, grace)},
    {"enabled", "enabled", "yes|no", "yes", "Whether it may have sessions at all",
     FIELD(ENABLED, is_enabled)},
    {"revoked_through", NULL, "TIME", "none",
     "Refuse certificates whose validity started up to this time",
     FIELD(vgpu_revoked_through, revoked)},
    {"revoked_serial", NULL, "LIST", "none",
     "Refuse the certificates with these serial numbers; may be repeated",
     FIELD(vgpu_revoked_serial, revoked)},
    {"revoked_user", NULL, "NAME [TIME]", "none",
     "Refuse that person's certificates, or those up to that time; may be repeated",
     FIELD(vgpu_revoked_user, revoked)},
    {0},
};

/* The name may come from a certificate that another CA issued, and it becomes part of a path. */
static bool is_name(const char *name)
{
    size_t size = strspn(name, LETTERS_AND_DIGITS "._-@");
    return !name[size] && size < VGPU_SUBJECT_BYTES && strspn(name, LETTERS_AND_DIGITS) > 0;
}

vgpu_status vgpu_tenant_config_path(char path[PATH_MAX], const char *folder, const char *name,
                                    struct vgpu_error *error)
{
    if (!is_name(name))
        return vgpu_fail(error, VGPU_NOT_FOUND,
                         "\"%.100s\" cannot be a tenant's name; use up to 64 of A-Z a-z 0-9 . _ - "
                         "@, starting with a letter or digit",
                         name);
    char file[sizeof VGPU_FOLDER_TENANTS "/" VGPU_TENANT_CONFIG_SUFFIX + VGPU_SUBJECT_BYTES];
    snprintf(file, sizeof file, VGPU_FOLDER_TENANTS "/%s" VGPU_TENANT_CONFIG_SUFFIX, name);
    return vgpu_path_join(path, folder, file, error);
}

/* As strcmp orders the names alone, which their suffix would upset. */
static int by_name(const struct dirent **left, const struct dirent **right)
{
    const char *a = (*left)->d_name, *b = (*right)->d_name;
    const char *a_end = strrchr(a, '.'), *b_end = strrchr(b, '.');
    size_t a_size = a_end ? (size_t)(a_end - a) : 0, b_size = b_end ? (size_t)(b_end - b) : 0;
    int order = memcmp(a, b, a_size < b_size ? a_size : b_size);
    return order ? order : (a_size > b_size) - (a_size < b_size);
}

vgpu_status vgpu_tenant_configs_list(const char *folder,
                                     void (*visit)(void *user, const char *name), void *user,
                                     struct vgpu_error *error)
{
    char path[PATH_MAX];
    VGPU_TRY(vgpu_path_join(path, folder, VGPU_FOLDER_TENANTS, error));
    struct dirent **entries = NULL;
    int count = scandir(path, &entries, NULL, by_name);
    if (count < 0 && errno != ENOENT)
        return vgpu_fail(error, VGPU_SYSTEM, "cannot list %s: %s", path,
                         vgpu_cause_of(errno, "run this as the folder's owner").text);
    for (int i = 0; i < count; i++) {
        char *name = entries[i]->d_name, *suffix = strrchr(name, '.');
        if (suffix && strcmp(suffix, VGPU_TENANT_CONFIG_SUFFIX) == 0) {
            *suffix = '\0';
            if (is_name(name))
                visit(user, name);
        }
        free(entries[i]);
    }
    free(entries);
    return VGPU_OK;
}

void vgpu_tenant_config_init(struct vgpu_tenant_config *settings)
{
    *settings = (struct vgpu_tenant_config){0};
    struct vgpu_setting_loader loader = {.table = vgpu_tenant_settings, .target = settings};
    (void)!vgpu_setting_load_defaults(&loader, NULL); /* none has a path, so none can fail */
}

void vgpu_tenant_config_fini(struct vgpu_tenant_config *settings)
{
    vgpu_revoked_fini(&settings->revoked);
    free(settings->text);
    settings->text = NULL;
}

vgpu_status vgpu_tenant_config_read(struct vgpu_tenant_config *settings, const char *path,
                                    struct vgpu_error *error)
{
    vgpu_tenant_config_init(settings);
    struct vgpu_file file;
    VGPU_TRY(vgpu_file_read_text(path, &file, error));
    settings->text = file.bytes;
    VGPU_TRY(vgpu_tenant_config_check_filled(path, settings->text, error));
    return vgpu_tenant_config_parse(settings, path, settings->text, error);
}

vgpu_status vgpu_tenant_config_check_filled(const char *path, const char *text,
                                            struct vgpu_error *error)
{
    for (; *text; text++) {
        if (*text > ' ' && *text <= '~')
            return VGPU_OK;
    }
    return vgpu_fail(error, VGPU_INVALID,
                     "%s is empty; restore it, or write [tenant] in it to lift all limits", path);
}

vgpu_status vgpu_tenant_config_parse(struct vgpu_tenant_config *settings, const char *path,
                                     const char *text, struct vgpu_error *error)
{
    struct vgpu_setting_loader loader = {.table = vgpu_tenant_settings, .target = settings};
    return vgpu_setting_load_text(&loader, path, text, "tenant", error);
}
