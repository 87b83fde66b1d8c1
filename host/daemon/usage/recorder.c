#include "host/daemon/usage/recorder.h"

#include <search.h>
#include <stdlib.h>
#include <string.h>

#include "codec/base/clock.h"
#include "codec/base/log.h"
#include "codec/base/thread.h"

#define INTERVAL (15 * VGPU_SECOND)
#define STOP_PATIENCE (3 * VGPU_SECOND)

enum {
    ROW_MAX = 1 << 16 /* of about a KiB each */
};

/* All zero is empty. */
struct batch {
    void *tree; /* for tsearch, by hour and session */
    struct vgpu_usage_row **rows;
    size_t count, capacity;
};

struct vgpu_recorder {
    char path[PATH_MAX];
    int64_t retention; /* in seconds, or zero */
    pthread_t thread;
    bool has_thread;
    pthread_mutex_t lock; /* for the rest; it is never held for the disk */
    pthread_cond_t changed;
    struct batch pending;
    struct vgpu_recorder_state state;
    bool is_stopping, has_stopped, has_dropped, is_paused, is_writing;
};

static int compare(const void *left, const void *right)
{
    const struct vgpu_usage_row *a = left, *b = right;
    return a->hour != b->hour ? (a->hour > b->hour) - (a->hour < b->hour)
                              : strcmp(a->session, b->session);
}

static bool insert(struct batch *batch, const struct vgpu_usage_row *row)
{
    if (batch->count == batch->capacity) {
        size_t capacity = batch->capacity ? 2 * batch->capacity : 16;
        void *larger = capacity <= ROW_MAX
                           ? reallocarray(batch->rows, capacity, sizeof(struct vgpu_usage_row *))
                           : NULL;
        if (!larger)
            return false;
        batch->rows = larger;
        batch->capacity = capacity;
    }
    struct vgpu_usage_row *copy = malloc(sizeof *copy);
    if (copy)
        *copy = *row;
    if (!copy || !tsearch(copy, &batch->tree, compare)) {
        free(copy);
        return false;
    }
    batch->rows[batch->count++] = copy;
    return true;
}

static void add_locked(struct vgpu_recorder *recorder, const struct vgpu_usage_row *row)
{
    struct vgpu_usage_row **found = tfind(row, &recorder->pending.tree, compare);
    if (found) {
        (*found)->device_seconds += row->device_seconds;
        (*found)->byte_seconds += row->byte_seconds;
        for (size_t i = 0; i < VGPU_PEAK_COUNT; i++)
            (*found)->peaks[i] = VGPU_MAX((*found)->peaks[i], row->peaks[i]);
    } else if (!insert(&recorder->pending, row) && !recorder->has_dropped) {
        recorder->has_dropped = true;
        vgpu_log(VGPU_LOG_ERROR, "usage is being lost, as no more of it can be kept in memory");
    }
}

static void batch_fini(struct batch *batch)
{
    tdestroy(batch->tree, free);
    free(batch->rows);
    *batch = (struct batch){0};
}

/* The file is opened anew after a failure, since it may have been moved away. */
static vgpu_status write_batch(const struct vgpu_recorder *recorder, sqlite3 **database,
                               const struct batch *batch, struct vgpu_error *error)
{
    int64_t oldest = recorder->retention ? time(NULL) - recorder->retention - VGPU_HOUR_SECONDS : 0;
    if (*database &&
        vgpu_usage_write(*database, batch->rows, batch->count, oldest, error) == VGPU_OK)
        return VGPU_OK;
    sqlite3_close(*database);
    if (vgpu_usage_open(recorder->path, true, database, error) == VGPU_OK)
        return vgpu_usage_write(*database, batch->rows, batch->count, oldest, error);
    sqlite3_close(*database);
    *database = NULL;
    return VGPU_SYSTEM;
}

/* With the lock held, which it lets go. */
static void write_pending(struct vgpu_recorder *recorder, sqlite3 **database)
{
    struct batch batch = recorder->pending;
    struct vgpu_error error, *fault = &recorder->state.fault;
    uint64_t asked = recorder->state.flushes_asked;
    recorder->pending = (struct batch){0};
    recorder->is_writing = true;
    pthread_mutex_unlock(&recorder->lock);
    bool is_written = write_batch(recorder, database, &batch, &error) == VGPU_OK;
    pthread_mutex_lock(&recorder->lock);
    recorder->is_writing = false;
    for (size_t i = 0; !is_written && i < batch.count; i++)
        add_locked(recorder, batch.rows[i]);
    batch_fini(&batch);
    if (!is_written && strcmp(error.text, fault->text) != 0)
        vgpu_log(VGPU_LOG_WARN, "%s; until then, usage is kept in memory", error.text);
    else if (is_written && *fault->text)
        vgpu_log(VGPU_LOG_WARN, "usage is being written again");
    vgpu_explain(fault, "%s", is_written ? "" : error.text);
    recorder->has_dropped &= !is_written;
    recorder->state.flushes_tried = asked;
}

static bool await_change(struct vgpu_recorder *recorder, int64_t deadline)
{
    struct timespec due = {deadline / VGPU_SECOND, deadline % VGPU_SECOND};
    return pthread_cond_clockwait(&recorder->changed, &recorder->lock, CLOCK_MONOTONIC, &due) == 0;
}

static bool is_flush_due(const struct vgpu_recorder *recorder)
{
    return recorder->state.flushes_tried != recorder->state.flushes_asked;
}

