"""Does with a Pod object what a kubelet would: its volumes, variables, commands, users and probes.

The tests start each container themselves, so that they can choose the order. It has no cgroups,
seccomp profiles or network policies. Names are looked up in /etc/hosts.
"""

import base64
import functools
import http.client
import itertools
import re
import shutil
import subprocess

from ..containers import BUILD, Container, bind, borrowed_root, eventually, run, scratch
from .cluster import cluster

PROGRAMS = "cuda/scenario", "cuda/vector_add_static"

_numbers = itertools.count(2)


@functools.cache
def image(name):
    """The application's has CUDA programs and nothing of vgpu's."""
    folder = scratch("image")
    part = {"vgpu-host:0.2.0": "host", "vgpu-sidecar:0.2.0": "client", "application": None}[name]
    if part:
        run("cmake", "--install", BUILD, "--component", part, "--prefix", folder / "usr")
        return folder
    (folder / "usr/local/bin").mkdir(parents=True)
    for program in PROGRAMS:
        shutil.copy(BUILD / "tests" / program, folder / "usr/local/bin")
    return folder


class Node:
    def __init__(self):
        self.root = scratch("node")


class Names:
    """The addresses of each headless Service. It lags as DNS does: no host ever leaves it."""

    def __init__(self):
        self.path = scratch("names") / "hosts"
        self.path.write_text("")

    def add(self, pod):
        namespace, labels = pod.namespace, pod.object["metadata"].get("labels", {})
        for service in cluster().get(namespace, "services", "")["items"]:
            spec, name = service["spec"], service["metadata"]["name"]
            if spec["clusterIP"] == "None" and spec["selector"].items() <= labels.items():
                with self.path.open("a") as hosts:
                    hosts.write(f"{pod.address} {name}.{namespace}.svc.cluster.local.\n")


def _project(folder, files, mode):
    """As the kubelet does: into a new folder, to which one symbolic link is then turned."""
    fresh = folder / f"..{next(_numbers)}"
    fresh.mkdir()
    for name, content in files.items():
        (fresh / name).write_bytes(content)
        (fresh / name).chmod(mode)
    (folder / "..next").symlink_to(fresh.name)
    (folder / "..next").rename(folder / "..data")
    for path in folder.glob("[!.]*"):
        if path.name not in files:
            path.unlink()
    for name in files:
        if not (folder / name).is_symlink():
            (folder / name).symlink_to(f"..data/{name}")


