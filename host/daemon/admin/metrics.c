#include "host/daemon/admin/metrics.h"

#include <event2/buffer.h>
#include <stdarg.h>
#include <string.h>

#include "codec/base/log.h"
#include "codec/base/text.h"
#include "host/daemon/session/parking.h"
#include "host/daemon/tenant/cache_folder.h"

enum {
    LABEL_BYTES = 256
};

struct page {
    struct evbuffer *text;
    const struct vgpu_subsystems *host;
    const char *family;
    bool has_gaps;
};

VGPU_PRINTF(2, 3) static void put(struct page *page, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    page->has_gaps |= evbuffer_add_vprintf(page->text, format, arguments) < 0;
    va_end(arguments);
}

static void begin(struct page *page, const char *family, const char *type, const char *help)
{
    page->family = family;
    put(page, "# HELP vgpu_%s %s\n# TYPE vgpu_%s %s\n", family, help, family, type);
}

/* `labels` are names and values alternately, and then null. */
static void sample(struct page *page, const char *const *labels, double value)
{
    put(page, "vgpu_%s", page->family);
    for (const char *const *label = labels; label && *label; label += 2) {
        char clean[LABEL_BYTES];
        vgpu_text_clean(clean, sizeof clean, label[1]);
        put(page, "%c%s=\"", label == labels ? '{' : ',', label[0]);
        for (const char *at = clean; *at; at++)
            put(page, *at == '"' || *at == '\\' ? "\\%c" : "%c", *at);
        put(page, label[2] ? "\"" : "\"}");
    }
    put(page, " %.15g\n", value);
}

#define LABELS(...) ((const char *const[]){__VA_ARGS__, NULL})

static void single(struct page *page, const char *family, const char *type, const char *help,
                   double value)
{
    begin(page, family, type, help);
    sample(page, NULL, value);
}

static void write_host(struct page *page)
{
    const struct vgpu_subsystems *host = page->host;
    begin(page, "host_info", "gauge", "The release and the driver; always 1.");
    sample(page, LABELS("release", VGPU_VERSION, "driver", host->machine->config->driver), 1);
    single(page, "host_uptime_seconds", "gauge", "Time since the daemon started.",
           (double)(vgpu_now() - host->started) / VGPU_SECOND);
    single(page, "host_draining", "gauge", "1 while the host takes no new session.",
           host->sessions->is_draining);
    single(page, "host_sessions", "gauge", "Sessions now.", host->sessions->session_count);
    single(page, "host_sessions_limit", "gauge", "The max_sessions setting.",
           host->machine->config->max_sessions);
    single(page, "host_handshakes", "gauge", "Connections that have no session.",
           host->connections->pending_count);
    single(page, "host_worker_failures_total", "counter", "Workers that crashed or failed.",
           (double)host->sessions->worker_failures);
    single(page, "host_resumes_total", "counter",
           "Sessions that came back after a broken connection.", (double)host->sessions->resumes);
    begin(page, "host_refusals_total", "counter", "Clients that were refused a session.");
    for (size_t i = 0; i < VGPU_REFUSAL_KINDS; i++)
        sample(page, LABELS("reason", vgpu_refusal_names[i]),
               (double)host->connections->refusals.counts[i]);
    unsigned faults = host->trust->is_stale;
    const struct vgpu_tenant *tenant;
    TAILQ_FOREACH (tenant, &host->tenants->list, place)
        faults += tenant->fault.text[0] != '\0';
    single(page, "host_bad_files", "gauge",
           "Tenant files and certificates that could not be taken up.", faults);
    single(page, "host_usage_unwritten", "gauge", "1 while usage can't be written to its file.",
           *vgpu_recorder_state(host->sessions->recorder).fault.text != '\0');
    single(page, "host_log_lines_dropped_total", "counter",
           "Lines that the daemon's standard error had no room for.", (double)vgpu_log_dropped());
    begin(page, "device_memory_bytes", "gauge", "The size of each device.");
    for (size_t i = 0; i < host->machine->driver->n_devices; i++) {
        const Vgpu__HostDevice *device = host->machine->driver->devices[i];
        char number[24];
        snprintf(number, sizeof number, "%zu", i);
        sample(page, LABELS("device", number, "uuid", device->uuid, "model", device->name),
               (double)device->memory);
    }
}

static void write_wake_times(struct page *page)
{
    const struct vgpu_parking_totals *totals = &page->host->sessions->parking;
    begin(page, "host_wake_seconds", "histogram",
          "The time from a parked session's call until it ran, with its wait for room.");
    page->family = "host_wake_seconds_bucket";
    for (size_t i = 0; i < VGPU_WAKE_BUCKETS; i++) {
        char bound[24];
        snprintf(bound, sizeof bound, "%g", vgpu_wake_bucket_seconds[i]);
        sample(page, LABELS("le", bound), (double)totals->wakes_within[i]);
    }
    sample(page, LABELS("le", "+Inf"), (double)totals->wakes);
    page->family = "host_wake_seconds_sum";
    sample(page, NULL, totals->wake_seconds);
    page->family = "host_wake_seconds_count";
    sample(page, NULL, (double)totals->wakes);
}

