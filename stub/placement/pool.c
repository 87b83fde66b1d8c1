#include "stub/placement/pool.h"

#include <openssl/ssl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "codec/base/log.h"
#include "stub/client/context.h"
#include "stub/client/driver_version.h"
#include "stub/client/queue.h"
#include "stub/client/target.h"
#include "stub/placement/command_file.h"
#include "stub/placement/former_host.h"
#include "stub/placement/hosts.h"
#include "stub/placement/shared_choice.h"

#define RETRY_PAUSE VGPU_SECOND

enum {
    TRY_MAX = 8 /* hosts, for a program that does not wait */
};

struct placer {
    struct vgpu_settings settings;
    SSL_CTX *context;
    struct shared_choice shared;
    struct choice_record tried; /* what `target` points into */
    struct vgpu_target target;
    struct choice better;             /* found while queued, if it has room */
    struct host shunned[TRY_MAX + 1]; /* they answer queries, and gave no session */
    size_t shunned_count;
    int64_t wait_until;
    unsigned rejected; /* the number of a choice that is to be replaced */
    enum pool_use use;
    bool is_query;
    struct vgpu_error told; /* why it waits */
};

static bool is_waiting(const struct placer *placer)
{
    return vgpu_now() < placer->wait_until;
}

static int64_t timeout_of(const struct placer *placer)
{
    return placer->settings.timeout * VGPU_SECOND;
}

static struct poll_request poll_for(const struct placer *placer)
{
    bool is_cuda = placer->use == POOL_FOR_CUDA;
    return (struct poll_request){.settings = &placer->settings,
                                 .requirements = &placer->settings.requirements,
                                 .context = placer->context,
                                 .deadline = vgpu_now() + timeout_of(placer),
                                 .shunned = placer->shunned,
                                 .shunned_count = placer->shunned_count,
                                 .hold = is_cuda ? HOLD_PLACE : HOLD_LOAD,
                                 .may_wait = !is_cuda || is_waiting(placer),
                                 .is_query = placer->is_query,
                                 .heeds_signals = is_waiting(placer)};
}

/* The settings' timeout counts from `from`. */
static vgpu_status lock(struct placer *placer, enum choice_lock which, int64_t from,
                        struct vgpu_error *error)
{
    vgpu_status status =
        shared_choice_lock(&placer->shared, which, from + timeout_of(placer), is_waiting(placer));
    if (status == VGPU_CLOSED)
        return vgpu_fail(error, status, "a signal ended the wait for a host");
    if (status != VGPU_OK)
        vgpu_explain(error,
                     "another process of this command has yet to get a host; raise VGPU_TIMEOUT");
    return status;
}

static bool is_shunned(const struct placer *placer, const struct host *host)
{
    for (size_t i = 0; i < placer->shunned_count; i++) {
        if (strcmp(placer->shunned[i].address, host->address) == 0)
            return true;
    }
    return false;
}

static vgpu_status choose(struct placer *placer, struct vgpu_error *error)
{
    struct choice_record *record = &placer->shared.record;
    struct choice *choice = &placer->better;
    struct poll_request request = poll_for(placer);
    request.former = record->has_served ? &record->choice : NULL;
    if (!choice->has_room)
        VGPU_TRY(poll_hosts(&request, choice, error));
    /* `error` still says why the last host gave no session. */
    if (is_shunned(placer, &choice->host))
        return placer->target.reason == VGPU__REFUSAL__REASON__DRIVER ? VGPU_DENIED
                                                                      : VGPU_NOT_FOUND;
    if (record->has_served && strcmp(choice->host.address, record->choice.host.address) != 0)
        vgpu_log(VGPU_LOG_WARN,
                 "%s cannot take the command's new sessions, so they go to %s; processes that are "
                 "running stay where they are",
                 record->choice.host.address, choice->host.address);
    vgpu_log(VGPU_LOG_INFO, "chose %zu device(s) on %s", choice->devices.count,
             choice->host.address);
    record->choice = *choice;
    record->number++;
    record->has_served = false;
    shared_choice_write(&placer->shared);
    return VGPU_OK;
}

/* Puts the command's choice in `tried`, and first makes one if that is needed. */
static vgpu_status settle(struct placer *placer, struct vgpu_error *error)
{
    VGPU_TRY(lock(placer, LOCK_RECORD, vgpu_now(), error));
    const struct choice_record *record = &placer->shared.record;
    bool must_choose = !record->number || (record->number == placer->rejected &&
                                           record->has_served == placer->tried.has_served);
    vgpu_status status = must_choose ? choose(placer, error) : VGPU_OK;
    shared_choice_unlock(&placer->shared, LOCK_RECORD);
    placer->better.has_room = false;
    if (status == VGPU_OK)
        placer->tried = *record;
    return status;
}

/* NVML may have moved the choice meanwhile, and the session counts for more. */
static void mark_served(struct placer *placer)
{
    struct choice_record *record = &placer->shared.record;
    if (lock(placer, LOCK_RECORD, vgpu_now(), NULL) != VGPU_OK || record->has_served)
        return;
    record->number += record->number != placer->tried.number;
    record->choice = placer->tried.choice;
    record->has_served = true;
    shared_choice_write(&placer->shared);
}