static void *run(void *argument)
{
    struct vgpu_recorder *recorder = argument;
    sqlite3 *database = NULL;
    pthread_mutex_lock(&recorder->lock);
    do {
        while (recorder->is_paused)
            pthread_cond_wait(&recorder->changed, &recorder->lock);
        write_pending(recorder, &database);
        for (int64_t due = vgpu_now() + INTERVAL;
             !is_flush_due(recorder) && !recorder->is_stopping && await_change(recorder, due);)
            continue;
    } while (!recorder->is_stopping || is_flush_due(recorder));
    recorder->has_stopped = true;
    pthread_cond_broadcast(&recorder->changed);
    pthread_mutex_unlock(&recorder->lock);
    sqlite3_close(database);
    return NULL;
}

struct vgpu_recorder *vgpu_recorder_create(const struct vgpu_host_config *config)
{
    struct vgpu_recorder *recorder = calloc(1, sizeof *recorder);
    if (!recorder)
        return NULL;
    memcpy(recorder->path, config->usage_file, sizeof recorder->path);
    recorder->retention = config->usage_retention;
    pthread_mutex_init(&recorder->lock, NULL);
    pthread_cond_init(&recorder->changed, NULL);
    return recorder;
}

vgpu_status vgpu_recorder_start(struct vgpu_recorder *recorder)
{
    if (!*recorder->path)
        return VGPU_OK;
    VGPU_TRY(vgpu_thread_create(&recorder->thread, "vgpu-usage", run, recorder));
    recorder->has_thread = true;
    return VGPU_OK;
}

/* False if its last write takes too long. */
static bool stop(struct vgpu_recorder *recorder)
{
    if (!recorder->has_thread)
        return true;
    pthread_mutex_lock(&recorder->lock);
    recorder->is_stopping = true;
    recorder->state.flushes_asked += recorder->pending.count != 0;
    pthread_cond_broadcast(&recorder->changed);
    for (int64_t deadline = vgpu_now() + STOP_PATIENCE;
         !recorder->has_stopped && await_change(recorder, deadline);)
        continue;
    recorder->has_thread = !recorder->has_stopped;
    pthread_mutex_unlock(&recorder->lock);
    if (!recorder->has_thread)
        pthread_join(recorder->thread, NULL);
    return !recorder->has_thread;
}

void vgpu_recorder_destroy(struct vgpu_recorder *recorder)
{
    if (!recorder)
        return;
    if (!stop(recorder)) {
        vgpu_log(VGPU_LOG_ERROR, "the last usage may be lost, as its disk does not answer");
        return; /* the thread still has it */
    }
    if (recorder->pending.count)
        vgpu_log(VGPU_LOG_WARN, "%zu records of usage are lost", recorder->pending.count);
    batch_fini(&recorder->pending);
    free(recorder);
}

void vgpu_recorder_add(struct vgpu_recorder *recorder, const struct vgpu_usage_row *row)
{
    pthread_mutex_lock(&recorder->lock);
    if (*recorder->path)
        add_locked(recorder, row);
    pthread_mutex_unlock(&recorder->lock);
}

void vgpu_recorder_flush(struct vgpu_recorder *recorder)
{
    pthread_mutex_lock(&recorder->lock);
    recorder->state.flushes_asked += recorder->has_thread;
    pthread_cond_broadcast(&recorder->changed);
    pthread_mutex_unlock(&recorder->lock);
}

struct vgpu_recorder_state vgpu_recorder_state(struct vgpu_recorder *recorder)
{
    pthread_mutex_lock(&recorder->lock);
    struct vgpu_recorder_state state = recorder->state;
    pthread_mutex_unlock(&recorder->lock);
    return state;
}

bool vgpu_recorder_pause(struct vgpu_recorder *recorder, bool pauses)
{
    pthread_mutex_lock(&recorder->lock);
    recorder->is_paused = pauses;
    bool is_idle = !recorder->is_writing;
    pthread_cond_broadcast(&recorder->changed);
    pthread_mutex_unlock(&recorder->lock);
    return is_idle;
}

#define FIELD(kind, member) VGPU_FIELD(kind, struct vgpu_recorder_state, member)
static const struct vgpu_field STATE[] = {
    FIELD(BYTES, flushes_asked),
    FIELD(BYTES, flushes_tried),
    {0},
};
#undef FIELD

#define FIELD(kind, member) VGPU_FIELD(kind, struct vgpu_usage_row, member)
static const struct vgpu_field ROW[] = {
    FIELD(BYTES, hour),
    FIELD(BYTES, device_seconds),
    FIELD(BYTES, byte_seconds),
    FIELD(BYTES, peaks),
    FIELD(TEXT, session),
    FIELD(TEXT, tenant),
    FIELD(TEXT, user),
    FIELD(TEXT, program),
    FIELD(TEXT, pod),
    FIELD(TEXT, pod_namespace),
    {0},
};
#undef FIELD

json_t *vgpu_recorder_save(struct vgpu_recorder *recorder)
{
    pthread_mutex_lock(&recorder->lock);
    json_t *rows = json_array();
    for (size_t i = 0; i < recorder->pending.count; i++)
        rows = vgpu_snapshot_append(rows, vgpu_fields_save(recorder->pending.rows[i], ROW));
    json_t *saved = vgpu_snapshot_set(vgpu_fields_save(&recorder->state, STATE), "rows", rows);
    pthread_mutex_unlock(&recorder->lock);
    return saved;
}

bool vgpu_recorder_load(struct vgpu_recorder *recorder, const json_t *saved)
{
    const json_t *rows = json_object_get(saved, "rows");
    for (size_t i = 0; i < json_array_size(rows); i++) {
        struct vgpu_usage_row row = {0};
        if (!vgpu_fields_load(&row, ROW, json_array_get(rows, i)))
            return false;
        vgpu_recorder_add(recorder, &row);
    }
    return !*recorder->path || vgpu_fields_load(&recorder->state, STATE, saved);
}
