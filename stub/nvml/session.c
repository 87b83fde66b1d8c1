#include "stub/nvml/session.h"

#include <stdlib.h>

#include "codec/base/clock.h"
#include "codec/base/log.h"
#include "codec/wire/channel.h"
#include "codec/wire/objects.h"
#include "stub/client/connect.h"
#include "stub/placement/pool.h"

/* A monitor asks dozens of things a second, and each try to connect may take VGPU_TIMEOUT. */
#define RETRY_PAUSE (2 * VGPU_SECOND)

struct session {
    struct vgpu_connection connection;
    struct vgpu_channel channel;
    struct session *older; /* among those that a fork left */
};

struct host {
    struct vgpu_settings given, settings; /* the first may be a pool */
    struct session *session;              /* or null */
    unsigned tentative;                   /* as in a pool_session */
    int64_t next_try;                     /* not zero once its loss has been logged */
};

static struct {
    pthread_mutex_t lock; /* guards all of this; taken first */
    pthread_mutex_t
        opening; /* also held while `session` changes, so that no fork sees half of one */
    _Atomic uint64_t users;
    atomic_uint host_count;
    struct host hosts[VGPU_HOST_MAX];
    struct session
        *inherited; /* never freed, since a parent's thread may have been changing them */
} process = {.lock = PTHREAD_MUTEX_INITIALIZER, .opening = PTHREAD_MUTEX_INITIALIZER};

static void before_fork(void)
{
    pthread_mutex_lock(&process.opening);
}

static void after_fork_in_parent(void)
{
    pthread_mutex_unlock(&process.opening);
}

static void after_fork_in_child(void)
{
    pthread_mutex_unlock(&process.opening);
    process.lock = (pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER;
    for (struct host *host = process.hosts; host < process.hosts + process.host_count; host++) {
        if (!host->session)
            continue;
        vgpu_connection_abandon(&host->session->connection);
        host->session->older = process.inherited;
        process.inherited = host->session;
        host->session = NULL;
    }
}

static void watch_forks(void)
{
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

static vgpu_status connect_session(void *argument, struct vgpu_error *error)
{
    const struct host *host = argument;
    struct session *session = host->session;
    struct vgpu_connect_request request = {.settings = &host->settings, .monitor = true};
    VGPU_TRY(vgpu_connection_init(&session->connection, &request, error));
    if (vgpu_channel_init(&session->channel, session->connection.transport) == VGPU_OK)
        return VGPU_OK;
    vgpu_connection_fini(&session->connection);
    return vgpu_fail(error, VGPU_NO_MEMORY, "out of memory");
}

static vgpu_status open_session(struct host *host, struct vgpu_error *error)
{
    struct session *session = calloc(1, sizeof *session);
    if (!session)
        return vgpu_fail(error, VGPU_NO_MEMORY, "out of memory");
    pthread_mutex_lock(&process.opening);
    host->session = session;
    struct pool_session request = {&host->given, &host->settings, connect_session, host,
                                   .use = POOL_FOR_NVML};
    vgpu_status status = pool_open(&request, error);
    host->tentative = request.tentative;
    if (status == VGPU_OK) {
        host->next_try = 0;
    } else {
        host->session = NULL;
        free(session);
    }
    pthread_mutex_unlock(&process.opening);
    return status;
}

static void close_session(struct host *host)
{
    pthread_mutex_lock(&process.opening);
    if (host->session) {
        vgpu_channel_fini(&host->session->channel);
        vgpu_connection_fini(&host->session->connection);
    }
    free(host->session);
    host->session = NULL;
    pthread_mutex_unlock(&process.opening);
}

bool vgpu_nvml_is_initialized(void)
{
    return process.users > 0;
}

unsigned vgpu_nvml_host_count(void)
{
    return process.host_count;
}

static vgpu_status load_settings(struct vgpu_error *error)
{
    struct vgpu_settings settings;
    unsigned count;
    VGPU_TRY(vgpu_settings_load(&settings, error));
    VGPU_TRY(vgpu_settings_count_hosts(&settings, &count, error));
    for (unsigned i = 0; i < count; i++)
        vgpu_settings_for_host(&settings, i, &process.hosts[i].given);
    process.host_count = count;
    return VGPU_OK;
}

static void close_sessions(void)
{
    for (unsigned i = 0; i < process.host_count; i++)
        close_session(&process.hosts[i]);
}

nvmlReturn_t vgpu_nvml_acquire(void)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, watch_forks);
    struct vgpu_error error;
    pthread_mutex_lock(&process.lock);
    vgpu_status status = process.users ? VGPU_OK : load_settings(&error);
    for (unsigned i = 0; status == VGPU_OK && i < process.host_count; i++)
        status = process.hosts[i].session ? VGPU_OK : open_session(&process.hosts[i], &error);
    process.users += status == VGPU_OK;
    if (!process.users)
        close_sessions();
    pthread_mutex_unlock(&process.lock);
    if (status == VGPU_OK)
        return NVML_SUCCESS;
    vgpu_log(VGPU_LOG_ERROR, "%s", error.text);
    return NVML_ERROR_DRIVER_NOT_LOADED;
}

