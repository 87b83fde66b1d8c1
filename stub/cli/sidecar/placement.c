#include "stub/cli/sidecar/placement.h"

#include <openssl/ssl.h>
#include <stdlib.h>
#include <string.h>

#include "codec/base/log.h"
#include "codec/base/text.h"
#include "stub/cli/sidecar/saved_choice.h"
#include "stub/cli/sidecar/stub_copy.h"
#include "stub/client/queue.h"
#include "stub/placement/former_host.h"

/* The placement as one thread last saw it. */
struct view {
    struct choice choice;
    unsigned number; /* zero if there is no choice yet */
    bool has_served;
};

void placement_init(struct placement *placement, const struct sidecar_options *options)
{
    *placement = (struct placement){.options = options, .verdict.why = {"no host has been asked"}};
    identity_init(&placement->identity, options);
    pthread_mutex_init(&placement->lock, NULL);
    placement->has_served = choice_load(&placement->choice, options);
    placement->choices_made = placement->has_served;
}

static void look(struct placement *placement, struct view *view)
{
    pthread_mutex_lock(&placement->lock);
    *view = (struct view){placement->choice, placement->choices_made, placement->has_served};
    pthread_mutex_unlock(&placement->lock);
}

/* All of the pod must go one way. So this changes nothing if another thread has chosen since `view`
 * was taken, nor, and then it is false, while one may be getting the choice's first session. */
static bool propose(struct placement *placement, const struct view *view,
                    const struct choice *choice, bool *is_taken)
{
    pthread_mutex_lock(&placement->lock);
    bool is_current =
        placement->choices_made == view->number && placement->has_served == view->has_served;
    bool must_wait = is_current && !placement->has_served && placement->askers;
    *is_taken = is_current && !must_wait;
    if (*is_taken) {
        if (placement->has_served)
            vgpu_log(VGPU_LOG_WARN,
                     "%s cannot take the pod's new sessions, so they go to %s; programs that are "
                     "running stay where they are",
                     placement->choice.host.address, choice->host.address);
        placement->choice = *choice;
        placement->choices_made++;
        placement->has_served = false;
    }
    pthread_mutex_unlock(&placement->lock);
    return !must_wait;
}

static void begin_asking(struct placement *placement, struct view *view)
{
    pthread_mutex_lock(&placement->lock);
    placement->askers++;
    pthread_mutex_unlock(&placement->lock);
    look(placement, view);
}

static void end_asking(struct placement *placement, const struct view *view, bool was_served)
{
    pthread_mutex_lock(&placement->lock);
    placement->askers--;
    if (was_served && placement->choices_made == view->number && !placement->has_served) {
        placement->has_served = true;
        choice_save(&view->choice, placement->options);
        char list[512] = "";
        for (size_t i = 0; i < view->choice.devices.count; i++)
            vgpu_text_list(list, sizeof list, view->choice.devices.uuids[i]);
        vgpu_log(VGPU_LOG_INFO, "chose %s on %s", list, view->choice.host.address);
    }
    pthread_mutex_unlock(&placement->lock);
}

static struct poll_request poll_for(struct placement *placement, SSL_CTX *context,
                                    const struct view *view, int64_t deadline)
{
    int64_t soon = vgpu_now() + POLL_TIMEOUT;
    return (struct poll_request){.settings = &placement->options->settings,
                                 .requirements = &placement->options->requirements,
                                 .context = context,
                                 .deadline = VGPU_MIN(deadline, soon),
                                 .former = view->has_served ? &view->choice : NULL};
}

struct attempt {
    struct placement *placement;
    SSL_CTX *context;
    const struct hello_request *hello_request;
    struct view view;
    struct host_connection *connection;
};

