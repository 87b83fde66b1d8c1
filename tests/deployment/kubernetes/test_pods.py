"""What needs several nodes, or containers started in an order that no kubelet would choose.

tests/deployment/vm has the rest, under a real kubelet.
"""

import concurrent.futures
import itertools
import os
import signal

from ..containers import BUILD, eventually, run, scratch
from .cluster import cluster
from .fixture import ClusterCase, ask, await_policy, hold, pod
from .kubelet import Node

HOST_NAME = "vgpu-host.vgpu.svc.cluster.local"
NVML = """
import ctypes
nvml, count = ctypes.CDLL("libnvidia-ml.so.1"), ctypes.c_uint()
assert nvml.nvmlInit_v2() == 0 and nvml.nvmlDeviceGetCount_v2(ctypes.byref(count)) == 0
print("PASSED with", count.value)
"""


def holders(host):
    """Not the sessions of other programs, which the host may have yet to see end."""
    return [each for each in ask(host, "sessions") if each["program"] == "scenario"]


class Running(ClusterCase):
    def check_a_program_passes(self, host, job, transport):
        self.assertTrue(host.probe("host", "readiness")[0] and host.probe("host", "liveness")[0])
        self.assertTrue(job.probe("vgpu", "readiness")[0])
        job.start("application").passes()
        program = hold(job)
        (session,) = holders(host)
        self.assertEqual(
            [session[key] for key in ("tenant", "namespace", "pod", "transport")],
            ["research", job.namespace, job.name, transport],
        )
        pids = [each.pid for each in (host.containers["host"], job.containers["vgpu"], program)]
        for kind, count in ("mnt", 3), ("pid", 3), ("net", 2):
            self.assertEqual(len({os.readlink(f"/proc/{pid}/ns/{kind}") for pid in pids}), count)
        users = [run("ps", "-o", "uid=", "-p", pid).stdout.strip() for pid in pids]
        self.assertEqual(users, ["0", "65532", "1000"])
        program.passes()

    def test_a_program_passes_over_shm_on_its_hosts_node(self):
        node = Node()
        self.host()
        self.check_a_program_passes(self.host(node), self.job("near", node), "shm")

    def test_a_pod_that_may_use_shm_takes_tls_on_another_node(self):
        self.check_a_program_passes(self.host(), self.job("near"), "tls")

    def test_nvml_shows_the_devices_that_the_annotations_ask_for(self):
        self.host()
        job = self.job(annotations={"vgpu/gpus": "2", "vgpu/memory": "1Mi", "vgpu/model": "device"})
        self.assertIn("with 2", job.start("application", ["python3", "-c", NVML]).passes().log())

    def test_a_program_gets_what_frameworks_need_and_keeps_its_own(self):
        job = self.job()
        show = """
import os, jax_plugins.vgpu
print("PASSED with", os.environ["PYTHONPATH"], os.environ["TRITON_LIBCUDA_PATH"])
"""
        for own, expected in (
            ({}, "/run/vgpu/lib/python.zip /run/vgpu/lib"),
            ({"PYTHONPATH": "/a", "TRITON_LIBCUDA_PATH": "/b"}, "/a:/run/vgpu/lib/python.zip /b"),
        ):
            program = job.start("application", ["python3", "-c", show], own)
            self.assertIn(f"with {expected}\n", program.passes().log())

    def test_all_six_start_orders_work_over_stale_sockets_with_tmp_read_only(self):
        for namespace in "research", "near":
            node = Node()
            self.names.path.write_text("")
            host, job = self.host(node), self.job(namespace, node)
            steps = {
                "host": lambda host=host: host.launch("host"),
                "sidecar": lambda job=job: job.launch("vgpu"),
                "application": lambda job=job: job.start(
                    "application", env={"VGPU_LOG": "info"}
                ).await_log("asking the sidecar"),
            }
            for order in itertools.permutations(steps):
                with self.subTest(namespace=namespace, order=order):
                    touch = job.containers["vgpu"].execute("touch", "/tmp/x", check=False)
                    self.assertIn("Read-only", touch.stderr)
                    host.containers["host"].stop()
                    job.containers["vgpu"].stop()
                    self.assertTrue((job.volumes["vgpu"] / "sidecar.sock").is_socket())
                    self.assertTrue((host.volumes["socket"] / "vgpu.sock").is_socket())
                    for step in order:
                        steps[step]()
                    job.containers["application"].passes()

    def test_a_restart_of_the_sidecar_harms_nothing(self):
        node = Node()
        hosts = self.host(node), self.host()
        for namespace, how in ("research", signal.SIGKILL), ("near", signal.SIGTERM):
            job = self.job(namespace, node)
            stub = job.volumes["vgpu"] / "lib/libcuda.so.1"
            first, inode = hold(job), stub.stat().st_ino
            job.containers["vgpu"].stop(how)
            job.launch("vgpu")
            second = hold(job)
            # Were it to choose anew, the other host or device would be the idler.
            own = [[each for each in holders(host) if each["pod"] == job.name] for host in hosts]
            one, other = max(own, key=len)
            self.assertEqual(one["devices"][0]["device"], other["devices"][0]["device"])
            self.assertEqual(stub.stat().st_ino, inode)
            first.passes()
            second.passes()

    def test_new_sessions_avoid_a_host_that_drains(self):
        hosts, job = [self.host(), self.host()], self.job()
        program = hold(job)
        other, leaving = sorted(hosts, key=lambda host: len(holders(host)))
        with concurrent.futures.ThreadPoolExecutor() as pool:
            hook = pool.submit(leaving.pre_stop, "host")
            eventually(lambda: not leaving.probe("host", "readiness")[0])
            self.assertTrue(job.probe("vgpu", "readiness")[0])
            # Three new pods, for which the draining host has the idlest device, and its own pod.
            newer = [hold(each) for each in (self.job(), self.job(), self.job(), job)]
            self.assertEqual((len(holders(leaving)), len(holders(other))), (1, 4))
            self.assertFalse(hook.done())
            program.await_log("Its pod is being removed").passes()
            self.assertTrue(hook.result()[0])
        self.assertEqual(leaving.containers["host"].stop(signal.SIGTERM), 0)
        for each in newer:
            each.passes()


