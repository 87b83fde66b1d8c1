/* vgpu-host as its operator meets it. */
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/e2e/harness/wire.h"

SANDBOXED_SUITE(host_cli);

static const char *inside(const struct host *host, const char *name)
{
    return text("%s/%s", host->folder, name);
}

static unsigned mode_of(const char *path)
{
    struct stat found;
    cr_assert(stat(path, &found) == 0, "%s is missing", path);
    return found.st_mode & 0777;
}

static struct process *try_serve(const struct host *host, const char *const *flags)
{
    return host_command(
        host, join_words(WORDS("serve", "--listen", "127.0.0.1:0", "--driver", "soft"), flags));
}

Test(host_cli, keys_and_the_admin_socket_are_private)
{
    umask(0);
    struct host *host = host_start(NULL);
    cr_assert_eq(mode_of(inside(host, "ca.key")), 0600);
    cr_assert_eq(mode_of(inside(host, "host.key")), 0600);
    cr_assert_eq(mode_of(host->credentials), 0600);
    cr_assert_eq(mode_of(inside(host, "admin.sock")), 0600);
    cr_assert_eq(mode_of(host->socket), 0666);
    cr_assert_eq(mode_of(host->folder), 0755);
    host_stop(host);
}

Test(host_cli, nothing_is_overwritten)
{
    struct host *host = host_create("host");
    const char *key = read_text(inside(host, "ca.key")), *issued = read_text(host->credentials);
    assert_fails_with(host_command(host, WORDS("init")), WORDS("already holds a host", "--renew"));
    assert_fails_with(host_command(host, WORDS("tenant", "add", TENANT, "--out", "second.pem")),
                      WORDS("already exists", "--renew"));
    assert_fails_with(host_command(host, WORDS("tenant", "add", "b", "--out", host->credentials)),
                      WORDS("already exists", "--out"));
    cr_assert(unlink(inside(host, "vgpu-host.conf")) == 0);
    assert_fails_with(host_command(host, WORDS("init")), WORDS("ca.key is in the way"));
    cr_assert_str_eq(read_text(inside(host, "ca.key")), key);
    cr_assert_str_eq(read_text(host->credentials), issued);
    cr_assert_eq(count_entries(inside(host, "tenants")), 1);
}

Test(host_cli, bad_requests_change_nothing)
{
    struct host *host = host_create("host"), other = {.folder = scratch("other")};
    assert_fails_with(host_command(&other, WORDS("init", "--name", "gpu1:7447")),
                      WORDS("gpu1:7447", "without a port"));
    assert_fails_with(host_command(&other, WORDS("status")), WORDS("not a host's folder", "init"));
    cr_assert_not(exists(other.folder));

    for (const char *const *name = WORDS("../up", "a b", ".hidden", "", text("%065d", 0)); *name;
         name++)
        assert_fails_with(host_command(host, WORDS("tenant", "add", *name, "--out", "x.pem")),
                          WORDS("cannot be a tenant's name"));
    for (const char *const *flag = WORDS("--memory", "--weight", "--devices", "--transports");
         *flag; flag++)
        assert_fails_with(
            host_command(host, WORDS("tenant", "add", "a", "--out", "x.pem", *flag, "1\nx")),
            WORDS(*flag, "cannot be \"1\\x0ax\"; use"));
    assert_fails_with(host_command(host, WORDS("tenant", "add", "a", "--out", "none/x.pem")),
                      WORDS("cannot write none/x.pem"));
    cr_assert_not(exists("x.pem"));
    cr_assert_eq(count_entries(inside(host, "tenants")), 1);
}

Test(host_cli, explains_its_usage)
{
    const char *program = built("bin/vgpu-host");
    const char *help = assert_succeeds(run(WORDS(program, "--help"), NULL))->out;
    for (const char *const *verb = WORDS("init", "probe", "serve", "status", "sessions"); *verb;
         verb++) {
        ASSERT_CONTAINS(help, *verb);
        ASSERT_CONTAINS(assert_succeeds(run(WORDS(program, *verb, "--help"), NULL))->out, "--dir");
    }
    ASSERT_CONTAINS(run(WORDS(program, "--version"), NULL)->out, VGPU_VERSION);
    assert_status(run(WORDS(program), NULL), 2);
    assert_fails_with(run(WORDS(program, "tenant", "drop"), NULL), WORDS("\"tenant drop\""));
    assert_fails_with(run(WORDS(program, "status", "--dir"), NULL), WORDS("--dir needs a value"));
    assert_fails_with(run(WORDS(program, "status", "--yaml"), NULL), WORDS("no flag --yaml"));
    assert_fails_with(run(WORDS(program, "status", "now"), NULL), WORDS("\"now\" is not expected"));
}

