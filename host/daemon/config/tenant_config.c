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
#define TIME_FORMAT "%Y-%m-%dT%H:%M:%SZ"
#define HEX_DIGITS "0123456789abcdef"

enum {
    ITEM_BYTES = 128,
    WEIGHT_MAX = 1000,
    IDLE_SECONDS_MAX = 365 * 24 * 3600,
};

typedef bool item_parser(struct vgpu_tenant_config *settings, char *item);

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
static bool parse_list(struct vgpu_tenant_config *settings, const char *value,
                       const char *separators, item_parser *parse)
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
        if (*word && !parse(settings, word))
            return false;
    }
    return has_any;
}

static bool parse_limit(const char *value, uint64_t *limit)
{
    *limit = VGPU_UNLIMITED;
    return is_none(value) || vgpu_text_bytes(value, limit);
}

static bool parse_common_memory(struct vgpu_tenant_config *settings, char *item)
{
    /* A second one is more likely a decimal comma than a change of mind. */
    return strchr(item, ':') ||
           (settings->memory == VGPU_UNLIMITED && parse_limit(item, &settings->memory));
}

static bool parse_device_memory(struct vgpu_tenant_config *settings, char *item)
{
    char *colon = strchr(item, ':');
    if (!colon)
        return true;
    *colon = '\0';
    unsigned device;
    return vgpu_text_number(trim(item), 0, VGPU_HOST_DEVICE_MAX - 1, &device) &&
           parse_limit(trim(colon + 1), &settings->limits[device]);
}

static bool parse_memory(void *field, const char *value, const char *base)
{
    (void)base;
    struct vgpu_tenant_config *settings = field;
    settings->memory = VGPU_UNLIMITED;
    if (!parse_list(settings, value, ",", parse_common_memory))
        return false;
    for (size_t i = 0; i < VGPU_HOST_DEVICE_MAX; i++)
        settings->limits[i] = settings->memory;
    return parse_list(settings, value, ",", parse_device_memory);
}

