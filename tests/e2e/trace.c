/* `vgpu run --trace` and VGPU_TRACE. */
#include <signal.h>

#include "tests/e2e/harness/pair.h"

SANDBOXED_SUITE(trace);

#define TRACE scratch("trace.json")
#define FOREACH_EVENT(event, events)                                                               \
    for (size_t i_ = 0; ((event) = json_array_get((events), i_)); i_++)

/* For the clients that follow: gcc 12's leak check takes a parent's other threads for its child's.
 */
static void allow_forks(void)
{
    setenv("ASAN_OPTIONS", text("%s:detect_leaks=0", getenv("ASAN_OPTIONS")), 1);
}

static const char *const *traced(const char *const *command)
{
    return join_words(WORDS(built("bin/vgpu"), "run", "--trace", "trace.json", "--"), command);
}

static const json_t *read_events(void)
{
    return json_object_get(parse_json(read_text(TRACE)), "traceEvents");
}

static bool has(const json_t *event, const char *key, const char *value)
{
    const char *found = json_string_value(json_object_get(event, key));
    return found && strcmp(found, value) == 0;
}

static long long nanoseconds(const json_t *event, const char *key)
{
    return (long long)(1000 * json_number_value(json_object_get(event, key)) + 0.5);
}

static long long end_of(const json_t *event)
{
    return nanoseconds(event, "ts") + nanoseconds(event, "dur");
}

static const json_t *last_named(const json_t *events, const char *name)
{
    const json_t *event, *last = NULL;
    FOREACH_EVENT (event, events)
        last = has(event, "name", name) ? event : last;
    cr_assert(last, "there is no %s", name);
    return last;
}

static size_t count_with(const json_t *events, const char *key, const char *value)
{
    const json_t *event;
    size_t count = 0;
    FOREACH_EVENT (event, events)
        count += has(event, key, value);
    return count;
}

static bool share_a_track(const json_t *a, const json_t *b)
{
    return json_number(a, "pid") == json_number(b, "pid") &&
           json_number(a, "tid") == json_number(b, "tid");
}

/* The first letters of the names on a stream's track, whose events must follow one another. */
static const char *letters_on(const json_t *events, const json_t *track)
{
    char *letters = keep(calloc(json_array_size(events) + 1, 1), free), *next = letters;
    const json_t *event;
    long long busy_until = 0;
    FOREACH_EVENT (event, events) {
        if (has(event, "ph", "M") || !share_a_track(event, track))
            continue;
        cr_assert_geq(nanoseconds(event, "ts"), busy_until);
        busy_until = end_of(event);
        *next++ = json_text(event, "name")[0];
    }
    return letters;
}

/* How many tracks whose name starts so have exactly those letters. */
static size_t count_tracks(const json_t *events, const char *name, const char *letters)
{
    const json_t *event;
    size_t count = 0;
    FOREACH_EVENT (event, events) {
        if (has(event, "name", "thread_name") &&
            strncmp(json_text(json_object_get(event, "args"), "name"), name, strlen(name)) == 0)
            count += !letters || strcmp(letters_on(events, event), letters) == 0;
    }
    return count;
}

static const char *turns(size_t count)
{
    char *letters = keep(calloc(count + 1, 1), free);
    for (size_t i = 0; i < count; i++)
        letters[i] = i % 3 ? 'o' : 'e';
    return letters;
}

static void assert_has_everything(const json_t *events, size_t processes)
{
    cr_assert_eq(count_tracks(events, "GPU", NULL), 3 * processes);
    cr_assert_eq(count_tracks(events, "GPU 0, default stream", "l"), processes);
    cr_assert_eq(count_tracks(events, "GPU 0, stream", turns(700)), processes);
    cr_assert_eq(count_tracks(events, "GPU 0, stream", text("%sg", turns(50))), processes);
    cr_assert_eq(count_with(events, "ph", "i"), 0);
    cr_assert_eq(count_with(events, "name", "cuLaunchKernel"), processes * 1352);
    cr_assert_eq(count_with(events, "name", "process_name"), processes);
    cr_assert_eq(count_tracks(events, "\"a\\b\\x0a\\xff", NULL), processes);
}

