"""What SmolLM2-135M costs from start to its first token, in dry runs as an H100, and its result."""

import json
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path

BUILD = Path(os.environ["VGPU_BUILD_DIR"])
CLIENT = Path(__file__).with_name("clients") / "with_first_token.py"
CONDA_PYTHON = Path(os.environ["CONDA_TORCH"]) / "bin/python"
DRY_RUN = {"VGPU_SOFT_MODEL": "h100", "VGPU_SOFT_DRY_RUN": "1"}
ROUND_TRIPS_MAX = 150
WEIGHT_BYTES = 269_000_000


class FirstToken(unittest.TestCase):
    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.credentials = self.folder / "research.pem"
        self.host("init")
        self.host("tenant", "add", "research", "--out", self.credentials)

    def host_command(self, *words):
        return [BUILD / "bin/vgpu-host", *words, "--dir", self.folder / "host"]

    def host(self, *words):
        done = subprocess.run(self.host_command(*words), capture_output=True, text=True)
        self.assertEqual(done.returncode, 0, done.stderr)
        return done.stdout

    def start(self, command, settings=None):
        """Returns the first line that it prints."""
        process = self.enterContext(
            subprocess.Popen(
                command,
                env={**os.environ, **(settings or {})},
                stdout=subprocess.PIPE,
                stderr=subprocess.DEVNULL,
                text=True,
            )
        )
        self.addCleanup(process.terminate)
        return process.stdout.readline()

    def serve(self, settings):
        """Returns its port, and that of a relay to it which adds 30 ms."""
        serve = self.host_command("serve", "--listen", "127.0.0.1:0", "--driver", "soft")
        self.assertIn("Serving", self.start(serve, settings))
        port = json.loads(self.host("status", "--json"))["listen"].rpartition(":")[2]
        return port, self.start([BUILD / "tests/bench/relay", port, "30"]).split()[1]

    def run_client(self, label, port, *words, python=sys.executable):
        """Returns its VGPU_STATS."""
        stats = self.folder / "stats.json"
        settings = {
            "VGPU_HOST": f"localhost:{port}",
            "VGPU_CREDENTIALS": str(self.credentials),
            "VGPU_TRANSPORT": "tls",
            "VGPU_STATS": str(stats),
        }
        done = subprocess.run(
            [BUILD / "bin/vgpu", "run", "--", python, "-B", CLIENT, *words],
            env={**os.environ, **settings},
            capture_output=True,
            text=True,
            timeout=900,
        )
        self.assertEqual(done.returncode, 0, done.stderr)
        figures = json.loads(stats.read_text())
        print(
            f"\n{label}: {done.stdout.strip()} s, {figures['round_trips']} round trips, "
            f"{figures['bytes_sent'] / 1e6:.1f} MB"
        )
        return figures

    def test_round_trips(self):
        near, _ = self.serve(DRY_RUN)
        self.assertLessEqual(self.run_client("loopback", near)["round_trips"], ROUND_TRIPS_MAX)

    def test_a_second_run_sends_under_a_twentieth(self):
        self.host("tenant", "set", "research", "--upload-cache", "1GiB")
        _, far = self.serve(DRY_RUN)
        first, second = (self.run_client(f"30 ms, {run} run", far) for run in ("first", "second"))
        self.assertGreater(first["bytes_sent"], WEIGHT_BYTES)
        self.assertLess(second["bytes_sent"], first["bytes_sent"] / 20)
        self.assertLessEqual(second["round_trips"], ROUND_TRIPS_MAX)

    def test_cached_weights_give_the_cpus_token(self):
        self.host("tenant", "set", "research", "--upload-cache", "1GiB")
        _, far = self.serve({})
        first, second = (
            self.run_client(f"results, {run} run", far, "--check", python=CONDA_PYTHON)
            for run in ("first", "second")
        )
        self.assertLess(second["bytes_sent"], first["bytes_sent"] / 20)
