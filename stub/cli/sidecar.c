#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "codec/base/log.h"
#include "codec/base/text.h"
#include "stub/cli/sidecar/service.h"
#include "stub/cli/verbs.h"
#include "stub/placement/hosts.h"

#define CHECK_PATIENCE (9 * VGPU_SECOND)

struct command_line {
    struct sidecar_options options;
    bool is_check, checks_readiness;
};

static bool set_text(char *out, size_t capacity, const char *value)
{
    return (size_t)snprintf(out, capacity, "%s", value) < capacity;
}

static bool set_socket(struct command_line *line, const char *value)
{
    return set_text(line->options.socket, sizeof line->options.socket, value);
}

static bool set_stub_folder(struct command_line *line, const char *value)
{
    return set_text(line->options.stub_folder, sizeof line->options.stub_folder, value);
}

static bool set_gpus(struct command_line *line, const char *value)
{
    line->options.requirements.gpus = 0;
    return strcasecmp(value, "all") == 0 ||
           vgpu_text_number(value, 1, VGPU_HOST_DEVICE_MAX, &line->options.requirements.gpus);
}

static bool set_memory(struct command_line *line, const char *value)
{
    return vgpu_text_bytes(value, &line->options.requirements.memory);
}

static bool set_model(struct command_line *line, const char *value)
{
    return set_text(line->options.requirements.model, sizeof line->options.requirements.model,
                    value);
}

static bool set_pod(struct command_line *line, const char *value)
{
    const char *slash = strchr(value, '/');
    if (!slash || slash - value >= VGPU_POD_NAME_BYTES)
        return false;
    snprintf(line->options.pod_namespace, VGPU_POD_NAME_BYTES, "%.*s", (int)(slash - value), value);
    return set_text(line->options.pod, sizeof line->options.pod, slash + 1);
}

static bool set_secret(struct command_line *line, const char *value)
{
    return set_text(line->options.secret, sizeof line->options.secret, value);
}

static bool set_health(struct command_line *line, const char *value)
{
    return strchr(value, ':') && vgpu_endpoint_parse(value, &line->options.health);
}

static bool set_check(struct command_line *line, const char *value)
{
    line->is_check = true;
    line->checks_readiness = strcmp(value, "ready") == 0;
    return line->checks_readiness || strcmp(value, "live") == 0;
}

static const struct flag {
    const char *name;
    bool (*set)(struct command_line *line, const char *value);
    const char *remedy;
    bool may_be_empty; /* as it is when a pod lacks the annotation that fills it */
} FLAGS[] = {
    {"--socket", set_socket, "use a path", false},
    {"--copy-stub", set_stub_folder, "use a folder's path", false},
    {"--gpus", set_gpus, "give it, or the annotation vgpu/gpus, all or a number from 1 to 64",
     true},
    {"--memory", set_memory, "give it, or the annotation vgpu/memory, a size such as 8Gi", true},
    {"--model", set_model, "give it, or the annotation vgpu/model, a name such as A100", true},
    {"--pod", set_pod, "use NAMESPACE/NAME", false},
    {"--secret", set_secret, "use a Secret's name", false},
    {"--health", set_health, "use ADDR:PORT, such as 127.0.0.1:9448", false},
    {"--check", set_check, "use live or ready", false},
};

_Static_assert(VGPU_HOST_DEVICE_MAX == 64, "the remedy for --gpus says so");

static const struct flag *find_flag(const char *word, size_t size)
{
    for (size_t i = 0; i < VGPU_COUNT(FLAGS); i++) {
        if (strlen(FLAGS[i].name) == size && strncmp(word, FLAGS[i].name, size) == 0)
            return &FLAGS[i];
    }
    return NULL;
}

static vgpu_status parse(struct command_line *line, char **words, struct vgpu_error *error)
{
    line->options.requirements.gpus = 1;
    for (; *words; words++) {
        size_t size = strcspn(*words, "=");
        const struct flag *flag = find_flag(*words, size);
        if (!flag)
            return vgpu_fail(error, VGPU_INVALID,
                             "there is no flag %.60s; see `vgpu sidecar --help`", *words);
        const char *value = (*words)[size] ? *words + size + 1 : *++words;
        if (!value)
            return vgpu_fail(error, VGPU_INVALID, "%s needs a value; %s", flag->name, flag->remedy);
        if (*value ? !flag->set(line, value) : !flag->may_be_empty)
            return vgpu_fail(error, VGPU_INVALID, "%s cannot be \"%.60s\"; %s", flag->name, value,
                             flag->remedy);
    }
    if (!*line->options.socket)
        return vgpu_fail(error, VGPU_INVALID, "--socket is missing; see `vgpu sidecar --help`");
    return VGPU_OK;
}

static vgpu_status ask_sidecar(const struct command_line *command, ProtobufCMessage **answer)
{
    int64_t deadline = vgpu_now() + CHECK_PATIENCE;
    struct vgpu_control_connection line = {
        .fd = vgpu_unix_connect(command->options.socket, deadline)};
    if (line.fd < 0)
        return VGPU_CLOSED;
    Vgpu__Check check = VGPU__CHECK__INIT;
    check.readiness = command->checks_readiness;
    vgpu_status status = vgpu_control_connection_trade_marks(&line, deadline);
    if (status == VGPU_OK)
        status = vgpu_control_connection_ask(&line, VGPU__CONTROL_METHOD__CONTROL_CHECK,
                                             &check.base, deadline, answer);
    vgpu_control_connection_fini(&line);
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

static int run(char **words)
{
    static struct command_line line; /* threads use it until the process ends */
    struct vgpu_error error;
    vgpu_log_set_name("vgpu sidecar");
    if (parse(&line, words, &error) != VGPU_OK) {
        report_failure(&error);
        return EXIT_USAGE;
    }
    vgpu_status status =
        line.is_check ? check(&line, &error) : load_settings(&line.options.settings, &error);
    if (status == VGPU_OK && !line.is_check)
        status = sidecar_serve(&line.options, &error);
    return status == VGPU_OK ? EXIT_SUCCESS : report_failure(&error);
}

const struct verb verb_sidecar = {
    .name = "sidecar",
    .arguments = " --socket PATH [OPTION]...",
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
        "VGPU_HOST lists the hosts to pick from, and a name counts for each of its addresses.\n"
        "VGPU_CREDENTIALS is a tenant's file, or a folder with tls.crt, tls.key and ca.crt.\n\n"
        "Example:\n  VGPU_HOST=gpu1,gpu2 vgpu sidecar --socket /run/vgpu/sidecar.sock --gpus 2\n",
    .run = run,
};
