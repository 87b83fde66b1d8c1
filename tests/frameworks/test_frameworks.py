"""Runs the Python clients over both transports. It needs their virtual environment's Python."""

import json
import os
import re
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

VGPU = Path(os.environ["VGPU_BUILD_DIR"]) / "bin/vgpu"
ROOT = Path(__file__).resolve().parents[2]
CLIENTS = Path(__file__).with_name("clients")
TRANSPORTS = ("shm", "tls")

# conda-forge's PyTorch carries PTX, which the software device can run. PyPI's has none.
CONDA_PYTHON = Path(os.environ["CONDA_TORCH"]) / "bin/python"
NEWEST_CUDA = Path(os.environ["NEWEST_CUDA"])
NEWEST_PTX = "9.5"

NUMBA = {"NUMBA_CUDA_USE_NVIDIA_BINDING": "0"}
DRY_RUN = {"VGPU_SOFT_ARCH": "8.0", "VGPU_SOFT_DRY_RUN": "1"}
# How often the second is called depends on how far a loader's thread happens to run ahead.
LOADER = ("cuEventQuery", "cuMemHostAlloc")


def loader_trips(stats, call):
    return stats["functions"].get(call, {}).get("round_trips", 0)


def client(name, *words, python=sys.executable):
    return [python, "-B", CLIENTS / f"with_{name}.py", *words]


def run_through_vgpu(command, settings):
    return subprocess.run(
        [VGPU, "run", "--local", "--", *command],
        env={**os.environ, **settings},
        capture_output=True,
        text=True,
        timeout=900,
    )


class Clients(unittest.TestCase):
    def run_client(self, transport, settings, command, steps=8):
        """Returns its VGPU_STATS."""
        with tempfile.TemporaryDirectory() as folder:
            stats = Path(folder, "stats.json")
            own = {"VGPU_TRANSPORT": transport, "VGPU_STATS": str(stats), "STEPS": str(steps)}
            done = run_through_vgpu(command, {**settings, **own})
            self.assertEqual((done.returncode, done.stdout), (0, "PASSED\n"), done.stderr)
            ours = [line for line in done.stderr.splitlines() if line.startswith("vgpu")]
            # The last is PyTorch's, and starts with the device's name.
            expected = ("no NVIDIA GPU", "DRY_RUN is set", "DRY RUN", "current PyTorch")
            self.assertEqual(
                [line for line in ours if not any(part in line for part in expected)], []
            )
            return json.loads(stats.read_text()) if stats.exists() else None

    def check(self, command, settings=None):
        for transport in TRANSPORTS:
            with self.subTest(transport):
                stats = self.run_client(transport, settings or {}, command)
                if stats:
                    self.assertEqual(stats["transport"], transport)

    def check_step(self, most, name, *words, tensors=0):
        """In a dry run, ten more steps must cost at most `most` round trips each.

        Beside them, a loader's own thread asks after the copy of each of a batch's `tensors`.
        """
        for transport in TRANSPORTS:
            with self.subTest(transport):
                runs = [
                    self.run_client(transport, DRY_RUN, client(name, *words), steps=n)
                    for n in (10, 20)
                ]
                few, many = (
                    run["round_trips"] - sum(loader_trips(run, call) for call in LOADER if tensors)
                    for run in runs
                )
                print(f"\n{' '.join([name, *words])}, {transport}: {(many - few) / 10} a step")
                self.assertLessEqual(many - few, 10 * most)
                if tensors:
                    self.assertLessEqual(loader_trips(runs[1], "cuEventQuery"), 20 * (tensors + 1))

    def test_results_of_cuda_bindings(self):
        self.check(client("bindings"))

    def test_results_of_cupy(self):
        self.check(client("cupy"))

    def test_results_of_numba(self):
        self.check(client("numba"), NUMBA)

    def test_a_jupyter_kernels_restart_frees_its_memory(self):
        self.check(client("jupyter"))

    def test_results_of_the_newest_nvrtc(self):
        self.check(client("bindings", NEWEST_CUDA / "lib/libnvrtc.so.13", NEWEST_PTX))

    def test_results_of_the_newest_nvcc(self):
        for name, *flags in ("matrix_product",), ("templates",), ("templates", "-arch=sm_120"):
            with self.subTest(name, flags=flags), tempfile.TemporaryDirectory() as folder:
                source, program = ROOT / f"tests/cuda/{name}.cu", Path(folder, name)
                nvcc = [NEWEST_CUDA / "bin/nvcc", f"-I{ROOT}", "--keep", *flags]
                subprocess.run([*nvcc, source, "-o", program], cwd=folder, check=True)
                self.assertIn(f".version {NEWEST_PTX}\n", program.with_suffix(".ptx").read_text())
                self.check([program])

    def test_losses_of_an_mlp_with_a_pinned_loader(self):
        self.check(client("torch", "mlp", python=CONDA_PYTHON))

    def test_a_pinned_loader_maps_no_large_buffer(self):
        for words, expected in ([], []), (["--map"], [str(512 << 10)]):
            with self.subTest(words=words):
                done = run_through_vgpu(
                    client("loader", *words, python=CONDA_PYTHON),
                    {"VGPU_TRANSPORT": "tls", "VGPU_LOG": "info", "STEPS": "12"},
                )
                self.assertEqual((done.returncode, done.stdout), (0, "PASSED\n"), done.stderr)
                mapped = re.findall(r"kernels can now reach (\d+) bytes", done.stderr)
                self.assertEqual(mapped, expected)

    def test_losses_of_a_convolution(self):
        self.check(client("torch", "convolution", python=CONDA_PYTHON))

    def test_losses_of_a_transformer(self):
        self.check(client("torch", "transformer", python=CONDA_PYTHON))

    def test_losses_of_a_replayed_graph(self):
        self.check(client("torch", "graph", python=CONDA_PYTHON))

    def test_results_of_torch_operators(self):
        self.check(client("operators", python=CONDA_PYTHON))

    def test_tokens_of_a_pretrained_model(self):
        self.check(client("pretrained", python=CONDA_PYTHON))

    def test_calls_of_a_torch_step(self):
        self.check_step(1, "torch", "mlp", "--dry", "--no-loader")

    def test_calls_of_torch_with_a_loader_of_one_tensor(self):
        self.check_step(1, "torch", "transformer", "--dry", tensors=1)

    def test_calls_of_torch_with_a_loader_of_two_tensors(self):
        self.check_step(1, "torch", "mlp", "--dry", tensors=2)

    def test_calls_of_a_torch_graph(self):
        self.check_step(1, "torch", "graph", "--dry", "--no-loader")

    def test_calls_of_lora(self):
        self.check_step(3, "lora")

    def test_calls_of_torch_compile(self):
        self.check_step(2, "compile")
