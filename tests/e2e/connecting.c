/* How a client finds its host, and the one line that it prints when it can't. */
#include <signal.h>
#include <sys/socket.h>
#include <unistd.h>

#include "auth/credentials.h"
#include "auth/pem.h"
#include "tests/e2e/harness/wire.h"

SANDBOXED_SUITE(connecting);

static struct process *start_init(const struct host *host, const char *const *variables)
{
    return client_start(host, WORDS(cuda_program("scenario"), "init"), variables);
}

static void assert_failed_init(struct process *client, const char *const *parts)
{
    ASSERT_CONTAINS(assert_fails_with(client, parts)->out, "cuInit(0) returned");
}

static void assert_init_fails(const struct host *host, const char *const *variables,
                              const char *const *parts)
{
    int64_t deadline = vgpu_now() + 10 * VGPU_SECOND;
    assert_failed_init(start_init(host, variables), parts);
    cr_assert(vgpu_now() < deadline, "failing took more than 10 s");
}

static void assert_uses(const struct host *host, const char *const *variables,
                        const char *transport)
{
    const char *stats = scratch("stats.json");
    unlink(stats);
    assert_serves(host, join_words(variables, WORDS(text("VGPU_STATS=%s", stats))));
    cr_assert_str_eq(json_text(parse_json(read_text(stats)), "transport"), transport);
}

static const char *at(const char *address)
{
    return text("VGPU_HOST=%s", address);
}

static const char *with(const char *credentials)
{
    return text("VGPU_CREDENTIALS=%s", credentials);
}

static struct vgpu_credentials authority_of(const struct host *host)
{
    const char *certificate = text("%s/ca.crt", host->folder);
    struct vgpu_credentials authority;
    cr_assert_eq(vgpu_credentials_load_parts(&authority, text("%s/ca.key", host->folder),
                                             certificate, certificate, NULL),
                 VGPU_OK);
    return authority;
}

/* Writes a key, a certificate that `signer` issued, and the CA of `trusted`. */
static const char *issue(const char *name, const struct host *signer, const struct host *trusted,
                         struct vgpu_certificate_request request)
{
    struct vgpu_credentials issuer = authority_of(signer), anchor = authority_of(trusted);
    struct vgpu_identity identity = {0};
    cr_assert_eq(vgpu_identity_issue(&identity, &issuer.identity, &request, NULL), VGPU_OK);
    X509 *certificates[] = {identity.certificate, anchor.identity.certificate};
    cr_assert_eq(vgpu_pem_write(scratch(name), identity.key, certificates, 2, VGPU_WRITE_NEW, NULL),
                 VGPU_OK);
    vgpu_identity_fini(&identity);
    vgpu_credentials_fini(&issuer);
    vgpu_credentials_fini(&anchor);
    return scratch(name);
}

static struct vgpu_certificate_request tenant(const char *name, int days)
{
    return (struct vgpu_certificate_request){
        .role = VGPU_ROLE_TENANT, .subject = name, .days = days};
}

Test(connecting, by_name_and_by_socket)
{
    struct host *host = host_start(NULL);
    const char *by_socket = at(text("unix:%s", host->socket));
    assert_uses(host, NULL, "shm");
    assert_uses(host, WORDS(at(text("localhost%s", strchr(host->address, ':')))), "shm");
    assert_uses(host, WORDS(by_socket), "shm");
    assert_uses(host, WORDS(by_socket, "VGPU_TRANSPORT=TLS"), "tls");
    host_stop(host);
}

Test(connecting, over_ipv6)
{
    if (!exists("/proc/net/if_inet6") || !strstr(read_text("/proc/net/if_inet6"), " lo\n"))
        SKIP("this machine has no IPv6 loopback");
    struct host *host = host_create("host");
    host_serve(host, WORDS("--listen", "[::1]:0"), NULL);
    ASSERT_CONTAINS(host->address, "[::1]:");
    assert_uses(host, WORDS("VGPU_TRANSPORT=tls"), "tls");
    host_stop(host);
}

Test(connecting, auto_falls_back_to_tls_where_the_socket_is_missing_or_another_hosts)
{
    struct host *host = host_start(NULL), *other = host_create("other");
    cr_assert(unlink(host->socket) == 0);
    assert_uses(host, NULL, "tls");
    assert_init_fails(host, WORDS("VGPU_TRANSPORT=shm"), WORDS("out of reach", "VGPU_TRANSPORT"));

    host_serve(other, WORDS("--socket", host->socket), NULL);
    assert_uses(host, NULL, "tls");
    assert_init_fails(host, WORDS("VGPU_TRANSPORT=shm"), WORDS("another host", "VGPU_TRANSPORT"));
    host_stop(other);
    host_stop(host);
}

