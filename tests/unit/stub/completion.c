/* Which synchronizes and queries the stub may answer itself. */
#include "stub/cuda/core/completion.h"

#include <criterion/criterion.h>
#include <stdlib.h>

#include "codec/wire/frame.h"

/* Streams are named by their keys. */
enum {
    NO_STREAM,
    LEGACY,
    BLOCKING = 3,
    OTHER_BLOCKING,
    APART,
    OTHER_APART,
    STREAM_END,
};

static struct world {
    uint64_t serial;
    struct vgpu_twin_work twin_work;
    struct vgpu_completion context;
    struct vgpu_track streams[STREAM_END];
    struct vgpu_recording event;
} world;

static struct vgpu_track *find(uint64_t key)
{
    return key >= BLOCKING ? &world.streams[key] : NULL;
}

static struct vgpu_step step_of(enum vgpu_effect effect, unsigned stream, bool names_event)
{
    struct vgpu_step step = {.last_serial = &world.serial,
                             .twin_work = &world.twin_work,
                             .effect = effect,
                             .context = &world.context,
                             .stream = stream >= BLOCKING ? &world.streams[stream] : NULL,
                             .event = names_event ? &world.event : NULL,
                             .stream_key = stream,
                             .is_blocking = stream && stream < APART,
                             .is_legacy = stream == LEGACY};
    vgpu_completion_prepare(&step);
    return step;
}

static bool post(enum vgpu_effect effect, unsigned stream, bool may_fail)
{
    struct vgpu_step step = step_of(effect, stream, effect == VGPU_EFFECT_RECORD);
    step.is_posted = true;
    step.may_fail = may_fail;
    return vgpu_completion_queued(&step);
}

static void launch(unsigned stream)
{
    post(VGPU_EFFECT_WORK, stream, true);
}

static bool is_known(enum vgpu_effect effect, unsigned stream, bool names_event)
{
    struct vgpu_step step = step_of(effect, stream, names_event);
    return vgpu_completion_is_known(&step, find);
}

static bool is_idle(unsigned stream)
{
    return is_known(VGPU_EFFECT_SYNCHRONIZE, stream, false);
}

static void ask(enum vgpu_effect effect, unsigned stream, bool names_event, CUresult result)
{
    struct vgpu_step step = step_of(effect, stream, names_event);
    vgpu_completion_queued(&step);
    vgpu_completion_replied(&step, result);
    if (result == CUDA_SUCCESS)
        vgpu_completion_prove_stream(&step, find);
}

static void synchronize(unsigned stream)
{
    ask(VGPU_EFFECT_SYNCHRONIZE, stream, false, CUDA_SUCCESS);
}

Test(completion, one_stream_proves_its_whole_context)
{
    cr_assert(is_idle(APART));
    launch(APART);
    cr_assert_not(is_idle(APART));
    synchronize(APART);
    cr_assert(is_idle(APART) && is_idle(LEGACY) && is_idle(NO_STREAM));
}

Test(completion, the_legacy_stream_and_blocking_ones_follow_each_other)
{
    launch(LEGACY);
    launch(APART);
    synchronize(APART);
    cr_assert(is_idle(APART) && is_idle(OTHER_APART));
    cr_assert_not(is_idle(BLOCKING) || is_idle(NO_STREAM));
    launch(BLOCKING);
    synchronize(LEGACY);
    cr_assert(is_idle(BLOCKING));
}

Test(completion, a_reply_proves_nothing_that_was_sent_after_its_question)
{
    launch(APART);
    struct vgpu_step question = step_of(VGPU_EFFECT_SYNCHRONIZE, APART, false);
    vgpu_completion_queued(&question);
    launch(APART);
    vgpu_completion_replied(&question, CUDA_SUCCESS);
    cr_assert_not(is_idle(APART));
}

Test(completion, the_proofs_of_several_streams_add_up_to_the_contexts)
{
    launch(APART);
    launch(OTHER_APART);
    synchronize(APART);
    post(VGPU_EFFECT_DESTROY, APART, false);
    cr_assert_not(is_idle(NO_STREAM));
    post(VGPU_EFFECT_RECORD, OTHER_APART, true);
    ask(VGPU_EFFECT_SYNCHRONIZE, NO_STREAM, true, CUDA_SUCCESS);
    cr_assert(is_idle(OTHER_APART));
    cr_assert(is_idle(NO_STREAM));
}

