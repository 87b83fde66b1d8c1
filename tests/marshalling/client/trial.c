/* Calls with random arguments. */
#include <dlfcn.h>
#include <string.h>

#include "tests/marshalling/client/check.h"
#include "tests/support/random.h"

enum {
    ROUNDS = 12,
    ROUND_MAX = 400,
    SEVERAL = 4,
};

/* None of these is sticky, and vgpu has no cause to give one of its own. */
static const CUresult ERRORS[] = {CUDA_ERROR_ALREADY_ACQUIRED, CUDA_ERROR_NOT_MAPPED,
                                  CUDA_ERROR_UNSUPPORTED_LIMIT, CUDA_ERROR_ILLEGAL_STATE};

unsigned trial_count;
static const struct handle *given;

static void host_function(void *data)
{
    tape->callback_data = (uintptr_t)data;
    tape->callback_count++;
}

static void stream_callback(CUstream stream, CUresult status, void *data)
{
    /* One that the driver refused runs with that error, perhaps during a later trial. */
    for (size_t i = 0; i < sizeof ERRORS / sizeof *ERRORS; i++) {
        if (status == ERRORS[i])
            return;
    }
    tape->callback_stream = (uintptr_t)stream;
    tape->callback_status = status;
    host_function(data);
}

static void *callback_for(const struct place *place)
{
    return place->type->kind == HOST_FUNCTION ? (void *)host_function : (void *)stream_callback;
}

void side_draw_callback(struct walk *walk, const struct place *place, void **argument)
{
    place_write(place, (uintptr_t)callback_for(place));
    *argument = (void *)random_next(walk->seed);
}

void side_describe_callback(struct walk *walk, const struct place *place, void *argument)
{
    facts_add(walk->facts, place->path,
              place_pointer(place) == callback_for(place) ? (uintptr_t)argument : 0);
    if (place->type->kind == STREAM_CALLBACK)
        facts_add(walk->facts, "callback.hStream", sibling_value(place, "hStream"));
}

static const struct handle *take_given(const char *type)
{
    const struct handle *handle = given && strcmp(given->type, type) == 0 ? given : NULL;
    if (handle)
        given = NULL;
    return handle;
}

void side_draw_opaque(struct walk *walk, const struct place *place)
{
    const struct handle *handle = take_given(place->type->name);
    handle = handle ? handle : draw_fixture(walk, place->type->name);
    if (handle)
        memcpy(place->at, handle->bytes, place->type->size);
    else
        memcpy(walk->unknown, place->path, NAME_BYTES);
}

uint64_t side_draw_handle(struct walk *walk, const struct place *place, const char *type)
{
    const struct handle *handle = take_given(type);
    if (handle)
        return handle->client;
    if (strcmp(type, "foreignDescriptor") == 0)
        return (uint64_t)open_new_file();
    const struct rule *rule = place_rule(walk, place, ONE_OF);
    if (rule)
        return (uint64_t)rule->values[random_below(walk->seed, rule->value_count)];
    rule = place_rule(walk, place, MADE_BY);
    if (rule)
        return make_with(rule->text ? rule->text : maker_of(type)).client;
    uint64_t dice = random_below(walk->seed, 6);
    /* Null, CU_STREAM_LEGACY and CU_STREAM_PER_THREAD. */
    if (strcmp(type, "CUstream") == 0 && dice < 3)
        return dice;
    /* The driver takes a kernel wherever it takes a function. */
    handle = strcmp(type, "CUfunction") == 0 && !dice ? draw_fixture(walk, "CUkernel") : NULL;
    handle = handle ? handle : draw_fixture(walk, type);
    if (!handle)
        memcpy(walk->unknown, place->path, NAME_BYTES);
    return handle ? handle->client : 0;
}

CUdeviceptr side_draw_new_address(struct walk *walk, const struct place *place)
{
    return make_with(place_rule(walk, place, MADE_BY)->text).client;
}

void record_next(const char *function, unsigned count, CUresult result)
{
    tape->wanted = 0;
    strncpy(tape->function, function, sizeof tape->function - 1);
    tape->result = result;
    tape->seed = random_next(&random_state);
    tape->recorded = 0;
    tape->wanted = count;
}