Test(connecting, with_nothing_set)
{
    if (exists("/etc/vgpu/client.conf"))
        SKIP("this machine has a /etc/vgpu/client.conf");
    struct host *host = host_start(NULL);
    assert_init_fails(host, WORDS("VGPU_HOST"), WORDS("VGPU_HOST", "vgpu login", "run --local"));
    assert_init_fails(host, WORDS("VGPU_CREDENTIALS"), WORDS("no credentials", "VGPU_CREDENTIALS"));
    host_stop(host);
}

Test(connecting, with_bad_settings)
{
    struct host *host = host_start(NULL);
    assert_init_fails(host, WORDS(at("a,b,c,d,e,f,g,h,i,j,k,l,m,n,o,p,q")),
                      WORDS("at most 16 hosts", "VGPU_HOST"));
    assert_init_fails(host, WORDS(at(text("%s,unix:%s", host->address, scratch("absent")))),
                      WORDS("no host is listening", "absent"));
    assert_init_fails(host, WORDS(at("127.0.0.1:70000")), WORDS("not a host's address"));
    assert_init_fails(host, WORDS("VGPU_TRANSPORT=udp"), WORDS("\"udp\"", "auto, shm, tls or ucx"));
    assert_init_fails(host, WORDS("VGPU_LOG=loud\nvgpu: forged"), WORDS("VGPU_LOG", "loud\\x0a"));
    host_stop(host);
}

Test(connecting, to_no_host)
{
    struct host *host = host_create("host");
    const char *refusing;
    wire_listen(-1, &refusing);
    const char *const *remedy = WORDS("no host is listening", "vgpu-host serve", "VGPU_HOST");
    assert_init_fails(host, WORDS(at(refusing)), remedy);
    assert_init_fails(host, WORDS(at(text("unix:%s", scratch("absent")))), remedy);
    /* A label this long fails without asking any name server. */
    assert_init_fails(host, WORDS(at(text("x%070d.invalid", 0))),
                      WORDS("cannot look up the name", "VGPU_HOST"));
}

Test(connecting, to_a_black_hole_and_to_silence)
{
    struct host *host = host_create("host");
    const char *silent, *dropping;
    wire_listen(8, &silent);
    wire_listen(0, &dropping);
    wire_connect(dropping); /* with its backlog full, the kernel ignores further attempts */

    int64_t deadline = vgpu_now() + 10 * VGPU_SECOND;
    struct process *unheard = start_init(host, WORDS(at(dropping)));
    struct process *unanswered = start_init(host, WORDS(at(silent)));
    assert_failed_init(unheard, WORDS("nothing answered", "VGPU_HOST"));
    assert_failed_init(unanswered, WORDS("said nothing", "VGPU_HOST"));
    cr_assert(vgpu_now() < deadline, "failing took more than 10 s");
}

Test(connecting, to_another_kind_of_server)
{
    struct host *host = host_create("host");
    int listener = wire_listen(8, &host->address);
    struct process *client = start_init(host, NULL);
    const char *banner = "SSH-2.0-Example\r\n";
    wire_send(wire_accept(listener), banner, strlen(banner));
    assert_failed_init(client, WORDS("does not answer as a vgpu host", "VGPU_HOST"));

    client = start_init(host, NULL);
    shutdown(wire_accept(listener), SHUT_RDWR);
    assert_failed_init(client, WORDS("closed the connection", "VGPU_HOST"));

    client = start_init(host, WORDS("VGPU_TIMEOUT=3"));
    wire_pose_as(host, wire_accept(listener));
    assert_failed_init(client, WORDS("did not start a session", "VGPU_TIMEOUT"));
}

Test(connecting, with_unusable_credentials)
{
    struct host *host = host_start(NULL);
    const char *cut = scratch("cut.pem"), *absent = scratch("absent.pem");
    write_text(cut, text("%.900s", read_text(host->credentials)));
    assert_init_fails(host, WORDS(with(absent)), WORDS(absent, "No such file", "VGPU_CREDENTIALS"));
    assert_init_fails(host, WORDS(with(host->folder)), WORDS("cannot read", "VGPU_CREDENTIALS"));
    assert_init_fails(host, WORDS(with(cut)), WORDS(cut, "cut short", "VGPU_CREDENTIALS"));
    assert_init_fails(host, WORDS(with(text("%s/ca.crt", host->folder))),
                      WORDS("private key is missing", "VGPU_CREDENTIALS"));
    host_stop(host);
}

