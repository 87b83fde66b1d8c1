"""What `./dev package` made, and roots to try it in."""

import functools
import shutil
import sys
import unittest

from ..containers import BUILD, SOURCE, Container, bind, run, scratch, toolkit

PACKAGES = SOURCE / "build-package/out"
SYSROOT = SOURCE / ".deps/glibc-x86_64/x86_64-conda-linux-gnu/sysroot"
SLOW = 1800  # seconds, for a build or a download
PROGRAMS = bind(BUILD / "tests/cuda", "/programs", read_only=True)
SYSFS = {"source": "sysfs", "destination": "/sys", "type": "sysfs"}  # where UCX finds devices


def unpack(folder):
    (tarball,) = PACKAGES.glob("*.tar.gz")
    run("tar", "-xf", tarball, "-C", folder, "--strip-components=1")
    return folder


@functools.cache
def debian():
    """A bare root into which apt has put the packages, and only what they depend on."""
    root = scratch("debian")
    run("debootstrap", "--variant=minbase", "bookworm", root, timeout=SLOW)
    shutil.copy("/etc/hosts", root / "etc")
    shutil.copytree(PACKAGES, root / "packages")
    debs = [f"/packages/{deb.name}" for deb in PACKAGES.glob("*.deb")]
    run("chroot", root, "apt-get", "update", timeout=SLOW)
    run("chroot", root, "apt-get", "install", "-y", "--no-install-recommends", *debs, timeout=SLOW)
    return root


@functools.cache
def old_program():
    """A CUDA program that was linked against glibc 2.28."""
    program = scratch("program") / "program"
    libraries = [f"-{flag}{SYSROOT}/{path}" for flag in "BL" for path in ("usr/lib64", "lib64")]
    run(
        *("gcc", f"--sysroot={SYSROOT}", *libraries, f"-I{SOURCE}", f"-I{toolkit()}/include"),
        f'-DKERNEL_IMAGE="{BUILD}/tests/vector_add.fatbin"',
        *("-xc", SOURCE / "tests/cuda/vector_add.cu", "-o", program, "-lm"),
        f"-L{unpack(scratch('tree'))}/lib/vgpu",
        *("-lcuda", "-Wl,--no-as-needed", "-lnvidia-ml", "-lpthread", "-ldl"),
    )
    return program


def glibc_root(sysroot=SYSROOT):
    """A root with nothing but that glibc."""
    root = scratch("old")
    shutil.copytree(sysroot / "lib64", root / "lib64", ignore=shutil.ignore_patterns("*.a"))
    return root


def pip(*words):
    run(sys.executable, "-m", "venv", tool := scratch("pip"))
    run(tool / "bin/pip", *words, timeout=SLOW)


class ContainerTest(unittest.TestCase):
    def start(self, *arguments, **options):
        container = Container(*arguments, **options)
        self.addCleanup(container.stop)
        return container

    def output_of(self, *arguments, **options):
        container = self.start(*arguments, **options)
        self.assertEqual(container.wait(), 0, container.log())
        return container.log()

    def old_image(self):
        root = glibc_root()
        shutil.copy(old_program(), root)
        self.assertIn("version 2.28", self.output_of(root, ["/lib64/libc.so.6"]))
        return root
