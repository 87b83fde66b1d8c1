"""What is preloaded into a container harms none of its programs, whatever its image lacks."""

import functools
import re
import shutil

from ..containers import SOURCE, run, scratch
from . import cdi
from .roots import PROGRAMS, SYSROOT, ContainerTest, glibc_root, unpack

OLDER_SYSROOT = SOURCE / ".deps/glibc-2.17/x86_64-conda-linux-gnu/sysroot"
GREETING = '#include <stdio.h>\nint main(void) { return puts("hello") < 0; }'


@functools.cache
def machine():
    """The files of a machine that has the client."""
    root = scratch("machine")
    (root / "usr").mkdir()
    unpack(root / "usr")
    return root


def injected():
    """The chart makes the same mounts."""
    mounts, env = cdi.edits(machine() / "usr/share/vgpu/vgpu.json", "vgpu/gpu=remote", machine())
    return {"mounts": [*mounts, PROGRAMS], "env": env}


def root_for(*programs):
    """This machine's programs, with only the libraries that they name."""
    root = scratch("image")
    for program in programs:
        for path in program, *re.findall(r"(/\S+) \(0x", run("ldd", program).stdout):
            (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(path, root / path[1:])
    return root


def build(root, source, *compiler):
    run(*compiler, "-o", root / "program", "-xc", "-", "-xnone", input=source)


def linking_with(sysroot):
    folders = [f"-{flag}{sysroot}/{path}" for flag in "BL" for path in ("usr/lib64", "lib64")]
    return "gcc", f"--sysroot={sysroot}", *folders


class Images(ContainerTest):
    def assert_greets(self, root, *command):
        self.assertEqual(self.output_of(root, command or ["/program"], **injected()), "hello\n")

    def assert_cuda_says(self, root, cause):
        program = self.start(root, ["/programs/vector_add_driver"], **injected())
        self.assertEqual(program.wait(), 1)
        self.assertRegex(program.log(), f"cannot load the stub: .*{cause}")

    def test_busybox_which_has_no_libdl(self):
        root = root_for("/bin/busybox", "/usr/bin/mawk")  # the second brings libm
        self.assertEqual(list(root.rglob("libdl*")), [])
        self.assert_greets(root, "/bin/busybox", "sh", "-c", "/bin/busybox echo hello")
        self.assert_cuda_says(root, "cannot open shared object file")

    def test_distroless_which_has_glibc_and_no_shell(self):
        root = scratch("image")
        for path in run("dpkg-query", "--listfiles", "libc6:amd64").stdout.split():
            if re.fullmatch(r"(/usr)?/lib(64|/x86_64-linux-gnu)/[^/]*\.so[.\d]*", path):
                (root / path[1:]).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(path, root / path[1:])
        build(root, GREETING, "gcc")
        self.assert_greets(root)
        program = self.start(root, ["/programs/vector_add_driver"], **injected())
        self.assertEqual(program.wait(), 1)
        self.assertIn("VGPU_HOST", program.log())  # the stub itself asks for it

    def test_musl(self):
        root = scratch("image")
        (root / "lib").mkdir()
        shutil.copy("/lib/ld-musl-x86_64.so.1", root / "lib")
        build(root, GREETING, "musl-gcc")
        self.assert_greets(root)

    def test_no_libc_at_all(self):
        build(root := scratch("image"), GREETING, "gcc", "-static")
        self.assert_greets(root)

    def test_a_glibc_too_old_for_the_stub(self):
        root = glibc_root(OLDER_SYSROOT)
        build(root, GREETING, *linking_with(OLDER_SYSROOT))
        self.assert_greets(root)

    def test_a_program_that_has_not_loaded_libdl_reaches_the_stub(self):
        root = glibc_root()
        source = "int cuInit(unsigned); int main(void) { return cuInit(0) == 0; }"
        stub = "-Wl,--no-as-needed", machine() / "usr/lib/vgpu/libcuda.so.1"
        build(root, source, *linking_with(SYSROOT), *stub, f"-Wl,-rpath-link={SYSROOT}/lib64")
        self.assertNotIn("libdl", run("readelf", "--dynamic", root / "program").stdout)
        self.assertIn("VGPU_HOST", self.output_of(root, ["/program"], **injected()))
        (root / "lib64/libdl.so.2").unlink()
        self.assertIn("there is no libdl.so.2", self.output_of(root, ["/program"], **injected()))
