"""Container images, made from the machine's own files since it has no registry."""

import hashlib
import io
import json
import re
import shutil
import tarfile
from pathlib import Path

from ..containers import BUILD, PATH, run, scratch
from .machine import install

PROGRAMS = "cuda/scenario", "cuda/vector_add_static", "cuda/weights", "cuda/hoarding", "e2e/loader"
LIBRARIES = Path("/lib/x86_64-linux-gnu")
# With the stubs that glibc keeps for programs that were linked before 2.34.
WHOLE_GLIBC = [
    LIBRARIES / f"lib{name}" for name in ("dl.so.2", "pthread.so.0", "rt.so.1", "m.so.6")
]


def _copy(root, source, target=None):
    target = root / str(target or source).lstrip("/")
    target.parent.mkdir(parents=True, exist_ok=True)
    shutil.copy(source, target)


def _root(programs, others=()):
    """The programs are in /usr/bin, and have only the libraries that they name."""
    root = scratch("image")
    for folder in "etc", "tmp":
        (root / folder).mkdir()
    for program in programs:
        _copy(root, program, f"/usr/bin/{Path(program).name}")
    needed = re.findall(r"(/\S+) \(0x", run("ldd", *programs, *others, check=False).stdout)
    for path in {*needed, *others}:
        _copy(root, path)
    return root


def _of_package(name, *programs):
    files = map(Path, run("dpkg", "--listfiles", name).stdout.split())
    others = [path for path in files if path.is_file() and path.match("/usr/[ls][ih]*/vgpu/*")]
    others += Path("/usr/lib/vgpu").glob("soft/*") if name == "vgpu-host" else []
    return _root([f"/usr/bin/{program}" for program in programs], [*others, *WHOLE_GLIBC])


def _add(archive, name, content):
    entry = tarfile.TarInfo(name)
    entry.size = len(content)
    archive.addfile(entry, io.BytesIO(content))


def _load(name, root, command=()):
    layer, path = io.BytesIO(), scratch("archive") / "image.tar"
    with tarfile.open(fileobj=layer, mode="w") as archive:
        archive.add(root, ".")
    digest = f"sha256:{hashlib.sha256(layer.getvalue()).hexdigest()}"
    config = {"architecture": "amd64", "os": "linux"}
    config["config"] = {"Env": [f"PATH={PATH}"], "Cmd": command}
    config["rootfs"] = {"type": "layers", "diff_ids": [digest]}
    manifest = [{"Config": "config.json", "RepoTags": [name], "Layers": ["layer.tar"]}]
    with tarfile.open(path, "w") as archive:
        _add(archive, "layer.tar", layer.getvalue())
        _add(archive, "config.json", json.dumps(config).encode())
        _add(archive, "manifest.json", json.dumps(manifest).encode())
    run("ctr", "--namespace=k8s.io", "images", "import", path)


def load_all():
    install()
    version = run("vgpu", "--version").stdout.split()[1]
    _load(f"vgpu-host:{version}", _of_package("vgpu-host", "vgpu-host", "chmod", "ln", "prlimit"))
    _load(f"vgpu-sidecar:{version}", _of_package("vgpu-client", "vgpu", "cat"))
    # Like the published image, it has no libdl.so.2.
    _load("busybox:glibc", _root(["/usr/bin/busybox"]), ["busybox", "sleep", "1000d"])
    application = _root(
        [*(BUILD / "tests" / each for each in PROGRAMS), "/usr/bin/busybox"], WHOLE_GLIBC
    )
    (application / "compat").mkdir()
    (application / "compat/libcuda.so.1").write_text("not the one to load")
    _load("application:1", application)