static void write_parking(struct page *page)
{
    const struct vgpu_subsystems *host = page->host;
    struct vgpu_parking_census census = vgpu_parking_census(host->sessions, NULL);
    single(page, "host_sessions_waiting", "gauge",
           "Programs that are queued for a session or a device.",
           host->connections->queue.count + census.waiting);
    begin(page, "device_sessions_waiting", "gauge", "Sessions that are queued for room on it.");
    for (size_t i = 0; i < host->machine->driver->n_devices; i++) {
        char number[24];
        snprintf(number, sizeof number, "%zu", i);
        sample(page, LABELS("device", number), census.waiting_for[i]);
    }
    single(page, "host_sessions_parked", "gauge", "Sessions whose device memory is in RAM.",
           census.parked);
    single(page, "host_parked_bytes", "gauge", "That memory.", (double)census.parked_bytes);
    single(page, "host_swap_bytes", "gauge", "The most that may be parked; 0 if parking is off.",
           (double)vgpu_machine_swap(host->machine));
    single(page, "host_parks_total", "counter", "Times that a session was parked.",
           (double)host->sessions->parking.parks);
    write_wake_times(page);
}

static void write_certificates(struct page *page)
{
    const struct vgpu_credentials *own = &page->host->trust->host;
    begin(page, "certificate_expiry_timestamp_seconds", "gauge",
          "When a certificate expires. A tenant's is the first of those shown lately.");
    sample(page, LABELS("role", "host", "name", "host"),
           (double)vgpu_certificate_end(own->identity.certificate));
    /* By place in the file, since an old CA and its successor may have one name. */
    for (int i = 0; i < sk_X509_num(own->authorities); i++) {
        char number[24];
        snprintf(number, sizeof number, "%d", i + 1);
        sample(page, LABELS("role", "ca", "name", number),
               (double)vgpu_certificate_end(sk_X509_value(own->authorities, i)));
    }
    const struct vgpu_tenant *tenant;
    TAILQ_FOREACH (tenant, &page->host->tenants->list, place) {
        time_t end = vgpu_expiry_first(&tenant->expiry, vgpu_now());
        if (end && tenant->settings.is_enabled)
            sample(page, LABELS("role", "tenant", "name", tenant->name), (double)end);
    }
}

enum figure {
    SESSIONS,
    SESSION_LIMIT,
    ADMISSIONS,
    REFUSALS,
    ALLOCATION_REFUSALS,
    WEIGHT,
    CAP,
    PINNED,
    PINNED_LIMIT,
    RAM,
    RAM_LIMIT,
    CACHE,
    CACHE_LIMIT,
    CACHE_HITS,
    CACHE_MISSES,
    /* From here on there is one for each device. */
    MEMORY,
    MEMORY_LIMIT,
    PARKED,
    RESERVED,
    DEVICE_TIME,
    FIGURES
};

static const struct {
    const char *family, *type, *help;
} TENANT_FAMILIES[FIGURES] = {
    [SESSIONS] = {"tenant_sessions", "gauge", "A tenant's sessions now."},
    [SESSION_LIMIT] = {"tenant_sessions_limit", "gauge", "The most that it may have."},
    [ADMISSIONS] = {"tenant_admissions_total", "counter", "Sessions that it was given."},
    [REFUSALS] = {"tenant_refusals_total", "counter", "Sessions that it was refused."},
    [ALLOCATION_REFUSALS] = {"tenant_allocation_refusals_total", "counter",
                             "Allocations that would have passed its quota."},
    [WEIGHT] = {"tenant_weight", "gauge", "Its compute weight."},
    [CAP] = {"tenant_cap_ratio", "gauge", "The most of a device's time that it gets."},
    [PINNED] = {"tenant_pinned_bytes", "gauge", "Pinned memory that it holds."},
    [PINNED_LIMIT] = {"tenant_pinned_limit_bytes", "gauge", "Its quota of pinned memory."},
    [RAM] = {"tenant_host_memory_bytes", "gauge", "RAM that its workers hold."},
    [RAM_LIMIT] = {"tenant_host_memory_limit_bytes", "gauge", "The most that they may hold."},
    [CACHE] = {"tenant_upload_cache_bytes", "gauge", "Disk that its cached uploads take."},
    [CACHE_LIMIT] = {"tenant_upload_cache_limit_bytes", "gauge", "The most that they may take."},
    [CACHE_HITS] = {"tenant_upload_cache_hit_bytes_total", "counter",
                    "Uploads that were read from its cache."},
    [CACHE_MISSES] = {"tenant_upload_cache_miss_bytes_total", "counter",
                      "Uploads that its cache lacked."},
    [MEMORY] = {"tenant_memory_bytes", "gauge", "Device memory that it holds, parked or not."},
    [PARKED] = {"tenant_parked_bytes", "gauge", "The part of that which is parked."},
    [RESERVED] = {"tenant_reserved_bytes", "gauge", "Device memory that is reserved for it."},
    [MEMORY_LIMIT] = {"tenant_memory_limit_bytes", "gauge", "Its quota of device memory."},
    [DEVICE_TIME] = {"tenant_device_seconds_total", "counter", "Its time on the device."},
};