Test(completion, an_event_that_is_recorded_again_meanwhile_proves_no_stream)
{
    launch(APART);
    post(VGPU_EFFECT_RECORD, APART, true);
    struct vgpu_step question = step_of(VGPU_EFFECT_SYNCHRONIZE, NO_STREAM, true);
    vgpu_completion_queued(&question);
    post(VGPU_EFFECT_RECORD, OTHER_APART, true);
    synchronize(OTHER_APART);
    vgpu_completion_replied(&question, CUDA_SUCCESS);
    vgpu_completion_prove_stream(&question, find);
    cr_assert_not(is_idle(APART));
}

Test(completion, no_upload_goes_early_past_the_legacy_stream)
{
    launch(LEGACY);
    launch(BLOCKING); /* as a setting is, which queues nothing */
    synchronize(BLOCKING);
    struct vgpu_step upload = step_of(VGPU_EFFECT_WORK_IF_IDLE, BLOCKING, false);
    upload.waits_are_known = true;
    cr_assert_not(vgpu_completion_cannot_block(&upload));
    upload = step_of(VGPU_EFFECT_WORK_IF_IDLE, APART, false);
    upload.waits_are_known = true;
    cr_assert(vgpu_completion_cannot_block(&upload));
}

Test(completion, an_event_proves_no_later_work_in_its_stream)
{
    post(VGPU_EFFECT_RECORD, APART, true);
    launch(APART);
    ask(VGPU_EFFECT_SYNCHRONIZE, NO_STREAM, true, CUDA_SUCCESS);
    cr_assert_not(is_idle(APART));
    cr_assert_not(is_idle(NO_STREAM));
}

Test(completion, a_stream_that_has_lost_its_place_is_still_owed_a_proof)
{
    for (unsigned key = 0; key <= VGPU_RECENT_STREAMS; key++) {
        struct vgpu_step step = step_of(VGPU_EFFECT_WORK, APART, false);
        step.stream_key += 100 + key;
        vgpu_completion_queued(&step);
    }
    for (unsigned key = 0; key <= VGPU_RECENT_STREAMS; key++) {
        struct vgpu_step step = step_of(VGPU_EFFECT_SYNCHRONIZE, APART, false);
        step.stream_key += 100 + key;
        if (key == VGPU_RECENT_STREAMS - 1)
            continue;
        vgpu_completion_queued(&step);
        vgpu_completion_replied(&step, CUDA_SUCCESS);
    }
    cr_assert_not(is_idle(NO_STREAM));
}

Test(completion, a_failed_reply_proves_nothing)
{
    launch(APART);
    ask(VGPU_EFFECT_QUERY, APART, false, CUDA_ERROR_NOT_READY);
    cr_assert_not(is_known(VGPU_EFFECT_QUERY, APART, false));
}

Test(completion, a_posted_call_that_may_have_failed_makes_every_stream_ask)
{
    post(VGPU_EFFECT_NONE, NO_STREAM, false);
    cr_assert(is_idle(APART));
    post(VGPU_EFFECT_NONE, NO_STREAM, true);
    cr_assert_not(is_idle(APART));
    synchronize(OTHER_APART);
    cr_assert(is_idle(APART));
}

Test(completion, the_first_synchronize_after_a_query_still_asks)
{
    launch(APART);
    ask(VGPU_EFFECT_QUERY, APART, false, CUDA_SUCCESS);
    cr_assert(is_known(VGPU_EFFECT_QUERY, APART, false));
    cr_assert_not(is_idle(APART));
    synchronize(APART);
    cr_assert(is_idle(APART));
}

Test(completion, an_event_follows_its_stream_unless_a_record_was_missed)
{
    launch(OTHER_APART);
    post(VGPU_EFFECT_RECORD, APART, true);
    synchronize(BLOCKING);
    cr_assert_not(is_known(VGPU_EFFECT_QUERY, NO_STREAM, true));
    synchronize(APART);
    cr_assert(is_known(VGPU_EFFECT_QUERY, NO_STREAM, true));
    ask(VGPU_EFFECT_RECORD, APART, true, CUDA_ERROR_INVALID_VALUE);
    synchronize(NO_STREAM);
    cr_assert_not(is_known(VGPU_EFFECT_QUERY, NO_STREAM, true));
}

Test(completion, work_for_an_idle_context_is_withdrawn_if_another_came_first)
{
    cr_assert(post(VGPU_EFFECT_WORK_IF_IDLE, APART, false));
    cr_assert(is_idle(APART));
    launch(OTHER_APART);
    cr_assert_not(post(VGPU_EFFECT_WORK_IF_IDLE, APART, false));
}

/* A device that does nothing until it must. Each piece of work is a bit, and a set holds it with
 * all that it follows. */
