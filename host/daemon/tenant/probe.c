#include "host/daemon/tenant/probe.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>

#include "auth/session_key.h"
#include "codec/base/clock.h"
#include "codec/base/log.h"
#include "codec/base/socket.h"
#include "codec/base/window.h"
#include "codec/wire/greeting.h"
#include "host/common/account.h"
#include "host/common/worker_ipc.h"
#include "host/daemon/config/folder.h"
#include "host/daemon/tenant/shm_folder.h"

static int reap_by(pid_t pid, int64_t deadline)
{
    int wait_status = 0;
    while (waitpid(pid, &wait_status, WNOHANG) == 0) {
        if (vgpu_now() >= deadline)
            kill(pid, SIGKILL);
        poll(NULL, 0, 1);
    }
    return wait_status;
}

static vgpu_status judge_probe(vgpu_status status, const struct vgpu_worker_ipc_message *answer,
                               int wait_status, const struct vgpu_host_config *config,
                               struct vgpu_error *error)
{
    struct vgpu_error cause;
    const Vgpu__WorkerReady *ready = (const Vgpu__WorkerReady *)answer->body;
    if (status == VGPU_TIMEOUT)
        return vgpu_fail(error, status,
                         "the driver %s did not start in %u s, checks included; raise "
                         "--start-timeout, or see which hangs with VGPU_LOG=info",
                         config->driver, config->start_timeout);
    if (status != VGPU_OK || answer->method != VGPU__CONTROL_METHOD__CONTROL_WORKER_READY) {
        vgpu_worker_describe_exit(wait_status, cause.text, sizeof cause.text);
        vgpu_explain(&cause, "the worker that tried it %s", cause.text);
    } else if (ready->n_devices > VGPU_HOST_DEVICE_MAX) {
        vgpu_explain(&cause, "it has more than %d devices", VGPU_HOST_DEVICE_MAX);
    } else if (*ready->error) {
        vgpu_explain(&cause, "%s", ready->error);
    } else {
        return VGPU_OK;
    }
    if (strcmp(config->driver, "soft") == 0)
        return vgpu_fail(error, VGPU_SYSTEM, "cannot use the software device: %s", cause.text);
    return vgpu_fail(
        error, VGPU_SYSTEM,
        "cannot use the driver %s: %s; check that nvidia-smi works on this machine, or "
        "choose the software device with --driver soft",
        config->driver, cause.text);
}

static vgpu_status judge_assumptions(const Vgpu__WorkerReady *found,
                                     const struct vgpu_host_config *config,
                                     struct vgpu_error *error)
{
    for (size_t i = 0; i < found->n_assumptions; i++) {
        const Vgpu__Assumption *assumption = found->assumptions[i];
        if (assumption->verdict == VGPU__ASSUMPTION__VERDICT__STOPS)
            return vgpu_fail(error, VGPU_SYSTEM,
                             "the driver %s fails the check \"%s\": %s; mend the driver or the "
                             "device, or serve all the same with --check-driver no",
                             config->driver, assumption->name, assumption->detail);
    }
    return VGPU_OK;
}

static vgpu_status run_probe(struct vgpu_worker_recipe *recipe, Vgpu__Sandbox *sandbox,
                             bool for_parking, Vgpu__WorkerReady **found, struct vgpu_error *error)
{
    const struct vgpu_host_config *config = recipe->config;
    vgpu__worker_ready__free_unpacked(*found, NULL);
    *found = NULL;
    /* No channel is ever passed to this worker, so its id and key guard nothing. */
    uint8_t zeros[VGPU_SESSION_KEY_BYTES] = {0};
    struct vgpu_spawn_arguments arguments;
    vgpu_spawn_arguments_init(&arguments, recipe);
    arguments.start.sandbox = sandbox;
    arguments.start.version = VGPU_PROTOCOL_NEWEST;
    arguments.start.session_id = (ProtobufCBinaryData){VGPU_SESSION_ID_BYTES, zeros};
    arguments.start.session_key = (ProtobufCBinaryData){VGPU_SESSION_KEY_BYTES, zeros};
    arguments.start.checks_driver = config->check_driver || for_parking;
    arguments.start.checks_parking = for_parking;
    Vgpu__Window windows[VGPU_WINDOW_AREA_COUNT], *each[VGPU_WINDOW_AREA_COUNT];
    for (size_t i = 0; i < VGPU_WINDOW_AREA_COUNT; i++) {
        vgpu__window__init(each[i] = &windows[i]);
        windows[i].start = vgpu_window_areas[i].first.base;
        windows[i].size = vgpu_window_areas[i].first.size;
    }
    arguments.start.windows = each;
    arguments.start.n_windows = VGPU_WINDOW_AREA_COUNT;
    pid_t pid;
    int ipc;
    VGPU_TRY(vgpu_worker_spawn(recipe, &arguments, &pid, &ipc, error));

    struct vgpu_worker_ipc_message answer;
    vgpu_status status =
        vgpu_worker_ipc_receive(ipc, vgpu_now() + config->start_timeout * VGPU_SECOND, &answer);
    vgpu_close(&ipc);
    int64_t timeout = status == VGPU_TIMEOUT ? 0 : config->stop_timeout * VGPU_SECOND;
    status = judge_probe(status, &answer, reap_by(pid, vgpu_now() + timeout), config, error);
    if (status == VGPU_OK) {
        *found = (Vgpu__WorkerReady *)answer.body;
        answer.body = NULL;
        status = judge_assumptions(*found, config, error);
    }
    vgpu_worker_ipc_message_fini(&answer);
    return status;
}

