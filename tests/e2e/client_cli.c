/* The vgpu command and client.conf as a user meets them. */
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/e2e/harness/wire.h"

SANDBOXED_SUITE(client_cli);

static struct process *vgpu(const char *const *words, const char *const *variables)
{
    return process_start(join_words(WORDS(built("bin/vgpu")), words), variables);
}

/* So that the outcome is the same on a machine with a GPU. */
static const char *without_a_gpu(void)
{
    mkdir(scratch("broken"), 0700);
    write_text(scratch("broken/libcuda.so.1"), "not a library");
    return text("LD_LIBRARY_PATH=%s", scratch("broken"));
}

static struct process *run_locally(const char *const *command)
{
    return vgpu(join_words(WORDS("run", "--local", "--"), command), WORDS(without_a_gpu()));
}

static const char *write_user_config(const char *contents)
{
    assert_succeeds(run(WORDS("mkdir", "-p", scratch("home/.config/vgpu")), NULL));
    write_text(scratch("home/.config/vgpu/client.conf"), contents);
    return scratch("home/.config/vgpu/client.conf");
}

static pid_t local_daemon(void)
{
    const char *script = "\"$0\" status --json --dir \"$TMPDIR\"/vgpu-local-*";
    struct process *status = run(WORDS("sh", "-c", script, built("bin/vgpu-host")), NULL);
    return (pid_t)json_number(parse_json(assert_succeeds(status)->out), "pid");
}

Test(client_cli, run_puts_the_stub_first_and_passes_words_as_they_are)
{
    const char *const *echo = WORDS(
        "run", "--", "sh", "-c", "echo \"$LD_LIBRARY_PATH|$0|$1\"; exit 7", "a b; $HOME", "--help");
    const char *stub = keep(realpath(built("lib/vgpu"), NULL), free);
    cr_assert_str_eq(assert_status(vgpu(echo, WORDS("LD_LIBRARY_PATH=/x")), 7)->out,
                     text("%s:/x|a b; $HOME|--help\n", stub));
    cr_assert_str_eq(assert_status(vgpu(echo, WORDS("LD_LIBRARY_PATH=")), 7)->out,
                     text("%s|a b; $HOME|--help\n", stub));
    assert_status(vgpu(WORDS("run", "no-such-program"), NULL), 127);
    assert_status(vgpu(WORDS("run", "/"), NULL), 126);
}

Test(client_cli, run_local_falls_back_says_so_and_cleans_up)
{
    keep_usual_words();
    struct process *client = assert_passes(run_locally(WORDS(cuda_program("vector_add_static"))));
    ASSERT_CONTAINS(client->err, "software device");
    cr_assert_eq(count_occurrences(client->err, "\n"), 1, "%s", client->err);
    cr_assert_eq(count_entries(scratch("tmp")), 0);
}

Test(client_cli, run_local_says_once_why_a_kernel_is_refused)
{
    const char *log =
        assert_passes(run_locally(WORDS(cuda_program("refusals"), "one_reason_many_times")))->err;
    cr_assert_eq(count_occurrences(log, "nonesuch"), 1, "%s", log);
}

Test(client_cli, run_local_asks_cupy_for_ptx_only_on_the_software_device)
{
    const char *const *echo = WORDS("sh", "-c", "echo \"$CUPY_COMPILE_WITH_PTX\"");
    const char *const *words = join_words(WORDS("run", "--local", "--"), echo);
    const char *with_a_gpu = text("LD_LIBRARY_PATH=%s", built("lib/vgpu/soft"));
    cr_assert_str_eq(assert_succeeds(run_locally(echo))->out, "1\n");
    cr_assert_str_eq(assert_succeeds(vgpu(words, WORDS(with_a_gpu)))->out, "\n");
    cr_assert_str_eq(
        assert_succeeds(vgpu(words, WORDS(without_a_gpu(), "CUPY_COMPILE_WITH_PTX=0")))->out,
        "0\n");
}

