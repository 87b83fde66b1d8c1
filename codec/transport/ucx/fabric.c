#include "codec/transport/ucx/fabric.h"

#include <string.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>

#include "codec/base/clock.h"
#include "codec/base/socket.h"
#include "codec/base/thread.h"
#include "codec/transport/ucx/adapter.h"
#include "codec/transport/ucx/log.h"

/* Arming UCX costs both sides system calls, several times a round trip's worth. So while others are
 * making progress, the progress thread only looks in on a timer, which slows while it finds no
 * watch to end. */
#define SHORTEST_TICK (50 * VGPU_MICROSECOND)
#define LONGEST_TICK (800 * VGPU_MICROSECOND)
/* UCX's shared memory has no event for room to send, so it can't be armed while a send waits. */
#define LONGEST_NAP (10 * VGPU_MILLISECOND)
#define CLOSING_TIME VGPU_SECOND
/* After 30 s, UCX closes an endpoint that has not connected by itself. */
#define BEFORE_UCX_GIVES_UP (25 * VGPU_SECOND)

enum {
    POLLS_IN_A_ROW = 8
};

static ucs_status_t create_context(struct fabric *fabric, bool may_share_memory)
{
    ucp_config_t *config;
    ucs_status_t status = ucp_config_read(NULL, NULL, &config);
    if (status != UCS_OK)
        return status;
    /* Messages keep their order only on one rail. */
    status = ucp_config_modify(config, "MAX_EAGER_RAILS", "1");
    if (status == UCS_OK && !may_share_memory)
        status = ucp_config_modify(config, "SHM_DEVICES", "");
    /* With neither RMA nor atomics, the only keys that UCX gives out are those of a rendezvous. */
    ucp_params_t wanted = {.field_mask = UCP_PARAM_FIELD_FEATURES,
                           .features = UCP_FEATURE_AM | UCP_FEATURE_WAKEUP};
    ucp_context_h context;
    if (status == UCS_OK && (status = ucp_init(&wanted, config, &context)) == UCS_OK)
        fabric->context = context;
    ucp_config_release(config);
    return status;
}

static ucs_status_t create_worker(struct fabric *fabric, ucp_am_recv_callback_t on_message)
{
    ucp_worker_params_t wanted = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                  .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    ucp_am_handler_param_t handler = {.field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID |
                                                    UCP_AM_HANDLER_PARAM_FIELD_CB |
                                                    UCP_AM_HANDLER_PARAM_FIELD_ARG,
                                      .cb = on_message,
                                      .arg = fabric};
    ucs_status_t status = ucp_worker_create(fabric->context, &wanted, &fabric->worker);
    if (status == UCS_OK)
        status = ucp_worker_set_am_recv_handler(fabric->worker, &handler);
    return status == UCS_OK ? ucp_worker_get_efd(fabric->worker, &fabric->events) : status;
}

static ucs_status_t copy_address(const struct fabric *fabric, struct vgpu_ucx_opening *opening)
{
    ucp_worker_attr_t found = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    ucs_status_t status = ucp_worker_query(fabric->worker, &found);
    if (status != UCS_OK)
        return status;
    bool fits = found.address_length <= opening->address_size;
    if (fits)
        memcpy(opening->address, found.address, opening->address_size = found.address_length);
    ucp_worker_release_address(fabric->worker, found.address);
    return fits ? UCS_OK : UCS_ERR_EXCEEDS_LIMIT;
}

