#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "codec/base/log.h"
#include "codec/base/text.h"
#include "stub/cli/sidecar/service.h"
#include "stub/cli/verbs.h"
#include "stub/placement/hosts.h"

#define CHECK_TIMEOUT (9 * VGPU_SECOND)

enum check {
    CHECK_NONE,
    CHECK_LIVE,
    CHECK_READY,
};

struct command_line {
    struct sidecar_options options;
    enum check check;
};

static bool copy_text(char *out, size_t capacity, const char *value)
{
    return (size_t)snprintf(out, capacity, "%s", value) < capacity;
}

static bool parse_path(void *field, const char *value, const char *base)
{
    (void)base;
    return copy_text(field, PATH_MAX, value);
}

static bool parse_pod(void *field, const char *value, const char *base)
{
    (void)base;
    struct sidecar_options *options = field;
    const char *slash = strchr(value, '/');
    if (!slash || slash - value >= VGPU_POD_NAME_BYTES)
        return false;
    snprintf(options->pod_namespace, VGPU_POD_NAME_BYTES, "%.*s", (int)(slash - value), value);
    return copy_text(options->pod, sizeof options->pod, slash + 1);
}

static bool parse_secret(void *field, const char *value, const char *base)
{
    (void)base;
    return copy_text(field, VGPU_POD_NAME_BYTES, value);
}

static bool parse_health(void *field, const char *value, const char *base)
{
    (void)base;
    return strchr(value, ':') && vgpu_endpoint_parse(value, field);
}

static bool parse_check(void *field, const char *value, const char *base)
{
    (void)base;
    bool is_ready = strcmp(value, "ready") == 0;
    *(enum check *)field = is_ready ? CHECK_READY : CHECK_LIVE;
    return is_ready || strcmp(value, "live") == 0;
}

static const struct vgpu_setting_type
    PATH = {parse_path, "use a path"},
    FOLDER = {parse_path, "use a folder's path"},
    GPUS = {vgpu_requirements_parse_gpus,
            "give it, or the annotation vgpu/gpus, all or a number from 1 to 64"},
    MEMORY = {vgpu_requirements_parse_memory,
              "give it, or the annotation vgpu/memory, a size such as 8Gi"},
    MODEL = {vgpu_requirements_parse_model,
             "give it, or the annotation vgpu/model, a name such as A100"},
    POD = {parse_pod, "use NAMESPACE/NAME"}, SECRET = {parse_secret, "use a Secret's name"},
    HEALTH = {parse_health, "use ADDR:PORT, such as 127.0.0.1:9448"},
    CHECK = {parse_check, "use live or ready"};

#define FIELD(kind, name) .type = &(kind), .offset = offsetof(struct command_line, name)

/* A flag that comes from an annotation is empty when the pod lacks that. */
static const struct vgpu_setting FLAGS[] = {
    {.flag = "socket", .argument = "PATH", FIELD(PATH, options.socket), .is_required = true},
    {.flag = "copy-stub", .argument = "FOLDER", FIELD(FOLDER, options.stub_folder)},
    {.flag = "gpus", .argument = "N|all", FIELD(GPUS, options.requirements), .may_be_empty = true},
    {.flag = "memory",
     .argument = "SIZE",
     FIELD(MEMORY, options.requirements),
     .may_be_empty = true},
    {.flag = "model",
     .argument = "WORDS,...",
     FIELD(MODEL, options.requirements),
     .may_be_empty = true},
    {.flag = "pod", .argument = "NAMESPACE/NAME", FIELD(POD, options)},
    {.flag = "secret", .argument = "NAME", FIELD(SECRET, options.secret)},
    {.flag = "health", .argument = "ADDR:PORT", FIELD(HEALTH, options.health)},
    {.flag = "check", .argument = "live|ready", FIELD(CHECK, check)},
    {0},
};

static vgpu_status ask_sidecar(const struct command_line *command, ProtobufCMessage **answer)
{
    int64_t deadline = vgpu_now() + CHECK_TIMEOUT;
    struct vgpu_control_connection sidecar = {
        .fd = vgpu_unix_connect(command->options.socket, deadline)};
    if (sidecar.fd < 0)
        return VGPU_CLOSED;
    Vgpu__Check check = VGPU__CHECK__INIT;
    check.readiness = command->check == CHECK_READY;
    vgpu_status status = vgpu_control_connection_trade_marks(&sidecar, deadline);
    if (status == VGPU_OK)
        status = vgpu_control_connection_ask(&sidecar, VGPU__CONTROL_METHOD__CONTROL_CHECK,
                                             &check.base, deadline, answer);
    vgpu_control_connection_fini(&sidecar);
    if (status == VGPU_OK && (*answer)->descriptor != &vgpu__verdict__descriptor)
        return VGPU_PROTOCOL;
    return status;
}