Test(connecting, with_a_foreign_ca_in_either_direction)
{
    struct host *host = host_start(NULL), *other = host_create("other");
    assert_init_fails(host, WORDS(with(other->credentials)),
                      WORDS("is not certified by the CA in", "VGPU_CREDENTIALS"));
    assert_init_fails(host, WORDS(with(issue("mixed.pem", other, host, tenant(TENANT, 1)))),
                      WORDS("does not trust the CA", "VGPU_CREDENTIALS"));
    cr_assert_eq(json_number(host_ask(host, "status"), "sessions_started"), 0);
    host_stop(host);
}

Test(connecting, by_a_name_that_the_certificate_lacks_until_it_is_renewed)
{
    struct host *host = host_create("host");
    host_serve(host, WORDS("--listen", "127.0.0.2:0"), NULL);
    assert_init_fails(host, NULL, WORDS("other names (localhost, 127.0.0.1, ::1)", "VGPU_HOST"));

    assert_succeeds(host_command(host, WORDS("init", "--renew", "--name", "127.0.0.2")));
    kill(host->daemon->pid, SIGHUP);
    ASSERT_EVENTUALLY(strstr(host_log(host), "read the certificates again"));
    assert_serves(host, NULL);

    write_text(text("%s/host.crt", host->folder), "half a file");
    kill(host->daemon->pid, SIGHUP);
    ASSERT_EVENTUALLY(strstr(host_log(host), "keeping the old certificates"));
    assert_serves(host, NULL);
    host_stop(host);
}

Test(connecting, with_an_expired_certificate_or_a_hosts)
{
    struct host *host = host_start(NULL);
    assert_init_fails(host, WORDS(with(issue("old.pem", host, host, tenant(TENANT, -1)))),
                      WORDS("old.pem has expired", "VGPU_CREDENTIALS", "--renew"));
    struct vgpu_certificate_request request = tenant(TENANT, 1);
    request.role = VGPU_ROLE_HOST;
    assert_init_fails(host, WORDS(with(issue("role.pem", host, host, request))),
                      WORDS("as a tenant's", "VGPU_CREDENTIALS"));
    host_stop(host);
}

Test(connecting, with_an_expiring_certificate_shows_in_the_metrics_beside_a_renewed_one)
{
    struct host *host = host_create("host");
    host_serve(host, WORDS("--metrics", "127.0.0.1:0"), NULL);
    const char *metric = "{role=\"tenant\",name=\"" TENANT "\"} ";
    cr_assert_null(strstr(wire_get(host, "/metrics"), metric));
    /* A query is enough, as from a sidecar whose programs have not started. */
    assert_succeeds(client_run(host, WORDS(built("bin/vgpu"), "hosts"),
                               WORDS(with(issue("old.pem", host, host, tenant(TENANT, 1))))));
    assert_serves(host, NULL);
    const char *found = strstr(wire_get(host, "/metrics"), metric);
    cr_assert_not_null(found);
    cr_assert_leq(strtoll(found + strlen(metric), NULL, 10), time(NULL) + 86400);
    host_stop(host);
}

Test(connecting, to_a_host_whose_certificate_has_expired)
{
    struct host *host = host_create("host");
    struct vgpu_certificate_request request = {
        .role = VGPU_ROLE_HOST, .subject = "host", .days = -1};
    const char *both = read_text(issue("old.pem", host, host, request));
    const char *certificates = strstr(both, "-----BEGIN CERTIFICATE");
    write_text(text("%s/host.key", host->folder), text("%.*s", (int)(certificates - both), both));
    write_text(text("%s/host.crt", host->folder), certificates);
    host_serve(host, NULL, NULL);
    ASSERT_CONTAINS(host_log(host), "certificate has expired");
    assert_init_fails(host, NULL, WORDS("of the host at", "has expired", "init --renew"));
    host_stop(host);
}