Test(client_cli, run_local_prefers_the_machines_driver_but_never_the_stub)
{
    keep_usual_words();
    /* The software device stands in for NVIDIA's, behind the stub on the library path. */
    const char *path = text("LD_LIBRARY_PATH=%s:%s", built("lib/vgpu"), built("lib/vgpu/soft"));
    struct process *client =
        vgpu(WORDS("run", "--local", "--", cuda_program("vector_add_static")), WORDS(path));
    cr_assert_str_empty(assert_passes(client)->err);

    /* A copy of the stub can't be told by its path, and here it has a host to lead to. */
    struct host *host = host_start(NULL);
    assert_succeeds(run(WORDS("cp", "-a", built("lib/vgpu"), scratch("copy")), NULL));
    client = vgpu(WORDS("run", "--local", "--", cuda_program("scenario"), "init"),
                  client_variables(host, WORDS(text("LD_LIBRARY_PATH=%s", scratch("copy")))));
    ASSERT_CONTAINS(assert_passes(client)->err, "software device");
    cr_assert_eq(json_number(host_ask(host, "status"), "sessions_started"), 0);
    host_stop(host);
}

Test(client_cli, run_local_ends_as_its_command_does)
{
    assert_status(run_locally(WORDS("sh", "-c", "exit 42")), 42);
    assert_status(run_locally(WORDS("sh", "-c", "kill -USR2 $$")), -SIGUSR2);
    assert_status(run_locally(WORDS("no-such-program")), 127);

    struct process *client =
        run_locally(WORDS("sh", "-c", "trap 'exit 9' TERM; echo ready; read -r line"));
    process_await_output(client, "ready");
    pid_t daemon = local_daemon();
    kill(client->pid, SIGTERM);
    ASSERT_EVENTUALLY(!is_running(client->pid));
    assert_status(client, 9);
    cr_assert_not(is_running(daemon));
    cr_assert_eq(count_entries(scratch("tmp")), 0);

    struct process *homeless = vgpu(WORDS("run", "--local", "true"), WORDS("TMPDIR=/no/such"));
    assert_status(assert_fails_with(homeless, WORDS("/no/such", "TMPDIR")), 125);
}

Test(client_cli, run_local_cleans_up_even_when_killed)
{
    struct process *client =
        run_locally(WORDS("sh", "-c", "echo $$ >pid; exec \"$0\" wait", cuda_program("scenario")));
    process_await_output(client, "ready");
    pid_t daemon = local_daemon(), command = (pid_t)strtol(read_text("pid"), NULL, 10);
    kill(client->pid, SIGKILL);
    ASSERT_EVENTUALLY(!is_running(command) && !is_running(daemon));
    ASSERT_EVENTUALLY(count_entries(scratch("tmp")) == 0);
    assert_status(client, -SIGKILL);
}

