"""The ucx transport on verbs, over Linux's RoCE in software."""

import json
from pathlib import Path

from ..containers import CONFORMANCE, run
from .machine import Program, UnitCase, journal

VERBS = {"UCX_TLS": "ib", "UCX_IB_GID_INDEX": "2"}
UNLIMITED = "prlimit", "--memlock=unlimited"
DROP_IN = Path("/run/systemd/system/vgpu-host.service.d/verbs.conf")


def packets():
    (link,) = json.loads(run("rdma", "--json", "statistic", "show", "link", "rxe0/1").stdout)
    return link["sent_pkts"]


def over_verbs(*words, before=UNLIMITED, **more):
    return Program(*words, before=before, VGPU_TRANSPORT="ucx", **VERBS | more)


class SoftRoce(UnitCase):
    @classmethod
    def setUpClass(cls):
        run("modprobe", "--all", "rdma_rxe", "ib_uverbs")
        run("rdma", "link", "add", "rxe0", "type", "rxe", "netdev", "lo")
        run("udevadm", "settle")
        DROP_IN.parent.mkdir()
        DROP_IN.write_text(
            "[Service]\n" + "".join(f"Environment={k}={v}\n" for k, v in VERBS.items())
        )
        run("systemctl", "daemon-reload")

    def setUp(self):
        self.assertEqual(self.start_unit(), 0, journal())

    def test_the_conformance_programs_pass(self):
        for name in CONFORMANCE:
            for variant in "driver", "static":
                with self.subTest(f"{name}_{variant}"):
                    before = packets()
                    self.assertEqual(over_verbs(f"{name}_{variant}").passes(), "ucx")
                    self.assertGreater(packets(), before)

    def test_a_session_outlasts_an_upgrade(self):
        program = over_verbs("scenario", "hold").ready()
        run("systemctl", "reload", "vgpu-host")
        self.assertEqual(program.passes(), "ucx")

    def test_an_upload_may_come_from_read_only_pages(self):
        program = over_verbs("host_memory", "an_upload_may_come_from_read_only_pages")
        self.assertEqual(program.passes(), "ucx")
        self.assertNotIn(
            "vgpu:", program.log()
        )  # UCX 1.13 only logs that it could not register them

    def test_an_address_that_leads_nowhere_fails_the_call_and_not_the_program(self):
        program = over_verbs("vector_add_driver", UCX_IB_GID_INDEX="0")
        self.assertEqual(program.wait(), 1, program.log())
        self.assertIn("UCX did not connect", program.log())

    def test_too_little_locked_memory_is_named(self):
        limited = "prlimit", "--memlock=8388608", "setpriv", "--bounding-set=-ipc_lock"
        program = over_verbs("vector_add_driver", before=limited)
        self.assertEqual(program.wait(), 1, program.log())
        self.assertIn("ulimit -l", program.log())
