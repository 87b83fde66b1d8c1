#include "host/daemon/config/revoked.h"

#include <ctype.h>
#include <event2/http.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#define TIME_FORMAT "%Y-%m-%dT%H:%M:%SZ"
#define HEX_DIGITS "0123456789abcdefABCDEF"
#define FOR_EVER ((time_t)253402300799) /* the last second that X.509 can name */

static bool is_none(const char *value)
{
    return strcasecmp(value, "none") == 0 || strcasecmp(value, "unlimited") == 0;
}

static bool has_serial(const struct vgpu_revoked *revoked, const char *serial)
{
    for (size_t i = 0; i < revoked->serial_count; i++) {
        if (strcmp(serial, revoked->serials[i]) == 0)
            return true;
    }
    return false;
}

static bool add_serial(struct vgpu_revoked *revoked, const char *serial)
{
    if (has_serial(revoked, serial))
        return true;
    void *larger =
        revoked->serial_count < VGPU_REVOKED_MAX
            ? reallocarray(revoked->serials, revoked->serial_count + 1, VGPU_SERIAL_BYTES)
            : NULL;
    if (!larger)
        return false;
    revoked->serials = larger;
    snprintf(revoked->serials[revoked->serial_count++], VGPU_SERIAL_BYTES, "%s", serial);
    return true;
}

static struct vgpu_revoked_user *find_user(const struct vgpu_revoked *revoked, const char *name)
{
    for (size_t i = 0; i < revoked->user_count; i++) {
        if (strcmp(name, revoked->users[i].name) == 0)
            return &revoked->users[i];
    }
    return NULL;
}

static bool add_user(struct vgpu_revoked *revoked, const char *name, time_t through)
{
    struct vgpu_revoked_user *user = find_user(revoked, name);
    if (!user) {
        user = revoked->user_count < VGPU_REVOKED_MAX
                   ? reallocarray(revoked->users, revoked->user_count + 1, sizeof *user)
                   : NULL;
        if (!user)
            return false;
        revoked->users = user;
        user += revoked->user_count++;
        snprintf(user->name, sizeof user->name, "%s", name);
        user->through = through;
    }
    user->through = VGPU_MAX(user->through, through);
    return true;
}

static bool parse_time(const char *value, time_t *time)
{
    char upper[2 * VGPU_DATE_BYTES] = "";
    for (size_t i = 0; value[i] && i + 1 < sizeof upper; i++)
        upper[i] = (char)toupper((unsigned char)value[i]);
    struct tm parts = {0};
    const char *end = strptime(upper, TIME_FORMAT, &parts);
    *time = timegm(&parts);
    return end && !*end;
}

static bool parse_through(void *field, const char *value, const char *base)
{
    (void)base;
    struct vgpu_revoked *revoked = field;
    time_t time = 0;
    if (!is_none(value) && !parse_time(value, &time))
        return false;
    revoked->through = VGPU_MAX(revoked->through, time);
    return true;
}

static bool parse_serial(struct vgpu_revoked *revoked, const char *item, size_t size)
{
    char serial[VGPU_SERIAL_BYTES] = "0";
    size_t digits = 0;
    if (strspn(item, HEX_DIGITS ":") < size || strspn(item, ":") >= size)
        return false;
    for (size_t i = strspn(item, "0:"); i < size; i++) {
        if (digits + 1 == sizeof serial)
            return false;
        if (item[i] != ':')
            serial[digits++] = (char)tolower((unsigned char)item[i]);
    }
    return add_serial(revoked, serial);
}

static bool parse_serials(void *field, const char *value, const char *base)
{
    (void)base;
    static const char SEPARATORS[] = ", \t";
    if (is_none(value))
        return true;
    value += strspn(value, SEPARATORS);
    do {
        size_t size = strcspn(value, SEPARATORS);
        if (!parse_serial(field, value, size))
            return false;
        value += size + strspn(value + size, SEPARATORS);
    } while (*value);
    return true;
}

