#include <semaphore.h>
#include <unistd.h>

#include "codec/base/clock.h"
#include "tests/unit/worker/fixture.h"

TestSuite(markers, .timeout = TIMEOUT);
TestSuite(polling, .timeout = TIMEOUT);

Test(markers, follow_their_events)
{
    struct vgpu_job *job = open_session();
    struct vgpu_marker *marker = vgpu_marker_record(job, open_context(job, 1), NULL);
    cr_assert_eq(vgpu_marker_query(job, marker), VGPU_MARKER_PENDING);
    cr_assert_eq(vgpu_marker_await(job, marker), VGPU_MARKER_REACHED);
    cr_assert_eq(vgpu_marker_query(job, marker), VGPU_MARKER_REACHED);
    fake_event_set(vgpu_marker_event(marker), CUDA_ERROR_ILLEGAL_ADDRESS);
    cr_assert_eq(vgpu_marker_query(job, marker), VGPU_MARKER_FAILED);
    cr_assert_eq(vgpu_marker_await(job, marker), VGPU_MARKER_FAILED);
}

Test(markers, reuse_events_only_within_a_context)
{
    struct vgpu_job *job = open_session();
    uint64_t first = open_context(job, 1), second = open_context(job, 2);
    for (int i = 0; i < 10; i++)
        vgpu_marker_destroy(vgpu_marker_record(job, first, NULL));
    cr_assert_eq(fake.events_created, 1);
    vgpu_marker_destroy(vgpu_marker_record(job, second, NULL));
    cr_assert_eq(fake.events_created, 2);
}

Test(markers, keep_a_bounded_pool)
{
    struct vgpu_job *job = open_session();
    uint64_t context = open_context(job, 1);
    struct vgpu_marker *markers[600];
    for (size_t i = 0; i < VGPU_COUNT(markers); i++)
        markers[i] = vgpu_marker_record(job, context, NULL);
    for (size_t i = 0; i < VGPU_COUNT(markers); i++)
        vgpu_marker_destroy(markers[i]);
    cr_assert(vgpu_marker_record(job, context, NULL));
    cr_assert_eq(fake.events_created - fake.events_destroyed, 512);
    vgpu_event_pool_trim(vgpu_context_find(job, context)->events, 0);
    cr_assert_eq(fake.events_created - fake.events_destroyed, 1);
}

Test(markers, that_fail_leave_nothing_outstanding)
{
    struct vgpu_job *job = open_session();
    uint64_t context = open_context(job, 1);
    cr_assert_null(vgpu_marker_record(job, context + 16, NULL));
    fake.create_result = CUDA_ERROR_OUT_OF_MEMORY;
    cr_assert_null(vgpu_marker_record(job, context, NULL));
    fake = (struct fake_driver){.record_result = CUDA_ERROR_INVALID_VALUE};
    cr_assert_null(vgpu_marker_record(job, context, NULL));
    cr_assert_not(vgpu_completion_follows_work(job));
    fake.record_result = CUDA_SUCCESS;
    cr_assert(vgpu_marker_record(job, context, NULL));
    cr_assert_eq(fake.events_created, 1);
}

/* A primary context comes back under the same id, and must not get the old one's events. */
Test(markers, outlive_their_context)
{
    struct vgpu_job *job = open_session();
    uint64_t context = open_context(job, 1);
    struct vgpu_marker *marker = vgpu_marker_record(job, context, NULL);
    vgpu_job_doom(job, context, true);
    cr_assert_eq(vgpu_marker_query(job, marker), VGPU_MARKER_UNKNOWN);
    cr_assert(vgpu_completion_follows_work(job));

    fake_event_set(vgpu_marker_event(marker), CUDA_ERROR_INVALID_HANDLE);
    vgpu_context_deactivate(job, context);
    vgpu_job_doom(job, context, false);
    cr_assert_eq(open_context(job, 1), context);
    cr_assert_eq(vgpu_marker_query(job, marker), VGPU_MARKER_REACHED);
    cr_assert_not(vgpu_completion_follows_work(job));
    vgpu_marker_destroy(marker);
    cr_assert(vgpu_marker_record(job, context, NULL));
    cr_assert_eq(fake.events_created, 2);
}

