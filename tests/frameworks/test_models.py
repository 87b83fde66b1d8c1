"""The newest PyTorch has every call served as each GPU that the software device can stand for.

These are dry runs, so they say nothing of results. NEWEST_PYTHON names the Python that has it.
"""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

VGPU = Path(os.environ["VGPU_BUILD_DIR"]) / "bin/vgpu"
CLIENT = Path(__file__).with_name("clients") / "with_model.py"
TRANSPORTS = ("shm", "tls")

TURING = {"fp32", "fp16", "math_attention", "efficient_attention", "convolution", "triton_kernel"}
TURING |= {"other_libraries", "profiler", "graph", "training"}
AMPERE = TURING | {"tf32", "bf16", "flash_attention", "cudnn_attention"}
ADA = AMPERE | {"fp8"}
HOPPER = ADA | {"triton_with_tensor_maps_and_clusters"}
EXPECTED_LINES = ("CUPTI can't trace", "no NVIDIA GPU", "DRY_RUN is set", "DRY RUN")


class Models(unittest.TestCase):
    def run_as(self, model, transport, *parts, steps=2):
        """Returns the lines that it printed, and its round trips."""
        with tempfile.TemporaryDirectory() as folder:
            stats = Path(folder, "stats.json")
            settings = {
                "VGPU_SOFT_MODEL": model,
                "VGPU_SOFT_DRY_RUN": "1",
                "VGPU_TRANSPORT": transport,
                "VGPU_STATS": str(stats),
                "STEPS": str(steps),
            }
            done = subprocess.run(
                [VGPU, "run", "--local", "--", os.environ["NEWEST_PYTHON"], "-B", CLIENT, *parts],
                env={**os.environ, **settings},
                capture_output=True,
                text=True,
                timeout=900,
            )
            self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
            # A library that is refused a kernel may take another, so the log must be clean too.
            ours = [line for line in done.stderr.splitlines() if line.startswith("vgpu")]
            self.assertEqual([s for s in ours if not any(e in s for e in EXPECTED_LINES)], [])
            figures = json.loads(stats.read_text())
            self.assertEqual(figures["transport"], transport)
            return done.stdout.splitlines(), figures["round_trips"]

    def check(self, model, name, parts):
        for transport in TRANSPORTS:
            with self.subTest(transport):
                (device, *done), _ = self.run_as(model, transport)
                self.assertEqual((device, set(done)), (name, parts))

    def test_t4(self):
        self.check("t4", "Tesla T4", TURING)

    def test_a100(self):
        self.check("a100", "NVIDIA A100-SXM4-80GB", AMPERE)

    def test_l4(self):
        self.check("l4", "NVIDIA L4", ADA)

    def test_h100(self):
        self.check("h100", "NVIDIA H100 80GB HBM3", HOPPER)

    def test_b200(self):
        self.check("b200", "NVIDIA B200", HOPPER)

    def test_a_step_with_clusters_takes_one_round_trip(self):
        for model, transport in zip(("h100", "b200"), TRANSPORTS, strict=True):
            with self.subTest(model):
                few, many = (self.run_as(model, transport, "training", steps=n)[1] for n in (5, 15))
                self.assertEqual(many - few, 10)
