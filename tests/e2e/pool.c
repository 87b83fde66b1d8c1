/* VGPU_POOL, and the flags of `vgpu run` that say where a command runs. */
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/e2e/harness/network.h"
#include "tests/e2e/harness/pair.h"
#include "tests/e2e/harness/wire.h"

SANDBOXED_SUITE(pool);

#define ONE_PLACE WORDS("--max-sessions", "1")

/* Hosts with one CA and tenant, none of which serves yet. */
static void create(struct host **hosts, size_t count)
{
    hosts[0] = host_create("host0");
    for (size_t i = 1; i < count; i++)
        hosts[i] = host_copy(hosts[0], text("host%zu", i));
}

/* The second has more memory, so it is chosen while both are idle. */
static const char *start_two(struct host *hosts[2], const char *const *flags)
{
    create(hosts, 2);
    host_serve(hosts[0], flags, WORDS("VGPU_SOFT_MODEL=t4", "VGPU_SOFT_MEMORY=1GiB"));
    host_serve(hosts[1], flags, WORDS("VGPU_SOFT_MODEL=l4", "VGPU_SOFT_MEMORY=2GiB"));
    return text("%s,%s", hosts[0]->address, hosts[1]->address);
}

static void stop(struct host **hosts, size_t count)
{
    for (size_t i = 0; i < count; i++)
        host_stop(hosts[i]);
}

static const char *const *in(const char *pool, const char *const *more)
{
    return join_words(WORDS("VGPU_HOST", text("VGPU_POOL=%s", pool)), more);
}

static struct process *vgpu(const struct host *host, const char *const *words,
                            const char *const *variables)
{
    return client_start(host, join_words(WORDS(built("bin/vgpu")), words), variables);
}

static struct process *steps(const struct host *host, const char *const *words,
                             const char *const *variables)
{
    return client_start(host, join_words(WORDS(cuda_program("pooled")), words), variables);
}

static long long count(const struct host *host, const char *what)
{
    return json_number(host_ask(host, "status"), what);
}

static const char *name_of(const struct host *host)
{
    return json_text(json_array_get(json_object_get(host_ask(host, "status"), "device_details"), 0),
                     "name");
}

Test(pool, a_burst_spreads_over_the_hosts_that_are_neither_draining_nor_down)
{
    enum {
        PROGRAMS = IS_SANITIZED ? 12 : 40
    };
    struct host *hosts[3];
    create(hosts, 3);
    for (size_t i = 0; i < 3; i++)
        host_serve(hosts[i], NULL, NULL);
    assert_succeeds(host_command(hosts[2], WORDS("drain")));
    const char *down;
    wire_listen(-1, &down);
    const char *pool =
        text("%s,%s,%s,%s", hosts[2]->address, down, hosts[0]->address, hosts[1]->address);
    struct process *programs[PROGRAMS];
    for (size_t i = 0; i < PROGRAMS; i++)
        programs[i] = client_start(
            hosts[0],
            WORDS("/bin/sh", "-c", "read -r _; exec \"$0\" hold", cuda_program("scenario")),
            in(pool, WORDS("VGPU_TIMEOUT=60")));
    for (size_t i = 0; i < PROGRAMS; i++)
        cr_assert_eq(write(programs[i]->input, "\n", 1), 1);
    for (size_t i = 0; i < PROGRAMS; i++)
        process_await_output(programs[i], "ready");
    long long first = count(hosts[0], "sessions"), second = count(hosts[1], "sessions");
    cr_log_info("they spread as %lld and %lld", first, second);
    cr_assert(first + second == PROGRAMS && llabs(first - PROGRAMS / 2) <= 2, "%lld and %lld",
              first, second);
    for (size_t i = 0; i < PROGRAMS; i++)
        cr_assert_str_empty(assert_passes(programs[i])->err);
    stop(hosts, 3);
}

