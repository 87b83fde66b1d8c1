#include "tests/marshalling/driver/recorder.h"

#include <pthread.h>
#include <sched.h>
#include <string.h>
#include <sys/mman.h>

#include "tests/marshalling/common/walk.h"
#include "tests/support/random.h"

#define FIRST_HANDLE UINT64_C(0x7d0000000000)

_Thread_local CUcontext current_context;

/* The worker may call from any thread, and again while a callback runs. */
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static uint64_t handle_count;
static CUDA_HOST_NODE_PARAMS last_host_node;

uint64_t side_draw_handle(struct walk *walk, const struct place *place, const char *type)
{
    if (matches("*Descriptor", type))
        return (uint64_t)open_new_file();
    const struct handle *old = place_rule(walk, place, NEW) ? NULL : draw_fixture(walk, type);
    return old ? old->driver : FIRST_HANDLE + 64 * ++handle_count;
}

void side_draw_opaque(struct walk *walk, const struct place *place)
{
    for (size_t i = 0; i < place->type->size; i++)
        place->at[i] = (char)random_next(walk->seed);
}

CUdeviceptr side_draw_new_address(struct walk *walk, const struct place *place)
{
    (void)walk, (void)place;
    return (uintptr_t)mmap(NULL, NEW_ALLOCATION_BYTES, PROT_READ | PROT_WRITE,
                           MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
}

/* The only function that a driver can give is one that it was given. */
void side_draw_callback(struct walk *walk, const struct place *place, void **argument)
{
    (void)walk;
    place_write(place, (uintptr_t)last_host_node.fn);
    *argument = last_host_node.userData;
}

void side_describe_handle(struct fact *fact, const char *type)
{
    if (matches("*Descriptor", type))
        fact->value = identity_of_file((int)fact->value);
}

/* A callback is what calling it does in the client. */
void side_describe_callback(struct walk *walk, const struct place *place, void *argument)
{
    if (tape->result != CUDA_SUCCESS)
        return;
    unsigned before = tape->callback_count;
    CUresult status = random_below(walk->seed, 2) ? CUDA_SUCCESS : CUDA_ERROR_LAUNCH_FAILED;
    if (place->scope->field)
        last_host_node = (CUDA_HOST_NODE_PARAMS){(CUhostFn)place_pointer(place), argument};
    pthread_mutex_unlock(&lock);
    if (place->type->kind == HOST_FUNCTION)
        ((CUhostFn)place_pointer(place))(argument);
    else
        ((CUstreamCallback)place_pointer(place))(NULL, status, argument);
    /* The worker does not wait for a destructor. If none comes, the test's patience ends. */
    while (tape->callback_count == before)
        sched_yield();
    pthread_mutex_lock(&lock);
    facts_add(walk->facts, place->path, tape->callback_data);
    if (place->type->kind == STREAM_CALLBACK) {
        facts_add(walk->facts, "callback.hStream", tape->callback_stream);
        facts_add(walk->facts, "callback.status_changed", tape->callback_status != status);
    }
}

static CUresult record(const struct form *form, void *arguments, struct walk *walk)
{
    struct recording *recording = &tape->recordings[tape->recorded];
    uint64_t seed = tape->seed + tape->recorded;
    walk->seed = &seed;
    walk->style = tape->style;
    walk->phase = IN;
    walk->facts = &recording->inputs;
    describe(walk, form, arguments);
    facts_add(walk->facts, "current_context", (uintptr_t)current_context);

    CUresult result = tape->result;
    walk->phase = OUT;
    walk->has_failed = result != CUDA_SUCCESS;
    walk->facts = &recording->outputs;
    fill(walk, form, arguments);
    describe(walk, form, arguments);
    walk->seed = NULL;
    tape->recorded++;
    return result;
}

static bool is_wanted(const struct form *form)
{
    return tape->recorded < tape->wanted && strcmp(tape->function, form->function) == 0;
}

CUresult answer(const struct form *form, void *arguments)
{
    static uint64_t seed;

    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, tape_open);

    bool wanted = is_wanted(form);
    void *standing = wanted ? NULL : standing_answer(form);
    if (standing)
        return form->invoke(standing, arguments);

    pthread_mutex_lock(&lock);
    static struct rules *rules;
    if (!rules)
        rules = room_for(FORM_COUNT * sizeof *rules);
    struct rules *own = &rules[form - FORMS];
    if (!own->count)
        rules_init(own, form);
    struct walk walk = {own, OUT, .seed = &seed, .style = {.is_narrow = true, .length = 1}};
    CUresult result = CUDA_SUCCESS;
    if (wanted)
        result = record(form, arguments, &walk);
    else
        fill(&walk, form, arguments);
    pthread_mutex_unlock(&lock);
    return result;
}
