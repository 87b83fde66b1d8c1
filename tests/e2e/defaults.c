/* With default settings, no key leaks, no limit lifts, and no stranger gets in. */
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/e2e/harness/pair.h"

SANDBOXED_SUITE(defaults);

static struct process *vgpu(const struct host *host, const char *const *words,
                            const char *const *variables)
{
    return client_run(host, join_words(WORDS(built("bin/vgpu")), words), variables);
}

Test(defaults, credentials_may_be_text_and_are_never_shown)
{
    struct host *host = host_start(NULL);
    const char *pem = read_text(host->credentials), *given = text("VGPU_CREDENTIALS=%s", pem);
    const char *secret = text("%.20s", strchr(pem, '\n') + 1 + 65);
    assert_serves(host, WORDS(given));
    struct process *all[] = {
        assert_succeeds(vgpu(host, WORDS("info"), WORDS(given))),
        vgpu(host, WORDS("ping"), WORDS(text("%.300s", given))),
        vgpu(host, WORDS("info"), WORDS(text("VGPU_HOST=%s", pem))),
        vgpu(host, WORDS("info"), WORDS(text("VGPU_TRANSPORT=%s", pem))),
        vgpu(host, WORDS("login", "--", pem, "localhost"), NULL),
        vgpu(host, WORDS("login", pem, "localhost"), NULL),
        vgpu(host, WORDS(pem), NULL),
        host_command(host, WORDS("tenant", "add", pem)),
        host_command(host, WORDS("tenant", "set", TENANT, "--memory", pem)),
    };
    ASSERT_CONTAINS(all[1]->err, "VGPU_CREDENTIALS: it is damaged or cut short");
    for (size_t i = 0; i < VGPU_COUNT(all); i++)
        cr_assert_null(strstr(text("%s%s", all[i]->out, all[i]->err), secret), "command %zu", i);
    host_stop(host);
}

Test(defaults, an_emptied_tenant_file_is_refused_after_a_restart_too)
{
    struct host *host = host_create("host");
    for (const char *const *blank = WORDS("", "\n", "\xef\xbb\xbf\r\n"); *blank; blank++) {
        write_text(text("%s/tenants/" TENANT ".conf", host->folder), *blank);
        assert_fails_with(host_command(host, WORDS("tenant", "list")), WORDS("is empty"));
        assert_fails_with(host_command(host, WORDS("tenant", "set", TENANT, "--weight", "2")),
                          WORDS("is empty"));
    }
    host_serve(host, NULL, NULL);
    assert_refused(host, NULL, WORDS("config file for the tenant"));
    host_stop(host);
}

Test(defaults, a_small_timeout_needs_its_unit)
{
    struct host *host = host_create("host");
    assert_fails_with(host_command(host, WORDS("tenant", "set", TENANT, "--idle-timeout", "8")),
                      WORDS("8s", "8h"));
    assert_fails_with(host_command(host, WORDS("drain", "--timeout", "8")), WORDS("8s", "8h"));
    host_set(host, TENANT, WORDS("--idle-timeout", "1h30m"));
    cr_assert_eq(json_number(host_tenant(host, TENANT), "idle_timeout_seconds"), 5400);
}

Test(defaults, a_folder_that_workers_could_write_is_refused)
{
    struct host *host = host_create("host");
    for (const char *const *part =
             WORDS("", "/ca.crt", "/tenants", text("/tenants/%s.conf", TENANT));
         *part; part++) {
        const char *path = text("%s%s", host->folder, *part);
        struct stat before;
        cr_assert(stat(path, &before) == 0 && chmod(path, 01777) == 0);
        assert_fails_with(host_command(host, WORDS("serve", "--driver", "soft")),
                          WORDS(path, "chmod go-w"));
        cr_assert_eq(chmod(path, before.st_mode), 0);
    }
    cr_assert(mkdir("open", 0) == 0 && chmod("open", 0777) == 0);
    assert_fails_with(host_command(host, WORDS("serve", "--socket", scratch("open/socket"))),
                      WORDS("chmod go-w"));
    cr_assert_eq(chmod("open", 01777), 0);
    host_serve(host, WORDS("--socket", scratch("open/socket")), NULL);
    host_stop(host);
}

