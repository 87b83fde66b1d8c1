"""The virtual machine that these tests run in, with the packages installed."""

import functools
import json
import os
import subprocess
import unittest
from pathlib import Path

from ..containers import BUILD, PATIENCE, SOURCE, eventually, run, scratch

PACKAGES = SOURCE / "build-package/out"
SETTINGS = Path("/var/lib/vgpu/vgpu-host.conf")


@functools.cache
def install():
    run("dpkg", "--install", *PACKAGES.glob("*.deb"))


@functools.cache
def credentials():
    """Sets the host up as docs/install.md does."""
    install()
    path = scratch("credentials") / "research.pem"
    run("vgpu-host", "init")
    run("vgpu-host", "tenant", "add", "research", "--out", path, "--transports=shm,tls,ucx")
    return path


def journal():
    return run("journalctl", "--unit=vgpu-host", "--output=cat").stdout


def status():
    return json.loads(run("vgpu-host", "status", "--json").stdout)


class Program:
    def __init__(self, *words, before=(), **variables):
        folder = scratch("program")
        self._log, self._stats = folder / "log", folder / "stats.json"
        variables |= {"VGPU_CREDENTIALS": str(credentials()), "VGPU_HOST": "127.0.0.1"}
        variables |= {"VGPU_STATS": str(self._stats), "VGPU_TIMEOUT": str(PATIENCE)}
        words = *before, "vgpu", "run", "--", BUILD / "tests/cuda" / words[0], *words[1:]
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                words, stdin=subprocess.PIPE, stdout=log, stderr=log, env=os.environ | variables
            )

    def log(self):
        return self._log.read_text()

    def ready(self):
        eventually(lambda: "ready" in self.log() or self._process.poll() is not None, self.log)
        assert "ready" in self.log(), self.log() + journal()
        return self

    def wait(self):
        self._process.communicate(timeout=PATIENCE)
        return self._process.returncode

    def passes(self):
        """Returns its transport."""
        assert self.wait() == 0 and self.log().endswith("PASSED\n"), self.log() + journal()
        return json.loads(self._stats.read_text())["transport"]


class UnitCase(unittest.TestCase):
    def start_unit(self, settings="driver = soft\n"):
        credentials()
        original = SETTINGS.read_text()
        SETTINGS.write_text(f"{original}handshake_timeout = 30\n{settings}")
        self.addCleanup(SETTINGS.write_text, original)
        self.addCleanup(run, "systemctl", "stop", "vgpu-host")
        run("systemctl", "reset-failed")
        return run("systemctl", "start", "vgpu-host", check=False).returncode