nvmlReturn_t vgpu_nvml_release(void)
{
    pthread_mutex_lock(&process.lock);
    bool was_initialized = process.users > 0;
    if (was_initialized && --process.users == 0)
        close_sessions();
    pthread_mutex_unlock(&process.lock);
    return was_initialized ? NVML_SUCCESS : NVML_ERROR_UNINITIALIZED;
}

static vgpu_status round_trip(struct host *host, const struct vgpu_outgoing *question,
                              struct vgpu_nvml_message *answer)
{
    struct vgpu_channel *channel = &host->session->channel;
    struct vgpu_frame frame;
    VGPU_TRY(vgpu_channel_send(channel, question));
    do { /* notifications are skipped */
        VGPU_TRY(vgpu_channel_peek(channel, &frame));
        VGPU_TRY(vgpu_channel_take(channel, &answer->bytes));
    } while (!(frame.flags & VGPU_FRAME_REPLY));
    answer->size = frame.message_size;
    return frame.method == question->method ? VGPU_OK : VGPU_PROTOCOL;
}

/* No query changes anything, so one that may have reached the old session can be asked again. */
static nvmlReturn_t ask_anew(struct host *host, const struct vgpu_outgoing *question,
                             struct vgpu_nvml_message *answer)
{
    close_session(host);
    bool was_lost = host->next_try != 0;
    if (vgpu_now() < host->next_try)
        return NVML_ERROR_GPU_IS_LOST;
    struct vgpu_error error;
    if (open_session(host, &error) == VGPU_OK) {
        vgpu_status status = round_trip(host, question, answer);
        if (status == VGPU_OK)
            return NVML_SUCCESS;
        vgpu_explain(&error, "the session with %s ended (%s); see the host's log",
                     host->settings.host, vgpu_status_text(status));
        close_session(host);
    }
    vgpu_log(was_lost ? VGPU_LOG_INFO : VGPU_LOG_ERROR,
             "NVML's queries fail until the host answers again: %s", error.text);
    host->next_try = vgpu_now() + RETRY_PAUSE;
    return NVML_ERROR_GPU_IS_LOST;
}

nvmlReturn_t vgpu_nvml_exchange(unsigned index, uint16_t method, struct vgpu_nvml_message question,
                                struct vgpu_arena *arena, struct vgpu_nvml_message *answer)
{
    struct vgpu_outgoing frame = {.method = method,
                                  .flags = VGPU_FRAME_WAITED,
                                  .message = question.bytes,
                                  .message_size = question.size,
                                  .urgency = VGPU_SEND_NOW};
    struct host *host = &process.hosts[index];
    nvmlReturn_t result = NVML_SUCCESS;
    pthread_mutex_lock(&process.lock);
    if (!process.users)
        result = NVML_ERROR_UNINITIALIZED;
    else if (!host->session || pool_has_moved(&host->given, &host->tentative) ||
             round_trip(host, &frame, answer) != VGPU_OK)
        result = ask_anew(host, &frame, answer);
    if (result == NVML_SUCCESS) {
        void *copy = vgpu_arena_take(arena, answer->size);
        answer->bytes = copy ? memcpy(copy, answer->bytes, answer->size) : NULL;
        result = copy ? NVML_SUCCESS : NVML_ERROR_MEMORY;
    }
    pthread_mutex_unlock(&process.lock);
    return result;
}