Test(trace, has_each_kernel_once_and_in_order_between_its_launch_and_the_wait)
{
    struct host *host = host_start(NULL);
    allow_forks();
    for (const char *const *transport = tested_transports(); *transport; transport++) {
        const char *const *command = traced(WORDS(cuda_program("traced"), "everything"));
        const char *variable = text("VGPU_TRANSPORT=%s", *transport);
        assert_passes(client_start(host, command, WORDS(variable)));
        const json_t *events = read_events();
        assert_has_everything(events, 1);
        const json_t *linger = last_named(events, "linger"), *graph = last_named(events, "graph"),
                     *wait = last_named(events, "cuCtxSynchronize");
        cr_assert_geq(nanoseconds(linger, "dur"), 19900000);
        cr_assert_geq(nanoseconds(graph, "ts"),
                      nanoseconds(last_named(events, "cuGraphLaunch"), "ts"));
        cr_assert(end_of(graph) <= end_of(wait) && end_of(linger) <= end_of(wait));
        const json_t *inner = last_named(events, "wait for the host");
        cr_assert(has(wait, "cat", "waited") && share_a_track(inner, wait) &&
                  nanoseconds(inner, "ts") >= nanoseconds(wait, "ts") &&
                  end_of(inner) <= end_of(wait));
    }
    host_stop(host);
}

Test(trace, processes_share_a_file_and_mend_what_a_killed_one_left)
{
    struct host *host = host_start(NULL);
    allow_forks();
    const char *script = "truncate -s -4 trace.json; printf ',\\n{\"ph\":\"X' >>trace.json; cd /; "
                         "\"$0\" everything & \"$0\" everything; wait $!";
    assert_succeeds(
        client_start(host, traced(WORDS("sh", "-c", script, cuda_program("traced"))), NULL));
    assert_has_everything(read_events(), 2);
    host_stop(host);
}

Test(trace, follows_several_hosts_and_contexts_that_end)
{
    struct host_pair pair = host_pair_start(NULL, NULL);
    assert_passes(client_start(pair.first,
                               traced(WORDS(cuda_program("traced"), "on_each_device_twice")),
                               WORDS(pair.variable)));
    const json_t *events = read_events();
    cr_assert_eq(count_tracks(events, "GPU 0, default stream", turns(12)), 1);
    cr_assert_eq(count_tracks(events, "GPU 0, stream", turns(4)), 1);
    cr_assert_eq(count_tracks(events, "GPU 1, default stream", turns(12)), 1);
    cr_assert_eq(count_with(events, "ph", "i"), 0);
    host_pair_stop(pair);
}

Test(trace, waits_for_no_kernel_and_outlasts_a_kill)
{
    struct host *host = host_start(NULL);
    for (int is_killed = 0; is_killed < 2; is_killed++) {
        struct process *client = client_start(
            host, traced(WORDS(cuda_program("traced"), "beside_an_endless_kernel")), NULL);
        process_await_output(client, "ready");
        ASSERT_EVENTUALLY(count_occurrences(read_text(TRACE), "\"kernel\"") == 6 &&
                          strstr(read_text(TRACE), "\n]}\n"));
        if (is_killed)
            kill(client->pid, SIGKILL);
        cr_assert_str_empty(assert_status(client, is_killed ? -SIGKILL : 0)->err);
        const json_t *events = read_events();
        cr_assert_eq(count_tracks(events, "GPU 0, stream", turns(6)), 1);
        cr_assert(is_killed || has(last_named(events, "linger"), "ph", "i"));
    }
    host_stop(host);
}

Test(trace, loses_nothing_of_a_program_that_outruns_the_worker)
{
    if (IS_SANITIZED)
        SKIP("it takes too long under a sanitizer");
    struct host *host = host_start(NULL);
    const char *const *command = traced(WORDS(cuda_program("traced"), "a_flood"));
    cr_assert_str_empty(assert_passes(client_start(host, command, NULL))->err);
    cr_assert_str_eq(run(WORDS("grep", "-c", "\"odd\".*\"dur\"", TRACE), NULL)->out, "300000\n");
    host_stop(host);
}

Test(trace, a_file_that_cannot_be_written_stops_run_but_not_a_program)
{
    for (const char *const *path = WORDS("no/such/trace.json", "/dev/null"); *path; path++) {
        struct process *vgpu =
            process_start(WORDS(built("bin/vgpu"), "run", "--trace", *path, "true"), NULL);
        assert_status(assert_fails_with(vgpu, WORDS(*path, "name")), 125);
    }
    struct host *host = host_start(NULL);
    allow_forks();
    const char *const *program = WORDS(cuda_program("traced"), "everything");
    write_text(TRACE, "precious");
    const struct process *client =
        assert_passes(client_start(host, program, WORDS("VGPU_TRACE=trace.json")));
    ASSERT_CONTAINS(client->err, "holds something else");
    cr_assert_str_eq(read_text(TRACE), "precious");

    client = assert_passes(
        client_start(host, join_words(WORDS("prlimit", "--fsize=20000"), traced(program)),
                     WORDS("VGPU_TRANSPORT=tls")));
    cr_assert_eq(count_occurrences(client->err, "cannot write the trace"), 1, "%s", client->err);
    cr_assert_eq(count_with(read_events(), "name", "process_name"), 1);
    host_stop(host);
}