Test(markers, and_words_are_outstanding_until_the_last_is_done)
{
    struct vgpu_job *job = open_session();
    uint64_t contexts[] = {open_context(job, 1), open_context(job, 2)};
    struct vgpu_marker *markers[3] = {NULL};
    bool is_pending[3] = {false}, has_word = false;
    unsigned seed = 1, idle_steps = 0;
    for (int step = 0; step < 2000; step++) {
        size_t i = (size_t)rand_r(&seed) % VGPU_COUNT(markers);
        int action = rand_r(&seed) % 4;
        if (action == 0) {
            vgpu_words_count(job->session->completion, has_word ? -1 : 1);
            has_word = !has_word;
        } else if (action == 1 && markers[i]) {
            fake_event_set(vgpu_marker_event(markers[i]), CUDA_SUCCESS);
            is_pending[i] = false;
        } else {
            vgpu_marker_destroy(markers[i]);
            is_pending[i] = action == 2;
            markers[i] = is_pending[i] ? vgpu_marker_record(job, contexts[i % 2], NULL) : NULL;
        }
        bool expected = has_word || is_pending[0] || is_pending[1] || is_pending[2];
        cr_assert_eq(vgpu_completion_follows_work(job), expected, "at step %d", step);
        idle_steps += !expected;
    }
    cr_assert_gt(idle_steps, 100);
}

/* A client of each thread, whose polls wait for the test to give their result. */
static struct scripted {
    struct vgpu_poll_client client;
    struct vgpu_poll_policy policy;
    sem_t began, may_end;
    _Atomic enum vgpu_poll_result result;
    atomic_bool had_lock;
} scripts[VGPU_POLL_THREAD_COUNT];

static enum vgpu_poll_result poll_by_script(struct vgpu_job *job)
{
    struct scripted *script = &scripts[job->coder.name[0] - '0'];
    script->had_lock = pthread_mutex_trylock(&job->session->lock) != 0;
    if (!script->had_lock)
        pthread_mutex_unlock(&job->session->lock);
    sem_post(&script->began);
    sem_wait(&script->may_end);
    return script->result;
}

static struct scripted *add_script(struct vgpu_job *job, enum vgpu_poll_thread thread,
                                   int64_t pause)
{
    static const char *const NAMES[VGPU_POLL_THREAD_COUNT] = {"0", "1", "2", "3"};
    struct scripted *script = &scripts[thread];
    script->policy =
        (struct vgpu_poll_policy){NAMES[thread], thread, poll_by_script, pause, pause, 1};
    sem_init(&script->began, 0, 0);
    sem_init(&script->may_end, 0, 0);
    cr_assert_eq(vgpu_poll_add(job->session->completion, &script->client, &script->policy),
                 VGPU_OK);
    return script;
}

static void end_poll(struct scripted *script, enum vgpu_poll_result result)
{
    script->result = result;
    sem_post(&script->may_end);
}

static void assert_no_poll(struct scripted *script)
{
    usleep(20000);
    cr_assert_neq(sem_trywait(&script->began), 0);
}

/* Longer than a test may take. */
#define NEVER_OVER (VGPU_SECOND * TIMEOUT * 10)

Test(polling, backs_off_with_the_time_since_progress)
{
    struct vgpu_poll_policy policy = {.shortest = 50, .longest = 1000, .divisor = 4};
    cr_assert_eq(vgpu_poll_pause(&policy, 0), 50);
    cr_assert_eq(vgpu_poll_pause(&policy, 400), 150);
    cr_assert_eq(vgpu_poll_pause(&policy, INT64_MAX), 1000);
}

