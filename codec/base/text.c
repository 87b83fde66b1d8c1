#include "codec/base/text.h"

#include <limits.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "codec/base/status.h"

#define DIGITS "0123456789"

enum {
    DAY_SECONDS = 24 * 3600
};

/* Returns the end of the digits, or null if there are none or their value is above `most`. */
static const char *read_digits(const char *text, unsigned most, unsigned *number)
{
    uint64_t value = 0;
    const char *at = text;
    for (; *at >= '0' && *at <= '9'; at++) {
        value = value * 10 + (uint64_t)(*at - '0');
        if (value > most)
            return NULL;
    }
    *number = (unsigned)value;
    return at == text ? NULL : at;
}

bool vgpu_text_number(const char *text, unsigned least, unsigned most, unsigned *number)
{
    unsigned value;
    const char *end = read_digits(text, most, &value);
    if (!end || *end || value < least)
        return false;
    *number = value;
    return true;
}

/* A decimal number, in thousandths. Returns what follows it and any spaces, or null. */
static const char *read_amount(const char *text, unsigned __int128 *thousandths)
{
    size_t whole = strspn(text, DIGITS);
    size_t fraction = text[whole] == '.' ? strspn(text + whole + 1, DIGITS) : 0;
    if (whole + fraction == 0 || whole > 18)
        return NULL;
    *thousandths = whole ? strtoull(text, NULL, 10) : 0;
    for (size_t i = 0; i < 3; i++)
        *thousandths = *thousandths * 10 + (i < fraction ? (unsigned)text[whole + 1 + i] - '0' : 0);
    text += whole + (fraction ? fraction + 1 : 0);
    for (;;) {
        if (*text == ' ' || *text == '\t')
            text++;
        else if (strncmp(text, "\xc2\xa0", 2) == 0)
            text += 2;
        else
            return text;
    }
}

/* The seconds in the unit that `*text` starts with, which it passes; zero if it is none. */
static unsigned read_time_unit(const char **text)
{
    static const struct {
        const char *names[5];
        unsigned seconds;
    } UNITS[] = {{{"s", "sec", "secs", "second", "seconds"}, 1},
                 {{"m", "min", "mins", "minute", "minutes"}, 60},
                 {{"h", "hr", "hrs", "hour", "hours"}, 3600},
                 {{"d", "day", "days"}, DAY_SECONDS}};
    size_t size = strcspn(*text, DIGITS " ");
    for (size_t i = 0; i < VGPU_COUNT(UNITS); i++) {
        for (size_t j = 0; j < VGPU_COUNT(UNITS[i].names) && UNITS[i].names[j]; j++) {
            if (strncasecmp(*text, UNITS[i].names[j], size) == 0 && !UNITS[i].names[j][size]) {
                *text += size + strspn(*text + size, " ");
                return UNITS[i].seconds;
            }
        }
    }
    return 0;
}

bool vgpu_text_duration(const char *text, unsigned most, unsigned *seconds)
{
    unsigned __int128 thousandths = 0, amount;
    for (unsigned larger = UINT_MAX; *text;) {
        if (!(text = read_amount(text, &amount)))
            return false;
        unsigned unit = !*text && larger == UINT_MAX ? 1 : read_time_unit(&text);
        if (!unit || unit >= larger)
            return false;
        thousandths += amount * unit;
        larger = unit;
    }
    if (!thousandths || thousandths % 1000 || thousandths / 1000 > most)
        return false;
    *seconds = (unsigned)(thousandths / 1000);
    return true;
}

bool vgpu_text_seconds(const char *text, unsigned *seconds)
{
    return vgpu_text_duration(text, DAY_SECONDS, seconds);
}

bool vgpu_text_bytes(const char *text, uint64_t *bytes)
{
    static const char PREFIXES[] = "kmgtp";
    unsigned __int128 amount;
    const char *unit = read_amount(text, &amount);
    if (!unit || (amount && !*unit))
        return false;
    const char *prefix = *unit ? strchr(PREFIXES, *unit | ('a' - 'A')) : NULL;
    unit += prefix != NULL;
    bool is_binary = prefix && (*unit == 'i' || *unit == 'I');
    unit += is_binary;
    for (const char *power = PREFIXES; prefix && power <= prefix; power++)
        amount *= is_binary ? 1024 : 1000;
    if ((*unit && strcasecmp(unit, "b") != 0) || amount / 1000 >= UINT64_MAX)
        return false;
    *bytes = (uint64_t)(amount / 1000);
    return true;
}