/* Makes NAME.key and NAME.crt. With no `usage` it is a CA. */
static void certify(const char *name, const char *subject, const char *issuer, const char *usage)
{
    const char *const *words = WORDS(
        "/usr/bin/openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256",
        "-nodes", "-days", "365", "-subj", text("/CN=%s", subject), "-keyout", text("%s.key", name),
        "-out", text("%s.crt", name), "-addext", "subjectAltName=IP:127.0.0.1", "-addext",
        text("basicConstraints=critical,CA:%s", usage ? "FALSE" : "TRUE"));
    if (usage)
        words = join_words(words, WORDS("-addext", text("extendedKeyUsage=%s", usage)));
    if (issuer)
        words = join_words(words,
                           WORDS("-CA", text("%s.crt", issuer), "-CAkey", text("%s.key", issuer)));
    assert_succeeds(run(words, NULL));
}

static void concatenate(const char *path, const char *const *parts)
{
    const char *all = "";
    for (; *parts; parts++)
        all = text("%s%s", all, read_text(*parts));
    write_text(path, all);
}

static const char *const *signed_by(const char *issuer)
{
    const char *path = scratch(text("%s.pem", issuer));
    certify("tenant", TENANT, issuer, "clientAuth");
    concatenate(
        path, WORDS("tenant.key", "tenant.crt", "root.crt", "public.crt", text("%s.crt", issuer)));
    return join_words(WORDS(text("VGPU_CREDENTIALS=%s", path)), NULL);
}

static void serve_under(struct host *host, const char *issuer, const char *const *authorities,
                        const char *const *flags)
{
    certify("server", "host", issuer, "serverAuth");
    concatenate(text("%s/host.key", host->folder), WORDS("server.key"));
    concatenate(text("%s/host.crt", host->folder), WORDS("server.crt", text("%s.crt", issuer)));
    concatenate(text("%s/ca.crt", host->folder), authorities);
    host_serve(host, flags, NULL);
}

Test(defaults, a_root_vouches_only_for_the_hosts_own_issuer)
{
    struct host *host = host_create("host");
    certify("root", "root", NULL, NULL);
    certify("public", "public", NULL, NULL);
    certify("ours", "ours", "root", NULL);
    certify("sibling", "sibling", "root", NULL);
    certify("below", "below", "ours", NULL);
    const char *const *refusal = WORDS("VGPU_CREDENTIALS");

    serve_under(host, "ours", WORDS("root.crt"), NULL);
    assert_serves(host, signed_by("ours"));
    for (const char *const *issuer = WORDS("sibling", "root", "below"); *issuer; issuer++)
        assert_refused(host, signed_by(*issuer), refusal);
    ASSERT_CONTAINS(host_log(host), "add the CA that signed it to ca.crt");
    host_stop(host);

    serve_under(host, "ours", WORDS("root.crt", "sibling.crt"), NULL);
    assert_serves(host, signed_by("sibling"));
    host_stop(host);

    serve_under(host, "ours", WORDS("root.crt"), WORDS("--any-issuer", "yes"));
    assert_serves(host, signed_by("sibling"));
    host_stop(host);

    serve_under(host, "public", WORDS("ours.crt"), NULL);
    assert_serves(host, signed_by("ours"));
    assert_refused(host, signed_by("public"), refusal);
    host_stop(host);
}

Test(defaults, a_cross_signed_ca_is_sent_though_its_root_comes_first)
{
    struct host *host = host_create("host");
    certify("root", "root", NULL, NULL);
    certify("young", "young", NULL, NULL);
    assert_succeeds(
        run(WORDS("/usr/bin/openssl", "req", "-x509", "-key", "young.key", "-subj", "/CN=young",
                  "-CA", "root.crt", "-CAkey", "root.key", "-out", "cross.crt"),
            NULL));
    assert_succeeds(
        run(WORDS("/usr/bin/openssl", "req", "-x509", "-key", "root.key", "-subj", "/CN=root",
                  "-CA", "young.crt", "-CAkey", "young.key", "-out", "back.crt"),
            NULL));
    certify("tenant", TENANT, "young", "clientAuth");
    concatenate("all.pem", WORDS("tenant.key", "tenant.crt", "young.crt", "root.crt", "cross.crt",
                                 "back.crt"));
    serve_under(host, "root", WORDS("root.crt"), WORDS("--any-issuer", "yes"));
    assert_serves(host, WORDS(text("VGPU_CREDENTIALS=%s", scratch("all.pem"))));
    host_stop(host);
}

