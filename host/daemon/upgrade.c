#include "host/daemon/upgrade.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <unistd.h>

#include "codec/base/clock.h"
#include "codec/base/log.h"
#include "codec/base/rlimit.h"
#include "codec/base/socket.h"
#include "host/daemon/daemon_snapshot.h"
#include "host/daemon/handover.h"
#include "host/daemon/net/connection_snapshot.h"
#include "host/daemon/parts.h"
#include "host/daemon/session/dialer.h"

#define WRITE_PATIENCE (20 * VGPU_SECOND)
#define SETTLE_PATIENCE (2 * VGPU_SECOND)

static const struct timeval LOOK_INTERVAL = {.tv_usec = 2000};

/* A signal that is blocked stays pending for the new program. */
static void pause_serving(struct vgpu_daemon *daemon, bool pauses)
{
    static const int SIGNALS[] = {VGPU_DAEMON_SIGNALS};
    sigset_t set;
    sigemptyset(&set);
    for (size_t i = 0; i < VGPU_COUNT(SIGNALS); i++)
        sigaddset(&set, SIGNALS[i]);
    pthread_sigmask(pauses ? SIG_BLOCK : SIG_UNBLOCK, &set, NULL);
    for (size_t i = 0; i < VGPU_LISTENER_COUNT; i++)
        (pauses ? vgpu_listener_pause : vgpu_listener_resume)(&daemon->listeners[i]);
}

void vgpu_upgrade_conclude(struct vgpu_daemon *daemon, const char *failure)
{
    struct vgpu_upgrade *upgrade = &daemon->upgrade;
    struct vgpu_log_field fields[] = {{"event", "upgrade"}, {"program", upgrade->path}, {0}};
    upgrade->record.attempts++;
    vgpu_explain(&upgrade->record.error, "%s", "");
    if (failure) {
        vgpu_explain(&upgrade->record.error, "cannot upgrade to %.200s: %s", upgrade->path,
                     failure);
        vgpu_log_fields(VGPU_LOG_ERROR, fields, "vgpu " VGPU_VERSION " goes on serving: %s",
                        failure);
    } else {
        upgrade->record.successes++;
        memcpy(upgrade->installed, upgrade->path, sizeof upgrade->installed);
        vgpu_log_fields(VGPU_LOG_INFO, fields, "vgpu " VGPU_VERSION " has taken over %u sessions",
                        daemon->sessions.session_count);
    }
    pause_serving(daemon, false);
}

static void fail(struct vgpu_daemon *daemon, const char *why)
{
    struct vgpu_upgrade *upgrade = &daemon->upgrade;
    if (upgrade->trial)
        kill(upgrade->trial, SIGKILL);
    upgrade->trial = 0;
    upgrade->step = VGPU_UPGRADE_NONE;
    if (upgrade->timer)
        event_free(upgrade->timer);
    upgrade->timer = NULL;
    vgpu_close(&upgrade->program);
    vgpu_close(&upgrade->trial_output);
    vgpu_recorder_pause(daemon->recorder, false);
    vgpu_upgrade_conclude(daemon, why);
}

void vgpu_upgrade_cancel(struct vgpu_daemon *daemon)
{
    if (daemon->upgrade.step)
        fail(daemon, "the host is stopping");
}

/* True if any has changed since the last time. */
static bool restamp(struct vgpu_upgrade *upgrade, const char *folder)
{
    static const char *const FILES[] = {VGPU_FOLDER_CONFIG, VGPU_FOLDER_HOST_KEY,
                                        VGPU_FOLDER_HOST_CERTIFICATE, VGPU_FOLDER_AUTHORITIES};
    _Static_assert(VGPU_COUNT(FILES) == VGPU_COUNT(upgrade->stamps), "one for each");
    return vgpu_stamps_renew(upgrade->stamps, folder, FILES, VGPU_COUNT(FILES));
}

static void become_new_program(struct vgpu_daemon *daemon)
{
    struct vgpu_host_session *session;
    TAILQ_FOREACH (session, &daemon->sessions.list, place)
        vgpu_link_dialers_give_up(session);
    struct vgpu_error error;
    if (vgpu_client_connections_relay(&daemon->connections, &error) != VGPU_OK) {
        fail(daemon, error.text);
        return;
    }
    json_t *snapshot = vgpu_daemon_save(daemon);
    vgpu_preforks_dismiss(&daemon->tenants);
    if (restamp(&daemon->upgrade, daemon->config.folder))
        vgpu_explain(&error, "the host's settings or certificates changed meanwhile; try again");
    else
        vgpu_handover_exec(daemon->upgrade.program, snapshot, &error);
    json_decref(snapshot);
    fail(daemon, error.text);
}

