"""Takes `kubernetes`, `packages` or `arm64`, and then unittest's arguments."""

import os
import sys
import unittest
from pathlib import Path

from . import containers

if os.getpid() == 1:
    # crun is told to make no cgroup, but refuses all the same where it sees both versions.
    containers.run("mount", "-t", "cgroup2", "-o", "ro", "none", "/sys/fs/cgroup", check=False)
elif not Path("/etc/systemd/system/vgpu-tests.service").exists():
    sys.exit("These tests change mounts and networks; run them with ./dev test")

tests = Path(__file__).parents[1]
words = ["discover", "-v", "-t", str(tests), "-s", str(tests / "deployment" / sys.argv[1])]
with containers.workspace():
    result = unittest.main(None, argv=["unittest", *words, *sys.argv[2:]], exit=False).result
sys.exit(0 if result.wasSuccessful() and result.testsRun else 1)
