/* The readers of what people type, on which the settings of both sides rest. */
#include <jansson.h>

#include "codec/base/address.h"
#include "codec/base/config_file.h"
#include "codec/base/text.h"
#include "tests/unit/auth/fixture.h"

TestSuite(input, .init = enter_folder, .fini = leave_folder);

enum {
    SEEN_BYTES = 8192
};

static char seen[SEEN_BYTES];
static struct vgpu_error error;

static vgpu_status record(void *user, const struct vgpu_config_entry *entry,
                          struct vgpu_error *fault)
{
    (void)user;
    if (strcmp(entry->value, "bad") == 0)
        return vgpu_fail(fault, VGPU_INVALID, "not that");
    snprintf(seen + strlen(seen), SEEN_BYTES - strlen(seen), "%s=%s|", entry->key, entry->value);
    return VGPU_OK;
}

static vgpu_status read_config(const char *contents)
{
    seen[0] = '\0';
    return vgpu_config_parse("a.conf", contents, "host", record, NULL, &error);
}

Test(input, a_config_reads_the_same_however_it_was_saved)
{
    static const char *const FORMS[] = {
        "max_sessions=4\nlisten=[::1]:7447\n",
        "\xef\xbb\xbf[host]\r\nmax_sessions = 4\r\n\r\nlisten = [::1]:7447",
        "[host]\rmax_sessions = 4\rlisten = [::1]:7447\r",
        "# a\n; b\n [ HOST ] \n  Max-Sessions\t=\t4  # c\n    LISTEN = \"[::1]:7447\" ; d\n",
        "\u00a0max_sessions\u00a0=\u00a04\nlisten = [::1]:7447\u00a0\n",
        "max sessions: '4'\nlisten: [::1]:7447\n",
    };
    for (size_t i = 0; i < VGPU_COUNT(FORMS); i++) {
        cr_assert_eq(read_config(FORMS[i]), VGPU_OK, "form %zu: %s", i, error.text);
        cr_assert_str_eq(seen, "max_sessions=4|listen=[::1]:7447|", "form %zu: %s", i, seen);
    }
}

Test(input, a_config_names_its_first_bad_line)
{
    static const char *const CASES[][2] = {
        {"a = 1\r\n\r\nb = bad\r\nnonsense\r\n", "a.conf:3: not that"},
        {"a = 1\nnonsense\nb = bad\n", "a.conf:2: this line is not a setting"},
        {"[client]\na = 1\n", "a.conf:2: \"a\" stands under [client]"},
    };
    for (size_t i = 0; i < VGPU_COUNT(CASES); i++) {
        cr_assert_eq(read_config(CASES[i][0]), VGPU_INVALID);
        cr_assert(strstr(error.text, CASES[i][1]), "%s", error.text);
    }
    put_file("wide.conf",
             "\xff\xfe"
             "a\0=\0",
             6);
    cr_assert_eq(vgpu_file_read_text("wide.conf", &(struct vgpu_file){0}, &error), VGPU_INVALID);
    cr_assert(strstr(error.text, "UTF-16"), "%s", error.text);
}

Test(input, a_long_value_is_whole_or_refused)
{
    char line[SEEN_BYTES];
    snprintf(line, sizeof line, "a=%04000d", 7);
    cr_assert_eq(read_config(line), VGPU_OK);
    cr_assert_eq(strlen(seen), strlen(line) + 1);
    snprintf(line, sizeof line, "a=%05000d", 7);
    cr_assert_eq(read_config(line), VGPU_INVALID);
    cr_assert(strstr(error.text, "a.conf:1: the line is longer"), "%s", error.text);
}

Test(input, addresses)
{
    static const char *const GOOD[][3] = {
        {"gpu1", "gpu1", "7447"},
        {"gpu1:1", "gpu1", "1"},
        {"10.0.0.5:65535", "10.0.0.5", "65535"},
        {"[::1]:80", "::1", "80"},
        {"[::1]", "::1", "7447"},
        {"fe80::1%eth0", "fe80::1%eth0", "7447"},
    };
    static const char *const BAD[] = {"",        ":80",           "gpu1:",   "gpu1:65536",
                                      "gpu1:-1", "gpu1:http",     "[::1",    "[::1]80",
                                      "[]:80",   "tcp://gpu1:80", "gpu1 :80"};
    struct vgpu_endpoint endpoint;
    for (size_t i = 0; i < VGPU_COUNT(GOOD); i++) {
        cr_assert(vgpu_endpoint_parse(GOOD[i][0], &endpoint), "%s", GOOD[i][0]);
        cr_assert_str_eq(endpoint.name, GOOD[i][1]);
        cr_assert_str_eq(endpoint.port, GOOD[i][2]);
    }
    for (size_t i = 0; i < VGPU_COUNT(BAD); i++)
        cr_assert_not(vgpu_endpoint_parse(BAD[i], &endpoint), "%s", BAD[i]);
}

Test(input, times)
{
    static const struct {
        const char *text;
        unsigned seconds; /* 0 if it is refused */
    } CASES[] = {{"90", 90},          {"90s", 90},     {"2 MIN", 120}, {"24h", 86400},
                 {"25h", 0},          {"86401", 0},    {"0", 0},       {"1.5", 0},
                 {"1.5 hours", 5400}, {"-1", 0},       {"500ms", 0},   {"", 0},
                 {"4294967297", 0},   {"1h30m", 5400}, {"1m00s", 60},  {"1 h 30 min", 5400},
                 {"1h30", 0},         {"30m1h", 0},    {"1m1m", 0},    {"23h61m", 0},
                 {"1 30", 0}};
    for (size_t i = 0; i < VGPU_COUNT(CASES); i++) {
        unsigned seconds = 0;
        cr_assert_eq(vgpu_text_seconds(CASES[i].text, &seconds), CASES[i].seconds != 0);
        cr_assert_eq(seconds, CASES[i].seconds, "%s", CASES[i].text);
    }
}

Test(input, cleaned_text_is_always_fit_for_json)
{
    char clean[24];
    vgpu_text_clean(clean, sizeof clean, "\xc3\xa9\n\xc2\x9b\xff");
    cr_assert_str_eq(clean, "\xc3\xa9\\x0a\\xc2\\x9b\\xff");

    uint32_t seed = 1;
    for (int round = 0; round < 20000; round++) {
        char bytes[12] = "";
        for (size_t i = 0; i < sizeof bytes - 1; i++) {
            seed = seed * 1664525U + 1013904223U;
            bytes[i] = (char)(seed >> 24 | (seed & 0x3000 ? 0x80 : 0));
        }
        vgpu_text_clean(clean, sizeof clean, bytes);
        json_t *string = json_string(clean);
        if (!string)
            cr_assert_fail("round %d is not UTF-8", round);
        json_decref(string);
    }
}