vgpu_status fabric_init(struct fabric *fabric, struct vgpu_ucx_opening *opening,
                        ucp_am_recv_callback_t on_message, struct vgpu_error *error)
{
    vgpu_fair_lock_init(&fabric->lock);
    sem_init(&fabric->nudges, 0, 0);
    sem_init(&fabric->progress_thread_is_done, 0, 0);
    ucs_status_t status = UCS_OK;
    for (size_t i = 0; i < FABRIC_ROLE_COUNT; i++) {
        fabric->roles[i].bell = vgpu_fd_raise(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
        status = fabric->roles[i].bell < 0 ? UCS_ERR_NO_RESOURCE : status;
    }
    struct vgpu_error said;
    ucx_log_route(opening->log);
    ucx_log_hold(&said);
    if (status == UCS_OK)
        status = create_context(fabric, opening->may_share_memory);
    fabric->has_adapter = status == UCS_OK && ucx_adapter_is_used(fabric->context);
    if (fabric->has_adapter && ucx_adapter_check_limit(error) != VGPU_OK) {
        ucx_log_release(false);
        return VGPU_SYSTEM;
    }
    if (status == UCS_OK)
        status = create_worker(fabric, on_message);
    if (status == UCS_OK)
        status = copy_address(fabric, opening);
    ucx_log_release(status == UCS_OK);
    if (status == UCS_OK)
        return VGPU_OK;
    return vgpu_fail(error, VGPU_SYSTEM,
                     "UCX did not start: %.300s; check UCX_TLS and UCX_NET_DEVICES against "
                     "`ucx_info -d`%s",
                     *said.text ? said.text : ucs_status_string(status),
                     opening->may_share_memory
                         ? ""
                         : ", less shared memory, which needs one user and PID namespace");
}

void fabric_fini(struct fabric *fabric)
{
    vgpu_fair_lock(&fabric->lock);
    fabric_fail(fabric, VGPU_CLOSED);
    vgpu_fair_unlock(&fabric->lock);
    while (fabric->has_progress_thread && sem_wait(&fabric->progress_thread_is_done) != 0)
        continue;
    struct vgpu_error said; /* of messages that were never taken */
    ucx_log_hold(&said);
    if (fabric->worker && !fabric->must_be_left)
        ucp_worker_destroy(fabric->worker);
    if (fabric->context && !fabric->must_be_left)
        ucp_cleanup(fabric->context);
    ucx_log_release(false);
    for (size_t i = 0; i < FABRIC_ROLE_COUNT; i++)
        vgpu_close(&fabric->roles[i].bell);
    sem_destroy(&fabric->nudges);
    sem_destroy(&fabric->progress_thread_is_done);
    pthread_mutex_destroy(&fabric->lock.mutex);
}

static void on_breakage(void *fabric, ucp_ep_h endpoint, ucs_status_t status)
{
    (void)endpoint;
    ((struct fabric *)fabric)->breakage = status;
}

/* On an adapter, UCX 1.13 aborts the process when it closes an endpoint whose first request is
 * still queued. So one that fails to connect is left, with its buffers, and is not called again. */
static bool aborts_at_closing(const struct fabric *fabric)
{
    unsigned major, minor, release;
    ucp_get_version(&major, &minor, &release);
    return fabric->has_adapter && major == 1 && minor < 14;
}

vgpu_status fabric_connect(struct fabric *fabric, const void *address, int64_t deadline)
{
    bool aborts = aborts_at_closing(fabric);
    int64_t latest = aborts ? vgpu_now() + BEFORE_UCX_GIVES_UP : VGPU_NEVER;
    fabric->deadline = VGPU_MIN(deadline, latest);
    ucp_ep_params_t wanted = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                            UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                            UCP_EP_PARAM_FIELD_ERR_HANDLER,
                              .address = address,
                              .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                              .err_handler = {on_breakage, fabric}};
    ucp_ep_h endpoint;
    ucs_status_t status = ucp_ep_create(fabric->worker, &wanted, &endpoint);
    if (status == UCS_OK)
        fabric->endpoint = endpoint;
    else
        fabric->breakage = status;
    fabric->must_be_left = aborts && status == UCS_OK;
    return status == UCS_OK ? VGPU_OK : VGPU_SYSTEM;
}

void fabric_note_connected(struct fabric *fabric)
{
    fabric->deadline = VGPU_NEVER;
    fabric->must_be_left = false;
}

void fabric_nudge(struct fabric *fabric)
{
    if (!atomic_exchange(&fabric->is_nudged, true))
        sem_post(&fabric->nudges);
}

/* One thread's progress call may finish what another sleeps for, and may use up the event that it
 * armed. */
static void rouse(struct fabric *fabric, enum fabric_role end)
{
    for (enum fabric_role i = 0; i < end; i++) {
        if (fabric->roles[i].is_asleep)
            eventfd_write(fabric->roles[i].bell, 1);
        fabric->roles[i].is_asleep = false;
    }
}

void fabric_rouse_progress_thread(struct fabric *fabric)
{
    rouse(fabric, FABRIC_ROLE_COUNT);
}