class Pod:
    def __init__(self, made, node, names):
        self.object, self.spec, self._node, self._names = made, made["spec"], node, names
        self.name, self.namespace = made["metadata"]["name"], made["metadata"]["namespace"]
        self.containers = {}
        self._started = []
        self._open_network()
        self.volumes = {volume["name"]: self._folder(volume) for volume in self.spec["volumes"]}
        self.sync()
        names.add(self)

    def _open_network(self):
        number = next(_numbers)
        self.address = f"10.77.{number // 200}.{number % 200 + 2}"
        self._pause = subprocess.Popen(
            ["unshare", "--net", "cat"], stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
        )
        self._pause.stdin.write(b"x")
        self._pause.stdout.read(1)
        self._network = f"/proc/{self._pause.pid}/ns/net"
        link = f"name pod{number} up master pods type veth peer name eth0 netns {self._pause.pid}"
        run("ip", "link", "add", *link.split())
        inside = f"link set lo up\nlink set eth0 up\naddress add {self.address}/16 dev eth0\n"
        run("nsenter", f"--net={self._network}", "ip", "-batch", "-", input=inside)

    def _folder(self, volume):
        if "hostPath" in volume:
            folder = self._node.root / volume["hostPath"]["path"].lstrip("/")
            folder.mkdir(parents=True, exist_ok=True)
            return folder
        folder = scratch(volume["name"])
        folder.chmod(0o777)
        return folder

    def _read(self, source):
        ((kind, reference),) = source.items()
        if kind not in ("secret", "configMap"):
            return {}  # the service account's token
        found = cluster().get(self.namespace, f"{kind.lower()}s", reference["name"])
        assert found or reference.get("optional") or reference["name"] == "kube-root-ca.crt"
        decode = base64.b64decode if kind == "secret" else str.encode
        data = {key: decode(text) for key, text in (found or {}).get("data", {}).items()}
        items = reference.get("items") or [{"key": key, "path": key} for key in data]
        return {item["path"]: data[item["key"]] for item in items if item["key"] in data}

    def sync(self):
        """Brings the Secrets and ConfigMaps up to date."""
        for volume in self.spec["volumes"]:
            if settings := volume.get("projected") or volume.get("configMap"):
                sources = settings.get("sources") or [{"configMap": settings}]
                files = dict(pair for source in sources for pair in self._read(source).items())
                _project(self.volumes[volume["name"]], files, settings["defaultMode"])

    def _value(self, variable):
        if "valueFrom" not in variable:
            return variable.get("value", "")
        path, metadata = variable["valueFrom"]["fieldRef"]["fieldPath"], self.object["metadata"]
        if key := re.fullmatch(r"metadata\.annotations\['(.*)'\]", path):
            return metadata.get("annotations", {}).get(key[1], "")
        return metadata[path.removeprefix("metadata.")]

    def _mount(self, mount):
        source = self.volumes[mount["name"]] / mount.get("subPath", "")
        if not source.exists():
            source.mkdir(parents=True)  # which is why the application must wait for the stub
        return bind(source, mount["mountPath"], mount.get("readOnly", False))

    def _find(self, name):
        everything = self.spec.get("initContainers", []) + self.spec["containers"]
        return next(container for container in everything if container["name"] == name)

    def start(self, name, command=None, env=None):
        """`command` and `env` are for a further process, as `kubectl exec` would start."""
        spec = self._find(name)
        env = {each["name"]: self._value(each) for each in spec.get("env", [])} | (env or {})
        words = [
            re.sub(r"\$\((\w+)\)", lambda found: env.get(found[1], found[0]), word)
            for word in spec["command"] + spec.get("args", [])
        ]
        rights = self.spec.get("securityContext", {}) | spec["securityContext"]
        assert rights["capabilities"]["drop"] == ["ALL"]
        root, mounts = borrowed_root(image(spec["image"]))
        mounts += [bind(self._names.path, "/etc/hosts"), *map(self._mount, spec["volumeMounts"])]
        container = self.containers[name] = Container(
            root,
            command or words,
            mounts=mounts,
            env=env,
            user=rights["runAsUser"],
            powers=rights["capabilities"].get("add", []),
            network=self._network,
            read_only=rights.get("readOnlyRootFilesystem", False),
        )
        self._started.append(container)
        return container

    def get(self, name, port, path):
        ports = {each["name"]: each["containerPort"] for each in self._find(name)["ports"]}
        connection = http.client.HTTPConnection(self.address, ports[port], timeout=10)
        try:
            connection.request("GET", path)
            answer = connection.getresponse()
            return answer.status == 200, answer.read().decode()
        except OSError as error:
            return False, str(error)
        finally:
            connection.close()

    def _act(self, name, action):
        if "httpGet" in action:
            return self.get(name, action["httpGet"]["port"], action["httpGet"]["path"])
        done = self.containers[name].execute(*action["exec"]["command"], check=False)
        return done.returncode == 0, done.stdout + done.stderr

    def probe(self, name, kind):
        """Whether it passed, and what it said."""
        return self._act(name, self._find(name)[f"{kind}Probe"])

    def pre_stop(self, name):
        return self._act(name, self._find(name)["lifecycle"]["preStop"])

    def await_probe(self, name, kind):
        container = self.containers[name]
        eventually(lambda: not container.is_running or self.probe(name, kind)[0], container.log)
        assert container.is_running, container.log()
        return container

    def launch(self, name):
        self.start(name)
        return self.await_probe(name, "startup")

    def initialize(self):
        for spec in self.spec.get("initContainers", []):
            if spec.get("restartPolicy") == "Always":
                self.launch(spec["name"])
            else:
                container = self.start(spec["name"])
                assert container.wait() == 0, container.log()
        return self

    def close(self):
        for container in self._started:
            container.stop()
        self._pause.communicate()
