"""Makes the machine a node: containerd, a kubelet, a scheduler, controllers and CoreDNS."""

import functools
import json
import subprocess
from pathlib import Path

from ..containers import PATIENCE, eventually, run, scratch
from ..kubernetes.cluster import GATEWAY, cluster
from . import images

CONTAINERD = """
version = 2
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "busybox:glibc"
cni = {bin_dir = "/usr/lib/cni", conf_dir = "/etc/cni/net.d"}
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.runc]
runtime_type = "io.containerd.runc.v2"
options = {SystemdCgroup = true}
"""
ADDRESSES = {"subnet": "10.77.0.0/16", "gateway": GATEWAY}
NETWORK = {
    "cniVersion": "1.0.0",
    "name": "pods",
    "plugins": [
        {
            "type": "bridge",
            "bridge": "pods",
            "ipam": {"type": "host-local", "ranges": [[ADDRESSES]]},
        }
    ],
}
KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "address": GATEWAY,
    "cgroupDriver": "systemd",
    "clusterDNS": [GATEWAY],
    "clusterDomain": "cluster.local",
    "resolvConf": "",
    "makeIPTablesUtilChains": False,
}
CONTROLLERS = "daemonset,job,endpointslice,root-ca-cert-publisher,nodelifecycle"


@functools.cache
def start():
    folder, config = scratch("node"), cluster().config
    Path("/etc/containerd/config.toml").write_text(CONTAINERD)
    Path("/etc/cni/net.d").mkdir(parents=True, exist_ok=True)
    Path("/etc/cni/net.d/pods.conflist").write_text(json.dumps(NETWORK))
    run("systemctl", "restart", "containerd")
    images.load_all()
    (folder / "kubelet.json").write_text(json.dumps(KUBELET))
    (folder / "Corefile").write_text(
        f".:53 {{\nbind {GATEWAY}\nkubernetes cluster.local {{\nkubeconfig {config} test\n}}\n}}\n"
    )
    cluster().start(
        "kubelet",
        f"--kubeconfig={config}",
        f"--config={folder}/kubelet.json",
        f"--node-ip={GATEWAY}",
    )
    cluster().start(
        "kube-scheduler", f"--kubeconfig={config}", "--leader-elect=false", "--secure-port=0"
    )
    cluster().start_controllers(CONTROLLERS)
    cluster().start("coredns", "-conf", folder / "Corefile")
    eventually(
        lambda: cluster().call("GET", "/api/v1/nodes/node"), lambda: cluster().log("kubelet")
    )


class Pod:
    def __init__(self, made):
        self.name, self.namespace = made["metadata"]["name"], made["metadata"]["namespace"]

    @classmethod
    def find(cls, namespace, selector):
        path = f"/api/v1/namespaces/{namespace}/pods?labelSelector={selector}"
        return cls(eventually(lambda: cluster().call("GET", path)["items"])[0])

    def object(self):
        return cluster().get(self.namespace, "pods", self.name)

    def state(self, container):
        status = self.object()["status"]
        states = status.get("initContainerStatuses", []) + status.get("containerStatuses", [])
        return next((each for each in states if each["name"] == container), {})

    def log(self, container="*"):
        paths = Path("/var/log/pods").glob(f"{self.namespace}_{self.name}_*/{container}/*.log")
        return "".join(path.read_text() for path in sorted(paths))

    def describe(self):
        events = cluster().get(self.namespace, "events", "")["items"]
        said = [each["message"] for each in events if each["involvedObject"]["name"] == self.name]
        return "\n".join([json.dumps(self.object()["status"]), *said, self.log()])

    def await_ready(self, container):
        eventually(lambda: self.state(container).get("ready"), self.describe)
        return self

    def await_success(self):
        eventually(
            lambda: self.object()["status"]["phase"] in ("Succeeded", "Failed"), self.describe
        )
        assert self.object()["status"]["phase"] == "Succeeded", self.describe()
        return self

    def _id(self, container):
        return self.state(container)["containerID"].removeprefix("containerd://")

    def pid(self, container):
        state = run("runc", "--root=/run/containerd/runc/k8s.io", "state", self._id(container))
        return json.loads(state.stdout)["pid"]

    def _exec(self, container):
        return "runc", "--root=/run/containerd/runc/k8s.io", "exec", self._id(container)

    def execute(self, container, *command, check=True):
        """As `kubectl exec` does, with the container's own user, variables and limits."""
        return run(*self._exec(container), *command, check=check, stdin=subprocess.DEVNULL)

    def hold(self):
        """A program that keeps device memory until `finish`, and then computes with it."""
        words, pipe = (*self._exec("application"), "scenario", "hold"), subprocess.PIPE
        program = subprocess.Popen(
            words, stdin=pipe, stdout=pipe, stderr=subprocess.STDOUT, text=True
        )
        said = program.stdout.readline()
        assert said == "ready\n", said + self.describe()
        return program


def finish(program):
    said = program.communicate(timeout=PATIENCE)[0]
    assert program.returncode == 0 and "PASSED" in said, said
