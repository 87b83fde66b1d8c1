/* A host in a memory cgroup of its own, inside the test's, never lets Linux kill for it. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#include "codec/base/cgroup.h"
#include "tests/e2e/harness/notebook.h"

SANDBOXED_SUITE(memory_limit);

static char folder[PATH_MAX + 32];
static bool is_v1;
static struct host *host;

/* After a failure too, when the host is still in it. */
static void remove_cgroup(void)
{
    if (host && host->daemon && !host->daemon->ended)
        kill(host->daemon->pid, SIGKILL);
    for (int i = 0; *folder && rmdir(folder) != 0 && errno == EBUSY && i < 1000; i++)
        usleep(10000);
}

static bool set(const char *name, const char *value)
{
    int fd = open(text("%s/%s", folder, name), O_WRONLY | O_CLOEXEC);
    bool is_set = fd >= 0 && write(fd, value, strlen(value)) > 0;
    if (fd >= 0)
        close(fd);
    return is_set;
}

/* With no other limit on RAM. The shell command `first` runs in the cgroup too. */
static void serve_in_cgroup(const char *first)
{
    if (IS_SANITIZED)
        SKIP("a sanitizer's own memory would count");
    struct vgpu_cgroup own;
    if (!vgpu_cgroup_find(&own))
        SKIP("this process is in no memory cgroup");
    is_v1 = own.is_v1;
    snprintf(folder, sizeof folder, "%s/vgpu-test-%d", own.folder, getpid());
    if (mkdir(folder, 0755) != 0 || !set(is_v1 ? "memory.limit_in_bytes" : "memory.max", "768M"))
        SKIP("this process can't make a memory cgroup inside its own");
    set(is_v1 ? "memory.swappiness" : "memory.swap.max", "0");
    set("memory.oom.group", "1");
    host = host_create("host");
    host_set(host, TENANT, WORDS("--host-memory", "none"));
    host->wrapper = WORDS("/bin/sh", "-c",
                          text("echo $$ >\"$0/cgroup.procs\" && %s && exec \"$@\"", first), folder);
    host_serve(host,
               WORDS("--driver", built("tests/e2e/libleaky_driver.so"), "--worker-memory", "none"),
               WORDS("LEAKY=ram"));
}

static void stop_unharmed(void)
{
    host_stop(host);
    ASSERT_CONTAINS(
        read_text(text("%s/%s", folder, is_v1 ? "memory.oom_control" : "memory.events")),
        "\noom_kill 0\n");
}

static void await_measurement(long least)
{
    ASSERT_EVENTUALLY(
        json_number(json_array_get(host_ask(host, "sessions"), 0), "host_memory_bytes") > least);
}

static struct process *start_hoarding(const char *name, const char *transport)
{
    return client_start(host, WORDS(cuda_program("hoarding"), name),
                        WORDS(text("VGPU_TRANSPORT=%s", transport)));
}

Test(memory_limit, a_fast_hoarder_is_killed_and_told_why_and_a_larger_session_is_not,
     .fini = remove_cgroup)
{
    serve_in_cgroup("true");
    struct process *larger = start_hoarding("holding_much", "tls");
    process_await_output(larger, "ready");
    await_measurement(400 << 20);
    for (const char *const *transport = WORDS("shm", "tls"); *transport; transport++) {
        const char *told = assert_passes(start_hoarding("cloned_graphs", *transport))->err;
        ASSERT_CONTAINS(told, "near its limit of 768 MiB");
    }
    assert_passes(larger);
    stop_unharmed();
}

static const char *filling(int mib)
{
    const char *file = text("/dev/shm/vgpu-test-%d", getpid());
    struct statvfs shm;
    if (statvfs("/dev/shm", &shm) != 0 || shm.f_bavail * shm.f_bsize < 1 << 30)
        SKIP("/dev/shm is too small");
    return text("exec 9>%s && rm %s && fallocate -l %dM /dev/fd/9", file, file, mib);
}

Test(memory_limit, shared_memory_that_no_worker_maps_leaves_less_to_pin, .fini = remove_cgroup)
{
    serve_in_cgroup(filling(560));
    struct process *other = client_ready(host, "hold", NULL);
    await_measurement(0);
    const char *told = assert_passes(start_hoarding("pinning_more", "tls"))->err;
    ASSERT_CONTAINS(told, "of the host's RAM");
    assert_passes(other);
    stop_unharmed();
}

/* The shell stays, as the host's parent. */
Test(memory_limit, a_cgroup_that_is_not_the_hosts_own_refuses_and_kills_nothing,
     .fini = remove_cgroup)
{
    serve_in_cgroup(
        text("%s && { \"$@\" & trap \"kill $!\" TERM; wait; wait; exit; }", filling(680)));
    struct process *other = client_ready(host, "hold", NULL);
    await_measurement(0);
    assert_passes(notebook_open(host, 1, WORDS("VGPU_TRANSPORT=tls"))); /* which pins memory */
    assert_passes(other);
    stop_unharmed();
}
