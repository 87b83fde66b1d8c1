"""conda-forge's PyTorch, parked by the operator while it trains."""

import json
import os
import subprocess
import tempfile
import unittest
from pathlib import Path

BIN = Path(os.environ["VGPU_BUILD_DIR"]) / "bin"
PYTHON = Path(os.environ["CONDA_TORCH"]) / "bin/python"
CLIENT = Path(__file__).with_name("clients") / "with_parking.py"
STEPS = 4


class Parking(unittest.TestCase):
    def host(self, *words):
        done = subprocess.run(
            [BIN / "vgpu-host", *words, "--dir", self.folder / "host"],
            capture_output=True,
            text=True,
        )
        self.assertEqual(done.returncode, 0, done.stdout + done.stderr)
        return done.stdout

    def start(self, command, **options):
        process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)
        self.enterContext(process)
        self.addCleanup(process.terminate)
        return process

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.log, credentials = self.folder / "log", self.folder / "torch.pem"
        self.host("init")
        self.host("tenant", "add", "torch", "--out", credentials)
        serve = ["serve", "--driver", "soft", "--listen", "127.0.0.1:0", "--ready-fd", "1"]
        serve += ["--swap", "1GiB", "--log", "info", "--dir", self.folder / "host"]
        with self.log.open("w") as log:
            address = self.start([BIN / "vgpu-host", *serve], stderr=log).stdout.readline().strip()
        self.settings = {"VGPU_HOST": address, "VGPU_CREDENTIALS": str(credentials)}

    def session(self):
        (found,) = (s for s in json.loads(self.host("sessions", "--json")) if s["kind"] == "cuda")
        return found

    def check(self, transport):
        client = self.start(
            [BIN / "vgpu", "run", "--", PYTHON, "-B", CLIENT],
            env={**os.environ, **self.settings, "VGPU_TRANSPORT": transport, "STEPS": str(STEPS)},
            stdin=subprocess.PIPE,
        )
        for parks, pause in enumerate(["step"] * (STEPS - 1) + ["trained"], 1):
            self.assertEqual(client.stdout.readline(), f"{pause}\n")
            self.host("park", str(self.session()["id"]))
            session = self.session()
            self.assertEqual((session["state"], session["parks"]), ("parked", parks))
            print(file=client.stdin, flush=True)
        self.assertEqual(session["transport"], transport)
        self.assertEqual(client.stdout.readline(), "asked\n")
        self.assertEqual(self.session()["state"], "parked", "mem_get_info woke it")
        self.assertEqual((client.communicate("\n", 60)[0], client.returncode), ("PASSED\n", 0))
        self.host("drain", "--timeout", "60s")
        self.assertEqual(self.log.read_text().count('event="wake"'), STEPS - 1, "its exit woke it")

    def test_losses_are_kept_and_only_steps_wake_it_over_shm(self):
        self.check("shm")

    def test_losses_are_kept_and_only_steps_wake_it_over_tls(self):
        self.check("tls")