static double cache_figure_of(const struct vgpu_tenant *tenant, enum figure figure)
{
    const struct vgpu_account *account = tenant->account;
    if (!tenant->settings.upload_cache)
        return -1;
    if (figure == CACHE)
        return (double)vgpu_cache_folder_uploads(tenant);
    if (figure == CACHE_LIMIT)
        return (double)tenant->settings.upload_cache;
    if (!account)
        return 0;
    return (double)(figure == CACHE_HITS ? account->upload_cache_hit_bytes
                                         : account->upload_cache_miss_bytes);
}

/* Negative for a limit or a cache that it does not have. */
static double figure_of(const struct vgpu_tenant *tenant, enum figure figure, unsigned resource)
{
    const struct vgpu_tenant_config *settings = &tenant->settings;
    uint64_t limit =
        figure == RAM_LIMIT ? vgpu_tenant_ram_limit(tenant) : settings->limits[resource];
    switch (figure) {
    case SESSIONS:
        return tenant->session_count;
    case SESSION_LIMIT:
        return settings->sessions ? (double)settings->sessions : -1;
    case ADMISSIONS:
        return (double)tenant->admissions;
    case REFUSALS:
        return (double)tenant->refusals;
    case ALLOCATION_REFUSALS:
        return tenant->account ? (double)tenant->account->refusals : 0;
    case WEIGHT:
        return settings->weight;
    case CAP:
        return settings->cap / 100.0;
    case PINNED:
    case MEMORY:
        return (double)vgpu_tenant_held(tenant, resource);
    case PARKED:
        return tenant->account ? (double)vgpu_account_parked(tenant->account, resource) : 0;
    case RESERVED:
        return (double)vgpu_tenant_reserved(tenant, resource);
    case RAM:
        return (double)tenant->ram;
    case CACHE:
    case CACHE_LIMIT:
    case CACHE_HITS:
    case CACHE_MISSES:
        return cache_figure_of(tenant, figure);
    case PINNED_LIMIT:
    case RAM_LIMIT:
    case MEMORY_LIMIT:
        return limit == VGPU_UNLIMITED ? -1 : (double)limit;
    default:
        return vgpu_tenant_device_seconds(tenant, resource);
    }
}

static void write_figure(struct page *page, const struct vgpu_tenant *tenant, enum figure figure)
{
    if (figure < MEMORY && figure_of(tenant, figure, VGPU_HOST_MEMORY) >= 0)
        sample(page, LABELS("tenant", tenant->name), figure_of(tenant, figure, VGPU_HOST_MEMORY));
    for (unsigned i = 0; figure >= MEMORY && i < page->host->machine->driver->n_devices; i++) {
        char number[24];
        snprintf(number, sizeof number, "%u", i);
        if (vgpu_tenant_concerns(tenant, i) && figure_of(tenant, figure, i) >= 0)
            sample(page, LABELS("tenant", tenant->name, "device", number),
                   figure_of(tenant, figure, i));
    }
}

static void write_tenants(struct page *page)
{
    for (enum figure figure = 0; figure < FIGURES; figure++) {
        begin(page, TENANT_FAMILIES[figure].family, TENANT_FAMILIES[figure].type,
              TENANT_FAMILIES[figure].help);
        const struct vgpu_tenant *tenant;
        TAILQ_FOREACH (tenant, &page->host->tenants->list, place) {
            if (tenant->has_settings)
                write_figure(page, tenant, figure);
        }
    }
}

/* `fault` is null if all is well. */
static enum vgpu_http_status give_verdict(struct evbuffer *body, const char *fault)
{
    evbuffer_add_printf(body, "%s\n", fault ? fault : "ok");
    return fault ? VGPU_HTTP_UNAVAILABLE : VGPU_HTTP_OK;
}

enum vgpu_http_status vgpu_metrics_answer(void *argument, const char *path, struct evbuffer *body,
                                          const char **type)
{
    const struct vgpu_subsystems *host = argument;
    if (strcmp(path, "/healthz") == 0)
        return give_verdict(body, NULL);
    if (strcmp(path, "/readyz") == 0) {
        if (vgpu_certificate_expired(host->trust->host.identity.certificate))
            return give_verdict(body, "the host's certificate has expired");
        return give_verdict(body, host->sessions->is_draining ? "draining" : NULL);
    }
    if (strcmp(path, "/metrics") != 0) {
        evbuffer_add_printf(body, "ask for /metrics, /healthz or /readyz\n");
        return VGPU_HTTP_NOT_FOUND;
    }
    struct page page = {.text = body, .host = host};
    write_host(&page);
    write_parking(&page);
    write_certificates(&page);
    write_tenants(&page);
    *type = "text/plain; version=0.0.4; charset=utf-8";
    if (!page.has_gaps)
        return VGPU_HTTP_OK;
    evbuffer_drain(body, evbuffer_get_length(body));
    return give_verdict(body, "out of memory");
}