Test(polling, goes_on_from_a_wake_until_the_client_is_idle)
{
    struct scripted *script = add_script(open_session(), VGPU_POLL_TRANSFERS, VGPU_MICROSECOND);
    assert_no_poll(script);
    for (int round = 0; round < 2; round++) {
        (round ? vgpu_poll_schedule : vgpu_poll_wake)(&script->client);
        const enum vgpu_poll_result results[] = {VGPU_POLL_WAITING, VGPU_POLL_PROGRESS,
                                                 VGPU_POLL_AGAIN, VGPU_POLL_IDLE};
        for (size_t i = 0; i < VGPU_COUNT(results); i++) {
            sem_wait(&script->began);
            end_poll(script, results[i]);
        }
        assert_no_poll(script);
    }
}

Test(polling, skips_the_pause_only_for_a_wake_or_when_asked_to)
{
    struct scripted *script = add_script(open_session(), VGPU_POLL_TRANSFERS, NEVER_OVER);
    vgpu_poll_schedule(&script->client);
    assert_no_poll(script);
    vgpu_poll_wake(&script->client);
    sem_wait(&script->began);
    end_poll(script, VGPU_POLL_AGAIN);
    sem_wait(&script->began);
    end_poll(script, VGPU_POLL_PROGRESS);
    assert_no_poll(script);
}

Test(polling, loses_no_wake_that_comes_during_a_poll)
{
    struct scripted *script = add_script(open_session(), VGPU_POLL_WRITE_BACKS, NEVER_OVER);
    vgpu_poll_wake(&script->client);
    for (int i = 0; i < 100; i++) {
        sem_wait(&script->began);
        vgpu_poll_wake(&script->client);
        end_poll(script, i % 2 ? VGPU_POLL_IDLE : VGPU_POLL_WAITING);
    }
    sem_wait(&script->began);
    end_poll(script, VGPU_POLL_IDLE);
    assert_no_poll(script);
}

Test(polling, that_lets_streams_go_on_waits_for_neither_the_lock_nor_another_poll)
{
    struct vgpu_job *job = open_session();
    for (enum vgpu_poll_thread thread = 0; thread < VGPU_POLL_THREAD_COUNT; thread++)
        vgpu_poll_wake(&add_script(job, thread, NEVER_OVER)->client);
    sem_wait(&scripts[VGPU_POLL_WRITE_BACKS].began);
    sem_wait(&scripts[VGPU_POLL_TRANSFERS].began);
    sem_wait(&scripts[VGPU_POLL_SAMPLER].began);
    assert_no_poll(&scripts[VGPU_POLL_DRIVER]);
    pthread_mutex_unlock(&job->session->lock);
    sem_wait(&scripts[VGPU_POLL_DRIVER].began);
    cr_assert(scripts[VGPU_POLL_DRIVER].had_lock);
}

static atomic_uint busy_polls;

static enum vgpu_poll_result poll_for_ever(struct vgpu_job *job)
{
    (void)job;
    busy_polls++;
    return VGPU_POLL_AGAIN;
}

Test(polling, shares_a_thread_fairly)
{
    static const struct vgpu_poll_policy BUSY = {"busy", VGPU_POLL_TRANSFERS, poll_for_ever, 1, 1,
                                                 1};
    static struct vgpu_poll_client busy;
    struct vgpu_job *job = open_session();
    struct scripted *script = add_script(job, VGPU_POLL_TRANSFERS, VGPU_MICROSECOND);
    for (int twice = 0; twice < 2; twice++)
        cr_assert_eq(vgpu_poll_add(job->session->completion, &busy, &BUSY), VGPU_OK);
    vgpu_poll_wake(&busy);
    vgpu_poll_wake(&script->client);
    for (unsigned i = 0; i < 10; i++) {
        sem_wait(&script->began);
        cr_assert_geq(busy_polls, i);
        end_poll(script, VGPU_POLL_AGAIN);
    }
}
