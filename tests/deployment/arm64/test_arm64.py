"""The arm64 client's tarball under qemu-user, against an x86-64 host over TLS.

qemu keeps x86-64's memory order, so no missing barrier can show here.
"""

import functools
import json
import os
import re
import subprocess
import unittest

from ..containers import BUILD, CONFORMANCE, SOURCE, eventually, run, scratch, toolkit

DEPS = SOURCE / ".deps"
QEMU = DEPS / "qemu/usr/bin/qemu-aarch64"
NEW_GLIBC = "/usr/aarch64-linux-gnu"
OLD_GLIBC = DEPS / "glibc-aarch64/aarch64-conda-linux-gnu/sysroot"
RUNTIME = DEPS / "runtime-arm64/lib"
HOST_MEMORY = (
    *("cuda/host_memory.cu", "cuda/host_flags.cu", "e2e/programs/managed.cu"),
    *("e2e/programs/twins.cu", "e2e/programs/neighbouring_pages.c"),
)
# Under qemu-user a program can't run itself again, and has no process_vm_readv.
LEFT_OUT = re.compile(
    r"another_process_|a_destroyed_graph_|only_a_launched_graphs_|a_capture_ends_"
    r"|a_missed_pointer_faults|a_lost_write_"  # these two end the session
)
SLOW = 600  # seconds


def nvcc(*words):
    run(toolkit() / "bin/nvcc", f"-I{SOURCE}", *words, timeout=SLOW)


def gcc(*words):
    headers = SOURCE, DEPS / "headers/driver", toolkit() / "include"
    flags = "-O1", "-D_GNU_SOURCE", "-DCUDA_ENABLE_DEPRECATED", *(f"-I{each}" for each in headers)
    run("aarch64-linux-gnu-gcc", *flags, *words)


@functools.cache
def client():
    (tarball,) = (SOURCE / "build-package/out-arm64").glob("*.tar.gz")
    folder = scratch("client")
    run("tar", "-xf", tarball, "-C", folder, "--strip-components=1")
    return folder


@functools.cache
def driver_program(name):
    source, program = SOURCE / "tests" / name, scratch("driver") / "program"
    kernels = source if source.suffix == ".cu" else SOURCE / "tests/cuda/support/add.cu"
    nvcc("-fatbin", kernels, "-o", f"{program}.fatbin")
    image = f'-DKERNEL_IMAGE="{program}.fatbin"'
    gcc(image, "-xc", source, "-o", program, f"-L{client()}/lib/vgpu", "-lcuda", "-lm")
    return program


def runtime_programs(name):
    """With NVIDIA's runtime for arm64: the static one, and the shared one."""
    folder, compiler = scratch("runtime"), "aarch64-linux-gnu-g++"
    headers = toolkit() / "include", toolkit() / "include/cccl"  # which it finds only for x86-64
    flags = "-ccbin", compiler, *(f"-I{each}" for each in headers)
    nvcc(*flags, "-c", SOURCE / f"tests/cuda/{name}.cu", "-o", folder / "object.o")
    link = compiler, folder / "object.o", f"-L{RUNTIME}", f"-Wl,-rpath={RUNTIME}"
    run(*link, "-lcudart_static", "-o", folder / "static")
    run(*link, "-lcudart", "-o", folder / "shared")
    return folder / "static", folder / "shared"


class Arm64(unittest.TestCase):
    @classmethod
    def setUpClass(cls):
        run("ip", "link", "set", "lo", "up")
        folder, host = scratch("host"), BUILD / "bin/vgpu-host"
        place, credentials, log = f"--dir={folder}/state", folder / "me.pem", folder / "log"
        run(host, "init", place)
        run(host, "tenant", "add", "me", place, "--out", credentials)
        with log.open("w") as output:
            words = host, "serve", place, "--driver=soft", "--listen=127.0.0.1:7447"
            daemon = subprocess.Popen(words, stdout=output, stderr=output)
        cls.addClassCleanup(daemon.wait)
        cls.addClassCleanup(daemon.terminate)
        eventually(lambda: "Serving" in log.read_text(), log.read_text)
        cls.env = {"PATH": os.environ["PATH"], "VGPU_TRANSPORT": "tls"}
        cls.env |= {"VGPU_HOST": "127.0.0.1", "VGPU_CREDENTIALS": str(credentials)}

    def vgpu(self, *words, **variables):
        command = QEMU, "-L", OLD_GLIBC, client() / "bin/vgpu"
        return run(*command, *words, env=self.env | variables, timeout=SLOW)

    def check(self, program, *options, cases=(), **variables):
        stats = scratch("stats") / "stats.json"
        words = "run", "--", QEMU, "-L", NEW_GLIBC, *options, program, *cases
        done = self.vgpu(*words, VGPU_STATS=str(stats), **variables)
        self.assertIn("PASSED", done.stdout)
        self.assertEqual(json.loads(stats.read_text())["transport"], "tls")
        return done

    def check_host_memory(self, *options):
        for name in HOST_MEMORY:
            cases = re.findall(r"^ +CASE\((\w+)\)", (SOURCE / "tests" / name).read_text(), re.M)
            cases = [case for case in cases if not LEFT_OUT.match(case)]
            with self.subTest(name):
                self.check(driver_program(name), *options, cases=cases)

    def test_the_commands_work_on_glibc_2_28(self):
        self.assertRegex(self.vgpu("info").stdout, "Transport +tls")
        self.assertIn("16 GiB", self.vgpu("smi").stdout)

    def test_the_conformance_programs(self):
        for name in CONFORMANCE:
            for program in driver_program(f"cuda/{name}.cu"), *runtime_programs(name):
                with self.subTest(f"{name}, {program.name}"):
                    self.assertEqual(self.check(program).stderr, "")

    def test_the_trampoline(self):
        preload = f"LD_PRELOAD={client()}/lib/vgpu/libvgpu-trampoline.so"
        for name in "cuda/struct_arguments.cu", "cuda/texture_references.c":
            self.check(driver_program(name), "-E", preload, "-U", "LD_LIBRARY_PATH")

    def test_host_memory(self):
        self.check_host_memory()

    def test_host_memory_with_pages_of_64_kib(self):
        library = scratch("pages") / "large_pages.so"
        gcc("-shared", "-fPIC", SOURCE / "tests/e2e/programs/large_pages.c", "-o", library)
        self.check_host_memory("-E", f"LD_PRELOAD={library}")

    def test_host_memory_with_addresses_of_39_bits(self):
        self.check_host_memory("-R", hex(1 << 39))

    def test_host_memory_with_addresses_of_42_bits(self):
        self.check_host_memory("-R", hex(1 << 42))

    def test_two_sessions_fit_in_39_bits(self):
        program = driver_program("cuda/two_devices.cu")
        self.check(program, "-R", hex(1 << 39), VGPU_HOST="127.0.0.1,localhost")