CUresult record_finish(void)
{
    bool is_taken = strcmp(tape->function, "cuCtxSynchronize") == 0;
    CUresult result = is_taken ? cuStreamSynchronize(NULL) : cuCtxSynchronize();
    if (result == CUDA_ERROR_DEVICE_UNAVAILABLE)
        give_up("the session ended at %s", tape->function);
    tape->wanted = 0;
    return result;
}

/* A call under way. Filling its arguments may take trials of other functions. */
struct call {
    struct trial *trial;
    struct rules rules;
    const struct handle *context;
    void *function, *arguments;
    struct facts facts;
};

static void describe_own(struct call *call, enum direction phase, bool has_failed)
{
    struct walk walk = {&call->rules, phase, has_failed, .facts = &call->facts};
    describe(&walk, call->trial->form, call->arguments);
    for (struct fact *fact = call->facts.at; fact < call->facts.at + call->facts.count; fact++) {
        if (fact->is_stream && fact->value == (uintptr_t)CU_STREAM_PER_THREAD)
            fact->value = thread_stream_in(call->context->driver);
    }
}

static bool compare_with(struct call *call, enum direction phase, const struct facts *driver)
{
    const struct form *form = call->trial->form;
    struct comparison comparison = {form, &call->rules, phase, .default_stream = 0};
    if (form->is_per_thread)
        comparison.default_stream = thread_stream_in(call->context->driver);
    bool same = compare(&comparison, &call->facts, driver);
    if (comparison.made.client)
        call->trial->made = comparison.made;
    return same;
}

static bool prepare(struct call *call)
{
    struct trial *trial = call->trial;
    const struct form *form = trial->form;
    rules_init(&call->rules, form);
    call->function = dlsym(RTLD_DEFAULT, form->symbol);
    call->arguments = room_for(form->arguments->size);
    struct walk walk = {&call->rules, IN, .seed = &random_state, .style = trial->style,
                        .nulls = trial->nulls};
    given = trial->given;
    fill(&walk, form, call->arguments);
    if (*walk.unknown || given) {
        fail(form->symbol, "the test can't fill %s; see its README",
             given ? given->type : walk.unknown);
        return false;
    }
    /* The fixtures are of the first context, and calls are posted only where that is current. */
    bool is_elsewhere = !trial->skips_probe && !trial->result && !trial->style.is_narrow;
    size_t context = is_elsewhere ? random_below(&random_state, 2) : 0;
    call->context =
        fixture("CUcontext", rules_find(&call->rules, ELSEWHERE, "", NULL) ? 1 : context);
    cuCtxSetCurrent((CUcontext)call->context->client);
    /* This empties the stub's cache, and has it forget what a function was set to. */
    if ((strcmp(form->class, "cached") == 0 && !trial->is_repeat) ||
        matches("cuFuncSet* cuKernelSet*", form->function))
        cuCtxSetCacheConfig(CU_FUNC_CACHE_PREFER_NONE);
    return true;
}

/* Makes the call, and checks that it arrived and that its result came back. */
static bool send(struct call *call)
{
    const struct trial *trial = call->trial;
    const struct form *form = trial->form;
    const struct rule *rule = rules_find(&call->rules, ARRIVES_AS, "", NULL);
    const char *target = rule ? rule->text : form->function;
    tape->style = trial->style;
    record_next(target, 1, trial->result);
    CUresult result = form->invoke(call->function, call->arguments);
    cuCtxSetCurrent((CUcontext)call->context->client);
    CUresult later = record_finish();
    if (!result &&
        (strcmp(form->class, "posted") == 0 || rules_find(&call->rules, MAY_POST, "", NULL))) {
        result = later;
        later = CUDA_SUCCESS;
    }
    if (!tape->recorded && !trial->is_repeat && !(trial->may_be_refused && result == trial->result))
        fail(form->symbol, "it returned %d, and the driver saw no %s (nulls %#x)", result, target,
             (unsigned)trial->nulls);
    else if (result != trial->result || later)
        fail(form->symbol, "the driver returned %d, the call %d and the next synchronize %d",
             trial->result, result, later);
    else if (!guards_hold())
        fail(form->symbol, "it wrote past the end of an argument");
    else
        return true;
    return false;
}