Test(pool, a_silent_host_is_not_waited_out_and_a_broken_one_is_passed_over)
{
    struct host *hosts[2];
    create(hosts, 2);
    const char *driver = scratch("driver.so"), *silent;
    cr_assert(symlink(built("lib/vgpu/soft/libcuda.so.1"), driver) == 0);
    host_serve(hosts[0], WORDS("--driver", driver, "--spare-worker", "no"), NULL);
    host_serve(hosts[1], NULL, NULL);
    cr_assert(unlink(driver) == 0 && symlink(built("tests/e2e/libfailing_driver.so"), driver) == 0);
    wire_listen(8, &silent);
    const char *pool = text("%s,unix:%s,%s", silent, hosts[0]->socket, hosts[1]->address);
    const char *log =
        assert_succeeds(steps(hosts[0], WORDS("cuda"), in(pool, WORDS("VGPU_LOG=trace"))))->err;
    cr_assert_eq(count_occurrences(log, "chose 1 device"), 2);
    cr_assert(!strstr(log, "said nothing"), "%s", log);
    assert_refused(hosts[0], in(hosts[0]->address, NULL), WORDS("GPU driver failed"));
    assert_refused(hosts[0], in(silent, WORDS("VGPU_TIMEOUT=1")),
                   WORDS("said nothing", "VGPU_POOL"));
    host_stop(hosts[1]);
    kill(hosts[0]->daemon->pid, SIGTERM);
    assert_succeeds(hosts[0]->daemon);
}

Test(pool, a_commands_processes_and_nvml_get_one_device_though_the_other_is_idle)
{
    struct host *hosts[2];
    const char *pool = start_two(hosts, NULL), *larger = name_of(hosts[1]);
    cr_assert_str_neq(larger, name_of(hosts[0]));
    const char *script =
        "for i in 1 2 3 4; do \"$0\" cuda nvml & done; wait; cat \"$NCCL_TOPO_FILE\"";
    const char *out =
        assert_succeeds(
            vgpu(hosts[0], WORDS("run", "--pool", pool, "sh", "-c", script, cuda_program("pooled")),
                 NULL))
            ->out;
    cr_assert_eq(count_occurrences(out, larger), 8, "%s", out);
    ASSERT_CONTAINS(out, "<pci ");
    host_await_idle(hosts[1]);

    /* With no `vgpu run`, and then with one that begins a new command. */
    out = assert_succeeds(steps(hosts[0], WORDS("nvml", "cuda", "child", "cuda"), in(pool, NULL)))
              ->out;
    cr_assert_eq(count_occurrences(out, larger), 3, "%s", out);
    host_await_idle(hosts[1]);
    script = "\"$0\" cuda pause | (read -r _; \"$1\" run -- \"$0\" cuda)";
    struct process *outer =
        vgpu(hosts[0], WORDS("run", "sh", "-c", script, cuda_program("pooled"), built("bin/vgpu")),
             in(pool, WORDS("VGPU_LOG=info")));
    process_await_output(outer, name_of(hosts[0]));
    process_wait(outer);
    stop(hosts, 2);
}

/* Starts two programs together, and a third once the first has gone. It returns how many hosts
 * they used. All have the variables of `job`, and each its number in `own`. */
static int hosts_used_by_siblings(struct host *hosts[2], const char *pool, const char *const *job,
                                  const char *own)
{
    long long before[] = {count(hosts[0], "sessions_started"), count(hosts[1], "sessions_started")};
    struct process *ranks[3];
    for (int i = 0; i < 3; i++) {
        ranks[i] = steps(hosts[0], WORDS("cuda", "pause"),
                         in(pool, join_words(job, WORDS(text("%s=%d", own, i)))));
        for (int j = i - 1; i && j <= i; j++)
            process_await_output(ranks[j], "paused");
        if (i == 1)
            assert_succeeds(ranks[0]);
    }
    assert_succeeds(ranks[1]);
    assert_succeeds(ranks[2]);
    int used = 0;
    for (size_t i = 0; i < 2; i++) {
        host_await_idle(hosts[i]);
        used += count(hosts[i], "sessions_started") > before[i];
    }
    return used;
}

Test(pool, a_launchers_ranks_share_a_host_and_other_siblings_do_not)
{
    struct host *hosts[2];
    const char *pool = start_two(hosts, NULL), *meeting = text("MASTER_ADDR=%s", scratch("job"));
    const char *slurm = text("SLURM_JOB_ID=%d", getpid());
    const struct {
        const char *const *job, *own;
        long hosts;
    } CASES[] = {
        {WORDS(meeting, "MASTER_PORT=1", "WORLD_SIZE=3"), "RANK", 1},
        {WORDS(text("PMIX_NAMESPACE=%d", getpid()), "OMPI_COMM_WORLD_SIZE=3"), "PMIX_RANK", 1},
        {WORDS(slurm, "SLURM_STEP_ID=0", "SLURM_STEP_NUM_TASKS=3"), "SLURM_PROCID", 1},
        {WORDS(meeting, "WORLD_SIZE=3"), "MASTER_PORT", 2},
        {WORDS(meeting, "MASTER_PORT=1", slurm, "SLURM_STEP_ID=0", "SLURM_STEP_NUM_TASKS=1"),
         "SEED", 2},
    };
    for (size_t i = 0; i < VGPU_COUNT(CASES); i++)
        cr_assert_eq(hosts_used_by_siblings(hosts, pool, CASES[i].job, CASES[i].own),
                     CASES[i].hosts, "case %zu", i);
    stop(hosts, 2);
}