Test(host_cli, status_follows_the_host)
{
    struct host *host = host_start(WORDS("VGPU_SOFT_DEVICES=2"));
    ASSERT_CONTAINS(read_text(host->daemon->out_path), host->address);
    const json_t *status = host_ask(host, "status");
    cr_assert(json_is_true(json_object_get(status, "serving")));
    cr_assert_eq(json_number(status, "pid"), host->daemon->pid);
    cr_assert_eq(json_array_size(json_object_get(status, "devices")), 2);
    ASSERT_CONTAINS(assert_succeeds(host_command(host, WORDS("status")))->out, "Device 1");
    cr_assert_null(strstr(read_text(text("/proc/%d/maps", host->daemon->pid)), "libcuda"));

    kill(host->daemon->pid, SIGINT);
    assert_succeeds(host->daemon);
    struct process *stopped = assert_fails_with(host_command(host, WORDS("status", "--json")),
                                                WORDS("no host is serving"));
    cr_assert(json_is_false(json_object_get(parse_json(stopped->out), "serving")));
}

Test(host_cli, sessions_lists_each_client)
{
    struct host *host = host_start(NULL);
    const json_t *none = host_ask(host, "sessions");
    cr_assert(json_is_array(none) && json_array_size(none) == 0);
    struct process *client = client_ready(host, "hold", WORDS("VGPU_TRANSPORT=tls"));
    const json_t *sessions = host_ask(host, "sessions"), *session = json_array_get(sessions, 0);
    cr_assert_eq(json_array_size(sessions), 1);
    cr_assert_str_eq(json_text(session, "tenant"), TENANT);
    cr_assert_str_eq(json_text(session, "state"), "active");
    cr_assert_str_eq(json_text(session, "transport"), "tls");
    cr_assert_str_eq(json_text(session, "program"), "scenario");
    cr_assert_eq(json_number(session, "client_pid"), client->pid);
    ASSERT_CONTAINS(assert_succeeds(host_command(host, WORDS("sessions")))->out,
                    "ID  TENANT    STATE   TRANSPORT  AGE");
    assert_passes(client);
    host_stop(host);
}

Test(host_cli, serve_never_falls_back_from_a_broken_driver)
{
    struct host *host = host_create("host");
    write_text(scratch("libcuda.so.1"), "not a library");
    assert_fails_with(run(WORDS(built("bin/vgpu-host"), "serve", "--dir", host->folder, "--listen",
                                "127.0.0.1:0"),
                          WORDS(text("LD_LIBRARY_PATH=%s", scratch("")))),
                      WORDS("cannot use the driver nvidia", "--driver soft"));
    assert_fails_with(try_serve(host, WORDS("--driver", "sofft")), WORDS("\"sofft\"", "soft"));
    cr_assert_not(exists(inside(host, "vgpu.sock")));
    ASSERT_CONTAINS(assert_succeeds(host_command(host, WORDS("probe", "--driver", "soft")))->out,
                    "Device 0");
}

Test(host_cli, serve_takes_nothing_that_is_in_use)
{
    keep_usual_words();
    struct host *host = host_start(NULL), *other = host_create("other");
    assert_fails_with(try_serve(host, NULL), WORDS("another vgpu-host is serving"));
    assert_fails_with(try_serve(other, WORDS("--listen", host->address)),
                      WORDS("in use", "--listen"));
    assert_fails_with(try_serve(other, WORDS("--socket", host->socket)),
                      WORDS("another program is listening", "--socket"));
    assert_fails_with(try_serve(other, WORDS("--socket", other->credentials)),
                      WORDS("is not a socket"));
    cr_assert(exists(other->credentials));
    assert_serves(host, WORDS("VGPU_TRANSPORT=shm"));
    host_stop(host);
}

Test(host_cli, the_folder_can_move_even_to_a_very_long_path)
{
    struct host *host = host_create("host");
    const char *moved = scratch(text("gpu h\xc3\xb6st #%0200d", 1));
    cr_assert(rename(host->folder, moved) == 0);
    host->folder = moved;
    host_serve(host, NULL, NULL);
    assert_serves(host, WORDS("VGPU_TRANSPORT=shm"));
    assert_succeeds(
        host_command(host, WORDS("tenant", "add", TENANT, "--renew", "--out", "b.pem")));
    assert_serves(host, WORDS("VGPU_CREDENTIALS=b.pem"));
    host_stop(host);
}

Test(host_cli, the_settings_file_is_obeyed_as_saved_and_flags_win)
{
    struct host *host = host_create("host");
    const char *path = inside(host, "vgpu-host.conf");
    write_text(path, "\xef\xbb\xbf[Host]\r\nformat=1\r\n  Max-Sessions = 7 # few\r\n"
                     "socket = \"other.sock\"\r\ndriver = NVIDIA\r\n");
    host_serve(host, NULL, NULL);
    const json_t *status = host_ask(host, "status");
    cr_assert_eq(json_number(status, "max_sessions"), 7);
    cr_assert_str_eq(json_text(status, "driver"), "soft");
    ASSERT_CONTAINS(host->socket, "/host/other.sock");
    host_stop(host);

    write_text(path, "format = 1\n\nmax_sessions = many\n");
    assert_fails_with(try_serve(host, NULL), WORDS("vgpu-host.conf:3", "\"many\"", "whole number"));
    write_text(path, "lisen = 127.0.0.1:0\n");
    assert_fails_with(try_serve(host, NULL), WORDS("vgpu-host.conf:1", "\"lisen\"", "listen"));
    write_text(path, "format = 2\nfuture = 1\n");
    assert_fails_with(try_serve(host, NULL), WORDS("format cannot be \"2\"", "upgrade"));
}