/* By force, which cancels its transfers and takes their memory from the adapter's reach. */
static void close_endpoint(struct fabric *fabric)
{
    ucp_request_param_t how = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                               .flags = UCP_EP_CLOSE_FLAG_FORCE};
    ucs_status_ptr_t request = ucp_ep_close_nbx(fabric->endpoint, &how);
    fabric->endpoint = NULL;
    if (!UCS_PTR_IS_PTR(request))
        return;
    int64_t deadline = vgpu_now() + CLOSING_TIME;
    while (ucp_request_check_status(request) == UCS_INPROGRESS && vgpu_now() < deadline)
        ucp_worker_progress(fabric->worker);
    ucp_request_free(request);
}

vgpu_status fabric_fail(struct fabric *fabric, vgpu_status why)
{
    if (fabric->failure != VGPU_OK)
        return fabric->failure;
    fabric->failure = why;
    if (fabric->base.liveness_socket >= 0)
        shutdown(fabric->base.liveness_socket, SHUT_RDWR);
    if (fabric->endpoint && !fabric->must_be_left)
        close_endpoint(fabric);
    rouse(fabric, FABRIC_ROLE_COUNT);
    fabric_nudge(fabric);
    return why;
}

/* True if anything happened. */
static bool progress(struct fabric *fabric)
{
    if (!ucp_worker_progress(fabric->worker) && fabric->breakage == UCS_OK)
        return false;
    if (fabric->breakage != UCS_OK)
        fabric_fail(fabric, VGPU_CLOSED);
    else
        fabric->after_progress(fabric);
    rouse(fabric, FABRIC_PROGRESS_THREAD);
    return true;
}

/* A progress call that finds nothing can cost less than the lock and the clock that come between
 * two. */
static bool progress_a_while(struct fabric *fabric)
{
    for (int i = 0; i < POLLS_IN_A_ROW; i++) {
        if (progress(fabric))
            return true;
    }
    return false;
}

/* What the peer sent before it went is still to be received. */
static void hear_hang_up(struct fabric *fabric)
{
    int64_t deadline = vgpu_now() + CLOSING_TIME;
    while (fabric->failure == VGPU_OK && progress(fabric) && vgpu_now() < deadline)
        continue;
    fabric_fail(fabric, VGPU_CLOSED);
}

/* After a progress call in which nothing happened. `nap` starts as zero, and is for when UCX is
 * busy. The progress thread leaves the liveness socket alone, since a poll would keep that open
 * past its closing. */
static void sleep_once(struct fabric *fabric, enum fabric_role role, int64_t *nap)
{
    ucs_status_t armed = ucp_worker_arm(fabric->worker);
    if (armed != UCS_OK && armed != UCS_ERR_BUSY) {
        fabric->breakage = armed;
        return;
    }
    int64_t deadline = fabric->deadline, now = vgpu_now();
    if (armed == UCS_ERR_BUSY && !*nap)
        rouse(fabric, FABRIC_ROLE_COUNT);
    if (armed == UCS_ERR_BUSY)
        deadline = now + *nap;
    *nap = armed == UCS_OK ? 0 : *nap + (*nap < LONGEST_NAP ? *nap / 4 + SHORTEST_TICK : 0);
    struct pollfd fds[] = {
        {fabric->roles[role].bell, POLLIN, 0},
        {role == FABRIC_PROGRESS_THREAD ? -1 : fabric->base.liveness_socket, POLLRDHUP, 0},
        {armed == UCS_OK ? fabric->events : -1, POLLIN, 0}};
    fabric->roles[role].is_asleep = true;
    vgpu_fair_unlock(&fabric->lock);
    vgpu_poll(fds, VGPU_COUNT(fds), deadline);
    if (fds[0].revents)
        eventfd_read(fds[0].fd, &(eventfd_t){0});
    vgpu_fair_lock(&fabric->lock);
    fabric->roles[role].is_asleep = false;
    if (fds[1].revents)
        hear_hang_up(fabric);
    else if (now > fabric->deadline)
        fabric_fail(fabric, VGPU_TIMEOUT);
}