class Unready(ClusterCase):
    def check_unready(self, job, *parts):
        is_ready, said = job.probe("vgpu", "readiness")
        self.assertFalse(is_ready)
        program = job.start("application", env={"VGPU_TIMEOUT": "1"})
        self.assertNotEqual(program.wait(), 0)
        for part, text in itertools.product(parts, (said, job.containers["vgpu"].log())):
            self.assertIn(part, text)
        self.assertIn(parts[0], program.log())

    def test_a_missing_secret_is_named_and_taken_up_when_it_comes(self):
        self.host()
        cluster().add_namespace("late")
        job = self.job("late")
        self.check_unready(job, "the Secret vgpu-credentials in the namespace late is missing")
        data = cluster().get("research", "secrets", "vgpu-credentials")["data"]
        cluster().create(
            "late", "secrets", {"metadata": {"name": "vgpu-credentials"}, "data": data}
        )
        job.sync()
        self.assertTrue(job.probe("vgpu", "readiness")[0])

    def test_an_unknown_tenant_is_named(self):
        host = self.host()
        (host.volumes["tenants"] / "research.conf").unlink()
        self.check_unready(self.job(), 'the tenant "research" is not declared', HOST_NAME)

    def test_an_unreachable_host_is_named(self):
        job = self.job()
        self.check_unready(job, f"cannot look up the name {HOST_NAME}")
        host = self.host_pod()
        self.check_unready(job, f"no host is listening at {HOST_NAME}. ({host.address}:7447)")

    def test_a_bad_annotation_is_named(self):
        sidecar = self.schedule("research", pod({"vgpu/memory": "$(id) lots"})).start("vgpu")
        self.assertEqual(sidecar.wait(), 2)
        self.assertRegex(sidecar.log(), r'"\$\(id\) lots".*vgpu/memory')


class OwnCertificates(ClusterCase):
    """Secrets made by hand, as docs/kubernetes.md has it."""

    def make_authority(self):
        folder, tool = scratch("authority"), BUILD / "bin/vgpu-host"
        run(tool, "init", "--dir", folder, "--name", "own-host.own.svc.cluster.local")
        run(tool, "tenant", "add", "team", "--dir", folder, "--out", folder / "team.pem")
        host = {f"tls.{kind}": (folder / f"host.{kind}").read_text() for kind in ("crt", "key")}
        tenant = {
            f"tls.{kind}": run("openssl", verb, "-in", folder / "team.pem").stdout
            for kind, verb in (("crt", "x509"), ("key", "pkey"))
        }
        return (folder / "ca.crt").read_text(), host, tenant

    def test_the_ca_can_be_rotated_under_a_running_program(self):
        old_ca, old_host, old_tenant = self.make_authority()
        new_ca, new_host, new_tenant = self.make_authority()
        cluster().add_namespace("own", "baseline")
        cluster().add_namespace("team")
        values = {"certificates": {"source": "secret"}, "injection": {"labelValue": "own"}}
        tenants = {"team": {"namespaces": ["team"]}}
        cluster().install("own", values | {"driver": "soft", "tenants": tenants})
        cluster().put_secret("own", "own-host-tls", old_host | {"ca.crt": old_ca})
        cluster().put_secret("team", "vgpu-credentials", old_tenant | {"ca.crt": old_ca})
        await_policy("team", "own")
        host, job = self.host(release="own"), self.job("team", label="own")
        before = hold(job)
        both, only = {"ca.crt": old_ca + new_ca}, {"ca.crt": new_ca}
        for count, (for_host, for_tenant) in enumerate(
            ((both, both), (new_host, new_tenant), (only, only)), 1
        ):
            cluster().put_secret("team", "vgpu-credentials", for_tenant)
            job.sync()
            self.assertTrue(job.probe("vgpu", "readiness")[0])
            cluster().put_secret("own", "own-host-tls", for_host)
            host.sync()
            log = host.containers["host"].log
            eventually(lambda n=count, log=log: log().count("read the certificates") >= n, log)
            job.start("application").passes()
        after = hold(job)
        self.assertEqual(len({session["serial"] for session in holders(host)}), 2)
        before.passes()
        after.passes()
        cluster().put_secret("team", "vgpu-credentials", old_tenant)
        job.sync()
        self.assertIn("does not trust the CA", job.probe("vgpu", "readiness")[1])