Test(defaults, a_name_in_another_case_names_the_tenant_that_exists)
{
    struct host *host = host_create("host");
    const char *other = text("%s/tenants/Research.conf", host->folder);
    const char *const *renew = WORDS("tenant", "add", "Research", "--own-ca", "--renew");
    const char *const *set = WORDS("tenant", "set", "Research", "--weight", "2");
    assert_fails_with(host_command(host, WORDS("tenant", "add", "Research", "--out", "new.pem")),
                      WORDS("the tenant research already exists", "only in case"));
    assert_fails_with(host_command(host, renew), WORDS("there is research"));
    assert_fails_with(host_command(host, set), WORDS("there is research"));
    assert_fails_with(host_command(host, WORDS("tenant", "revoke", "Research")),
                      WORDS("there is research"));
    cr_assert(!exists(other) && !exists("new.pem"));

    write_text(other, "[tenant]\n");
    assert_succeeds(host_command(host, renew));
    assert_succeeds(host_command(host, set));
    cr_assert_eq(json_number(host_tenant(host, "Research"), "weight"), 2);
    cr_assert_neq(json_number(host_tenant(host, TENANT), "weight"), 2);
}

Test(defaults, devices_and_quotas_that_the_host_lacks_are_named)
{
    static const struct {
        const char *flag, *value, *warning;
    } CASES[] = {
        {"--memory", "9000GiB", "on device 0, which has only"},
        {"--memory", "1GiB,0:9000GiB", "on device 0, which has only"},
        {"--memory", "1GiB,2:2GiB", "for device 2, which this host does not have"},
        {"--devices", "3", "the device 3, which is not one device of this host"},
    };
    struct host *host = host_create("host");
    const char *const *fitting =
        WORDS("tenant", "set", TENANT, "--memory", "1GiB", "--devices", "0");
    ASSERT_CONTAINS(assert_succeeds(host_command(host, fitting))->out, "was not compared");
    host_serve(host, NULL, NULL);
    for (size_t i = 0; i < VGPU_COUNT(CASES); i++) {
        const char *const *flag = WORDS(CASES[i].flag, CASES[i].value);
        const char *const *add = WORDS("tenant", "add", text("new%zu", i), "--own-ca");
        const char *const *set = WORDS("tenant", "set", TENANT);
        ASSERT_CONTAINS(assert_succeeds(host_command(host, join_words(add, flag)))->err,
                        CASES[i].warning);
        ASSERT_CONTAINS(assert_succeeds(host_command(host, join_words(set, flag)))->err,
                        CASES[i].warning);
    }
    cr_assert_str_empty(assert_succeeds(host_command(host, fitting))->err);
    host_stop(host);
}

/* Its messages go through a pipe, which the limit on file size does not cut short. */
static const char *const *under_ulimit(const char *limit, const char *const *words)
{
    const char *script = text("set -o pipefail; (ulimit %s; exec \"$@\") 2>&1 | cat >&2", limit);
    return join_words(WORDS("/bin/bash", "-c", script, "bash"), words);
}

Test(defaults, a_limit_on_file_size_is_named)
{
#ifdef __SANITIZE_THREAD__
    SKIP("the sanitizer writes a file of its own");
#endif
    struct host *host = host_create("host");
    const char *program = built("bin/vgpu-host");
    const char *const *remedy = WORDS("ulimit -f unlimited");
    assert_fails_with(run(under_ulimit("-f 0", WORDS(program, "tenant", "add", "new", "--own-ca",
                                                     "--dir", host->folder)),
                          NULL),
                      remedy);
    assert_fails_with(
        run(under_ulimit("-f 1", WORDS(program, "serve", "--driver", "soft", "--listen",
                                       "127.0.0.1:0", "--dir", host->folder)),
            NULL),
        remedy);

    host->wrapper = WORDS("/bin/bash", "-c", "ulimit -f 1000000; exec \"$@\"", "bash");
    host_serve(host, NULL, NULL);
    ASSERT_CONTAINS(host_log(host), *remedy);
    assert_serves(host, WORDS("VGPU_TRANSPORT=auto"));
    assert_refused(host, WORDS("VGPU_TRANSPORT=shm"), WORDS("the host's `ulimit -f`"));
    assert_fails_with(run(under_ulimit("-f 0", WORDS(built("bin/vgpu"), "login", host->credentials,
                                                     host->address)),
                          WORDS(text("HOME=%s", scratch(".")))),
                      remedy);
    host_stop(host);
}

