"""What a host asks of its node, and how it gets its GPUs on each platform."""

import yaml

from . import fixture
from .cluster import CHART, cluster
from .fixture import ClusterCase, install

TENANTS = {"a": {"upload_cache": "1.5 GiB"}, "b": {"upload_cache": "none"}, "c": {}}
NRI = "nvidia.cdi.k8s.io/container.host"


def render(values):
    """With no keys, which take most of the time."""
    return fixture.render(values | {"certificates": {"source": "secret"}})


def template(made):
    (found,) = (
        each["spec"]["template"]
        for (kind, _, name), each in made.items()
        if kind in ("DaemonSet", "Deployment") and name == "vgpu-host"
    )
    return found


def host_container(values):
    return template(render(values))["spec"]["containers"][0]


def resources(memory, cpu, storage, **limits):
    return {
        "requests": {"memory": memory, "cpu": cpu, "ephemeral-storage": storage},
        "limits": {"memory": memory} | limits,
    }


class Nodes(ClusterCase):
    def test_the_requests_follow_the_gpus_swap_and_caches(self):
        outside = {"hostPath": {"path": "/cache"}}
        for values, expected in (
            ({}, resources("8192Mi", "1", "8704Mi")),
            ({"driver": "soft"}, resources("1024Mi", "100m", "1664Mi")),
            (
                {
                    "daemonSet": {"gpus": 2},
                    "host": {"settings": {"swap": "3Gi", "image_cache_size": 0}},
                },
                resources("20480Mi", "2", "2560Mi"),
            ),
            (
                {
                    "host": {
                        "cacheVolume": outside,
                        "settings": {"worker_memory": "16GB", "swap": "50%"},
                    }
                },
                resources("19073Mi", "1", "1024Mi"),
            ),
            (
                {"host": {"cacheVolume": {"emptyDir": {"medium": "Memory"}}}},
                resources("15872Mi", "1", "1024Mi"),
            ),
        ):
            self.assertEqual(host_container(values | {"tenants": TENANTS})["resources"], expected)

    def test_a_resource_that_the_user_names_gets_no_default(self):
        own = {
            "requests": {"memory": "256Mi"},
            "limits": {"cpu": "500m", "ephemeral-storage": "1Gi"},
        }
        # As after --reuse-values, from a release that had neither of these.
        older = {"daemonSet": None, "deployment": None}
        self.assertEqual(host_container(older | {"host": {"resources": own}})["resources"], own)

    def test_hosts_have_a_high_priority_and_displace_nobody(self):
        self.assertIn("Each host has 1024Mi of RAM", install())
        wanted = cluster().get("vgpu", "daemonsets", "vgpu-host", "apis/apps/v1")["spec"][
            "template"
        ]
        wanted["metadata"]["name"] = "trial"
        spec = cluster().create("vgpu", "pods", wanted, dry=True)["spec"]
        self.assertEqual((spec["priority"], spec["preemptionPolicy"]), (1000000, "Never"))
        for name, expected in ("ours", "ours"), ("none", None):
            made = render({"host": {"priorityClassName": name}})
            self.assertNotIn("PriorityClass", {kind for kind, _, _ in made})
            self.assertEqual(template(made)["spec"].get("priorityClassName"), expected)

    def test_each_platforms_hosts_get_gpus_in_one_way_and_are_admitted(self):
        cluster().add_namespace("platforms", "baseline")
        runtime = {"metadata": {"name": "nvidia"}, "handler": "nvidia"}
        cluster().call("POST", "/apis/node.k8s.io/v1/runtimeclasses", runtime)
        expected = {
            "gpu-operator": ("variable", "nvidia", None),
            "gpu-operator-nri": ("annotation", None, None),
            "gke": ("plugin", None, "/usr/local/nvidia/lib64"),
            "bottlerocket": ("plugin", None, None),
        }
        files = {path.stem: path for path in (CHART.parent / "platforms").iterdir()}
        self.assertEqual(files.keys(), expected.keys())
        for name, (way, *rest) in expected.items():
            for kind in "DaemonSet", "Deployment":
                values = yaml.safe_load(files[name].read_text())
                values["host"]["kind"] = kind
                wanted = template(render(values))
                wanted["metadata"]["name"] = "trial"
                made = cluster().create("platforms", "pods", wanted, dry=True)
                (host,) = made["spec"]["containers"]
                env = {each["name"]: each["value"] for each in host["env"]}
                ways = {
                    "variable": "NVIDIA_VISIBLE_DEVICES" in env,
                    "annotation": NRI in made["metadata"].get("annotations", {}),
                    "plugin": "nvidia.com/gpu" in host["resources"]["limits"],
                }
                self.assertEqual(
                    [each for each in ways if ways[each]],
                    [way if kind == "DaemonSet" else "plugin"],
                )
                self.assertEqual(
                    [made["spec"].get("runtimeClassName"), env.get("LD_LIBRARY_PATH")], rest
                )

    def test_rdma_gets_locked_memory_and_the_nodes_may_connect(self):
        made = render(
            {
                "host": {"unlimitedLockedMemory": True},
                "networkPolicy": {"nodeCidrs": ["10.0.0.0/20"]},
                "tenants": {"a": {"namespaces": ["x"], "transports": "tls,ucx"}},
            }
        )
        (host,) = template(made)["spec"]["containers"]
        self.assertEqual(host["command"][:3], ["prlimit", "--memlock=unlimited", "vgpu-host"])
        self.assertIn("SYS_RESOURCE", host["securityContext"]["capabilities"]["add"])
        policy = made["NetworkPolicy", "vgpu", "vgpu-host"]["spec"]
        nodes = {"ipBlock": {"cidr": "10.0.0.0/20"}}
        for rules, side, ports in ("ingress", "from", [7447, 32768]), ("egress", "to", [32768]):
            opened = [each["ports"][0]["port"] for each in policy[rules] if nodes in each[side]]
            self.assertEqual(opened, ports)