Test(connecting, as_a_tenant_that_is_added_misconfigured_and_removed)
{
    struct host *host = host_start(NULL);
    const char *file = scratch("late.pem"), *config = text("%s/tenants/late.conf", host->folder);
    assert_succeeds(host_command(host, WORDS("tenant", "add", "late", "--out", file)));
    assert_serves(host, WORDS(with(file)));

    write_text(text("%s/tenants/never.conf", host->folder), "[tenant]\nmemory = lots\n");
    assert_init_fails(host, WORDS(with(issue("never.pem", host, host, tenant("never", 1)))),
                      WORDS("config file for the tenant \"never\""));
    ASSERT_CONTAINS(host_log(host), "never.conf:2: memory cannot be \"lots\"");

    cr_assert(unlink(config) == 0);
    assert_init_fails(host, WORDS(with(file)), WORDS("\"late\" is not declared", "tenant add"));
    assert_init_fails(host,
                      WORDS(with(issue("path.pem", host, host, tenant("../tenants/" TENANT, 1)))),
                      WORDS("is not declared"));
    assert_serves(host, NULL);
    host_stop(host);
}

Test(connecting, to_a_full_host)
{
    struct host *host = host_create("host");
    host_serve(host, WORDS("--max-sessions", "1"), NULL);
    struct process *first = client_ready(host, "hold", NULL);
    assert_init_fails(host, NULL, WORDS("the host is full", "max_sessions"));
    assert_passes(first);
    assert_serves(host, NULL);
    host_stop(host);
}

Test(connecting, to_a_host_whose_driver_has_broken)
{
    struct host *host = host_create("host");
    const char *driver = scratch("driver.so");
    cr_assert(symlink(built("lib/vgpu/soft/libcuda.so.1"), driver) == 0);
    host_serve(host, WORDS("--driver", driver, "--spare-worker", "no"), NULL);
    assert_serves(host, NULL);
    cr_assert(unlink(driver) == 0);
    assert_init_fails(host, NULL, WORDS("GPU driver failed", driver, "vgpu-host probe"));
    host_stop(host);
}

Test(connecting, to_a_host_whose_driver_has_begun_to_crash_or_hang)
{
    struct host *host = host_create("host");
    const char *driver = scratch("driver.so");
    cr_assert(symlink(built("lib/vgpu/soft/libcuda.so.1"), driver) == 0);
    host_serve(host,
               WORDS("--driver", driver, "--start-timeout", "4", "--stop-timeout", "1",
                     "--spare-worker", "no"),
               NULL);
    cr_assert(unlink(driver) == 0 && symlink(built("tests/e2e/libfailing_driver.so"), driver) == 0);

    assert_init_fails(host, NULL, WORDS("GPU driver failed", "died while loading"));
    assert_fails_with(host_command(host, WORDS("probe", "--driver", driver)),
                      WORDS("died of signal"));
    write_text("hang", "");
    assert_init_fails(host, NULL, WORDS("GPU driver failed", "start_timeout"));
    assert_fails_with(
        host_command(host, WORDS("probe", "--driver", driver, "--start-timeout", "1")),
        WORDS("did not start in 1 s"));
    host_await_idle(host);
    host_stop_after_deaths(host, 2);
}

static const Vgpu__Refusal *refusal_of(const struct host *host, uint32_t oldest, uint32_t newest)
{
    SSL *tls = wire_log_in(host, wire_connect(host->address));
    wire_say_hello(tls, oldest, newest, "test");
    return wire_receive_message(tls, VGPU__CONTROL_METHOD__CONTROL_REFUSAL,
                                &vgpu__refusal__descriptor);
}

Test(connecting, with_another_protocol_version)
{
    struct host *host = host_start(NULL);
    SSL *tls = wire_log_in(host, wire_connect(host->address));
    wire_say_hello(tls, VGPU_PROTOCOL_OLDEST, VGPU_PROTOCOL_NEWEST + 5, "test");
    const Vgpu__Welcome *welcome = wire_receive_message(tls, VGPU__CONTROL_METHOD__CONTROL_WELCOME,
                                                        &vgpu__welcome__descriptor);
    cr_assert_eq(welcome->version, VGPU_PROTOCOL_NEWEST);
    ASSERT_CONTAINS(refusal_of(host, 1, 1)->text, "upgrade the client");
    const Vgpu__Refusal *refusal = refusal_of(host, VGPU_PROTOCOL_NEWEST + 1, UINT32_MAX);
    cr_assert_eq(refusal->reason, VGPU__REFUSAL__REASON__VERSION);
    host_stop(host);

    /* Our stub and host always agree, so a stand-in gives the stub what the host said. */
    int listener = wire_listen(8, &host->address);
    struct process *client = start_init(host, NULL);
    wire_send_message(wire_pose_as(host, wire_accept(listener)),
                      VGPU__CONTROL_METHOD__CONTROL_REFUSAL, &refusal->base);
    assert_failed_init(client, WORDS("protocol versions", "upgrade the host"));
}
