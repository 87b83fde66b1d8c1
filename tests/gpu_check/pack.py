"""Copies all that the check needs into one folder, for a machine with no network."""

import re
import shutil
import subprocess
from pathlib import Path

# Every Linux that has NVIDIA's driver has these, and should use its own.
SYSTEMS_OWN = re.compile(r"ld-linux|lib(c|m|ssl|crypto)\.so")
OURS = (
    "bin/vgpu",
    "bin/vgpu-host",
    "lib/vgpu/vgpu-worker",
    "lib/vgpu/libcuda.so.1",
    "lib/vgpu/libnvidia-ml.so.1",
    "lib/vgpu/libnccl-net-vgpu.so",
    "lib/vgpu/soft/libcuda.so.1",
    "lib/vgpu/soft/libnvidia-ml.so.1",
)
# It takes the UCX of the machine that it runs on, which suits that one's adapters.
PLUGIN = "lib/vgpu/libvgpu-ucx.so"
HELPERS = (
    "tests/bench/floors",
    "tests/bench/probe",
    "tests/bench/relay",
    "tests/cuda/driver_questions",
    "tests/cuda/window",
)
BACKTRACE = "libvgpu-backtrace.so"
SOURCES = ("gpu_check", "bench/runner")
LAUNCHER = """#!/bin/sh
here=$(dirname "$(readlink -f "$0")")
export PYTHONPATH="$here/source${PYTHONPATH:+:$PYTHONPATH}"
exec python3 -B -P -m gpu_check --packed "$here" "$@"
"""


def _copy_stripped(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["strip", "--strip-debug", "-o", target, source], check=True)


def _needed_by(program: Path) -> list[Path]:
    listing = subprocess.run(["ldd", program], capture_output=True, text=True, check=True).stdout
    found = map(Path, re.findall(r"=> (/\S+)", listing))
    return [path for path in found if not SYSTEMS_OWN.match(path.name)]


def pack(tests: Path, build: Path, folder: Path) -> None:
    for name in (*OURS, *HELPERS):
        _copy_stripped(build / name, folder / name)
    if (build / PLUGIN).exists():
        _copy_stripped(build / PLUGIN, folder / PLUGIN)
    for needed in (build / "lib/vgpu").glob("*.*"):
        if ".so" not in needed.suffixes:  # what frameworks need
            shutil.copy(needed, folder / "lib/vgpu")
    (folder / "lib/vgpu/libcuda.so").symlink_to("libcuda.so.1")
    # LD_PRELOAD can't hold every path, so it is found by name: by hosts, and by clients.
    for place in "lib/system", "lib/vgpu":
        _copy_stripped(build / "tests/gpu_check" / BACKTRACE, folder / place / BACKTRACE)
    for library in {library for name in OURS for library in _needed_by(build / name)}:
        shutil.copy(library, folder / "lib/system")
    for source in (*tests.glob("cuda/*.c"), *tests.glob("cuda/*.cu")):
        for suffix in "", "_static", "_shared", "_driver":
            name = f"tests/cuda/{source.stem}{suffix}"
            if (build / name).is_file():
                _copy_stripped(build / name, folder / name)
    for name in SOURCES:
        ignored = shutil.ignore_patterns(
            "__pycache__", "test_*", "driver_questions", "*.[ch]", "*.txt"
        )
        shutil.copytree(tests / name, folder / "source" / name, ignore=ignored)
    launcher = folder / "gpu-check"
    launcher.write_text(LAUNCHER)
    launcher.chmod(0o755)
