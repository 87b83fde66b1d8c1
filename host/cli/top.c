/* Rates are differences between two answers. The screen is only ever cleared and written, so there
 * is no terminal state to restore after an interrupt. */
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "codec/base/clock.h"
#include "codec/base/text.h"
#include "host/cli/ask.h"
#include "host/cli/command.h"
#include "host/cli/table.h"

enum {
    FIRST_MILLISECONDS = 300
};

/* The object in `array` that has the same `key` as `like`, or null. */
static const json_t *counterpart(const json_t *array, const json_t *like, const char *key)
{
    for (size_t i = 0; i < json_array_size(array); i++) {
        if (json_equal(json_object_get(json_array_get(array, i), key), json_object_get(like, key)))
            return json_array_get(array, i);
    }
    return NULL;
}

static json_t *rate(const json_t *now, const json_t *before, const char *key, double seconds)
{
    double growth = json_number_value(json_object_get(now, key)) -
                    json_number_value(json_object_get(before, key));
    return json_real(growth > 0 ? growth / seconds : 0);
}

static void add_rates(json_t *now, const json_t *before, double seconds)
{
    size_t i, j;
    json_t *row, *device;
    json_array_foreach (json_object_get(now, "sessions"), i, row) {
        const json_t *old = counterpart(json_object_get(before, "sessions"), row, "id");
        json_object_set_new(row, "calls_per_second", rate(row, old, "calls", seconds));
        json_object_set_new(row, "launches_per_second", rate(row, old, "launches", seconds));
    }
    json_array_foreach (json_object_get(now, "tenants"), i, row) {
        const json_t *tenant = counterpart(json_object_get(before, "tenants"), row, "name");
        json_array_foreach (json_object_get(row, "devices"), j, device) {
            const json_t *old = counterpart(json_object_get(tenant, "devices"), device, "device");
            json_object_set_new(device, "device_share",
                                rate(device, old, "device_seconds", seconds));
        }
    }
}

static double real_of(const json_t *object, const char *key)
{
    return json_number_value(json_object_get(object, key));
}

static void add_claim(struct table *table, const json_t *tenant, const json_t *device)
{
    table_add(table, "%s", text_of(tenant, "name"));
    table_add(table, "%lld", number_of(device, "device"));
    table_add(
        table, "%s",
        usage_text(json_object_get(device, "used_bytes"), json_object_get(device, "limit_bytes"))
            .text);
    table_add(table, "%.0f%%", 100 * real_of(device, "device_share"));
    table_add(table, "%lld", number_of(tenant, "weight"));
    if (number_of(tenant, "cap_percent"))
        table_add(table, "%lld%%", number_of(tenant, "cap_percent"));
    else
        table_add(table, "-");
    table_add(table, "%lld", number_of(tenant, "sessions"));
    table_add(table, "%s",
              usage_text(json_object_get(tenant, "pinned_bytes"),
                         json_object_get(tenant, "pinned_limit_bytes"))
                  .text);
}

/* Returns how many lines it printed. */
static size_t print_tenants(const json_t *tenants, size_t most, size_t columns)
{
    struct table table =
        table_create("TENANT >DEVICE >MEMORY >TIME >WEIGHT >CAP >SESSIONS >PINNED");
    size_t i, j, lines = 1;
    const json_t *tenant, *device;
    json_array_foreach (tenants, i, tenant) {
        const json_t *devices = json_object_get(tenant, "devices");
        size_t before = lines;
        json_array_foreach (devices, j, device) {
            bool is_last_chance = j + 1 == json_array_size(devices) && lines == before;
            if (number_of(device, "used_bytes") || real_of(device, "device_share") > 0 ||
                (is_last_chance && number_of(tenant, "sessions"))) {
                add_claim(&table, tenant, device);
                lines++;
            }
        }
    }
    table_print(&table, most, columns);
    return most && most < lines ? most : lines;
}

static int by_activity(const void *left, const void *right)
{
    const json_t *a = *(const json_t *const *)left, *b = *(const json_t *const *)right;
    double difference = real_of(b, "launches_per_second") - real_of(a, "launches_per_second");
    if (difference == 0)
        difference = real_of(b, "memory_bytes") - real_of(a, "memory_bytes");
    if (difference == 0)
        difference = real_of(a, "id") - real_of(b, "id");
    return (difference > 0) - (difference < 0);
}

