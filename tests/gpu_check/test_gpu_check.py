"""The check packs itself, and the moved folder tells a pass from a failure and says why."""

import math
import os
import subprocess
import sys
import tempfile
import unittest
from pathlib import Path
from types import SimpleNamespace

from . import process, pytorch


class Packed(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        scratch = Path(cls.enterClassContext(tempfile.TemporaryDirectory()))
        words = ["--build", os.environ["VGPU_BUILD_DIR"], "--pack", scratch / "made"]
        subprocess.run([sys.executable, "-B", "-m", "gpu_check", *words], check=True)
        cls.folder = (scratch / "made").rename(scratch / "moved here")

    def check(self, *words, status=0, **environment):
        self.logs = Path(self.enterContext(tempfile.TemporaryDirectory()))
        done = subprocess.run(
            [self.folder / "gpu-check", "--driver", "soft", "--quick", "--logs", self.logs, *words],
            env={"PATH": os.environ["PATH"], **environment},
            capture_output=True,
            text=True,
        )
        self.assertEqual(done.returncode, status, done.stdout + done.stderr)
        return done.stdout + done.stderr

    def assert_lines(self, text, *patterns):
        for pattern in patterns:
            self.assertRegex(text, f"(?m)^{pattern}")

    def log(self, name):
        return (self.logs / name).read_text()

    def damage(self, name, old, new):
        """Until the test ends."""
        path = self.folder / name
        whole = path.read_bytes()
        self.assertIn(old, whole)
        path.write_bytes(whole.replace(old, new))
        self.addCleanup(path.write_bytes, whole)

    def test_it_is_small(self):
        self.assertLess(sum(path.lstat().st_size for path in self.folder.rglob("*")), 50 << 20)

    def test_each_kind_of_check_runs_and_is_logged(self):
        questions = "zeroing.pool", "private.ids", "waits_for_kernel.cuMemAlloc"
        table = self.check("smoke", "halos", "benchmark", *questions)
        self.assert_lines(
            table,
            r"probe: JIT and a kernel +- +ok +ok",
            r"plain memory and the window +- +inside +inside",
            r"vector_add_driver +ok +ok +ok",
            r"vector_add_static +- +ok +ok",
            r"products +- +calls served +calls served",
            r"3 answers, beside the h100's +1 differ",
            r"halos +- +ok +ok",
            r"launch \(µs\) +\d",
            r"0 failed, 0 lacked what they need, 0 were limited and 0 had no time",
        )
        self.assertEqual(self.log("report.txt"), table)
        self.assert_lines(self.log("programs.log"), r"=== .* products \(tls\)", "bf16")
        self.assertIn("session 1", self.log("hosts.log"))
        self.assert_lines(
            self.log("answers.txt"),
            r"  zeroing.pool: .*\n +driver .*own free: the old bytes",
            r"! private.ids: .*\n +driver .*NOT_FOUND\n +ours .*streams differ: yes",
        )

    def test_a_private_table_that_is_not_served_ends_the_smoke_tests(self):
        self.damage("lib/vgpu/libcuda.so.1", b"1734dc26800d", b"0000dc26800d")
        table = self.check(status=1)
        self.assert_lines(
            table,
            r"products +- +FAILED +FAILED",
            r" +shm, tls: killed by SIGSEGV .* private table 1734dc26800d47458726c0f1e7dd8bca",
            r" +shm, again with tracing: it fails too: .* at libcublasLt.*cuGetExportTable",
            r" +shm, again without the sandbox: it fails too",
        )
        self.assertNotIn("PyTorch", table)
        self.assertIn("trace: cuLibraryLoadData", self.log("reruns.log"))

    def test_one_failing_case_hides_no_other(self):
        fault = "cuLaunchKernelEx:1:CUDA_ERROR_LAUNCH_FAILED"
        self.assert_lines(
            self.check("clusters", status=1, VGPU_SOFT_FAIL=fault),
            r"clusters +FAILED +FAILED +FAILED",
            r" +direct, shm, tls: an_empty_cluster_is_refused: .*returned 719",
            r" +direct, shm, tls: a_graph_keeps_its_clusters: .*returned 719",
            r" +shm, again with tracing: .* last call to fail was cuLaunchKernelEx",
        )

    def test_what_is_missing_is_no_pass(self):
        self.damage("tests/cuda/products", b"libcublas.so", b"libabsent.so")
        self.assert_lines(
            self.check("products", "torch", "parking", "--python", "/bin/false", status=1),
            r"torch +MISSING +MISSING +MISSING\n.* has no PyTorch",
            r"torch, parked between steps +- +MISSING +MISSING\n.* has no PyTorch",
            r"products +- +MISSING +MISSING\n.*libabsent",
        )

    def test_what_had_no_time_is_no_pass(self):
        self.assertRegex(self.check("faults", "--seconds", "0", status=1), "faults +no time")
        self.assertIn("nothing is called 'fault'", self.check("fault", status=2))

    def test_ucx_is_a_column_when_it_is_checked(self):
        if not (self.folder / "lib/vgpu/libvgpu-ucx.so").exists():
            print("\nSKIPPED gpu-check over ucx: this build has no ucx plug-in")
            self.skipTest("no plug-in")
        self.assert_lines(
            self.check("vector_add_driver", "--ucx-tcp"),
            r"Programs .* +Direct +shm +TLS +ucx\n",
            r"vector_add_driver +ok +ok +ok +ok$",
        )

    def test_the_questions_of_parking_are_answered(self):
        self.check("checkpoints.*")
        self.assert_lines(
            self.log("answers.txt"),
            r"  checkpoints.managed: .*\n +driver .*NOT_SUPPORTED",
            r"  checkpoints.export_after: .*\n +driver .*memory from before: ok",
            r"  checkpoints.lock_twice: .*\n +driver .*memory is kept: yes",
        )

    def test_the_questions_tell_a_strict_driver_from_a_lenient_one(self):
        for name, lenient, strict in (
            ("queues.kernels_behind_a_host_function", "0 of 63", "the first is stream"),
            ("waits_for_kernel.launch_that_grows_local_memory", "returns", "waits"),
            ("memory.small_managed", "a page or more", "bytes apart"),
        ):
            for setting, expected in ("", lenient), ("all", strict):
                folder = str(self.folder / "lib/vgpu/soft") + f":{self.folder}/lib/system"
                variables = {"LD_LIBRARY_PATH": folder, "VGPU_SOFT_STRICT": setting}
                words = [self.folder / "tests/cuda/driver_questions", name]
                self.assertIn(expected, process.run(words, variables, 60, math.inf).out)


class Parts(unittest.TestCase):
    def test_a_hang_is_ended_and_its_threads_are_shown(self):
        outcome = process.run(["sh", "-c", "echo CASE a; sleep 60"], os.environ, 0.5, math.inf)
        self.assertEqual(
            (outcome.verdict, outcome.case, outcome.ending), ("FAILED", "a", "it hung")
        )
        self.assertIn(" sh ", outcome.hang)

    def test_pytorchs_results_are_held_against_the_direct_ones(self):
        samples = {"direct": [3, 4], "shm": [3, 4], "tls": [3, 4.01], "ucx": [3, 5]}
        results = {way: pytorch.Result(2, values) for way, values in samples.items()}
        row = pytorch.row_of(SimpleNamespace(is_soft=False), "graph", results)
        self.assertEqual(
            list(row.cells.values()), ["ok, 2 ms", "same, 2 ms", "close, 2 ms", "FAILED"]
        )
        self.assertEqual(row.notes, ["ucx: its result differs from the direct one by 20.0%"])