Test(client_cli, login_is_all_that_a_program_needs)
{
    struct host *host = host_start(NULL), *former = host_create("former");
    const char *config = write_user_config("# mine\r\nHOST = stale\r\ntransport = tls\r\n");
    assert_succeeds(vgpu(WORDS("login", former->credentials, "unix:former.sock"), NULL));
    ASSERT_CONTAINS(read_text(config), text("host = unix:%s\r\n", scratch("former.sock")));
    assert_succeeds(vgpu(WORDS("login", host->credentials, host->address), NULL));
    assert_succeeds(run(WORDS("sh", "-c", "cat \"$1\" | \"$0\" login /dev/stdin \"$2\"",
                              built("bin/vgpu"), host->credentials, host->address),
                        NULL));
    cr_assert(unlink(host->credentials) == 0);
    cr_assert_eq(count_entries(scratch("home/.config/vgpu/credentials")), 2);
    cr_assert_eq(count_occurrences(read_text(config), "\n"), 4);
    ASSERT_CONTAINS(read_text(config), "# mine\r\nhost = ");

    assert_passes(vgpu(WORDS("run", "--", cuda_program("vector_add_static")), NULL));
    const char *info = assert_succeeds(vgpu(WORDS("info"), WORDS("VGPU_TIMEOUT=99")))->out;
    ASSERT_CONTAINS(info, text("VGPU_HOST         %s (%s)\n", host->address, config));
    ASSERT_CONTAINS(info, "VGPU_TIMEOUT      99 (environment)\n");
    ASSERT_CONTAINS(info, "Transport         tls\nTenant            " TENANT "\n");
    ASSERT_CONTAINS(info, text("Device 0          %s (",
                               json_string_value(json_array_get(
                                   json_object_get(host_ask(host, "status"), "devices"), 0))));
    ASSERT_CONTAINS(assert_succeeds(vgpu(WORDS("info"), WORDS("VGPU_TRANSPORT=shm")))->out,
                    "Transport         shm\n");
    host_stop(host);
}

Test(client_cli, a_bad_login_saves_nothing)
{
    struct host *host = host_create("host");
    assert_fails_with(vgpu(WORDS("login", "gpu1", host->credentials), NULL),
                      WORDS("cannot read gpu1", "then the host"));
    assert_fails_with(vgpu(WORDS("login", host->credentials, "https://gpu1"), NULL),
                      WORDS("https://gpu1", "name:port"));
    assert_fails_with(vgpu(WORDS("login", host->credentials, "unix:/a\nlog = trace"), NULL),
                      WORDS("cannot hold"));
    assert_fails_with(vgpu(WORDS("login", host->credentials), NULL), WORDS("login FILE HOST"));
    cr_assert_eq(count_entries(scratch("home")), 0);
}

Test(client_cli, info_fails_with_the_cause)
{
    struct host *host = host_create("host");
    wire_listen(-1, &host->address);
    const char *const *variables = client_variables(host, NULL);
    ASSERT_CONTAINS(
        assert_fails_with(vgpu(WORDS("info"), variables), WORDS("no host is listening"))->out,
        host->address);
    const char *config = write_user_config("\ntransport = pigeon\n");
    assert_fails_with(vgpu(WORDS("info"), variables),
                      WORDS(text("%s:2", config), "\"pigeon\"", "auto, shm, tls or ucx"));
}

Test(client_cli, ping_gives_three_figures_and_a_verdict)
{
    struct host *host = host_start(NULL);
    const char *out =
        assert_succeeds(client_start(host, WORDS(built("bin/vgpu"), "ping"), NULL))->out;
    for (const char *const *label = WORDS("Round trip", "Upload", "Download"); *label; label++) {
        ASSERT_CONTAINS(out, *label);
        cr_assert_gt(strtod(strstr(out, *label) + strlen(*label), NULL), 0, "%s", out);
    }
    ASSERT_CONTAINS(out, "This link suits");
    host_stop(host);
    cr_assert_str_empty(
        assert_status(client_start(host, WORDS(built("bin/vgpu"), "ping"), NULL), 1)->out);
}

Test(client_cli, explains_its_usage)
{
    for (const char *const *verb = WORDS("run", "login", "info", "ping"); *verb; verb++) {
        ASSERT_CONTAINS(assert_succeeds(vgpu(WORDS("--help"), NULL))->out, *verb);
        ASSERT_CONTAINS(assert_succeeds(vgpu(WORDS(*verb, "--help"), NULL))->out, "Usage: vgpu");
    }
    assert_status(assert_fails_with(vgpu(WORDS("walk"), NULL), WORDS("no command \"walk\"")), 2);
    assert_fails_with(vgpu(WORDS("run", "--lokal", "true"), NULL), WORDS("no flag --lokal"));
    assert_fails_with(vgpu(WORDS("run", "--"), NULL), WORDS("the command is missing"));
}
