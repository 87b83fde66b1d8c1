"""JAX and the frameworks' profilers, over both transports."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

VGPU = Path(os.environ["VGPU_BUILD_DIR"]) / "bin/vgpu"
CLIENTS = Path(__file__).with_name("clients")
JAX = Path(os.environ["JAX_ENVIRONMENT"])
TRANSPORTS = ("shm", "tls")
DRY_RUN = {"VGPU_SOFT_MODEL": "h100", "VGPU_SOFT_DRY_RUN": "1"}


class Case(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))

    def run_client(self, command, settings, transport, flags=()):
        """Returns its VGPU_STATS and its standard error."""
        stats = self.folder / "stats.json"
        own = {"VGPU_TRANSPORT": transport, "VGPU_STATS": str(stats)}
        done = subprocess.run(
            [VGPU, "run", "--local", *flags, "--", *command],
            env={**os.environ, **settings, **own},
            capture_output=True,
            text=True,
            timeout=900,
        )
        self.assertEqual((done.returncode, done.stdout), (0, "PASSED\n"), done.stderr)
        self.assertNotIn("is not served", done.stderr)
        self.assertEqual("CUPTI" in done.stderr, "profiler" in str(command), done.stderr)
        figures = json.loads(stats.read_text())
        self.assertEqual(figures["transport"], transport)
        return figures, done.stderr


class Jax(Case):
    def setUp(self):
        super().setUp()
        (toolkit,) = JAX.glob("lib/python3.*/site-packages/nvidia/cu13")
        (self.folder / "bin").mkdir()
        (self.folder / "bin/ptxas").symlink_to(CLIENTS / "keep_ptx")
        (self.folder / "nvvm").symlink_to(toolkit / "nvvm")
        self.as_ptx = {
            "CUDA_ROOT": str(self.folder),
            "PTXAS": str(toolkit / "bin/ptxas"),
            "XLA_FLAGS": "--xla_gpu_enable_libnvjitlink=false --xla_gpu_autotune_level=0",
        }

    def run_jax(self, works, settings, transport, steps=8, flags=()):
        command = [JAX / "bin/python", "-B", CLIENTS / "with_jax.py", *works]
        return self.run_client(command, settings | {"STEPS": str(steps)}, transport, flags)[0]

    def test_results_match_the_cpus(self):
        for transport in TRANSPORTS:
            with self.subTest(transport):
                self.run_jax(["training", "operators", "host_functions"], self.as_ptx, transport)

    def test_calls_and_the_profiler_with_nothing_set(self):
        for transport in TRANSPORTS:
            with self.subTest(transport):
                self.run_jax(["steps", "profiler"], DRY_RUN, transport)

    def test_a_step_waits_only_for_its_host_functions(self):
        for work in "steps", "steps_with_input":
            with self.subTest(work):
                few, many = (self.run_jax([work], self.as_ptx, "tls", steps) for steps in (4, 44))
                self.assertLess((many["round_trips"] - few["round_trips"]) / 40, 0.25)

    def test_a_trace_has_each_launch(self):
        trace = self.folder / "trace.json"
        calls = self.run_jax(["steps"], self.as_ptx, "tls", flags=["--trace", trace])["functions"]
        kinds = [each.get("cat") for each in json.loads(trace.read_text())["traceEvents"]]
        self.assertEqual(kinds.count("graph"), calls["cuGraphLaunch"]["calls"])


class TorchProfiler(Case):
    def test_it_says_that_it_cannot_trace_and_gives_the_cpus_rows(self):
        for python, settings in (
            (sys.executable, DRY_RUN),
            (os.environ["NEWEST_PYTHON"], DRY_RUN),
            (Path(os.environ["CONDA_TORCH"]) / "bin/python", {}),
        ):
            for transport in TRANSPORTS:
                with self.subTest(python=python, transport=transport):
                    command = [python, "-B", CLIENTS / "with_profiler.py"]
                    log = self.run_client(command, settings, transport)[1]
                    self.assertEqual(log.count("CUPTI can't trace through vgpu"), 1, log)