vgpu_status fabric_await(struct fabric *fabric, enum fabric_role role,
                         bool (*is_done)(void *argument), void *argument)
{
    struct vgpu_spin *spin = &fabric->roles[role].spin;
    bool spins = true;
    for (int64_t nap = 0; !is_done(argument);) {
        if (fabric->failure != VGPU_OK)
            return fabric->failure;
        fabric->progress_calls++;
        fabric->sender_progress_calls += role == FABRIC_SENDER;
        if (spins ? progress_a_while(fabric) : progress(fabric)) {
            vgpu_spin_done(spin);
            spins = true;
            nap = 0;
            if (fabric->lock.arrived == fabric->lock.served)
                continue;
        }
        if (is_done(argument))
            break;
        if (spins) {
            vgpu_fair_give_way(&fabric->lock);
            spins = vgpu_spin_again(spin);
            vgpu_fair_lock(&fabric->lock);
        } else {
            sleep_once(fabric, role, &nap);
        }
    }
    vgpu_spin_done(spin);
    return VGPU_OK;
}

static bool is_finished(void *request)
{
    return ucp_request_check_status(request) != UCS_INPROGRESS;
}

vgpu_status fabric_finish(struct fabric *fabric, enum fabric_role role, ucs_status_ptr_t request)
{
    ucs_status_t outcome = UCS_PTR_STATUS(request);
    if (UCS_PTR_IS_PTR(request)) {
        vgpu_status status = fabric_await(fabric, role, is_finished, request);
        outcome = ucp_request_check_status(request);
        ucp_request_free(request);
        VGPU_TRY(status);
    }
    return outcome == UCS_OK ? VGPU_OK : fabric_fail(fabric, VGPU_CLOSED);
}

void fabric_launch(struct fabric *fabric, struct transfers *transfers, ucs_status_ptr_t request)
{
    transfers->requests[transfers->begun++ % FABRIC_TRANSFER_MAX] = request;
    if (UCS_PTR_IS_PTR(request))
        fabric_rouse_progress_thread(fabric);
    else if (request)
        fabric_fail(fabric, VGPU_CLOSED);
}

vgpu_status fabric_drain(struct fabric *fabric, enum fabric_role role, struct transfers *transfers,
                         unsigned keep)
{
    vgpu_status status = VGPU_OK;
    while (transfers->begun - transfers->ended > (status == VGPU_OK ? keep : 0)) {
        ucs_status_ptr_t request = transfers->requests[transfers->ended++ % FABRIC_TRANSFER_MAX];
        vgpu_status outcome = fabric_finish(fabric, role, request);
        status = status == VGPU_OK ? outcome : status;
    }
    return status;
}

static void *run_progress_thread(void *argument)
{
    struct fabric *fabric = argument;
    prctl(PR_SET_TIMERSLACK, 1000UL); /* the default slack is as long as a tick */
    int64_t tick = SHORTEST_TICK, nap = 0;
    vgpu_fair_lock(&fabric->lock);
    unsigned seen = fabric->progress_calls, seen_sender = fabric->sender_progress_calls;
    while (fabric->failure == VGPU_OK) {
        bool was_watched = fabric->is_watched;
        /* A watch shows that the receiver has stopped, but a busy sender's progress calls serve it
         * too. */
        if (was_watched ? fabric->sender_progress_calls != seen_sender
                        : fabric->progress_calls != seen) {
            seen = fabric->progress_calls;
            seen_sender = fabric->sender_progress_calls;
            vgpu_fair_unlock(&fabric->lock);
            nanosleep(&(struct timespec){.tv_nsec = tick}, NULL);
            tick *= tick < LONGEST_TICK ? 2 : 1;
            vgpu_fair_lock(&fabric->lock);
        } else if (progress(fabric)) {
            tick = was_watched && !fabric->is_watched ? SHORTEST_TICK : tick;
            nap = 0;
            vgpu_fair_give_way(&fabric->lock);
            vgpu_fair_lock(&fabric->lock);
        } else {
            sleep_once(fabric, FABRIC_PROGRESS_THREAD, &nap);
        }
    }
    vgpu_fair_unlock(&fabric->lock);
    sem_post(&fabric->progress_thread_is_done);
    return NULL;
}

vgpu_status fabric_start_progress_thread(struct fabric *fabric)
{
    VGPU_TRY(vgpu_thread_start("vgpu-ucx", run_progress_thread, fabric));
    fabric->has_progress_thread = true;
    return VGPU_OK;
}
