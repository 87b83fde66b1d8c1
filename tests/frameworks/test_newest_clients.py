"""The newest vLLM, ONNX Runtime, Triton, Warp, Numba and CuPy, and programs from other toolkits.

Dry runs as an H100 say nothing of results. The tests that check them say so in their names.
"""

import os
import subprocess
import tempfile
import unittest
from pathlib import Path

VGPU = Path(os.environ["VGPU_BUILD_DIR"]) / "bin/vgpu"
ROOT = Path(__file__).resolve().parents[2]
CLIENTS = Path(__file__).with_name("clients")
CLIENTS_PYTHON = os.environ["CLIENTS_PYTHON"]
NEWEST_CUDA, OLDEST_CUDA = Path(os.environ["NEWEST_CUDA"]), Path(os.environ["OLDEST_CUDA"])
TRANSPORTS = ("shm", "tls")

DRY_RUN = {"VGPU_SOFT_MODEL": "h100", "VGPU_SOFT_DRY_RUN": "1"}
EXPECTED_LINES = ("no NVIDIA GPU", "DRY_RUN is set", "DRY RUN")
PROGRAMS = ("vector_add", "struct_arguments", "variables", "streams_events", "threads")


def client(name, *words, python=CLIENTS_PYTHON):
    return [python, "-B", CLIENTS / f"with_{name}.py", *words]


class Case(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def check(self, command, settings=None):
        for transport in TRANSPORTS:
            with self.subTest(transport):
                done = subprocess.run(
                    [VGPU, "run", "--local", "--", *command],
                    env={**os.environ, **(settings or {}), "VGPU_TRANSPORT": transport},
                    capture_output=True,
                    text=True,
                    timeout=1500,
                )
                self.assertEqual(done.returncode, 0, done.stdout[-4000:] + done.stderr[-4000:])
                self.assertIn("PASSED", done.stdout.splitlines())
                # A library that is refused something may do without, so the log must be clean too.
                ours = [line for line in done.stderr.splitlines() if line.startswith("vgpu")]
                self.assertEqual([s for s in ours if not any(e in s for e in EXPECTED_LINES)], [])


class Clients(Case):
    def test_calls_of_vllm(self):
        self.check(client("vllm", python=os.environ["VLLM_PYTHON"]), DRY_RUN)

    def test_calls_of_eager_vllm(self):
        self.check(client("vllm", "--eager", python=os.environ["VLLM_PYTHON"]), DRY_RUN)

    def test_calls_of_onnx_runtime(self):
        self.check(client("onnx", "--dry"), DRY_RUN)

    def test_calls_of_triton(self):
        self.check(client("triton", "--dry", python=os.environ["NEWEST_PYTHON"]), DRY_RUN)

    def test_results_of_triton(self):
        settings = {
            "VGPU_SOFT_MODEL": "h100",
            "TRITON_PTXAS_BLACKWELL_PATH": str(CLIENTS / "keep_ptx"),
            "TRITON_CACHE_DIR": str(self.folder),
            "PTXAS": str(NEWEST_CUDA / "bin/ptxas"),
        }
        self.check(client("triton", python=os.environ["NEWEST_PYTHON"]), settings)

    def test_calls_of_warp(self):
        self.check(client("warp", "--dry"), DRY_RUN)

    def test_results_of_warp(self):
        self.check(client("warp"))

    def test_calls_of_numba(self):
        self.check(client("numba", "--dry"), DRY_RUN)

    def test_calls_of_cupy(self):
        self.check(client("cupy", "--dry"), DRY_RUN)


class Toolkits(Case):
    def check_toolkit(self, toolkit, drivers):
        for name in PROGRAMS:
            program = self.folder / name
            nvcc = [toolkit / "bin/nvcc", f"-I{ROOT}", f"-L{toolkit}/lib"]
            subprocess.run([*nvcc, ROOT / f"tests/cuda/{name}.cu", "-o", program], check=True)
            for driver in drivers:
                with self.subTest(name, driver=driver):
                    self.check([program], {"VGPU_SOFT_VERSION": driver})

    def test_results_with_cuda_12_4(self):
        self.check_toolkit(OLDEST_CUDA, ("12.5", "13.5"))

    def test_results_with_cuda_13_5(self):
        self.check_toolkit(NEWEST_CUDA, ("13.0", "13.5"))
