"""CUDA programs on what `./dev package` made, in containers that can't see the checkout."""

import re
import shlex
import shutil
import signal
from pathlib import Path

from ..containers import SOURCE, bind, borrowed_root, eventually, run, scratch
from . import cdi
from .roots import PACKAGES, PROGRAMS, SLOW, SYSFS, ContainerTest, debian, pip, unpack


class Packages(ContainerTest):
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

    def test_the_plug_in_must_match_the_other_packages(self):
        (deb,), (rpm,) = PACKAGES.glob("vgpu-ucx*.deb"), PACKAGES.glob("vgpu-ucx*.rpm")
        version = run(SOURCE / "dev", "version").stdout.strip()
        self.assertIn(f"vgpu-host (= {version})", run("dpkg-deb", "--field", deb, "Depends").stdout)
        self.assertIn(f"vgpu-host = {version}", run("rpm", "-qp", "--requires", rpm).stdout)

    def test_the_rpms_install_and_offer_no_driver(self):
        root, rpms = scratch("rpm"), list(PACKAGES.glob("*.rpm"))
        self.assertEqual(len(rpms), 3)
        self.assertNotRegex(run("rpm", "-qp", "--provides", *rpms).stdout, "libcuda|nvidia")
        self.assertNotRegex(run("rpm", "-qp", "--requires", *rpms).stdout, "libcuda|inih|sqlite")
        run("rpm", "--root", root, "--install", "--nodeps", "--noscripts", *rpms)
        self.check_tree(root / "usr")

    def assert_workers_have_one_socket(self, host):
        """Before glibc 2.34, our own code closes the daemon's descriptors for them."""

        def workers():
            names = Path(f"/proc/{host.pid}/root/proc").glob("[0-9]*/comm")
            return [name.parent for name in names if name.read_text() == "vgpu-worker\n"]

        for worker in eventually(workers):
            links = [str(fd.readlink()) for fd in (worker / "fd").iterdir()]
            self.assertEqual(sum(link.startswith("socket:") for link in links), 1, links)

    def test_the_tarballs_host_serves_the_wheels_client_on_glibc_2_28(self):
        root = self.old_image()
        for name in "etc", "host", "state":
            (root / name).mkdir()
        (root / "etc/passwd").write_text("root:x:0:0::/:\nnobody:x:65534:65534::/:\n")
        unpack(root / "host")
        (wheel,) = PACKAGES.glob("*-manylinux_2_28_x86_64.whl")
        pip("install", "--no-index", "--prefix", root / "client", wheel)

        command, place = "/host/bin/vgpu-host", "--dir=/state/host"
        options = {
            "read_only": False,
            "powers": ["CHOWN", "DAC_OVERRIDE", "KILL", "SETGID", "SETUID"],
        }
        self.output_of(root, [command, "init", place], **options)
        self.output_of(root, [command, "tenant", "add", "me", place, "--out=/me.pem"], **options)
        host = self.start(root, [command, "serve", place, "--driver=soft"], **options)
        network = f"/proc/{host.await_log('Serving').pid}/ns/net"
        self.assert_workers_have_one_socket(host)
        for transport in "shm", "tls":
            env = {"VGPU_HOST": "127.0.0.1", "VGPU_CREDENTIALS": "/me.pem"}
            env["VGPU_TRANSPORT"] = transport
            words = "/client/bin/vgpu", "run", "--", "/program"
            self.start(root, words, env=env, network=network).passes()
            host.execute(command, "upgrade", place)
        self.assertRegex(host.execute(command, "usage", place).stdout, r"\bme\b")
        self.assertEqual(host.stop(signal.SIGTERM), 0)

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
