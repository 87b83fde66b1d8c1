"""Runs commands in containers, with crun and no engine."""

import contextlib
import itertools
import json
import os
import re
import signal
import subprocess
import tempfile
import time
from pathlib import Path

SOURCE = Path(__file__).parents[2]
BUILD = Path(os.environ["VGPU_BUILD_DIR"])
# The seconds that anything may take before it counts as a hang.
PATIENCE = int(os.environ.get("TEST_PATIENCE", 60))
PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
CONFORMANCE = (
    *("vector_add", "reduction", "matrix_product", "histogram", "struct_arguments", "variables"),
    *("streams_events", "threads"),
)

_work = None
_numbers = itertools.count()


def run(*words, check=True, timeout=PATIENCE, **options):
    done = subprocess.run(
        [str(word) for word in words], capture_output=True, text=True, timeout=timeout, **options
    )
    assert not check or done.returncode == 0, f"{words} failed:\n{done.stdout}{done.stderr}"
    return done


def toolkit():
    cache = (BUILD / "CMakeCache.txt").read_text()
    return Path(re.search(r"^VGPU_CUDA_ROOT:\w+=(.*)", cache, re.MULTILINE)[1])


def eventually(condition, describe=lambda: ""):
    deadline = time.monotonic() + PATIENCE
    while not (found := condition()):
        assert time.monotonic() < deadline, f"this never came true\n{describe()}"
        time.sleep(PATIENCE / 3000)
    return found


@contextlib.contextmanager
def workspace():
    """A file system that allows overlays and programs, whatever /tmp is."""
    global _work
    os.umask(0o022)
    with tempfile.TemporaryDirectory(prefix="vgpu-") as folder:
        run("mount", "-t", "tmpfs", "-o", "mode=755", "vgpu", folder)
        _work = Path(folder)
        try:
            yield
        finally:
            run("umount", "--lazy", folder)


def scratch(name):
    folder = _work / f"{name}-{next(_numbers)}"
    folder.mkdir()
    return folder


def bind(source, target, read_only=False):
    options = ["rbind", "ro" if read_only else "rw"]
    return {"source": str(source), "destination": str(target), "options": options}


def borrowed_root(image):
    """A root whose /usr is this machine's with the image's laid over it, and its mounts."""
    root, upper, work = scratch("root"), scratch("upper"), scratch("work")
    for name in "bin", "sbin", "lib", "lib64":
        (root / name).symlink_to(f"usr/{name}")
    for name in "etc", "run", "tmp":
        (root / name).mkdir()
    (root / "etc/host.conf").write_text("multi on\n")
    (root / "etc/nsswitch.conf").write_text("hosts: files\n")
    options = [f"lowerdir={image}/usr:/usr", f"upperdir={upper}", f"workdir={work}"]
    return root, [{"source": "image", "destination": "/usr", "type": "overlay", "options": options}]


def _crun():
    return ["crun", "--root", str(_work / "crun"), "--cgroup-manager=disabled"]


class Container:
    """A command with mounts, processes and a network of its own, or with the network given."""

    def __init__(
        self, root, command, *, mounts=(), env=None, user=0, powers=(), network=None, read_only=True
    ):
        bundle = scratch("container")
        self.name, self._log_path, self._pid_path = bundle.name, bundle / "log", bundle / "pid"
        powers = [f"CAP_{name}" for name in powers]
        process = {
            "args": [str(word) for word in command],
            "env": [f"{key}={value}" for key, value in ({"PATH": PATH} | (env or {})).items()],
            "cwd": "/",
            "user": {"uid": user, "gid": user},
            "noNewPrivileges": True,
            "capabilities": dict.fromkeys(("bounding", "effective", "permitted"), powers),
        }
        standard = [
            {"source": kind, "destination": path, "type": kind}
            for path, kind in (("/proc", "proc"), ("/dev", "tmpfs"), ("/dev/shm", "tmpfs"))
        ]
        namespaces = [{"type": kind} for kind in ("mount", "pid", "ipc")]
        namespaces.append({"type": "network"} | ({"path": network} if network else {}))
        config = {
            "ociVersion": "1.0.2",
            "root": {"path": str(root), "readonly": read_only},
            "process": process,
            "mounts": standard + sorted(mounts, key=lambda mount: mount["destination"].count("/")),
            "linux": {"namespaces": namespaces},
        }
        (bundle / "config.json").write_text(json.dumps(config))
        with self._log_path.open("w") as log:
            self._process = subprocess.Popen(
                [*_crun(), "run", "--bundle", bundle, "--pid-file", self._pid_path, self.name],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
            )
        eventually(lambda: self._pid_path.exists() or not self.is_running, self.log)

    @property
    def is_running(self):
        return self._process.poll() is None

    @property
    def pid(self):
        return int(self._pid_path.read_text())

    def log(self):
        return self._log_path.read_text()

    def await_log(self, part):
        eventually(lambda: not self.is_running or part in self.log(), self.log)
        assert part in self.log(), f"it ended without saying {part!r}:\n{self.log()}"
        return self

    def execute(self, *command, check=True):
        return run(*_crun(), "exec", self.name, *command, check=check, stdin=subprocess.DEVNULL)

    def wait(self):
        """Closes its standard input, and returns its exit status."""
        self._process.stdin.close()
        eventually(lambda: not self.is_running, self.log)
        return self._process.returncode

    def passes(self):
        assert self.wait() == 0 and "PASSED" in self.log(), self.log()
        return self

    def stop(self, how=signal.SIGKILL):
        if self.is_running:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, how)
        return self.wait()
