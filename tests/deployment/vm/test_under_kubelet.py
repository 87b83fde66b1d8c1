"""The chart and its pods, under a real kubelet with containerd and runc."""

import functools
import json
import os
import signal
import unittest
from pathlib import Path

import yaml

from ..containers import SOURCE, eventually
from ..kubernetes.cluster import cluster
from ..kubernetes.fixture import await_policy, container, pod
from . import node
from .node import Pod, finish

VALUES = {
    "driver": "soft",
    "shm": {"enabled": True},
    "host": {
        "resources": {"requests": {"memory": "512Mi"}, "limits": {"memory": "512Mi"}},
        "settings": {"handshake_timeout": 60, "worker_memory": "none"},
        "unlimitedLockedMemory": True,
    },
    "tenants": {
        "research": {"namespaces": ["research", "near"], "memory": "1GiB", "upload_cache": "1GiB"},
        "greedy": {"namespaces": ["greedy"], "host_memory": "none"},
    },
}
SLEEP = ["busybox", "sleep", "1000d"]


@functools.cache
def install():
    cluster().add_namespace("vgpu", "privileged")
    cluster().add_namespace("near", "privileged", {"vgpu/shm": "true"})
    for name in "research", "greedy":
        cluster().add_namespace(name)
    cluster().install("vgpu", VALUES)
    await_policy("research")
    node.start()  # only now, since checking the policy takes the emulated machine's whole CPU


def host():
    install()
    return Pod.find("vgpu", "app.kubernetes.io/instance").await_ready("host")


def create(namespace, command, **spec):
    host()
    first = container("prepare", image="busybox:glibc", command=["busybox", "true"])
    containers = [container(image="application:1", command=command)]
    wanted = pod(initContainers=[first], containers=containers, restartPolicy="Never", **spec)
    return Pod(cluster().create(namespace, "pods", wanted))


@functools.cache
def idle_pod(namespace):
    return create(namespace, SLEEP).await_ready("application")


def holders():
    sessions = json.loads(host().execute("host", "vgpu-host", "sessions", "--json").stdout)
    return [
        each for each in sessions if each["program"] == "scenario" and each["state"] != "ending"
    ]


class UnderKubelet(unittest.TestCase):
    def check_a_labelled_pod(self, namespace, transport, **spec):
        job = create(namespace, ["vector_add_static"], **spec).await_success()
        self.assertIn("PASSED", job.log("application"))
        self.assertEqual(job.log("prepare"), "")
        lines = [
            json.loads(line.split(" ", 3)[3])
            for line in host().log("host").splitlines()
            if "{" in line
        ]
        (attach,) = [
            each for each in lines if each.get("event") == "attach" and job.name in each["pod"]
        ]
        self.assertEqual((attach["tenant"], attach["transport"]), ("research", transport))

    def test_a_labelled_pod_runs_over_tls(self):
        self.check_a_labelled_pod("research", "tls")

    def test_a_labelled_pod_runs_over_shm(self):
        self.check_a_labelled_pod("near", "shm")

    def test_a_pod_on_the_nodes_network_finds_the_hosts(self):
        host()
        cluster().call(
            "PATCH", "/api/v1/namespaces/near", {"metadata": {"labels": {"vgpu/shm": "no"}}}
        )
        labels = {"metadata": {"labels": {"vgpu/shm": "true"}}}
        self.addCleanup(cluster().call, "PATCH", "/api/v1/namespaces/near", labels)
        eventually(lambda: "hostPath" not in str(cluster().create("near", "pods", pod(), dry=True)))
        self.check_a_labelled_pod("near", "tls", hostNetwork=True)

    def test_the_default_seccomp_profile_leaves_all_of_the_sandbox_but_its_mount(self):
        status = json.loads(host().execute("host", "vgpu-host", "status", "--json").stdout)
        (warning,) = status["warnings"]
        self.assertIn("workers cannot mount", warning)

    def test_workers_may_lock_any_amount_of_memory(self):
        program = idle_pod("research").hold()
        limits = Path(f"/proc/{host().pid('host')}/root/proc/{holders()[0]['worker_pid']}/limits")
        self.assertRegex(limits.read_text(), "Max locked memory +unlimited")
        finish(program)

    def test_the_example_job_shows_its_gpu(self):
        host()
        job = yaml.safe_load((SOURCE / "deploy/examples/job.yaml").read_text())
        cluster().call("POST", "/apis/batch/v1/namespaces/research/jobs", job)
        log = Pod.find("research", "job-name").await_success().log("info")
        self.assertRegex(log, r"Tenant +research\n(.*\n)*.*Device 0 .*1\.0 GiB.*\n$")

    def test_every_way_of_loading_finds_the_stub(self):
        names = "libcuda.so", "libcuda.so.1", "/run/vgpu/lib/libcuda.so"
        words = "busybox", "env", "LD_LIBRARY_PATH=/compat", "loader", *names
        self.assertIn("PASSED", idle_pod("research").execute("application", *words).stdout)

    def test_uploads_are_cached(self):
        cache = Path(f"/proc/{host().pid('host')}/root/var/lib/vgpu/cache")
        before = set(cache.glob("research/vgpu-uploads/[0-9a-f]*"))
        idle_pod("research").execute("application", "weights", "1", "3", "100")
        self.assertEqual(len(set(cache.glob("research/vgpu-uploads/[0-9a-f]*")) - before), 3)

    def test_the_application_cannot_read_the_tenants_key(self):
        job, path = idle_pod("research"), "/etc/vgpu/credentials/tls.key"
        key = job.execute("vgpu", "cat", path).stdout.splitlines()[1]
        search = "busybox", "grep", "-rlsF", "-e", key, "/etc", "/run", "/var", "/tmp", "/dev/shm"
        self.assertEqual(job.execute("application", *search, check=False).stdout, "")
        mounts = job.execute("application", "busybox", "cat", "/proc/1/mountinfo").stdout
        self.assertNotIn("credentials", mounts)
        # As in a pod that shares its processes: not even the sidecar's own user gets at its files.
        borrowed = job.execute("vgpu", "cat", f"/proc/1/root{path}", check=False)
        self.assertIn("Permission denied", borrowed.stderr)

    def test_a_restart_of_the_sidecar_harms_nothing(self):
        job = idle_pod("research")
        first = job.hold()
        os.kill(job.pid("vgpu"), signal.SIGKILL)
        eventually(lambda: job.state("vgpu")["restartCount"], job.describe)
        second = job.await_ready("vgpu").hold()
        self.assertEqual([each["pod"] for each in holders()], [job.name] * 2)
        finish(first)
        finish(second)

    def test_a_tenant_that_takes_all_ram_ends_only_its_own_session(self):
        pid, neighbour = host().pid("host"), idle_pod("research").hold()
        group = Path("/sys/fs/cgroup" + Path(f"/proc/{pid}/cgroup").read_text()[3:].strip())
        self.assertEqual((group / "memory.oom.group").read_text(), "1\n")
        said = idle_pod("greedy").execute("application", "hoarding", "cloned_graphs").stderr
        self.assertIn("near its limit of 512 MiB", said)
        finish(neighbour)
        self.assertIn("oom_kill 0\n", (group / "memory.events").read_text())

    def test_with_its_pod_deleted_the_host_waits_for_its_programs(self):
        old, program = host(), idle_pod("research").hold()
        cluster().call("DELETE", f"/api/v1/namespaces/vgpu/pods/{old.name}")
        eventually(lambda: '"drain"' in old.log("host"), old.describe)
        finish(program)
        eventually(lambda: not old.object())
        self.assertNotEqual(host().name, old.name)
        finish(idle_pod("research").hold())
