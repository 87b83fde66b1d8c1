"""CUDA programs on what `./dev package` made, in containers that can't see the checkout."""

import functools
import re
import shlex
import shutil
import signal
import unittest

from ..containers import BUILD, SOURCE, Container, bind, borrowed_root, run, scratch
from . import cdi

PACKAGES = SOURCE / "build-package/out"
SYSROOT = SOURCE / ".deps/old-glibc/x86_64-conda-linux-gnu/sysroot"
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


class Packages(unittest.TestCase):
    def start(self, *arguments, **options):
        container = Container(*arguments, **options)
        self.addCleanup(container.stop)
        return container

    def check_tree(self, tree):
        place = "/opt/some other place"
        for transport in "shm", "tls":
            image = scratch("image")
            (image / "usr").mkdir()
            root, mounts = borrowed_root(image)
            (root / "tmp").chmod(0o1777)
            mounts += [PROGRAMS, bind(tree, place, read_only=True)]
            words = f"{place}/bin/vgpu", "run", "--local", "--", "/programs/vector_add_static"
            env = {"VGPU_TRANSPORT": transport}
            self.start(root, words, mounts=mounts, env=env, user=1000, read_only=False).passes()

    def test_the_tarball_works_wherever_it_is_unpacked(self):
        run("sha256sum", "--check", "SHA256SUMS", cwd=PACKAGES)
        self.check_tree(unpack(scratch("tree")))

    def test_a_clone_builds_and_installs_and_is_then_not_needed(self):
        clone, tree = scratch("clone") / "vgpu", scratch("tree")
        run("git", "-c", "safe.directory=*", "clone", SOURCE, clone)
        run(clone / "dev", "demo", timeout=SLOW)
        run("cmake", "--install", clone / "build", "--prefix", tree)
        shutil.rmtree(clone)
        self.check_tree(tree)

    def serve_as_the_unit_does(self, root):
        unit = (root / "usr/lib/systemd/system/vgpu-host.service").read_text()
        unit = dict(re.findall(r"^(\w+)=(.*)", unit, re.MULTILINE))
        state, runtime = f"var/lib/{unit['StateDirectory']}", f"run/{unit['RuntimeDirectory']}"
        if not (root / state).exists():
            (root / runtime).mkdir()
            run("chroot", root, "vgpu-host", "init", "--dir", f"/{state}")
            words = "tenant", "add", "me", "--dir", f"/{state}", "--out", "/etc/me.pem"
            words += ("--transports=shm,tls,ucx",)
            run("chroot", root, "vgpu-host", *words)
        host = self.start(
            root,
            [*shlex.split(unit["ExecStart"]), "--driver=soft"],
            env={"UCX_NET_DEVICES": "lo"},
            mounts=[SYSFS, *(bind(root / path, f"/{path}") for path in (state, runtime))],
            powers=unit["CapabilityBoundingSet"].replace("CAP_", "").split(),
        )
        return host.await_log("Serving"), f"/proc/{host.pid}/ns/net"

    def test_the_debs_work_in_a_bare_root(self):
        root = debian()
        host, network = self.serve_as_the_unit_does(root)
        for transport in "shm", "tls", "ucx":
            env = {"VGPU_HOST": "localhost", "VGPU_CREDENTIALS": "/etc/me.pem"}
            env |= {"VGPU_TRANSPORT": transport, "UCX_NET_DEVICES": "lo"}
            words = "vgpu", "run", "--", "/programs/vector_add_static"
            self.start(root, words, mounts=[PROGRAMS, SYSFS], env=env, network=network).passes()
        self.assertNotIn("warn", host.log())
        self.assertEqual(host.stop(signal.SIGTERM), 0)

    def test_only_the_plug_ins_deb_depends_on_ucx(self):
        for deb in PACKAGES.glob("*.deb"):
            depends = run("dpkg-deb", "--field", deb, "Depends").stdout
            self.assertEqual("ucx" in depends, deb.name.startswith("vgpu-ucx"), deb.name)

    def test_the_clients_deb_shadows_no_driver(self):
        run("chroot", debian(), "ldconfig")
        self.assertNotRegex(run("chroot", debian(), "ldconfig", "-p").stdout, "libcuda|nvidia")
        program = self.start(debian(), ["/programs/vector_add_driver"], mounts=[PROGRAMS])
        self.assertNotEqual(program.wait(), 0)
        self.assertIn("libcuda.so.1: cannot open shared object file", program.log())

    def old_image(self):
        """A root with nothing but glibc 2.28, and a program that was linked against that."""
        root = scratch("old")
        shutil.copytree(SYSROOT / "lib64", root / "lib64", ignore=shutil.ignore_patterns("*.a"))
        cache = (BUILD / "CMakeCache.txt").read_text()
        toolkit = re.search(r"^VGPU_CUDA_ROOT:\w+=(.*)", cache, re.MULTILINE)[1]
        libraries = [f"-{flag}{SYSROOT}/{path}" for flag in "BL" for path in ("usr/lib64", "lib64")]
        run(
            *("gcc", f"--sysroot={SYSROOT}", *libraries, f"-I{SOURCE}", f"-I{toolkit}/include"),
            f'-DKERNEL_IMAGE="{BUILD}/tests/vector_add.fatbin"',
            *("-xc", SOURCE / "tests/cuda/vector_add.cu", "-o", root / "program", "-lm"),
            f"-L{debian()}/usr/lib/vgpu",
            *("-Wl,--no-as-needed", "-lcuda", "-lnvidia-ml", "-lpthread", "-ldl"),
        )
        version = self.start(root, ["/lib64/libc.so.6"])
        self.assertEqual(version.wait(), 0)
        self.assertIn("version 2.28", version.log())
        return root

    def test_each_cdi_device_gives_a_gpu_to_an_image_with_glibc_2_28(self):
        machine, image = debian(), self.old_image()
        _, network = self.serve_as_the_unit_does(machine)
        credentials = {"VGPU_CREDENTIALS": "/etc/me.pem"}
        remote = credentials | {"VGPU_HOST": "127.0.0.1"}
        words = "vgpu", "sidecar", "--socket=/run/vgpu/sidecar.sock"
        self.start(machine, words, env=remote, network=network, read_only=False).await_log(
            "serving"
        )
        for device, own, transport in (
            ("remote", remote, "tls"),
            ("host", credentials, "shm"),
            ("sidecar", {}, "tls"),
        ):
            with self.subTest(device):
                mounts, env = cdi.edits(
                    machine / "etc/cdi/vgpu.json", f"vgpu/gpu={device}", machine
                )
                self.assertEqual(env["NVIDIA_VISIBLE_DEVICES"], "void")
                mounts += [bind(machine / "etc/me.pem", "/etc/me.pem")] if own else []
                env |= own | {"VGPU_TRANSPORT": transport}
                self.start(image, ["/program"], mounts=mounts, env=env, network=network).passes()