/* Before the first session on a host, so that its program finds the file. */
static void keep_topology(const struct placer *placer)
{
    int fd = placer->tried.has_topology ? command_file_open(TOPOLOGY_FILE_NAME) : -1;
    char *text = fd < 0 ? NULL
                        : topology_fetch(&placer->settings, placer->context,
                                         &placer->tried.choice.host, poll_for(placer).deadline);
    if (text && (ftruncate(fd, 0) != 0 || dprintf(fd, "%s", text) < 0))
        vgpu_log(VGPU_LOG_WARN, "cannot keep the host's topology for NCCL");
    free(text);
    vgpu_close(&fd);
}

/* It gives up its place only once it has a hold elsewhere, so one free place draws one program. */
static vgpu_status look_around(struct vgpu_target *target)
{
    struct placer *placer = VGPU_OWNER(target, struct placer, target);
    if (placer->tried.has_served && target->reason != VGPU__REFUSAL__REASON__DRAINING)
        return VGPU_OK;
    struct poll_request request = poll_for(placer);
    struct vgpu_error error;
    placer->shunned[request.shunned_count++] = placer->tried.choice.host;
    request.is_query = true;
    vgpu_status status = poll_hosts(&request, &placer->better, &error);
    if (status == VGPU_CLOSED)
        return VGPU_DENIED;
    return status == VGPU_OK && placer->better.has_room ? VGPU_CLOSED : VGPU_OK;
}

static vgpu_status try_choice(struct placer *placer, const struct pool_session *session,
                              struct vgpu_error *error)
{
    struct choice *choice = &placer->tried.choice;
    placer->target = (struct vgpu_target){.address = choice->host.address,
                                          .device_count = choice->devices.count,
                                          .hold = choice->hold,
                                          .look_around = look_around};
    for (size_t i = 0; i < choice->devices.count; i++)
        placer->target.devices[i] = choice->devices.uuids[i];
    struct vgpu_settings *chosen = session->chosen;
    *chosen = placer->settings;
    snprintf(chosen->host, sizeof chosen->host, "%s", choice->host.name);
    chosen->wait = (unsigned)((vgpu_milliseconds_until(placer->wait_until) + UINT64_C(999)) / 1000);
    chosen->target = &placer->target;
    vgpu_status status = session->open(session->argument, error);
    chosen->target = NULL;
    return status;
}

/* After a failure: whether another host might do better, and the command may go there. */
static bool may_move(struct placer *placer)
{
    const struct vgpu_target *target = &placer->target;
    bool has_served = placer->tried.has_served;
    if (target->was_admitted || target->was_interrupted ||
        (has_served && placer->use != POOL_FOR_CUDA))
        return false;
    if (placer->better.has_room || target->reason == VGPU__REFUSAL__REASON__DRAINING)
        return true;
    struct poll_request request = poll_for(placer);
    request.former = &placer->tried.choice;
    /* A host must fail twice to lose a command, but one whose driver is broken still answers. */
    if (has_served && target->reason != VGPU__REFUSAL__REASON__DRIVER &&
        poll_former_host(&request) == STANDING_GOOD)
        return false;
    if (target->reason != VGPU__REFUSAL__REASON__FULL && placer->shunned_count < TRY_MAX)
        placer->shunned[placer->shunned_count++] = placer->tried.choice.host;
    return true;
}

/* False if a signal came. */
static bool pause_for_host(struct placer *placer, struct vgpu_error *why)
{
    pool_reword(&placer->settings, why);
    if (strcmp(placer->told.text, why->text) != 0)
        vgpu_log(VGPU_LOG_WARN, "waiting for a host: %s", why->text);
    placer->told = *why;
    placer->shunned_count = 0;
    for (int64_t until = vgpu_now() + RETRY_PAUSE; vgpu_now() < until && is_waiting(placer);) {
        if (!vgpu_wait_pause()) {
            vgpu_explain(why, "a signal ended the wait for a host");
            return false;
        }
    }
    return true;
}

/* One process at a time asks for a command's first session, so that all go where it does. */
static vgpu_status take_turn(struct placer *placer, struct vgpu_error *error)
{
    if (placer->use != POOL_FOR_CUDA)
        return settle(placer, error);
    shared_choice_unlock(&placer->shared, LOCK_FIRST_SESSION);
    vgpu_status status = lock(placer, LOCK_FIRST_SESSION, vgpu_now(), error);
    if (status == VGPU_TIMEOUT && is_waiting(placer)) {
        vgpu_log(VGPU_LOG_WARN, "waiting for a host, with another process of this command");
        status = lock(placer, LOCK_FIRST_SESSION, placer->wait_until, error);
    }
    VGPU_TRY(status);
    VGPU_TRY(settle(placer, error));
    if (placer->tried.has_served)
        shared_choice_unlock(&placer->shared, LOCK_FIRST_SESSION);
    else
        keep_topology(placer);
    return VGPU_OK;
}