static bool run(struct call *call)
{
    struct trial *trial = call->trial;
    const struct recording *recording = tape->recordings;
    if (!prepare(call))
        return false;
    describe_own(call, IN, false);
    facts_add(&call->facts, "current_context", call->context->driver);
    if (!send(call))
        return false;
    if (trial->may_be_refused)
        return true;
    if (!trial->result && !compare_with(call, IN, &recording->inputs))
        return false;
    describe_own(call, OUT, trial->result != CUDA_SUCCESS);
    if (!compare_with(call, OUT, &recording->outputs))
        return false;
    return trial->skips_probe || !*trial->made.type || handle_probe(&trial->made);
}

bool trial_run(struct trial *trial)
{
    struct call call;
    call.trial = trial;
    trial_count++;
    return run(&call);
}

/* Whether each union that has been met has had all its cases. */
static bool has_had_all_cases(const struct type *type)
{
    if (!type || (type->kind == UNION && tape->turns[type->number] &&
                  tape->turns[type->number] < type->value_count))
        return !type;
    for (size_t i = 0; i < type->field_count; i++) {
        if (!has_had_all_cases(type->fields[i].type))
            return false;
    }
    return has_had_all_cases(type->target);
}

static bool drive_values(const struct form *form)
{
    memset(tape->turns, 0, sizeof tape->turns);
    for (int round = 0; round < ROUNDS || !has_had_all_cases(form->arguments); round++) {
        if (round == ROUND_MAX)
            give_up("%s: some case of a union never comes up", form->symbol);
        /* Empty arrays, then several long, then any. */
        int length = round < 2 ? 0 : round < 4 ? SEVERAL : -1;
        struct trial trial = {form, {round % 2, length, round % 4 == 1}, .nulls = 0};
        if (!trial_run(&trial))
            return false;
    }
    return true;
}

/* Each pointer alone, and then all that are optional. */
static bool drive_nulls(const struct form *form)
{
    struct rules rules;
    rules_init(&rules, form);
    uint64_t optional = 0;
    for (size_t i = 0; i < form->arguments->field_count; i++) {
        const struct field *field = &form->arguments->fields[i];
        enum kind kind = field->type->kind;
        if (kind != POINTER && kind != TEXT && kind != FILE_NAME && kind != HOST_FUNCTION &&
            kind != STREAM_CALLBACK)
            continue;
        struct trial trial = {form, {false, SEVERAL, false}, .nulls = UINT64_C(1) << i};
        trial.may_be_refused = rules_find(&rules, REQUIRED, field->name, NULL);
        trial.result = trial.may_be_refused ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
        optional |= trial.may_be_refused ? 0 : trial.nulls;
        if (!trial_run(&trial))
            return false;
    }
    if (rules_find(&rules, NOT_ALL_NULL, "", NULL))
        return true;
    return !optional || trial_run(&(struct trial){form, {false, 0, false}, .nulls = optional});
}

/* The second time, the last recording still stands if the driver is not asked. */
static bool drive_twice(const struct form *form)
{
    uint64_t state = random_state;
    struct trial trial = {form, {false, SEVERAL, false}, .skips_probe = true};
    if (!trial_run(&trial))
        return false;
    random_state = state;
    trial.is_repeat = true;
    return trial_run(&trial);
}

static bool drive_errors(const struct form *form)
{
    for (int round = 0; round < 3; round++) {
        CUresult error = ERRORS[random_below(&random_state, COUNT_OF(ERRORS))];
        if (!trial_run(&(struct trial){form, {round > 0, -1, false}, .result = error}))
            return false;
    }
    return true;
}

void drive(const char *function)
{
    note_covered(function);
    for (const struct form *form = FORMS; form < FORMS + FORM_COUNT; form++) {
        if (strcmp(form->function, function) == 0 && drive_values(form) && drive_nulls(form) &&
            drive_errors(form) && strcmp(form->class, "cached") == 0)
            drive_twice(form);
    }
}
