"""Turns vgpu on in a Python that is already running, such as a notebook's kernel.

import vgpu
vgpu.enable()  # before anything has used CUDA, or asked whether it is available
"""

from __future__ import annotations

import ctypes
import fcntl
import importlib.metadata
import os
import subprocess
import sys
import tempfile
from pathlib import Path

__all__ = ["Error", "enable"]

_LIBRARIES = "libcuda.so.1", "libnvidia-ml.so.1"
# `vgpu run` keeps what a command's processes share in descriptors from this one up.
_LOWEST_SHARED_FD = 200
# The command that `vgpu run` is given. It shows what it got, and lasts as long as this process.
_HOLDER = """
import os, sys
print(os.getpid(), open("/proc/self/environ", "rb").read().hex(), flush=True)
sys.stdin.read()
"""

_holders: list[subprocess.Popen[bytes]] = []
_enabled_with: tuple[list[str], str | None] | None = None


class Error(RuntimeError):
    """vgpu could not be turned on. This process is as it was."""


def enable(
    host: str | None = None,
    *,
    credentials: str | os.PathLike[str] | None = None,
    pool: str | None = None,
    gpus: int | str | None = None,
    memory: str | None = None,
    model: str | None = None,
    wait: str | None = None,
    local: bool = False,
) -> None:
    """Gives this process and its children vgpu's GPUs, as if `vgpu run` had started it.

    `credentials` is a file from the host's operator. The others are the options of `vgpu run`.
    What is left out comes from `vgpu login` and the environment. The same call again does nothing.
    """
    global _enabled_with
    options = dict(host=host, pool=pool, gpus=gpus, memory=memory, model=model, wait=wait)
    flags = [f"--{name}={value}" for name, value in options.items() if value is not None]
    flags += ["--local"] if local else []
    file = os.path.abspath(os.path.expanduser(credentials)) if credentials else None
    if _enabled_with == (flags, file):
        return
    if _enabled_with:
        raise Error("vgpu is already on, with other arguments; restart Python to change them")
    command = _find_command()
    folder = command.parents[1] / "lib/vgpu"
    _refuse_other_drivers(folder)
    holder, pid, variables = _start_holder(command, flags, file)
    try:
        _try_host(command, variables)
        for name in _LIBRARIES:  # whoever asks for it by name then gets this one
            ctypes.CDLL(str(folder / name))
    except BaseException:
        _stop(holder)
        raise
    assert holder.stdin
    os.dup(holder.stdin.fileno())  # stays open to the very end, since destructors use CUDA too
    _holders.append(holder)
    _adopt(pid, variables, folder)
    _enabled_with = flags, file


def _find_command() -> Path:
    for file in importlib.metadata.files("vgpu") or []:
        if file.parts[-2:] == ("bin", "vgpu") and Path(file.locate()).exists():
            return Path(file.locate()).resolve()
    raise Error("the vgpu command is missing; install vgpu again, and not with pip's --target")


def _handle_if_loaded(name: str) -> int | None:
    try:
        return ctypes.CDLL(name, mode=os.RTLD_NOLOAD)._handle
    except OSError:
        return None


def _refuse_other_drivers(folder: Path) -> None:
    for name in _LIBRARIES:
        if _handle_if_loaded(name) not in (None, _handle_if_loaded(str(folder / name))):
            raise Error(f"another {name} is loaded; restart Python, and call vgpu.enable() first")


def _start_holder(
    command: Path, flags: list[str], credentials: str | None
) -> tuple[subprocess.Popen[bytes], int, dict[bytes, bytes]]:
    """`vgpu run`, the id of its command, and that command's environment."""
    with tempfile.TemporaryFile("a+", errors="replace") as log:
        holder = subprocess.Popen(
            [command, "run", *flags, "--", sys.executable, "-I", "-S", "-c", _HOLDER],
            env={**os.environ, **({"VGPU_CREDENTIALS": credentials} if credentials else {})},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            start_new_session=True,  # interrupting a cell signals the whole group
        )
        assert holder.stdout
        with holder.stdout:
            pid, _, environment = holder.stdout.readline().decode().partition(" ")
        log.seek(0)
        said = log.read()
    if not pid:
        _stop(holder)
        raise Error(said.strip())
    sys.stderr.write(said)
    pairs = (entry.partition(b"=") for entry in bytes.fromhex(environment).split(b"\0"))
    return holder, int(pid), {name: value for name, _, value in pairs if name}


def _stop(holder: subprocess.Popen[bytes]) -> None:
    assert holder.stdin
    holder.stdin.close()
    holder.wait()


def _try_host(command: Path, variables: dict[bytes, bytes]) -> None:
    """In this process a failure would be for good, and a notebook may not show its cause."""
    done = subprocess.run([command, "info"], env=variables, capture_output=True, errors="replace")
    if done.returncode:
        raise Error(done.stderr.strip())


def _adopt(pid: int, variables: dict[bytes, bytes], folder: Path) -> None:
    for entry in Path(f"/proc/{pid}/fd").iterdir():
        if int(entry.name) >= _LOWEST_SHARED_FD:
            with entry.open("r+b") as shared:
                fcntl.fcntl(shared, fcntl.F_DUPFD, _LOWEST_SHARED_FD)
    for name in os.environb.keys() - variables.keys():
        del os.environb[name]
    os.environb.update(variables)
    sys.path.append(str(folder / "python.zip"))
