"""Two ranks under torchrun, with the NCCL that PyTorch brings."""

import os
import subprocess
import unittest
from pathlib import Path

VGPU = Path(os.environ["VGPU_BUILD_DIR"]) / "bin/vgpu"
CLIENT = Path(__file__).with_name("clients") / "with_ranks.py"
CONDA_PYTHON = Path(os.environ["CONDA_TORCH"]) / "bin/python"
TRANSPORTS = ("shm", "tls")

DRY_H100 = {"VGPU_SOFT_MODEL": "h100", "VGPU_SOFT_DRY_RUN": "1"}
FROM_PTX = {"VGPU_SOFT_ARCH": "12.1"}  # NCCL fits its shared memory to real GPUs only
NO_P2P = {"VGPU_SOFT_P2P": "0"}


def torchrun(parts, settings, transport="tls", python=os.environ["NEWEST_PYTHON"]):
    words = [VGPU, "run", "--local", "--", python, "-B", "-m", "torch.distributed.run"]
    words += ["--nproc-per-node", "2", "--master-addr", "127.0.0.1", "--local-addr", "127.0.0.1"]
    words += [CLIENT, *parts]
    own = {"VGPU_SOFT_DEVICES": "2", "VGPU_TRANSPORT": transport, "NCCL_DEBUG": "INFO"}
    own |= {"NCCL_SOCKET_IFNAME": "lo", "GLOO_SOCKET_IFNAME": "lo"}
    # torchrun's store listens on every address, so it gets a network of its own.
    alone = ["unshare", "--net", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    return subprocess.run(
        [*alone, *words],
        env={**os.environ, **own, **settings},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
    )


@unittest.skipUnless(os.geteuid() == 0, "it needs root, for a network namespace")
class Ranks(unittest.TestCase):
    def assert_passes(self, done, via):
        self.assertEqual((done.returncode, done.stdout.count("PASSED\n")), (0, 2), done.stdout)
        self.assertIn(f"via {via}", done.stdout)

    def assert_refused(self, done, line):
        self.assertNotEqual(done.returncode, 0)
        self.assertNotIn("PASSED", done.stdout)
        self.assertIn(line, done.stdout)

    def test_ddp_fsdp_and_tensor_parallelism_have_their_calls_served(self):
        for transport in TRANSPORTS:
            with self.subTest(transport):
                done = torchrun(["sums", "ddp", "fsdp", "tensor_parallel"], DRY_H100, transport)
                self.assert_passes(done, "")

    def test_sums_are_right_and_an_abort_ends_a_collective(self):
        for transport in TRANSPORTS:
            with self.subTest(transport):
                settings = {**FROM_PTX, "NCCL_P2P_LEVEL": "SYS"}
                self.assert_passes(torchrun(["sums", "abort"], settings, transport), "P2P")

    def test_sums_are_right_without_peer_access(self):
        for transport in TRANSPORTS:
            with self.subTest(transport):
                self.assert_passes(torchrun(["sums"], FROM_PTX | NO_P2P, transport), "SHM")

    def test_ddp_learns_what_the_cpu_does(self):
        for transport in TRANSPORTS:
            with self.subTest(transport):
                self.assert_passes(torchrun(["ddp_results"], FROM_PTX, transport, CONDA_PYTHON), "")

    def test_a_network_is_refused(self):
        done = torchrun(["sums"], {**DRY_H100, "RANKS_APART": "1"})
        self.assert_refused(done, "vgpu: error: NCCL wants to connect ranks by a network")

    def test_the_clients_shared_memory_is_refused(self):
        done = torchrun(["sums"], {**DRY_H100, **NO_P2P, "NCCL_CUMEM_HOST_ENABLE": "0"})
        self.assert_refused(done, "vgpu can't carry it between the two")