/* VGPU_NOT_FOUND if waiting may help. */
static vgpu_status try_hosts(struct placer *placer, const struct pool_session *session,
                             struct vgpu_error *error)
{
    for (unsigned tries = 0, timeouts = 0; tries < TRY_MAX && timeouts < 2; tries++) {
        VGPU_TRY(take_turn(placer, error));
        placer->rejected = placer->tried.number;
        vgpu_status status = try_choice(placer, session, error);
        if (status == VGPU_OK)
            return status;
        if (!may_move(placer))
            return VGPU_DENIED;
        timeouts += status == VGPU_TIMEOUT;
    }
    return VGPU_NOT_FOUND;
}

static vgpu_status place(struct placer *placer, struct pool_session *session,
                         struct vgpu_error *error)
{
    if (placer->use == POOL_FOR_CUDA)
        placer->wait_until = vgpu_now() + placer->settings.wait * VGPU_SECOND;
    vgpu_status status;
    do
        status = try_hosts(placer, session, error);
    while (status == VGPU_NOT_FOUND && is_waiting(placer) && pause_for_host(placer, error));
    VGPU_TRY(status);
    if (placer->use == POOL_FOR_CUDA)
        mark_served(placer);
    else if (!placer->tried.has_served)
        session->tentative = placer->tried.number;
    return VGPU_OK;
}

static vgpu_status placer_create(const struct vgpu_settings *settings, enum pool_use use,
                                 struct placer **out, struct vgpu_error *error)
{
    VGPU_TRY(hosts_check(settings->host, error));
    if (!settings->is_pool && !*settings->credentials)
        return vgpu_fail(error, VGPU_INVALID,
                         "VGPU_GPUS, VGPU_MEMORY and VGPU_MODEL need credentials; set "
                         "VGPU_CREDENTIALS, or with a sidecar, unset them and use its flags");
    SSL_CTX *context = NULL;
    VGPU_TRY(vgpu_client_context(settings, false, &context, error));
    struct placer *placer = *out = calloc(1, sizeof *placer);
    if (!placer) {
        SSL_CTX_free(context);
        return vgpu_fail(error, VGPU_NO_MEMORY, "out of memory");
    }
    placer->settings = *settings;
    placer->context = context;
    placer->use = use;
    shared_choice_init(&placer->shared, settings);
    return VGPU_OK;
}

static void placer_destroy(struct placer *placer)
{
    if (!placer)
        return;
    shared_choice_fini(&placer->shared);
    SSL_CTX_free(placer->context);
    free(placer);
}

vgpu_status pool_open(struct pool_session *session, struct vgpu_error *error)
{
    session->tentative = 0;
    if (!vgpu_settings_pick(session->settings)) {
        *session->chosen = *session->settings;
        return session->open(session->argument, error);
    }
    struct placer *placer = NULL;
    vgpu_status status = placer_create(session->settings, session->use, &placer, error);
    if (status == VGPU_OK)
        status = place(placer, session, error);
    if (status != VGPU_OK)
        pool_reword(session->settings, error);
    placer_destroy(placer);
    return status;
}

bool pool_has_moved(const struct vgpu_settings *settings, unsigned *tentative)
{
    if (!*tentative)
        return false;
    struct shared_choice shared;
    shared_choice_init(&shared, settings);
    bool is_known =
        shared_choice_lock(&shared, LOCK_RECORD, 0, false) == VGPU_OK && shared.record.number;
    shared_choice_fini(&shared);
    bool has_moved = is_known && shared.record.number != *tentative;
    if (is_known && shared.record.has_served)
        *tentative = 0;
    return has_moved;
}

vgpu_status pool_driver_version(const struct vgpu_settings *settings, enum pool_use use, int own,
                                int *version, struct vgpu_error *error)
{
    if (!vgpu_settings_pick(settings))
        return vgpu_driver_version_ask(settings, own, version, error);
    VGPU_TRY(vgpu_settings_count_hosts(settings, &(unsigned){0}, error));
    struct vgpu_settings *one = malloc(sizeof *one);
    if (!one)
        return vgpu_fail(error, VGPU_NO_MEMORY, "out of memory");
    vgpu_settings_for_host(settings, 0, one);
    struct placer *placer = NULL;
    vgpu_status status = placer_create(one, use, &placer, error);
    free(one);
    if (status == VGPU_OK) {
        placer->is_query = true;
        status = settle(placer, error);
    }
    if (status == VGPU_OK)
        *version = (int)VGPU_MIN(placer->tried.choice.driver_version, (uint32_t)own);
    else
        pool_reword(settings, error);
    placer_destroy(placer);
    return status;
}

void pool_reword(const struct vgpu_settings *settings, struct vgpu_error *error)
{
    static const char HOST[] = "VGPU_HOST", POOL[sizeof HOST] = "VGPU_POOL";
    for (char *at = error->text; settings->is_pool && (at = strstr(at, HOST));)
        memcpy(at, POOL, sizeof POOL - 1);
}