static void print_sessions(const json_t *sessions, size_t most, size_t columns)
{
    size_t count = json_array_size(sessions);
    const json_t **sorted = calloc(count + 1, sizeof *sorted);
    if (!sorted)
        return;
    for (size_t i = 0; i < count; i++)
        sorted[i] = json_array_get(sessions, i);
    qsort(sorted, count, sizeof *sorted, by_activity);
    struct table table =
        table_create(">ID TENANT STATE >MEMORY >LAUNCHES/S >CALLS/S >AGE >IDLE >WAKING PROGRAM");
    for (const json_t **session = sorted; *session; session++) {
        table_add_number(&table, json_object_get(*session, "id"));
        table_add(&table, "%s", text_of(*session, "tenant"));
        table_add(&table, "%s", state_text(*session).text);
        table_add(&table, "%s", size_text(json_object_get(*session, "memory_bytes")).text);
        table_add(&table, "%.0f", real_of(*session, "launches_per_second"));
        table_add(&table, "%.0f", real_of(*session, "calls_per_second"));
        table_add(&table, "%s", duration_text(json_object_get(*session, "age_seconds")).text);
        table_add(&table, "%s", duration_text(json_object_get(*session, "idle_seconds")).text);
        table_add(&table, "%s", seconds_text(json_object_get(*session, "wake_seconds")).text);
        table_add(&table, "%s", text_of(*session, "program"));
    }
    table_print(&table, most, columns);
    free(sorted);
}

static void draw(const json_t *all, bool redraws)
{
    struct winsize screen = {0};
    if (redraws) {
        ioctl(STDOUT_FILENO, TIOCGWINSZ, &screen);
        fputs("\033[H\033[J", stdout);
    }
    const json_t *status = json_object_get(all, "status");
    printf("%s on %s for %s, with %lld of %lld sessions",
           json_is_true(json_object_get(status, "draining")) ? "Draining" : "Serving",
           text_of(status, "listen"), duration_text(json_object_get(status, "uptime_seconds")).text,
           number_of(status, "sessions"), number_of(status, "max_sessions"));
    if (number_of(status, "waiting"))
        printf(" and %lld waiting", number_of(status, "waiting"));
    if (number_of(status, "swap_bytes"))
        printf("; %lld parked, in %s", number_of(status, "parked"),
               usage_text(json_object_get(status, "parked_bytes"),
                          json_object_get(status, "swap_bytes"))
                   .text);
    puts("\n");
    size_t room = screen.ws_row > 8 ? screen.ws_row - 4U : 0;
    size_t used = print_tenants(json_object_get(all, "tenants"), room / 2, screen.ws_col);
    putchar('\n');
    print_sessions(json_object_get(all, "sessions"), room ? room - used : 0, screen.ws_col);
}

static vgpu_status run(const struct vgpu_arguments *arguments, struct vgpu_error *error)
{
    const char *folder = vgpu_arguments_get(arguments, "dir"),
               *text = vgpu_arguments_get(arguments, "interval");
    bool is_json = vgpu_arguments_get(arguments, "json"),
         once = vgpu_arguments_get(arguments, "once");
    unsigned interval = 1;
    if (text && !vgpu_text_seconds(text, &interval))
        return vgpu_fail(error, VGPU_INVALID,
                         "--interval cannot be \"%.40s\"; use a time from 1 s to 24 h", text);
    once |= !text && (is_json || !isatty(STDOUT_FILENO));
    json_t *before = NULL, *now = NULL;
    int pause = text ? (int)interval * 1000 : FIRST_MILLISECONDS;
    vgpu_status status = ask_host(folder, "top", &before, error);
    for (int64_t asked = vgpu_now(); status == VGPU_OK; pause = (int)interval * 1000) {
        poll(NULL, 0, pause);
        status = ask_host(folder, "top", &now, error);
        if (status != VGPU_OK)
            break;
        add_rates(now, before, (double)(vgpu_now() - asked) / VGPU_SECOND);
        asked = vgpu_now();
        if (is_json)
            print_json(now);
        else
            draw(now, !once && isatty(STDOUT_FILENO));
        json_decref(before);
        before = now;
        if (once || fflush(stdout) != 0)
            break;
    }
    json_decref(before);
    return status;
}

static const struct vgpu_setting FLAGS[] = {
    FOLDER_FLAG,
    {.flag = "interval",
     .argument = "TIME",
     .help = "Between refreshes (1 s); given, they go on into a pipe too"},
    {.flag = "once", .help = "Print one view and exit, as it does into a pipe"},
    {.flag = "json", .help = "Print a JSON object for each view, for scripts"},
    {0},
};

const struct command command_top = {
    .name = "top",
    .summary = "Watch who is using the devices, until Ctrl-C",
    .example = "vgpu-host top --dir /var/lib/vgpu",
    .syntax.flags = FLAGS,
    .run = run,
};