/* Before the first session on a host, so that its program finds the file. */
static void keep_topology(const struct attempt *attempt)
{
    const struct sidecar_options *options = attempt->placement->options;
    if (attempt->view.has_served || !*options->stub_folder)
        return;
    struct vgpu_error error;
    char *text = topology_fetch(&options->settings, attempt->context, &attempt->view.choice.host,
                                attempt->hello_request->deadline);
    if (text && stub_copy_topology(options->stub_folder, text, &error) != VGPU_OK)
        vgpu_log(VGPU_LOG_WARN, "cannot keep the host's topology: %s", error.text);
    free(text);
}

static vgpu_status try_choice(struct attempt *attempt, bool may_queue, struct vgpu_error *error)
{
    const struct sidecar_options *options = attempt->placement->options;
    begin_asking(attempt->placement, &attempt->view);
    keep_topology(attempt);
    struct choice *choice = &attempt->view.choice;
    char *uuids[VGPU_HOST_DEVICE_MAX];
    for (size_t i = 0; i < choice->devices.count; i++)
        uuids[i] = choice->devices.uuids[i];
    Vgpu__Hello hello = *attempt->hello_request->hello;
    hello.wait_ms = may_queue ? vgpu_milliseconds_until(attempt->hello_request->wait_until) : 0;
    hello.hold = NULL;
    hello.ends_hold = hello.query ? 0 : choice->hold;
    hello.devices = uuids;
    hello.n_devices = choice->devices.count;
    hello.pod = (char *)options->pod;
    hello.pod_namespace = (char *)options->pod_namespace;
    struct hello_request hello_request = *attempt->hello_request;
    hello_request.hello = &hello;
    vgpu_status status =
        host_connection_init(attempt->connection, &options->settings, attempt->context,
                             &choice->host, &hello_request, error);
    /* NVML is served where CUDA would not be, and that must not tie the pod to such a host. */
    end_asking(attempt->placement, &attempt->view,
               status == VGPU_OK && !hello.query && (!hello.monitor || choice->has_room));
    if (status != VGPU_OK)
        host_connection_fini(attempt->connection);
    return status;
}

static bool was_refused_as(const struct host_connection *connection, Vgpu__Refusal__Reason reason)
{
    return connection->was_refused && connection->reason == reason;
}

/* A host must fail twice to lose a pod, since one lost connection says little. */
static bool still_holds(struct attempt *attempt)
{
    struct poll_request request = poll_for(attempt->placement, attempt->context, &attempt->view,
                                           attempt->hello_request->deadline);
    return request.former && poll_former_host(&request) == STANDING_GOOD;
}

static vgpu_status choose(struct attempt *attempt, bool shuns, struct vgpu_error *error)
{
    struct poll_request request = poll_for(attempt->placement, attempt->context, &attempt->view,
                                           attempt->hello_request->deadline);
    request.may_wait = vgpu_now() < attempt->hello_request->wait_until;
    request.is_query =
        attempt->hello_request->hello->query || attempt->hello_request->hello->monitor;
    request.shunned = &attempt->view.choice.host;
    request.shunned_count = shuns;
    request.hold = attempt->hello_request->hello->monitor ? HOLD_LOAD : HOLD_PLACE;
    struct choice choice;
    VGPU_TRY(poll_hosts(&request, &choice, error));
    bool is_same = strcmp(choice.host.address, attempt->view.choice.host.address) == 0;
    bool is_taken = false;
    bool goes_on =
        (shuns && is_same) || propose(attempt->placement, &attempt->view, &choice, &is_taken);
    if (!is_taken)
        poll_release(&request, &choice);
    if (goes_on || (request.may_wait && is_same))
        return VGPU_OK;
    return vgpu_fail(error, VGPU_TIMEOUT,
                     "%s has yet to answer another of the pod's programs; raise VGPU_TIMEOUT",
                     attempt->view.choice.host.address);
}