bool vgpu_text_amount(const char *text, struct vgpu_amount *amount)
{
    *amount = (struct vgpu_amount){.bytes = UINT64_MAX};
    if (strcasecmp(text, "none") == 0 || strcasecmp(text, "unlimited") == 0)
        return true;
    size_t digits = strspn(text, "0123456789");
    if (strcmp(text + digits + strspn(text + digits, " "), "%") != 0)
        return vgpu_text_bytes(text, &amount->bytes) && amount->bytes;
    char number[8];
    snprintf(number, sizeof number, "%.*s", (int)digits, text);
    return vgpu_text_number(number, 1, 100, &amount->percent);
}

void vgpu_text_size(uint64_t bytes, char text[VGPU_SIZE_TEXT_BYTES])
{
    static const char *const UNITS[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    size_t unit = 0;
    while (bytes >> (10 * unit) >= 1024)
        unit++;
    /* Not %f, whose point follows the locale. */
    unsigned tenths = (unsigned)((((unsigned __int128)bytes * 20 >> (10 * unit)) + 1) / 2);
    if (tenths % 10 && tenths < 1000)
        snprintf(text, VGPU_SIZE_TEXT_BYTES, "%u.%u %s", tenths / 10, tenths % 10, UNITS[unit]);
    else
        snprintf(text, VGPU_SIZE_TEXT_BYTES, "%u %s", (tenths + 5) / 10, UNITS[unit]);
}

bool vgpu_text_switch(const char *text, bool *is_on)
{
    static const char *const OFF_THEN_ON[] = {"0", "1", "no", "yes", "false", "true", "off", "on"};
    for (size_t i = 0; i < sizeof OFF_THEN_ON / sizeof *OFF_THEN_ON; i++) {
        if (strcasecmp(text, OFF_THEN_ON[i]) == 0) {
            *is_on = i % 2;
            return true;
        }
    }
    return false;
}

/* The length of the printable UTF-8 character at `at`, or 0. */
static size_t printable_length(const unsigned char *at)
{
    static const uint32_t LEAST[] = {[2] = 0xa0, [3] = 0x800, [4] = 0x10000};
    if (at[0] < 0x80)
        return at[0] >= ' ' && at[0] != 0x7f;
    if (at[0] < 0xc0 || at[0] > 0xf4)
        return 0;
    size_t length = 2 + (size_t)(at[0] >= 0xe0) + (size_t)(at[0] >= 0xf0);
    uint32_t point = at[0] & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((at[i] & 0xc0) != 0x80)
            return 0;
        point = point << 6 | (at[i] & 0x3fU);
    }
    bool surrogate = point >= 0xd800 && point < 0xe000;
    return point >= LEAST[length] && point <= 0x10ffff && !surrogate ? length : 0;
}

void vgpu_text_clean(char *out, size_t capacity, const char *text)
{
    size_t size = 0;
    for (const unsigned char *at = (const unsigned char *)text; *at;) {
        char escape[sizeof "\\xNN"];
        size_t length = printable_length(at);
        size_t written = length ? length : (size_t)snprintf(escape, sizeof escape, "\\x%02x", *at);
        if (size + written >= capacity)
            break;
        memcpy(out + size, length ? (const char *)at : escape, written);
        size += written;
        at += length ? length : 1;
    }
    out[size] = '\0';
}

void vgpu_text_list(char *list, size_t capacity, const char *item)
{
    size_t size = strlen(list);
    snprintf(list + size, capacity - size, "%s%s", size ? ", " : "", item);
}

/* The first of them, and its size. */
static char *find_key(const char *text, size_t *size)
{
    static const char *const STARTS[] = {"-----BEGIN", "LS0tLS1CRUdJTi", "MIGHAgEA", "MIIE",
                                         "MIIJ"};
    static const char WITHIN[] =
        "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz" DIGITS "+/=-\\ \t\r\n";
    for (const char *at = text; *(at += strcspn(at, "-LM")); at++) {
        for (size_t i = 0; i < VGPU_COUNT(STARTS); i++) {
            if (strncmp(at, STARTS[i], strlen(STARTS[i])) == 0 &&
                (*size = strspn(at, WITHIN)) >= sizeof "-----BEGIN PRIVATE KEY----")
                return (char *)at;
        }
    }
    return NULL;
}

bool vgpu_text_holds_key(const char *text)
{
    return find_key(text, &(size_t){0});
}

void vgpu_text_hide_keys(char *text)
{
    static const char HIDDEN[] = "[a key, not shown]";
    size_t size;
    for (char *key; (key = find_key(text, &size)); text = key + strlen(HIDDEN)) {
        memmove(key + strlen(HIDDEN), key + size, strlen(key + size) + 1);
        memcpy(key, HIDDEN, sizeof HIDDEN - 1);
    }
}
