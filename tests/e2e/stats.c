/* VGPU_STATS and `vgpu run --stats`, where a command starts several processes. */
#include "tests/e2e/harness/host.h"

SANDBOXED_SUITE(stats);

#define ROUNDS(count) "UPLOAD_ROUNDS=" #count " \"$0\" tensors_behind_work"

static const struct process *run_script(const struct host *host, const char *script)
{
    return assert_succeeds(client_start(host,
                                        WORDS(built("bin/vgpu"), "run", "--stats", "--", "/bin/sh",
                                              "-c", script, cuda_program("uploads")),
                                        WORDS(text("VGPU_STATS=%s", scratch("stats.json")))));
}

static long long uploads_in(const json_t *record)
{
    const json_t *functions = json_object_get(record, "functions");
    return json_number(json_object_get(functions, "cuMemcpyHtoDAsync"), "calls");
}

Test(stats, each_process_of_a_command_has_a_record_until_the_next_command)
{
    struct host *host = host_start(NULL);
    write_text(scratch("stats.json"), "    {\"ended_us\": 9999999999999999999, cut short");
    const struct process *shell =
        run_script(host, ROUNDS(1) " & " ROUNDS(2) " & wait; " ROUNDS(4) "; " ROUNDS(8) "; true");
    const json_t *file = parse_json(read_text(scratch("stats.json")));
    const json_t *records = json_object_get(file, "processes");
    long long all = 0;
    for (size_t i = 0; i < json_array_size(records); i++) {
        const json_t *record = json_array_get(records, i);
        all += uploads_in(record);
        ASSERT_CONTAINS(shell->err, text("vgpu: process %lld used", json_number(record, "pid")));
    }
    cr_assert(json_array_size(records) == 4 && all == 15 && uploads_in(file) == 8);

    run_script(host, ROUNDS(3));
    file = parse_json(read_text(scratch("stats.json")));
    records = json_object_get(file, "processes");
    cr_assert(json_array_size(records) == 1 && uploads_in(json_array_get(records, 0)) == 3);
    cr_assert_eq(json_number(file, "round_trips"),
                 json_number(json_array_get(records, 0), "round_trips"));
    host_stop(host);
}

Test(stats, it_may_be_a_pipe)
{
    struct host *host = host_start(NULL);
    const char *script = "VGPU_STATS=/dev/fd/3 " ROUNDS(2) " 3>&1 >/dev/null | cat";
    cr_assert_eq(uploads_in(parse_json(run_script(host, script)->out)), 2);
    host_stop(host);
}