Test(pool, a_command_leaves_a_host_that_drains_and_nvml_follows_until_it_has_a_session)
{
    struct host *hosts[2];
    const char *pool = start_two(hosts, NULL), *first = name_of(hosts[1]),
               *second = name_of(hosts[0]);
    struct process *program = steps(
        hosts[0], WORDS("nvml", "pause", "cuda", "nvml", "pause", "child", "cuda"), in(pool, NULL));
    process_await_output(program, "paused");
    assert_succeeds(host_command(hosts[1], WORDS("drain")));
    cr_assert_eq(write(program->input, "\n", 1), 1);
    const char *expected = text("%s\npaused\n%s\n%s\npaused\n", first, second, second);
    process_await_output(program, expected);
    assert_succeeds(host_command(hosts[1], WORDS("undrain")));
    struct process *drain =
        process_start(WORDS(built("bin/vgpu-host"), "drain", "--dir", hosts[0]->folder), NULL);
    ASSERT_EVENTUALLY(json_is_true(json_object_get(host_ask(hosts[0], "status"), "draining")));
    cr_assert_str_eq(assert_succeeds(program)->out, text("%s%s\n", expected, first));
    ASSERT_CONTAINS(program->err, "cannot take the command's new sessions");
    assert_succeeds(drain);
    stop(hosts, 2);
}

Test(pool, a_hold_keeps_its_place_and_one_that_is_lost_does_no_harm)
{
    struct host *host = host_create("host");
    host_serve(host, ONE_PLACE, NULL);
    const char *pool = text("unix:%s", host->socket);
    const char *script = "\"$0\" version; echo held; read -r _; \"$0\" init";
    for (int restarts = 0; restarts < 2; restarts++) {
        struct process *holder = vgpu(
            host, WORDS("run", "--pool", pool, "sh", "-c", script, cuda_program("versions")), NULL);
        process_await_output(holder, "held");
        assert_refused(host, NULL, WORDS("the host is full"));
        if (restarts) {
            host_stop(host);
            host_serve(host, ONE_PLACE, NULL);
        }
        ASSERT_CONTAINS(assert_succeeds(holder)->out, "held\n0 ");
        host_await_idle(host);
    }
    assert_succeeds(steps(host, WORDS("nvml"), in(pool, NULL))); /* which keeps none */
    assert_serves(host, NULL);
    host_stop(host);
}

static struct process *start_waiting(const struct host *host, const char *pool,
                                     const char *scenario, const char *line)
{
    struct process *program = client_start(host, WORDS(cuda_program("scenario"), scenario),
                                           in(pool, WORDS("VGPU_WAIT=5min")));
    ASSERT_EVENTUALLY(strstr(read_text(program->err_path), line));
    return program;
}

Test(pool, a_program_queues_on_a_full_pool_and_takes_the_first_host_with_room)
{
    struct host *hosts[2];
    const char *pool = start_two(hosts, ONE_PLACE);
    struct process *holders[] = {client_ready(hosts[0], "hold", NULL),
                                 client_ready(hosts[1], "hold", NULL)};
    assert_refused(hosts[0], in(pool, NULL),
                   WORDS("none of 2 hosts will do", "has all the sessions"));
    struct process *program = start_waiting(hosts[0], pool, "init", "as number 1 in the queue");
    size_t other = count(hosts[0], "waiting") ? 1 : 0;
    struct process *leaver = start_waiting(hosts[0], pool, "interruptible", "in the queue");
    kill(leaver->pid, SIGINT);
    ASSERT_CONTAINS(process_wait(leaver)->err, "a signal ended the wait");
    assert_passes(holders[other]);
    assert_passes(program);
    cr_assert_eq(count(hosts[other], "sessions_started"), 2);
    assert_passes(holders[!other]);
    stop(hosts, 2);
}

