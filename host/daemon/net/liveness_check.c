#include "host/daemon/net/liveness_check.h"

#include <string.h>

enum {
    PROCESS_MAX = 256 /* which fits in a control frame */
};

static bool is_in_doubt(const struct vgpu_host_session *session, const struct vgpu_tenant *tenant,
                        const Vgpu__Hello *hello)
{
    return session->state == VGPU_SESSION_SUSPENDED && session->tenant == tenant &&
           *hello->machine && strcmp(session->client.machine, hello->machine) == 0;
}

static bool has_departed(const struct vgpu_client *client, const Vgpu__LivenessCheck *departed)
{
    for (size_t i = 0; i < departed->n_processes; i++) {
        const Vgpu__Process *process = departed->processes[i];
        if (process->pid == client->pid && process->started == client->started)
            return true;
    }
    return false;
}

bool vgpu_liveness_check(const struct vgpu_sessions *sessions, struct vgpu_tenant *tenant,
                         struct vgpu_client_connection *connection, const Vgpu__Hello *hello)
{
    Vgpu__Process processes[PROCESS_MAX], *each[PROCESS_MAX];
    Vgpu__LivenessCheck check = VGPU__LIVENESS_CHECK__INIT;
    check.processes = each;
    struct vgpu_host_session *session;
    TAILQ_FOREACH (session, &sessions->list, place) {
        if (!is_in_doubt(session, tenant, hello))
            continue;
        if (hello->departed && has_departed(&session->client, hello->departed))
            vgpu_session_end(session, "its program was killed, or exited without saying so");
        if (hello->departed || check.n_processes == PROCESS_MAX)
            continue;
        Vgpu__Process *process = each[check.n_processes] = &processes[check.n_processes];
        vgpu__process__init(process);
        process->pid = session->client.pid;
        process->started = session->client.started;
        check.n_processes++;
    }
    return check.n_processes &&
           vgpu_client_connection_send(connection, VGPU__CONTROL_METHOD__CONTROL_LIVENESS_CHECK,
                                       &check.base) == VGPU_OK;
}
