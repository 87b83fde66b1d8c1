#include "host/daemon/config/tenant_config.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <string.h>

#include "host/daemon/config/device_check.h"

#include "codec/base/text.h"

#define GIB (UINT64_C(1) << 30)

static struct vgpu_tenant_config parse(const char *text)
{
    struct vgpu_tenant_config settings;
    struct vgpu_error error;
    vgpu_tenant_config_init(&settings);
    cr_assert_eq(vgpu_tenant_config_parse(&settings, "a.conf", text, &error), VGPU_OK, "%s",
                 error.text);
    Vgpu__WorkerReady driver = VGPU__WORKER_READY__INIT;
    vgpu_devices_apply_sizes(&settings, &driver);
    return settings;
}

Test(settings, an_empty_one_has_no_limits)
{
    struct vgpu_tenant_config found = parse("# Declares the tenant\n[tenant]\n");
    cr_assert(found.is_enabled && found.weight == 1 && found.cap == 100);
    cr_assert(!found.sessions && !found.device_count && !found.idle_timeout);
    for (size_t i = 0; i < VGPU_RESOURCES; i++)
        cr_assert_eq(found.limits[i], VGPU_UNLIMITED);
    cr_assert_not(vgpu_revoked_has(&found.revoked, "1", "", 0));
}

Test(settings, sizes_mean_what_they_do_in_kubernetes)
{
    static const struct {
        const char *text;
        uint64_t bytes;
    } SIZES[] = {{"2G", 2000000000},
                 {"2Gi", 2 * GIB},
                 {"2 GiB", 2 * GIB},
                 {"1.5GB", 1500000000},
                 {"2gib", 2 * GIB},
                 {".5 Ti", 512 * GIB},
                 {"512m", 512000000},
                 {"0", 0},
                 {"\"2\xc2\xa0GiB\"", 2 * GIB},
                 {"1024 B", 1024},
                 {"Unlimited", VGPU_UNLIMITED}};
    for (size_t i = 0; i < VGPU_COUNT(SIZES); i++) {
        char line[64];
        snprintf(line, sizeof line, "memory = %s", SIZES[i].text);
        cr_assert_eq(parse(line).limits[5], SIZES[i].bytes, "%s", line);
    }
}

Test(settings, sizes_are_shown_as_people_write_them)
{
    static const struct {
        uint64_t bytes;
        const char *text;
    } SIZES[] = {{0, "0 B"},
                 {1023, "1023 B"},
                 {1536, "1.5 KiB"},
                 {2 * GIB - 1, "2 GiB"},
                 {2000000000, "1.9 GiB"},
                 {300 * GIB + GIB / 4, "300 GiB"},
                 {UINT64_MAX, "16 EiB"}};
    for (size_t i = 0; i < VGPU_COUNT(SIZES); i++) {
        char text[VGPU_SIZE_TEXT_BYTES];
        vgpu_text_size(SIZES[i].bytes, text);
        cr_assert_str_eq(text, SIZES[i].text);
    }
}

Test(settings, host_memory_is_a_size_or_a_part_of_the_ram)
{
    cr_assert_eq(vgpu_amount_of(parse("weight = 1").host_memory, 1000), 750);
    cr_assert_eq(vgpu_amount_of(parse("host_memory = 12 %").host_memory, 1000), 120);
    cr_assert_eq(vgpu_amount_of(parse("host_memory = 2GiB").host_memory, 1000), 2 * GIB);
    cr_assert_eq(vgpu_amount_of(parse("host_memory = None").host_memory, 1000), VGPU_UNLIMITED);
    static const char *const BAD[] = {"0", "0%", "101%", "%", "50", "1.5%", "5%%", ""};
    for (size_t i = 0; i < VGPU_COUNT(BAD); i++)
        cr_assert_not(vgpu_text_amount(BAD[i], &(struct vgpu_amount){0}), "%s", BAD[i]);
}

Test(settings, is_read_as_an_editor_saved_it)
{
    struct vgpu_tenant_config found =
        parse("\xef\xbb\xbf; Research\r\n [ Tenant ] \r\n\tMEMORY\t=  1 : 4Gi , 8 GiB  # each\r\n"
              "Pinned-Memory=1GiB\r\nDevices = 3 0-1, GPU-AB12\r\nCap = 25 %\r\nidle timeout = 1.5 "
              "Hours\r\n"
              "Transports = TLS\r\nrevoked_serial = 00:AB:0C, 1f\r\nrevoked_serial = 2\r\n"
              "revoked_through = 2030-01-01T00:00:00Z\r\nrevoked_through = 2020-01-01t00:00:00z");
    cr_assert(found.limits[0] == 8 * GIB && found.limits[1] == 4 * GIB &&
              found.limits[VGPU_HOST_MEMORY] == GIB);
    cr_assert(found.cap == 25 && found.idle_timeout == 5400 && found.transports == 4);
    cr_assert_eq(found.device_count, 4);
    cr_assert_str_eq(found.devices[2], "1");
    cr_assert_str_eq(found.devices[3], "gpu-ab12");
    const time_t last = 1893456000;
    cr_assert(vgpu_revoked_has(&found.revoked, "3", "", last) &&
              !vgpu_revoked_has(&found.revoked, "3", "", last + 1));
    cr_assert(vgpu_revoked_has(&found.revoked, "ab0c", "", last + 1) &&
              vgpu_revoked_has(&found.revoked, "2", "", last + 1));
    vgpu_tenant_config_fini(&found);
}

Test(settings, a_bad_line_is_named_with_its_value_and_a_remedy)
{
    static const char *const LINES[][2] = {
        {"memory", "2048"},        {"memory", "1,5GB"},   {"memory", "1GB,5GB"},
        {"memory", "-1G"},         {"memory", "2 Gigs"},  {"memory", "64:1G"},
        {"memory", "99999P"},      {"memory", ""},        {"sessions", "0"},
        {"sessions", "4097"},      {"weight", "0"},       {"weight", "1.5"},
        {"cap", "0.25"},           {"cap", "101%"},       {"devices", "3-1"},
        {"devices", "first"},      {"devices", "0-63,0"}, {"transports", "udp"},
        {"idle_timeout", "soon"},  {"enabled", "maybe"},  {"revoked_through", "today"},
        {"revoked_serial", "xyz"}, {"memroy", "1G"},
    };
    for (size_t i = 0; i < VGPU_COUNT(LINES); i++) {
        char text[128];
        snprintf(text, sizeof text, "[tenant]\n%s = %s\n", LINES[i][0], LINES[i][1]);
        struct vgpu_tenant_config settings = parse("");
        struct vgpu_error error;
        cr_assert_eq(vgpu_tenant_config_parse(&settings, "a.conf", text, &error), VGPU_INVALID,
                     "%s", text);
        cr_assert(strstr(error.text, "a.conf:2: ") && strstr(error.text, LINES[i][0]) &&
                      strstr(error.text, LINES[i][1]) && strstr(error.text, "; use "),
                  "%s", error.text);
        vgpu_tenant_config_fini(&settings);
    }
}