Test(pool, a_commands_processes_stay_on_a_host_that_they_fill)
{
    struct host *hosts[2];
    const char *pool = start_two(hosts, ONE_PLACE);
    const char *script = "exec 3<&0; for i in 1 2 3; do \"$0\" cuda pause <&3 & done; wait";
    struct process *command = vgpu(
        hosts[0], WORDS("run", "--pool", pool, "sh", "-c", script, cuda_program("pooled")), NULL);
    ASSERT_EVENTUALLY(count_occurrences(read_text(command->err_path), "the host is full") == 2);
    process_await_output(command, "paused");
    cr_assert_eq(count(hosts[0], "sessions_started"), 0);
    assert_succeeds(command);
    stop(hosts, 2);
}

Test(pool, a_program_waits_for_a_pool_that_drains)
{
    struct host *host = host_start(NULL);
    assert_succeeds(host_command(host, WORDS("drain")));
    assert_refused(host, in(host->address, NULL), WORDS("is draining"));
    struct process *program = start_waiting(host, host->address, "init", "waiting for a host: ");
    struct process *leaver =
        start_waiting(host, host->address, "interruptible", "waiting for a host: ");
    kill(leaver->pid, SIGINT);
    ASSERT_CONTAINS(process_wait(leaver)->err, "a signal ended the wait");
    assert_succeeds(host_command(host, WORDS("undrain")));
    assert_passes(program);
    host_stop(host);
}

Test(pool, flags_pick_the_devices_and_bad_ones_are_named)
{
    keep_usual_words();
    struct host *hosts[2];
    const char *pool = start_two(hosts, NULL), *program = cuda_program("pooled");
    struct process *process =
        vgpu(hosts[0], WORDS("run", "--pool", pool, "--model", "t4", program, "cuda"), NULL);
    ASSERT_CONTAINS(assert_succeeds(process)->out, name_of(hosts[0]));
    process = vgpu(hosts[0], WORDS("run", "--host", pool, cuda_program("scenario"), "devices"),
                   in("none.invalid", NULL));
    cr_assert_eq(count_occurrences(assert_succeeds(process)->out, "\n"), 2);
    const char *const CASES[][3] = {
        {text("--pool=%s", pool), "--gpus=2", "cannot give 2 GPUs"},
        {text("--host=%s", hosts[0]->address), "--memory=2GiB", "with 2 GiB free"},
        {text("--host=%s", pool), "--gpus=1", "list them in VGPU_POOL instead"},
        {"--host=a", "--pool=b", "but not both"},
        {"--pool=a,b:c", "--stats", "\"b:c\" is not a host's address; set VGPU_POOL"},
        {"--pool=,", "--stats", "no host is set"},
        {"--pool=a", "--gpus=65", "--gpus cannot be \"65\""},
        {"--pool=a", "--memory=8", "--memory cannot be \"8\""}};
    for (size_t i = 0; i < VGPU_COUNT(CASES); i++)
        assert_fails_with(
            vgpu(hosts[0], WORDS("run", CASES[i][0], CASES[i][1], program, "cuda"), NULL),
            WORDS(CASES[i][2]));
    assert_refused(hosts[0], WORDS("VGPU_POOL=a"), WORDS("both VGPU_HOST and VGPU_POOL are set"));
    assert_refused(hosts[0], WORDS("VGPU_HOST=local"), WORDS("put `vgpu run --` before"));
    stop(hosts, 2);
}

