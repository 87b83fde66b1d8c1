"""How often everyday work waits for the host, in dry runs."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

VGPU = Path(os.environ["VGPU_BUILD_DIR"]) / "bin/vgpu"
CLIENT = Path(__file__).with_name("clients") / "with_work.py"


class RoundTrips(unittest.TestCase):
    def run_work(self, work, steps, model="h100", **settings):
        """Returns its VGPU_STATS."""
        with tempfile.TemporaryDirectory() as folder:
            stats = Path(folder, "stats.json")
            settings |= {"VGPU_SOFT_MODEL": model, "VGPU_SOFT_DRY_RUN": "1", "STEPS": str(steps)}
            done = subprocess.run(
                [VGPU, "run", "--local", "--", sys.executable, "-B", CLIENT, work],
                env={**os.environ, **settings, "VGPU_TRANSPORT": "tls", "VGPU_STATS": str(stats)},
                capture_output=True,
                text=True,
                timeout=900,
            )
            self.assertEqual(done.returncode, 0, done.stderr)
            return json.loads(stats.read_text())

    def check_process(self, work, most, model):
        count = self.run_work(work, 1, model)["round_trips"]
        print(f"\n{work}, {model}: {count}")
        self.assertLessEqual(count, most)

    def check_step(self, work, most):
        # The longer run is first, so that what it compiles or tunes can't count in its favour.
        many, few = (self.run_work(work, steps)["round_trips"] for steps in (24, 4))
        print(f"\n{work}: {(many - few) / 20} a step")
        self.assertLessEqual((many - few) / 20, most)

    def test_a_process_with_one_half_precision_product(self):
        for model in "a100", "h100":
            with self.subTest(model):
                self.check_process("half_product", 60, model)

    def test_a_process_that_captures_additions(self):
        self.check_process("captured_additions", 40, "h100")

    def test_a_mixed_precision_step(self):
        self.check_step("mixed_precision", 2.5)

    def test_a_mixed_precision_step_with_a_blocking_copy(self):
        self.check_step("mixed_precision_with_a_blocking_copy", 3.5)

    def test_an_attention_step(self):
        self.check_step("attention", 1.2)

    def test_a_cupy_step(self):
        self.check_step("cupy_arrays", 1.2)

    def test_tritons_pointers(self):
        for allocator in "expandable_segments:True", "backend:cudaMallocAsync":
            with self.subTest(allocator):
                stats = self.run_work("compiled", 4, PYTORCH_CUDA_ALLOC_CONF=allocator)
                asked = stats["functions"]["cuPointerGetAttribute"]
                self.assertGreater(asked["calls"], 0)
                self.assertEqual(asked["round_trips"], 0)
