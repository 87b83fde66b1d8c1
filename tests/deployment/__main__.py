"""Takes `kubernetes`, `packages` or `arm64`, and then unittest's arguments."""

import os
import sys
import unittest
from pathlib import Path

from . import containers

if os.getpid() != 1:
    sys.exit("These tests change mounts and networks; run them with ./dev test --kubernetes")

tests = Path(__file__).parents[1]
words = ["discover", "-v", "-t", str(tests), "-s", str(tests / "deployment" / sys.argv[1])]
with containers.workspace():
    result = unittest.main(None, argv=["unittest", *words, *sys.argv[2:]], exit=False).result
sys.exit(0 if result.wasSuccessful() and result.testsRun else 1)