Test(defaults, a_clients_limit_on_open_files_is_named)
{
    if (IS_SANITIZED)
        SKIP("a sanitizer needs descriptors of its own");
    struct host *host = host_start(NULL);
    const char *const *program = WORDS(cuda_program("persevering"), "basics");
    for (const char *const *transport = WORDS("auto", "shm", "tls"); *transport; transport++) {
        for (int limit = 4;; limit++) {
            cr_assert_lt(limit, 32);
            struct process *client = client_run(host, under_ulimit(text("-n %d", limit), program),
                                                WORDS(text("VGPU_TRANSPORT=%s", *transport)));
            if (strstr(client->err, "PASSED"))
                break;
            ASSERT_CONTAINS(client->err, "raise `ulimit -n`");
        }
    }
    host_stop(host);
}

Test(defaults, a_log_that_nobody_reads_stops_nobody)
{
    struct host *host = host_create("host");
    cr_assert_eq(mkfifo("log", 0600), 0);
    int log = open("log", O_RDWR | O_NONBLOCK | O_CLOEXEC);
    host->wrapper = WORDS("/bin/sh", "-c", "exec \"$@\" 2>log", "sh");
    host_serve(host, NULL, WORDS("VGPU_LOG=info"));
    static char bytes[1 << 16];
    while (write(log, "\n", 1) == 1)
        continue;
    assert_serves(host, NULL);
    while (read(log, bytes, sizeof bytes) > 0)
        continue;
    assert_serves(host, NULL);
    memset(bytes, 0, sizeof bytes);
    cr_assert_gt(read(log, bytes, sizeof bytes - 1), 0);
    ASSERT_CONTAINS(bytes, "lines were dropped");
    host_stop(host);
    close(log);
}

Test(defaults, a_small_stack_is_enough)
{
    if (IS_SANITIZED)
        SKIP("a sanitizer needs more stack");
    struct host *host = host_start(NULL);
    for (const char *const *transport = tested_transports(); *transport; transport++)
        assert_passes(client_start(host, WORDS(cuda_program("hard_places")),
                                   WORDS(text("VGPU_TRANSPORT=%s", *transport), "VGPU_LOG=trace")));
    host_stop(host);
}

Test(defaults, exit_from_a_signal_handler_ends_the_session)
{
    struct host *host = host_start(NULL);
    for (const char *const *transport = tested_transports(); *transport; transport++)
        assert_passes(client_start(
            host, WORDS(cuda_program("hard_places"), "exit_during_a_wait"),
            WORDS(text("VGPU_TRANSPORT=%s", *transport), "TSAN_OPTIONS=report_signal_unsafe=0")));
    host_await_idle(host);
    host_stop(host);
}

/* Whether a worker made that many calls. */
static bool survives(struct host *host, struct host *second, const char *work, const char *failure,
                     const char *const *transports)
{
    const char *const *flags = WORDS("--check-driver", "no", "--spare-worker", "no");
    const char *const *variables = WORDS(failure, "VGPU_SOFT_DEVICES=2", "VGPU_LOG=info");
    host_serve(host, flags, variables);
    if (second)
        host_serve(second, flags, variables);
    const char *hosts = text("VGPU_HOST=%s,%s", host->address, second ? second->address : "");
    for (; *transports; transports++) {
        struct process *client = client_start(host, WORDS(cuda_program("persevering"), work),
                                              WORDS(text("VGPU_TRANSPORT=%s", *transports), hosts));
        client->name = text("%s with %s over %s", work, failure, *transports);
        assert_passes(client);
    }
    host_stop(host);
    if (second)
        host_stop(second);
    return strstr(text("%s%s", host_log(host), second ? host_log(second) : ""),
                  "as VGPU_SOFT_FAIL asks");
}