static vgpu_status check(const struct command_line *command, struct vgpu_error *error)
{
    ProtobufCMessage *answer = NULL;
    vgpu_status status = ask_sidecar(command, &answer);
    const Vgpu__Verdict *verdict = (const Vgpu__Verdict *)answer;
    if (status != VGPU_OK) {
        vgpu_explain(error, "no sidecar answers at %s; start one, or see its log",
                     command->options.socket);
    } else if (!verdict->good) {
        status = vgpu_fail(error, VGPU_DENIED, "not ready: %s", verdict->text);
    } else {
        char clean[sizeof error->text];
        vgpu_text_clean(clean, sizeof clean, verdict->text);
        puts(clean);
    }
    vgpu_control_connection_free_message(answer);
    return status;
}

/* Unlike a program's stub, it says by default what it is doing. */
static vgpu_status load_settings(struct vgpu_settings *settings, struct vgpu_error *error)
{
    struct vgpu_setting_origin origins[VGPU_SETTING_COUNT];
    VGPU_TRY(vgpu_settings_trace(settings, origins, error));
    for (size_t i = 0; i < VGPU_SETTING_COUNT; i++) {
        if (!strcmp(origins[i].variable, "VGPU_LOG") && !strcmp(origins[i].source, "default"))
            vgpu_log_set_level("info");
    }
    VGPU_TRY(hosts_check(settings->host, error));
    if (!*settings->credentials)
        return vgpu_fail(error, VGPU_INVALID,
                         "no credentials are set; set VGPU_CREDENTIALS to the file that `vgpu-host "
                         "tenant add` wrote, or to a folder with tls.crt, tls.key and ca.crt");
    return VGPU_OK;
}

static int run(const struct vgpu_arguments *arguments)
{
    /* Threads use it until the process ends. */
    static struct command_line line;
    struct vgpu_setting_loader loader = {.table = FLAGS, .target = &line};
    struct vgpu_error error;
    vgpu_log_set_name("vgpu sidecar");
    if (vgpu_arguments_load(arguments, &loader, &error) != VGPU_OK) {
        report_failure(&error);
        return EXIT_USAGE;
    }
    vgpu_status status =
        line.check ? check(&line, &error) : load_settings(&line.options.settings, &error);
    /* The flags override VGPU_GPUS and its like. */
    line.options.requirements = line.options.settings.requirements;
    if (status == VGPU_OK)
        status = vgpu_arguments_load(arguments, &loader, &error);
    if (status == VGPU_OK && !line.check)
        status = sidecar_serve(&line.options, &error);
    return status == VGPU_OK ? EXIT_SUCCESS : report_failure(&error);
}

const struct verb verb_sidecar = {
    .name = "sidecar",
    .usage = " --socket PATH [OPTION]...",
    .summary = "Hold the credentials, and get sessions for programs that have none",
    .details =
        "  --socket PATH         Programs need only VGPU_HOST=unix:PATH. Whoever can reach it\n"
        "                        can use the tenant's GPUs.\n"
        "  --gpus N|all          How many devices they see. The default is 1.\n"
        "  --memory SIZE         Take only devices that have this much free.\n"
        "  --model WORDS,...     Take only devices with one of these in their names.\n"
        "  --copy-stub FOLDER    First put the libraries and an ld.so.preload there.\n"
        "  --pod NAMESPACE/NAME  What the host's list of sessions shows.\n"
        "  --secret NAME         The Secret that the credentials come from, for messages.\n"
        "  --health ADDR:PORT    Answer /healthz and /readyz there.\n"
        "  --check live|ready    Don't serve, but ask the sidecar at PATH. Exits 0 if it is.\n\n"
        "VGPU_POOL or VGPU_HOST lists the hosts to pick from. A name counts for each address.\n"
        "VGPU_CREDENTIALS is a tenant's file, or a folder with tls.crt, tls.key and ca.crt.\n\n"
        "Example:\n  VGPU_POOL=gpu1,gpu2 vgpu sidecar --socket /run/vgpu/sidecar.sock --gpus 2\n",
    .syntax.flags = FLAGS,
    .run = run,
};
