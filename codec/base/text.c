#include "codec/base/text.h"

#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "codec/base/status.h"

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

bool vgpu_text_seconds(const char *text, unsigned *seconds)
{
    static const struct {
        const char *name;
        unsigned seconds;
    } UNITS[] = {{"", 1},   {"s", 1},    {"sec", 1},      {"seconds", 1},
                 {"m", 60}, {"min", 60}, {"minutes", 60}, {"h", 3600}};
    unsigned count;
    const char *unit = read_digits(text, DAY_SECONDS, &count);
    if (!unit || count == 0)
        return false;
    unit += strspn(unit, " ");
    for (size_t i = 0; i < VGPU_COUNT(UNITS); i++) {
        if (strcasecmp(unit, UNITS[i].name) == 0 && count <= DAY_SECONDS / UNITS[i].seconds) {
            *seconds = count * UNITS[i].seconds;
            return true;
        }
    }
    return false;
}

bool vgpu_text_bytes(const char *text, uint64_t *bytes)
{
    static const struct {
        const char *name;
        uint64_t size;
    } UNITS[] = {{"B", 1},         {"KiB", 1 << 10},           {"MiB", 1 << 20},
                 {"GiB", 1 << 30}, {"TiB", UINT64_C(1) << 40}, {"kB", 1000},
                 {"MB", 1000000},  {"GB", 1000000000},         {"TB", UINT64_C(1000000000000)}};
    size_t digits = strspn(text, "0123456789");
    if (!digits || digits > 18)
        return false;
    uint64_t count = strtoull(text, NULL, 10);
    const char *unit = text + digits + strspn(text + digits, " ");
    for (size_t i = 0; i < sizeof UNITS / sizeof *UNITS; i++) {
        if (strcasecmp(unit, UNITS[i].name) == 0 || (!count && !*unit))
            return !__builtin_mul_overflow(count, UNITS[i].size, bytes);
    }
    return false;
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