Test(pool, login_saves_a_pool_that_hosts_info_and_smi_show)
{
    struct host *hosts[2];
    const char *down, *const *saved = WORDS("VGPU_HOST", "VGPU_CREDENTIALS");
    wire_listen(-1, &down);
    const char *pool = text("%s, %s", start_two(hosts, NULL), down), *file = hosts[0]->credentials;
    assert_succeeds(vgpu(hosts[0], WORDS("login", file, down), saved));
    assert_status(vgpu(hosts[0], WORDS("hosts"), saved), 1);
    assert_status(vgpu(hosts[0], WORDS("login", file, down, "--pool", pool), saved), 2);
    assert_succeeds(vgpu(hosts[0], WORDS("login", file, "--pool", pool), saved));
    struct process *holder = client_ready(hosts[0], "hold", saved);

    const json_t *rows =
        parse_json(assert_succeeds(vgpu(hosts[0], WORDS("hosts", "--json"), saved))->out);
    const json_t *used = json_array_get(json_object_get(json_array_get(rows, 1), "devices"), 0);
    cr_assert_eq(json_number(used, "sessions"), 1);
    cr_assert_eq(json_number(used, "memory_bytes"), 2LL << 30);
    cr_assert_lt(json_number(used, "memory_free_bytes"), 2LL << 30);
    cr_assert_str_eq(json_text(json_array_get(rows, 2), "state"), "down");
    const char *table = assert_succeeds(vgpu(hosts[0], WORDS("hosts"), saved))->out;
    ASSERT_CONTAINS(table, "ready       0       1 GiB       1 GiB         0  ");
    ASSERT_CONTAINS(table, "no host is listening");

    ASSERT_CONTAINS(assert_succeeds(vgpu(hosts[0], WORDS("info"), saved))->out,
                    text("%s (vgpu ", hosts[0]->address));
    struct process *smi = assert_succeeds(vgpu(hosts[0], WORDS("smi", "--json"), saved));
    cr_assert_eq(json_array_size(json_object_get(parse_json(smi->out), "devices")), 2);
    cr_assert_eq(count_occurrences(smi->err, text("leaving out %s", down)), 1);
    ASSERT_CONTAINS(assert_status(vgpu(hosts[0], WORDS("kill", "99-abcd"), saved), 1)->err,
                    text("leaving out %s (down)", down));
    smi = assert_succeeds(vgpu(hosts[0], WORDS("run", built("bin/vgpu"), "smi", "--json"), saved));
    cr_assert_eq(json_array_size(json_object_get(parse_json(smi->out), "devices")), 1);

    assert_refused(hosts[0], WORDS(text("VGPU_HOST=%s", down)), WORDS("no host is listening"));
    assert_succeeds(vgpu(hosts[0], WORDS("login", file, down), saved));
    assert_refused(hosts[0], saved, WORDS("no host is listening"));
    assert_passes(holder);
    stop(hosts, 2);
}

Test(pool, a_long_list_loses_no_host)
{
    enum {
        ABSENT = 1100
    };
    if (!network_leave())
        SKIP("this user may not make a network namespace");
    network_configure(NULL, WORDS("link", "set", "lo", "up"));
    struct host *host = host_start(NULL);
    const char *list = "";
    for (int i = 0; i < ABSENT; i++)
        list = text("%s0,", list); /* the shortest way to write an address */
    const char *const *pool = WORDS("VGPU_HOST", text("VGPU_POOL=%s%s", list, host->address));
    const json_t *rows =
        parse_json(assert_succeeds(vgpu(host, WORDS("hosts", "--json"), pool))->out);
    cr_assert_eq(json_array_size(rows), ABSENT + 1);
    const json_t *last = json_array_get(rows, ABSENT);
    cr_assert_str_eq(json_text(last, "state"), "ready", "%s",
                     json_string_value(json_object_get(last, "error")));
    host_stop(host);
}

Test(pool, a_machines_own_gpus_come_before_remote_ones)
{
    keep_usual_words();
    struct host *host = host_start(WORDS("VGPU_SOFT_MODEL=l4"));
    const char *const *with_a_gpu =
        WORDS(text("LD_LIBRARY_PATH=%s", built("lib/vgpu/soft")), "VGPU_SOFT_MODEL=t4");
    const char *program = cuda_program("pooled"), *both = text("local,%s", host->address);
    const char *out =
        assert_succeeds(
            vgpu(host, WORDS("run", "--local", "--host", host->address, built("bin/vgpu"), "info"),
                 with_a_gpu))
            ->out;
    cr_assert(strstr(out, "Device 1") && strstr(out, "T4") && strstr(out, "T4") < strstr(out, "L4"),
              "%s", out);
    assert_passes(vgpu(host,
                       WORDS("run", "--host", both, cuda_program("two_devices"),
                             "copies_cross_in_opposite_directions"),
                       with_a_gpu));
    out = assert_succeeds(vgpu(host, WORDS("run", program, "cuda"), in(both, with_a_gpu)))->out;
    cr_assert(!strstr(out, name_of(host)));
    out = assert_succeeds(
              vgpu(host, WORDS("run", "--model=L4", program, "cuda"), in(both, with_a_gpu)))
              ->out;
    ASSERT_CONTAINS(out, name_of(host));

    mkdir(scratch("broken"), 0700);
    write_text(scratch("broken/libcuda.so.1"), "not a library");
    struct process *without = vgpu(host, WORDS("run", "--host", both, program, "cuda"),
                                   WORDS(text("LD_LIBRARY_PATH=%s", scratch("broken"))));
    ASSERT_CONTAINS(assert_succeeds(without)->out, name_of(host));
    ASSERT_CONTAINS(without->err, "only the other hosts are used");
    cr_assert_eq(count_entries(scratch("tmp")), 0);
    host_stop(host);
}
