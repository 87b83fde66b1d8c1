"""The client as pip installs it, from the wheel and from a clone."""

import shutil
import sys
from pathlib import Path

from ..containers import SOURCE, bind, borrowed_root, run, scratch
from .roots import PACKAGES, PROGRAMS, SLOW, ContainerTest, unpack


class Wheel(ContainerTest):
    def install(self, what):
        place = scratch("environment")
        run(sys.executable, "-m", "venv", place)
        run(place / "bin/pip", "install", what, timeout=SLOW)
        return place

    def check(self, place):
        image, state = scratch("image"), scratch("state")
        (image / "usr").mkdir()
        unpack(image / "usr")
        root, mounts = borrowed_root(image)
        command = image / "usr/bin/vgpu-host"
        run(command, "init", f"--dir={state}/host")
        run(command, "tenant", "add", "me", f"--dir={state}/host", f"--out={state}/me.pem")
        words = "vgpu-host", "serve", "--dir=/state/host", "--driver=soft", "--worker-user=root"
        (root / "etc/passwd").write_text("root:x:0:0::/:\n")
        host = self.start(root, words, mounts=[*mounts, bind(state, "/state")])
        network = f"/proc/{host.await_log('Serving').pid}/ns/net"

        script = (
            "import os, vgpu; vgpu.enable(local=True); os.system('/programs/vector_add_static')"
        )
        words, more = (place / "bin/python", "-c", script), [PROGRAMS, bind(place, place)]
        root, mounts = borrowed_root(image)
        (root / "tmp").chmod(0o1777)
        self.start(root, words, mounts=mounts + more, user=1000, read_only=False).passes()

        (bare := scratch("image") / "usr").mkdir()
        root, mounts = borrowed_root(bare.parent)
        cells = bind(Path(__file__).with_name("notebook.py"), "/notebook.py")
        mounts += [PROGRAMS, cells, bind(state / "me.pem", "/me.pem"), bind(place, place)]
        program = "/programs/vector_add_static"
        words = place / "bin/python", "/notebook.py", "127.0.0.1", "/me.pem", program
        self.start(root, words, mounts=mounts, network=network, read_only=False).passes()

    def test_it_is_turned_on_in_a_running_python_and_leaves_nothing(self):
        (wheel,) = PACKAGES.glob("*.whl")
        place = self.install(wheel)
        self.check(place)
        run(place / "bin/pip", "uninstall", "--yes", "vgpu")
        self.assertEqual([path for path in place.rglob("*vgpu*") if path.is_file()], [])

    def test_pip_builds_it_from_a_clone(self):
        clone = scratch("clone") / "vgpu"
        run("git", "-c", "safe.directory=*", "clone", SOURCE, clone)
        place = self.install(clone)
        shutil.rmtree(clone)
        self.check(place)