/* It is written as `memory` is, but here `none` is zero. */
static bool parse_reserved(void *field, const char *value, const char *base)
{
    struct vgpu_tenant_config *settings = field, sizes = {0};
    if (strcasestr(value, "unlimited") || !parse_memory(&sizes, value, base))
        return false;
    settings->common_reserved = sizes.memory == VGPU_UNLIMITED ? 0 : sizes.memory;
    for (size_t i = 0; i < VGPU_HOST_DEVICE_MAX; i++)
        settings->reserved[i] = sizes.limits[i] == VGPU_UNLIMITED ? 0 : sizes.limits[i];
    return true;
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

static bool parse_device(struct vgpu_tenant_config *settings, char *item)
{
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

static bool parse_transport(struct vgpu_tenant_config *settings, char *item)
{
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

/* Unlike other settings, a later line never undoes a revocation. */
static bool parse_revoked_through(void *field, const char *value, const char *base)
{
    (void)base;
    struct vgpu_tenant_config *settings = field;
    if (is_none(value))
        return true;
    char upper[ITEM_BYTES] = "";
    for (size_t i = 0; value[i] && i + 1 < sizeof upper; i++)
        upper[i] = (char)toupper((unsigned char)value[i]);
    struct tm parts = {0};
    const char *end = strptime(upper, TIME_FORMAT, &parts);
    if (!end || *end)
        return false;
    if (timegm(&parts) > settings->revoked_through)
        settings->revoked_through = timegm(&parts);
    return true;
}

static bool parse_serial(struct vgpu_tenant_config *settings, char *item)
{
    if (item[strspn(item, HEX_DIGITS ":")] || !strpbrk(item, HEX_DIGITS) ||
        settings->revoked_serial_count == VGPU_REVOKED_SERIAL_MAX)
        return false;
    char serial[VGPU_SERIAL_BYTES] = "0";
    size_t size = 0;
    for (item += strspn(item, "0:"); *item; item++) {
        if (size + 1 == sizeof serial)
            return false;
        if (*item != ':')
            serial[size++] = *item;
    }
    return vgpu_tenant_config_add_serial(settings, serial);
}

static bool parse_serials(void *field, const char *value, const char *base)
{
    (void)base;
    struct vgpu_tenant_config *settings = field;
    return is_none(value) || parse_list(settings, value, ", ", parse_serial);
}

static const struct vgpu_setting_type
    MEMORY = {parse_memory, "use none, or a size with a unit, such as 8GiB or 1.5GB"},
    RESERVED = {parse_reserved, "use none, or a size with a unit, such as 8GiB or 0:8GiB"},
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
    ENABLED = {vgpu_setting_parse_switch, "use yes or no"},
    REVOKED_THROUGH = {parse_revoked_through, "use a time in UTC, such as 2030-01-31T12:00:00Z"},
    REVOKED_SERIAL = {
        parse_serials,
        "use up to 1024 serial numbers in hexadecimal, as `openssl x509 -serial` prints them"};

/* A row without this gives its parser the whole config, since it sets several fields. */
#define FIELD(kind, name) .type = &(kind), .offset = offsetof(struct vgpu_tenant_config, name)

const struct vgpu_setting vgpu_tenant_settings[] = {
    {"memory", "memory", "SIZE", "none", "Memory on each device; 8GiB,1:4GiB sets device 1 apart",
     .type = &MEMORY},
    {"reserved", "reserved", "SIZE", "none",
     "Memory on each of its devices that no other tenant gets", .type = &RESERVED},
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
     "Refuse certificates whose validity started up to this time", .type = &REVOKED_THROUGH},
    {"revoked_serial", NULL, "LIST", "none",
     "Refuse the certificates with these serial numbers; may be repeated", .type = &REVOKED_SERIAL},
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
    free(settings->revoked_serials);
    settings->revoked_serials = NULL;
    settings->revoked_serial_count = 0;
}

vgpu_status vgpu_tenant_config_read(struct vgpu_tenant_config *settings, const char *path,
                                    struct vgpu_error *error)
{
    vgpu_tenant_config_init(settings);
    struct vgpu_file file;
    VGPU_TRY(vgpu_file_read_text(path, &file, error));
    vgpu_status status = vgpu_tenant_config_check_filled(path, file.bytes, error);
    if (status == VGPU_OK)
        status = vgpu_tenant_config_parse(settings, path, file.bytes, error);
    vgpu_file_fini(&file);
    return status;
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

bool vgpu_tenant_config_format_time(time_t time, char text[VGPU_DATE_BYTES])
{
    struct tm parts;
    text[0] = '\0';
    return time && strftime(text, VGPU_DATE_BYTES, TIME_FORMAT, gmtime_r(&time, &parts));
}

bool vgpu_tenant_config_add_serial(struct vgpu_tenant_config *settings, const char *serial)
{
    void *larger = reallocarray(settings->revoked_serials, settings->revoked_serial_count + 1,
                                VGPU_SERIAL_BYTES);
    if (!larger)
        return false;
    settings->revoked_serials = larger;
    snprintf(settings->revoked_serials[settings->revoked_serial_count++], VGPU_SERIAL_BYTES, "%s",
             serial);
    return true;
}

bool vgpu_tenant_config_lists_serial(const struct vgpu_tenant_config *settings, const char *serial)
{
    for (size_t i = 0; i < settings->revoked_serial_count; i++) {
        if (strcmp(serial, settings->revoked_serials[i]) == 0)
            return true;
    }
    return false;
}

bool vgpu_tenant_config_revokes(const struct vgpu_tenant_config *settings, const char *serial,
                                time_t start)
{
    return vgpu_tenant_config_lists_serial(settings, serial) ||
           (settings->revoked_through && start <= settings->revoked_through);
}