static vgpu_status open_session(struct attempt *attempt, struct vgpu_error *error)
{
    if (!attempt->view.number)
        VGPU_TRY(choose(attempt, false, error));
    /* A pod that has no host yet queues only once it has seen that none has room. */
    vgpu_status status = try_choice(attempt, attempt->view.has_served, error);
    if (status == VGPU_OK || vgpu_now() >= attempt->hello_request->deadline)
        return status;
    /* A host whose driver is broken still lists its devices. */
    bool is_broken = was_refused_as(attempt->connection, VGPU__REFUSAL__REASON__DRIVER);
    if (is_broken || !still_holds(attempt))
        VGPU_TRY(choose(attempt, is_broken, error));
    status = try_choice(attempt, true, error);
    bool may_recover = !attempt->connection->was_refused ||
                       was_refused_as(attempt->connection, VGPU__REFUSAL__REASON__DRAINING);
    return status != VGPU_OK && may_recover ? VGPU_NOT_FOUND : status;
}

vgpu_status placement_open(struct placement *placement, const struct hello_request *hello_request,
                           struct host_connection *connection, struct host *host,
                           struct vgpu_error *error)
{
    struct attempt attempt = {placement, .hello_request = hello_request, .connection = connection};
    VGPU_TRY(identity_get(&placement->identity, &attempt.context, error));
    look(placement, &attempt.view);
    vgpu_status status = open_session(&attempt, error);
    SSL_CTX_free(attempt.context);
    VGPU_TRY(status);
    *host = attempt.view.choice.host;
    return VGPU_OK;
}

bool placement_has_room_elsewhere(struct placement *placement)
{
    struct view view;
    look(placement, &view);
    SSL_CTX *context;
    struct vgpu_error error;
    if (view.has_served || identity_get(&placement->identity, &context, &error) != VGPU_OK)
        return false;
    struct poll_request request = poll_for(placement, context, &view, VGPU_NEVER);
    request.may_wait = true; /* so that it asks only some of a large pool that is full */
    struct choice choice;
    bool has_room = poll_hosts(&request, &choice, &error) == VGPU_OK && choice.has_room &&
                    strcmp(choice.host.address, view.choice.host.address) != 0;
    SSL_CTX_free(context);
    return has_room;
}

/* A host that drains or is full still serves the pod's running programs, and an unready pod would
 * lose its traffic. */
static bool judge(struct placement *placement, SSL_CTX *context, struct vgpu_error *why)
{
    struct view view;
    look(placement, &view);
    struct poll_request request = poll_for(placement, context, &view, VGPU_NEVER);
    request.any_will_do = true;
    enum standing standing = request.former ? poll_former_host(&request) : STANDING_GONE;
    if (standing != STANDING_GONE) {
        vgpu_explain(why, "the pod's host is %s%s", view.choice.host.address,
                     standing == STANDING_DRAINING ? ", which is draining" : "");
        return true;
    }
    struct choice choice;
    if (poll_hosts(&request, &choice, why) != VGPU_OK)
        return false;
    vgpu_explain(why, "a host has room for the pod");
    return true;
}

struct verdict placement_check(struct placement *placement)
{
    struct verdict verdict = {.reached = vgpu_now()};
    SSL_CTX *context;
    if (identity_get(&placement->identity, &context, &verdict.why) == VGPU_OK) {
        verdict.is_ready = judge(placement, context, &verdict.why);
        SSL_CTX_free(context);
    }
    pthread_mutex_lock(&placement->lock);
    if (verdict.reached > placement->verdict.reached) {
        if (strcmp(verdict.why.text, placement->verdict.why.text) != 0)
            vgpu_log(verdict.is_ready ? VGPU_LOG_INFO : VGPU_LOG_WARN, "%s: %s",
                     verdict.is_ready ? "ready" : "not ready", verdict.why.text);
        placement->verdict = verdict;
    }
    pthread_mutex_unlock(&placement->lock);
    return verdict;
}

struct verdict placement_last_verdict(struct placement *placement)
{
    pthread_mutex_lock(&placement->lock);
    struct verdict verdict = placement->verdict;
    pthread_mutex_unlock(&placement->lock);
    return verdict;
}