/* A name with a space must be encoded, or a mistyped time would pass for part of it. */
static bool parse_user(void *field, const char *value, const char *base)
{
    (void)base;
    if (is_none(value))
        return true;
    char encoded[VGPU_REVOKED_VALUE_BYTES];
    size_t size = strcspn(value, " \t");
    const char *rest = value + size + strspn(value + size, " \t");
    time_t through = FOR_EVER;
    if (size >= sizeof encoded || (*rest && !parse_time(rest, &through)))
        return false;
    snprintf(encoded, sizeof encoded, "%.*s", (int)size, value);
    char *name = evhttp_uridecode(encoded, false, &size);
    bool is_good = name && size && size == strlen(name) && size < VGPU_SUBJECT_BYTES &&
                   add_user(field, name, through);
    free(name);
    return is_good;
}

const struct vgpu_setting_type
    vgpu_revoked_through = {parse_through, "use a time in UTC, such as 2030-01-31T12:00:00Z"},
    vgpu_revoked_serial = {parse_serials, "use up to 1024 serial numbers in hexadecimal, as "
                                          "`openssl x509 -serial` prints them"},
    vgpu_revoked_user = {parse_user, "use up to 1024 lines, each with a name that has %20 for any "
                                     "space, and perhaps a time such as 2030-01-31T12:00:00Z"};

void vgpu_revoked_fini(struct vgpu_revoked *revoked)
{
    free(revoked->serials);
    free(revoked->users);
    *revoked = (struct vgpu_revoked){0};
}

bool vgpu_revoked_merge(struct vgpu_revoked *into, const struct vgpu_revoked *from)
{
    bool fits = true;
    into->through = VGPU_MAX(into->through, from->through);
    for (size_t i = 0; i < from->serial_count; i++)
        fits &= add_serial(into, from->serials[i]);
    for (size_t i = 0; i < from->user_count; i++)
        fits &= add_user(into, from->users[i].name, from->users[i].through);
    return fits;
}

bool vgpu_revoked_exceeds(const struct vgpu_revoked *revoked, const struct vgpu_revoked *known)
{
    bool exceeds = revoked->through > known->through;
    for (size_t i = 0; i < revoked->serial_count; i++)
        exceeds |= !has_serial(known, revoked->serials[i]);
    for (size_t i = 0; i < revoked->user_count; i++) {
        const struct vgpu_revoked_user *user = find_user(known, revoked->users[i].name);
        exceeds |= !user || revoked->users[i].through > user->through;
    }
    return exceeds;
}

time_t vgpu_revoked_latest(const struct vgpu_revoked *revoked, const char *user)
{
    const struct vgpu_revoked_user *found = find_user(revoked, user);
    return found ? VGPU_MAX(found->through, revoked->through) : revoked->through;
}

bool vgpu_revoked_has(const struct vgpu_revoked *revoked, const char *serial, const char *user,
                      time_t start)
{
    time_t latest = vgpu_revoked_latest(revoked, user);
    return has_serial(revoked, serial) || (latest && start <= latest);
}

bool vgpu_revoked_format_time(time_t time, char text[VGPU_DATE_BYTES])
{
    struct tm parts;
    text[0] = '\0';
    return time && strftime(text, VGPU_DATE_BYTES, TIME_FORMAT, gmtime_r(&time, &parts));
}

/* All that a config file gives a meaning to is escaped, as in a URL. */
void vgpu_revoked_format_user(const char *name, time_t through, char text[VGPU_REVOKED_VALUE_BYTES])
{
    char *encoded = evhttp_uriencode(name, -1, false), date[VGPU_DATE_BYTES];
    vgpu_revoked_format_time(through, date);
    text[0] = '\0'; /* which no file can have */
    if (encoded)
        snprintf(text, VGPU_REVOKED_VALUE_BYTES, "%s %s", encoded, date);
    free(encoded);
}

void vgpu_revoked_list(const struct vgpu_revoked *revoked,
                       void (*write)(void *argument, const char *key, const char *value),
                       void *argument)
{
    char value[VGPU_REVOKED_VALUE_BYTES];
    if (vgpu_revoked_format_time(revoked->through, value))
        write(argument, "revoked_through", value);
    for (size_t i = 0; i < revoked->serial_count; i++)
        write(argument, "revoked_serial", revoked->serials[i]);
    for (size_t i = 0; i < revoked->user_count; i++) {
        vgpu_revoked_format_user(revoked->users[i].name, revoked->users[i].through, value);
        write(argument, "revoked_user", value);
    }
}