static vgpu_status try_driver(struct vgpu_worker_recipe *recipe, Vgpu__Sandbox *sandbox,
                              Vgpu__WorkerReady **found, struct vgpu_error *error)
{
    return run_probe(recipe, sandbox, false, found, error);
}

/* protobuf-c frees it with the rest, so it makes the copy too. */
static bool set_last_finding(Vgpu__WorkerReady *found, const Vgpu__Assumption *finding)
{
    uint8_t bytes[2 * sizeof(struct vgpu_error)];
    size_t size = vgpu__assumption__pack(finding, bytes);
    if (!found->n_assumptions && (found->assumptions = calloc(1, sizeof(Vgpu__Assumption *))))
        found->n_assumptions = 1;
    Vgpu__Assumption *copy =
        found->n_assumptions ? vgpu__assumption__unpack(NULL, size, bytes) : NULL;
    if (copy) {
        vgpu__assumption__free_unpacked(found->assumptions[found->n_assumptions - 1], NULL);
        found->assumptions[found->n_assumptions - 1] = copy;
    }
    return copy;
}

/* In a worker of its own, since a failure may hang or kill that. Its finding is the last. */
static vgpu_status try_parking(struct vgpu_worker_recipe *recipe, Vgpu__Sandbox *sandbox,
                               Vgpu__WorkerReady *found, struct vgpu_error *error)
{
    Vgpu__WorkerReady *second = NULL;
    struct vgpu_error cause, detail = {""};
    Vgpu__Assumption outcome = VGPU__ASSUMPTION__INIT;
    outcome.verdict = VGPU__ASSUMPTION__VERDICT__LIMITS;
    if (run_probe(recipe, sandbox, true, &second, &cause) != VGPU_OK) {
        vgpu_explain(&detail, "%.*s, so no session is parked", (int)strcspn(cause.text, ";"),
                     cause.text);
    } else if (second->n_assumptions) {
        const Vgpu__Assumption *last = second->assumptions[second->n_assumptions - 1];
        outcome.verdict = last->verdict ? last->verdict : VGPU__ASSUMPTION__VERDICT__BUSY;
        vgpu_explain(&detail, "%s", last->verdict ? last->detail : "it could make no context");
    }
    vgpu__worker_ready__free_unpacked(second, NULL);
    found->parks = outcome.verdict == VGPU__ASSUMPTION__VERDICT__HOLDS;
    outcome.name = "parking";
    outcome.detail = detail.text;
    return set_last_finding(found, &outcome) ? VGPU_OK
                                             : vgpu_fail(error, VGPU_NO_MEMORY, "out of memory");
}

/* NVIDIA's driver makes its device nodes when it first starts, which it can't in a sandbox. */
static vgpu_status try_after_warming(struct vgpu_worker_recipe *recipe, Vgpu__Sandbox *sandbox,
                                     Vgpu__WorkerReady **found, struct vgpu_error *error)
{
    Vgpu__Sandbox none = VGPU__SANDBOX__INIT;
    VGPU_TRY(try_driver(recipe, &none, found, error));
    struct vgpu_error cause;
    if (try_driver(recipe, sandbox, found, &cause) == VGPU_OK)
        return VGPU_OK;
    return vgpu_fail(error, VGPU_DENIED,
                     "the driver works only outside the workers' sandbox (%.*s); give it what it "
                     "needs with sandbox_read, sandbox_write or worker_user, or set sandbox = no",
                     (int)strcspn(cause.text, ";"), cause.text);
}

static bool exports_shm(const Vgpu__Sandbox *sandbox)
{
    for (size_t i = 0; i < sandbox->n_writable; i++) {
        if (strncmp(sandbox->writable[i], "/dev/shm", strlen("/dev/shm")) == 0)
            return true;
    }
    return !sandbox->confine;
}

vgpu_status vgpu_worker_probe(struct vgpu_worker_recipe *recipe, bool tries_parking,
                              Vgpu__WorkerReady **found, struct vgpu_error *error)
{
    char key[PATH_MAX];
    VGPU_TRY(vgpu_path_join(key, recipe->config->folder, VGPU_FOLDER_HOST_KEY, error));
    Vgpu__Sandbox sandbox = recipe->sandbox;
    sandbox.secret = key;
    struct vgpu_shm_folder shm = {0};
    struct vgpu_error cause;
    if (!exports_shm(&sandbox) && vgpu_shm_folder_make(&shm, &sandbox, &cause) != VGPU_OK)
        vgpu_log(VGPU_LOG_WARN, "all tenants' workers share /dev/shm: %s", cause.text);
    sandbox.shm = shm.path;
    vgpu_status status = try_driver(recipe, &sandbox, found, error);
    if (status == VGPU_SYSTEM && (sandbox.confine || sandbox.user))
        status = try_after_warming(recipe, &sandbox, found, error);
    if (status == VGPU_OK && tries_parking)
        status = try_parking(recipe, &sandbox, *found, error);
    vgpu_shm_folder_remove(&shm);
    for (size_t i = 0; status == VGPU_OK && i < (*found)->n_warnings; i++)
        vgpu_log(VGPU_LOG_WARN, "%s", (*found)->warnings[i]);
    for (size_t i = 0; status == VGPU_OK && i < (*found)->n_assumptions; i++) {
        const Vgpu__Assumption *assumption = (*found)->assumptions[i];
        if (assumption->verdict > VGPU__ASSUMPTION__VERDICT__HOLDS)
            vgpu_log(VGPU_LOG_WARN, "the driver %s the check \"%s\": %s",
                     assumption->verdict == VGPU__ASSUMPTION__VERDICT__BUSY ? "is too busy for"
                                                                            : "fails",
                     assumption->name, assumption->detail);
    }
    return status;
}