struct device {
    uint64_t tails[STREAM_END], event, all, done;
};

static uint64_t awaited_by(const struct device *device, unsigned stream)
{
    uint64_t work = stream ? device->tails[stream] : device->all;
    if (stream == LEGACY)
        work |= device->tails[BLOCKING] | device->tails[OTHER_BLOCKING];
    else if (stream && stream < APART)
        work |= device->tails[LEGACY];
    return work;
}

/* Returns whether it was a question that the stub answered itself. */
static bool take_random_step(struct device *device, uint64_t bit, unsigned *seed)
{
    static const unsigned STREAMS[] = {LEGACY, BLOCKING, OTHER_BLOCKING, APART, OTHER_APART};
    unsigned stream = STREAMS[rand_r(seed) % 5], choice = (unsigned)rand_r(seed) % 8;
    if (choice < 3) {
        post(choice ? VGPU_EFFECT_WORK : VGPU_EFFECT_RECORD, stream, rand_r(seed) % 2);
        device->tails[stream] = awaited_by(device, stream) | bit;
        device->all |= bit;
        device->event = choice ? device->event : device->tails[stream];
        return false;
    }
    bool names_event = choice == 3;
    stream = choice <= 4 ? NO_STREAM : stream;
    enum vgpu_effect effect = rand_r(seed) % 2 ? VGPU_EFFECT_QUERY : VGPU_EFFECT_SYNCHRONIZE;
    uint64_t awaited = names_event ? device->event : awaited_by(device, stream);
    if (is_known(effect, stream, names_event)) {
        cr_assert_eq(awaited & ~device->done, 0, "unfinished work was taken for complete");
        return true;
    }
    ask(effect, stream, names_event, CUDA_SUCCESS);
    device->done |= awaited;
    return false;
}

Test(completion, nothing_is_taken_for_complete_that_a_lazy_device_has_not_done)
{
    unsigned answered = 0;
    for (unsigned run = 0; run < 500; run++) {
        struct device device = {0};
        unsigned seed = run;
        world = (struct world){0};
        for (unsigned i = 0; i < 64; i++)
            answered += take_random_step(&device, UINT64_C(1) << i, &seed);
    }
    cr_assert_gt(answered, 1000);
}

static void launch_kernel(unsigned stream)
{
    struct vgpu_step step = step_of(VGPU_EFFECT_WORK, stream, false);
    step.is_kernel = true;
    vgpu_completion_queued(&step);
}

/* Synchronizes, and says whether the worker was told that it need not look for changes. */
static bool skips_diff(unsigned stream)
{
    uint16_t flags = 0;
    struct vgpu_step step = step_of(VGPU_EFFECT_SYNCHRONIZE, stream, false);
    step.frame_flags = &flags;
    vgpu_completion_queued(&step);
    vgpu_completion_replied(&step, CUDA_SUCCESS);
    return flags & VGPU_FRAME_TWINS_IDLE;
}

Test(completion, twins_are_searched_until_a_reply_has_covered_every_kernel)
{
    cr_assert(skips_diff(APART));
    launch_kernel(APART);
    cr_assert_not(skips_diff(OTHER_APART));
    cr_assert_not(skips_diff(APART));
    launch(APART);
    cr_assert(skips_diff(APART));

    struct vgpu_completion other = {0};
    struct vgpu_step elsewhere = step_of(VGPU_EFFECT_WORK, OTHER_APART, false);
    elsewhere.context = &other;
    elsewhere.uses_twins = true;
    vgpu_completion_queued(&elsewhere);
    cr_assert_not(skips_diff(NO_STREAM) || skips_diff(NO_STREAM));
}

Test(completion, only_another_stream_can_release_a_kernel)
{
    struct vgpu_step here = step_of(VGPU_EFFECT_WORK, APART, false),
                     there = step_of(VGPU_EFFECT_WORK, OTHER_APART, false);
    launch(APART);
    cr_assert_not(vgpu_completion_may_follow_kernel(&here));
    launch_kernel(APART);
    cr_assert(vgpu_completion_may_follow_kernel(&here) &&
              vgpu_completion_may_release_kernel(&there));
    cr_assert_not(vgpu_completion_may_follow_kernel(&there) ||
                  vgpu_completion_may_release_kernel(&here));
    launch_kernel(OTHER_APART);
    cr_assert(vgpu_completion_may_release_kernel(&here) &&
              vgpu_completion_may_release_kernel(&there));
    synchronize(NO_STREAM);
    cr_assert_not(vgpu_completion_may_release_kernel(&here));
}
