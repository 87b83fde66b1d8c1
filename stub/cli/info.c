#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "auth/credentials.h"
#include "codec/base/text.h"
#include "stub/cli/driver.h"
#include "stub/cli/verbs.h"
#include "stub/client/connect.h"
#include "stub/client/target.h"
#include "stub/placement/pool.h"

static void print_row(const char *label, const char *text, const char *note)
{
    char clean[PATH_MAX];
    vgpu_text_clean(clean, sizeof clean, text);
    printf("%-18s%s", label, clean);
    vgpu_text_clean(clean, sizeof clean, note ? note : "");
    printf(note ? " (%s)\n" : "%s\n", clean);
}

static vgpu_status show_settings(struct vgpu_settings *settings, struct vgpu_error *error)
{
    struct vgpu_setting_origin origins[VGPU_SETTING_COUNT];
    VGPU_TRY(vgpu_settings_trace(settings, origins, error));
    for (size_t i = 0; i < VGPU_SETTING_COUNT; i++) {
        if (origins[i].value[0])
            print_row(origins[i].variable, origins[i].value, origins[i].source);
        else
            print_row(origins[i].variable, "not set", NULL);
    }
    putchar('\n');
    return VGPU_OK;
}

static void show_expiry(const struct vgpu_settings *settings)
{
    struct vgpu_credentials credentials;
    if (vgpu_credentials_from(&credentials, settings->credentials, settings->pem, NULL) != VGPU_OK)
        return;
    char expiry[VGPU_DATE_BYTES];
    vgpu_certificate_expiry(credentials.identity.certificate, expiry);
    vgpu_credentials_fini(&credentials);
    print_row("Valid until", expiry, NULL);
}

/* CUDA's API has no place for these facts, so they come from a session of our own. */
static vgpu_status show_session(void *argument, struct vgpu_error *error)
{
    const struct vgpu_settings *settings = argument;
    struct vgpu_connection connection;
    struct vgpu_connect_request request = {.settings = settings, .asks_last_end = true};
    VGPU_TRY(vgpu_connection_init(&connection, &request, error));
    char release[64];
    snprintf(release, sizeof release, "vgpu %s, protocol %u", vgpu_connection_release(&connection),
             connection.version);
    const char *chosen = vgpu_connection_chosen_host(&connection);
    print_row("Host", chosen ? chosen : settings->host, release);
    if (settings->target && strcmp(settings->target->address, settings->host) != 0)
        print_row("Address", settings->target->address, NULL);
    print_row("Transport", connection.transport->ops->name, NULL);
    print_row("Tenant", vgpu_connection_tenant(&connection), NULL);
    if (*vgpu_connection_last_end(&connection))
        print_row("Last session", vgpu_connection_last_end(&connection), NULL);
    vgpu_connection_fini(&connection);
    return VGPU_OK;
}

static vgpu_status show_sessions(const struct vgpu_settings *settings, struct vgpu_error *error)
{
    unsigned count;
    VGPU_TRY(vgpu_settings_count_hosts(settings, &count, error));
    for (unsigned i = 0; i < count; i++) {
        struct vgpu_settings one;
        vgpu_settings_for_host(settings, i, &one);
        struct pool_session session = {&one, &one, show_session, &one, .use = POOL_FOR_CUDA};
        VGPU_TRY(pool_open(&session, error));
    }
    show_expiry(settings);
    return VGPU_OK;
}

static bool show_device(const struct driver *driver, int ordinal)
{
    CUdevice device;
    char name[256], label[32], facts[96];
    int major, minor;
    size_t bytes;
    if (driver->cuDeviceGet(&device, ordinal) ||
        driver->cuDeviceGetName(name, sizeof name, device) ||
        driver->cuDeviceGetAttribute(&major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
                                     device) ||
        driver->cuDeviceGetAttribute(&minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
                                     device) ||
        driver->cuDeviceTotalMem(&bytes, device))
        return false;
    snprintf(label, sizeof label, "Device %d", ordinal);
    snprintf(facts, sizeof facts, "%.1f GiB, compute capability %d.%d", (double)bytes / (1 << 30),
             major, minor);
    print_row(label, name, facts);
    return true;
}

static vgpu_status show_devices(struct vgpu_error *error)
{
    struct driver driver;
    fflush(stdout);
    VGPU_TRY(driver_start(&driver, error));
    int version = 0, count = 0;
    if (driver.cuDriverGetVersion(&version) || driver.cuDeviceGetCount(&count))
        return vgpu_fail(error, VGPU_SYSTEM, "cannot count the devices; see the host's log");
    printf("%-18s%d.%d\n", "CUDA", version / 1000, version % 1000 / 10);
    for (int i = 0; i < count; i++) {
        if (!show_device(&driver, i))
            return vgpu_fail(error, VGPU_SYSTEM, "cannot query device %d; see the host's log", i);
    }
    return VGPU_OK;
}

static int run(const struct vgpu_arguments *arguments)
{
    (void)arguments;
    struct vgpu_settings settings;
    struct vgpu_error error;
    if (show_settings(&settings, &error) != VGPU_OK ||
        show_sessions(&settings, &error) != VGPU_OK || show_devices(&error) != VGPU_OK)
        return report_failure(&error);
    return EXIT_SUCCESS;
}

const struct verb verb_info = {
    .name = "info",
    .usage = "",
    .summary = "Show the settings, and the host and devices that they lead to",
    .details = "It also tells how the last program with these credentials ended.\n"
               "It exits 0 only if a CUDA program could start with these settings.\n",
    .run = run,
};