static bool has_settled(const struct vgpu_daemon *daemon)
{
    const struct vgpu_host_session *session;
    TAILQ_FOREACH (session, &daemon->sessions.list, place) {
        if (!LIST_EMPTY(&session->dialers))
            return false;
    }
    return TAILQ_EMPTY(&daemon->admin.calls) && !daemon->metrics.call_count &&
           !vgpu_client_connections_have_handshakes(&daemon->connections);
}

static void enter(struct vgpu_upgrade *upgrade, enum vgpu_upgrade_step step, int64_t patience)
{
    upgrade->step = step;
    upgrade->deadline = vgpu_now() + patience;
    upgrade->looks = 0;
}

static void on_timer(evutil_socket_t fd, short what, void *argument)
{
    (void)fd, (void)what;
    struct vgpu_daemon *daemon = argument;
    struct vgpu_upgrade *upgrade = &daemon->upgrade;
    bool is_late = vgpu_now() >= upgrade->deadline;
    if (upgrade->step == VGPU_UPGRADE_TRYING && is_late) {
        fail(daemon, "it did not finish its trial within start_timeout");
    } else if (upgrade->step == VGPU_UPGRADE_WRITING &&
               vgpu_recorder_pause(daemon->recorder, true)) {
        pause_serving(daemon, true);
        enter(upgrade, VGPU_UPGRADE_SETTLING, SETTLE_PATIENCE);
    } else if (upgrade->step == VGPU_UPGRADE_WRITING && is_late) {
        fail(daemon, "the disk of the usage file does not answer; try again once it does");
    } else if (upgrade->step == VGPU_UPGRADE_SETTLING && upgrade->looks++ &&
               (is_late || has_settled(daemon))) {
        /* Not at the first look: a signal that was caught before may have yet to be handled. */
        become_new_program(daemon);
    }
}

void vgpu_upgrade_reaped(struct vgpu_daemon *daemon, pid_t pid, int wait_status)
{
    struct vgpu_upgrade *upgrade = &daemon->upgrade;
    if (pid != upgrade->trial)
        return;
    upgrade->trial = 0;
    struct vgpu_error error;
    if (vgpu_handover_judge(wait_status, upgrade->trial_output, &error) == VGPU_OK)
        enter(upgrade, VGPU_UPGRADE_WRITING, WRITE_PATIENCE);
    else
        fail(daemon, error.text);
}

/* The program is opened once, so that the one that is run is the one that was tried. */
static vgpu_status start_trial(struct vgpu_daemon *daemon, struct vgpu_error *error)
{
    struct vgpu_upgrade *upgrade = &daemon->upgrade;
    upgrade->program = open(upgrade->path, O_PATH | O_CLOEXEC);
    if (upgrade->program < 0)
        return vgpu_fail(error, VGPU_NOT_FOUND, "%s; install it where the host can see it",
                         vgpu_cause_of(errno, NULL).text);
    upgrade->timer = event_new(daemon->machine.events, -1, EV_PERSIST, on_timer, daemon);
    if (!upgrade->timer || event_add(upgrade->timer, &LOOK_INTERVAL) != 0)
        return vgpu_fail(error, VGPU_NO_MEMORY, "the host is out of memory");
    restamp(upgrade, daemon->config.folder);
    json_t *snapshot = vgpu_daemon_save(daemon);
    vgpu_status status = vgpu_handover_try(upgrade->program, snapshot, &upgrade->trial,
                                           &upgrade->trial_output, error);
    json_decref(snapshot);
    return status;
}

/* Whoever names a program runs it as the daemon, so reaching the socket is not enough: they must
 * also have written to the folder, which no sandboxed worker can. */
static bool is_named_in_folder(const char *folder, const char *program)
{
    char path[PATH_MAX], target[PATH_MAX] = "";
    return vgpu_path_join(path, folder, VGPU_FOLDER_NEXT_PROGRAM, NULL) == VGPU_OK &&
           readlink(path, target, sizeof target - 1) > 0 && strcmp(target, program) == 0;
}

vgpu_status vgpu_upgrade_begin(struct vgpu_daemon *daemon, const char *program,
                               struct vgpu_error *error)
{
    struct vgpu_upgrade *upgrade = &daemon->upgrade;
    if (upgrade->step)
        return vgpu_fail(error, VGPU_DENIED,
                         "an upgrade is under way; try again when it has ended");
    if (program && !is_named_in_folder(daemon->config.folder, program))
        return vgpu_fail(error, VGPU_DENIED,
                         "the link " VGPU_FOLDER_NEXT_PROGRAM " in the host's folder names no such "
                         "program; run one `vgpu-host upgrade` at a time");
    snprintf(upgrade->path, sizeof upgrade->path, "%s", program ? program : upgrade->installed);
    upgrade->trial_output = -1;
    enter(upgrade, VGPU_UPGRADE_TRYING, (daemon->config.start_timeout + 1) * VGPU_SECOND);
    struct vgpu_error cause;
    if (start_trial(daemon, &cause) != VGPU_OK)
        fail(daemon, cause.text);
    return VGPU_OK;
}
