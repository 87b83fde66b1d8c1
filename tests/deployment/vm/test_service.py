"""The .deb files and the unit, under systemd."""

import shutil
from pathlib import Path

from ..containers import run
from .machine import PACKAGES, SETTINGS, Program, UnitCase, journal, status

LIBSSL = Path("/usr/lib/x86_64-linux-gnu/libssl.so.3")


def deleted_files(pid):
    lines = Path(f"/proc/{pid}/maps").read_text().splitlines()
    return {line.split()[5] for line in lines if line.endswith("(deleted)") and " /usr/" in line}


class Service(UnitCase):
    def test_start_fails_with_no_driver(self):
        self.assertNotEqual(self.start_unit(""), 0)
        self.assertIn("cannot use the driver nvidia", journal())

    def test_programs_run_through_a_reinstall_and_a_failed_reload(self):
        self.assertEqual(self.start_unit(), 0, journal())
        before = status()
        self.assertEqual(before["warnings"], [])
        programs = {
            transport: Program("scenario", "hold", VGPU_TRANSPORT=transport).ready()
            for transport in ("shm", "tls")
        }
        run("dpkg", "--install", *PACKAGES.glob("vgpu-host_*.deb"))
        self.assertEqual([status()[key] for key in ("pid", "upgrades")], [before["pid"], 1])
        self.assertEqual(deleted_files(before["pid"]), set())

        SETTINGS.write_text(SETTINGS.read_text() + "max_sessions = many\n")
        self.assertNotEqual(run("systemctl", "reload", "vgpu-host", check=False).returncode, 0)
        said = run("dpkg", "--install", *PACKAGES.glob("vgpu-host_*.deb")).stderr
        self.assertIn('max_sessions cannot be "many"', said)
        self.assertEqual(Program("vector_add_static").passes(), "shm")
        for transport, program in programs.items():
            self.assertEqual(program.passes(), transport)

    def test_the_package_restarts_a_release_that_has_no_upgrade(self):
        self.assertEqual(self.start_unit(), 0, journal())
        before = status()["pid"]
        run("/var/lib/dpkg/info/vgpu-host.postinst", "configure", "0.1.0")
        self.assertNotEqual(status()["pid"], before)

    def test_needrestart_ends_no_job_and_gives_the_host_the_new_library(self):
        self.assertEqual(self.start_unit(), 0, journal())
        pid, program = status()["pid"], Program("scenario", "hold").ready()
        Path(shutil.copy(LIBSSL, f"{LIBSSL}.new")).rename(LIBSSL)
        self.assertIn(str(LIBSSL), deleted_files(pid))
        said = run("needrestart", "-l", "-r", "a")
        self.assertEqual((status()["pid"], deleted_files(pid)), (pid, set()), said)
        program.passes()