/* Fails the first call of each function, then the second, and so on while there are more. */
static void sweep(const char *work, unsigned long depth, const char *const *functions)
{
    struct host *host = host_create("host");
    bool is_basic = strcmp(work, "basics") == 0;
    if (!is_basic)
        host_set(host, TENANT, WORDS("--memory", "1GiB"));
    struct host *second = strcmp(work, "hosts") == 0 ? host_copy(host, "second") : NULL;
    const char *const *transports = is_basic ? tested_transports() : WORDS(*tested_transports());
    depth = test_amount("TEST_FAILURE_DEPTH", IS_SANITIZED ? 1 : depth);
    for (; *functions; functions++) {
        bool is_reached = true;
        for (unsigned long call = 1; is_reached && call <= depth; call++) {
            is_reached =
                survives(host, second, work,
                         text("VGPU_SOFT_FAIL=%s:%lu:CUDA_ERROR_OUT_OF_MEMORY", *functions, call),
                         transports);
            cr_expect(is_reached || call > 1 || is_basic, "%s never calls %s", work, *functions);
        }
    }
}

Test(defaults, a_failure_of_the_workers_own_calls_is_undone_or_reported)
{
    sweep("basics", 4,
          WORDS("cuDevicePrimaryCtxGetState", "cuMemHostRegister", "cuMemHostAlloc",
                "cuMemFreeHost", "cuMemHostUnregister", "cuMemHostGetDevicePointer",
                "cuStreamCreate", "cuStreamQuery", "cuStreamSynchronize", "cuStreamWriteValue32",
                "cuStreamIsCapturing", "cuEventCreate", "cuEventRecord", "cuEventQuery",
                "cuMemsetD8Async", "cuMemcpyHtoDAsync", "cuMemcpyDtoHAsync", "cuLaunchHostFunc",
                "cuCtxGetLimit", "cuFuncGetAttribute", "cuFuncGetParamInfo",
                "cuMemGetAddressRange"));
}

Test(defaults, a_failure_behind_an_array_is_undone_or_reported)
{
    sweep("arrays", 2,
          WORDS("cuMipmappedArrayGetLevel", "cuArray3DGetDescriptor", "cuMemcpy3DAsync",
                "cuStreamSynchronize", "cuStreamQuery", "cuStreamWriteValue32"));
}

Test(defaults, a_failure_behind_virtual_memory_is_undone_or_reported)
{
    sweep("virtual", 2,
          WORDS("cuMemAddressReserve", "cuMemMap", "cuMemSetAccess", "cuMemsetD8Async",
                "cuStreamSynchronize", "cuMemUnmap", "cuMemAddressFree", "cuCtxCreate",
                "cuCtxDestroy"));
}

Test(defaults, a_failure_behind_a_pool_is_undone_or_reported)
{
    sweep("pools", 2,
          WORDS("cuDeviceGetDefaultMemPool", "cuDeviceGetMemPool", "cuStreamIsCapturing",
                "cuMemPoolGetAttribute", "cuMemPoolGetAccess", "cuMemPoolTrimTo", "cuMemsetD8Async",
                "cuStreamSynchronize", "cuEventCreate", "cuEventRecord", "cuEventQuery",
                "cuPointerGetAttributes"));
}

Test(defaults, a_failure_behind_a_graph_is_undone_or_reported)
{
    sweep("graphs", 2,
          WORDS("cuStreamIsCapturing", "cuDeviceGetMemPool", "cuGraphUpload",
                "cuDeviceGetGraphMemAttribute"));
}

Test(defaults, a_failure_behind_a_copy_between_hosts_is_undone_or_reported)
{
    sweep("hosts", 1,
          WORDS("cuMemHostRegister", "cuStreamCreate", "cuStreamWaitEvent", "cuStreamWaitValue32",
                "cuStreamWriteValue32", "cuMemcpyHtoDAsync", "cuMemcpyDtoHAsync", "cuMemcpy2DAsync",
                "cuStreamQuery"));
}
