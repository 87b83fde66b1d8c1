"""The chart's other objects and values, and the systemd unit."""

import json
import re

import yaml

from ..containers import SOURCE, Container, bind, borrowed_root, eventually, run, scratch
from .cluster import CHART, cluster
from .fixture import VALUES, ClusterCase, ask, helm, hold, render
from .kubelet import image

EVERYTHING = {
    "image": {"registry": "registry.example/gpu/"},
    "tenants": {"a": {"namespaces": ["x", "y"], "weight": 3, "idle_timeout": 1000000}, "b": {}},
    "certificates": {"source": "cert-manager", "trustBundle": "trusted"},
    "injection": {"policy": "v1", "waitForHost": True},
    "monitoring": {"serviceMonitor": True, "alerts": True, "dashboard": True, "labels": {"a": "b"}},
}


class Chart(ClusterCase):
    def test_helm_lint_passes(self):
        helm("lint --strict", EVERYTHING)
        helm("lint --strict", {})

    def test_its_version_is_the_programs(self):
        chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
        version = run(image("vgpu-sidecar:0.2.0") / "usr/bin/vgpu", "--version").stdout
        self.assertEqual(version, f"vgpu {chart['appVersion']}\n")

    def test_bad_values_are_named(self):
        twice = {name: {"namespaces": ["x"]} for name in "ab"}
        for values, part in (
            ({"tenants": {"a": {"memroy": "1GiB"}}}, "memroy"),
            ({"tenants": {"a": {"memory": "1GiB\nweight = 9"}}}, "memory"),
            ({"tenants": twice}, "the namespace x is listed for the tenants a and b"),
        ):
            done = helm("template vgpu", values, check=False)
            self.assertNotEqual(done.returncode, 0)
            self.assertIn(part, done.stderr)

    def test_the_schema_knows_every_setting_of_a_tenant(self):
        manual = run(image("vgpu-host:0.2.0") / "usr/bin/vgpu-host", "tenant", "set", "--help")
        flags = set(re.findall(r"^ +--([a-z-]+) ", manual.stdout, re.MULTILINE)) - {"dir", "help"}
        schema = json.loads((CHART / "values.schema.json").read_text())
        known = set(schema["properties"]["tenants"]["additionalProperties"]["properties"])
        others = {"namespaces", "revoked_through", "revoked_serial", "revoked_user"}
        self.assertEqual(known - others, {flag.replace("-", "_") for flag in flags})

    def test_the_hosts_folders_are_closed_before_anything_uses_them(self):
        spec = render(EVERYTHING)["DaemonSet", "vgpu", "vgpu-host"]["spec"]["template"]["spec"]
        first = spec["initContainers"][0]["command"]
        self.assertEqual(first, ["chmod", "755", "/var/lib/vgpu", "/run/vgpu-host"])

    def test_real_hosts_get_gpu_nodes_and_tenants_their_certificates(self):
        made = render(EVERYTHING)
        daemons = made["DaemonSet", "vgpu", "vgpu-host"]["spec"]
        spec = daemons["template"]["spec"]
        self.assertEqual(daemons["updateStrategy"], {"type": "OnDelete"})
        self.assertEqual(spec["nodeSelector"], {"vgpu/host": "true"})
        self.assertEqual(spec["runtimeClassName"], "nvidia")
        self.assertEqual(spec["containers"][0]["image"], "registry.example/gpu/vgpu-host:0.2.0")
        self.assertIn("--driver=nvidia", spec["containers"][0]["command"])
        self.assertEqual(
            made["ConfigMap", "vgpu", "vgpu-host-tenants"]["data"],
            {"a.conf": "[tenant]\nidle_timeout = 1000000\nweight = 3\n", "b.conf": "[tenant]\n"},
        )
        tenant = made["Certificate", "y", "vgpu-credentials"]["spec"]
        host = made["Certificate", "vgpu", "vgpu-host-tls"]["spec"]
        self.assertEqual((tenant["commonName"], tenant["usages"][1:]), ("a", ["client auth"]))
        self.assertEqual(host["dnsNames"], ["vgpu-host.vgpu.svc.cluster.local", "localhost"])
        self.assertNotIn("Secret", {kind for kind, _, _ in made})

    def test_the_network_policy_admits_only_tenants_hosts_and_the_scraper(self):
        policy = cluster().get("vgpu", "networkpolicies", "vgpu-host", "apis/networking.k8s.io/v1")
        sessions, metrics, hosts = policy["spec"]["ingress"]
        (wanted,) = sessions["from"][0]["namespaceSelector"]["matchExpressions"]
        self.assertEqual((sessions["ports"][0]["port"], metrics["ports"][0]["port"]), (7447, 9447))
        self.assertEqual(wanted["values"], ["near", "research"])
        closed = {"networkPolicy": {"metricsClients": []}, "certificates": {"source": "secret"}}
        self.assertEqual(hosts["from"], [{"podSelector": policy["spec"]["podSelector"]}])
        (left,) = render(closed)["NetworkPolicy", "vgpu", "vgpu-host"]["spec"]["ingress"]
        self.assertEqual(left["from"], hosts["from"])

    def test_only_a_tenant_with_ucx_gets_its_ports(self):
        tenants = {
            "a": {"namespaces": ["x"], "transports": "tls,ucx"},
            "b": {"namespaces": ["y"], "transports": "tls"},
            "c": {"namespaces": ["z"]},
        }
        made = render({"tenants": tenants})
        settings = made["ConfigMap", "vgpu", "vgpu-host-tenants"]["data"]
        self.assertIn("transports = tls,ucx", settings["a.conf"])
        policy = made["NetworkPolicy", "vgpu", "vgpu-host"]["spec"]
        for rules, side in (policy["ingress"], "from"), (policy["egress"], "to"):
            (rule,) = (each for each in rules if "endPort" in each["ports"][0])
            (wanted,) = rule[side][0]["namespaceSelector"]["matchExpressions"]
            self.assertEqual(wanted["values"], ["x"])
        self.assertNotIn("endPort", str(render(EVERYTHING)["NetworkPolicy", "vgpu", "vgpu-host"]))

    def test_the_alerts_and_the_dashboard_ask_for_metrics_that_a_host_has(self):
        made = render(EVERYTHING)
        rules = made["PrometheusRule", "vgpu", "vgpu-host"]["spec"]
        board = json.loads(made["ConfigMap", "vgpu", "vgpu-host-dashboard"]["data"]["vgpu.json"])
        queries = [target["expr"] for panel in board["panels"] for target in panel["targets"]]
        panels = [{"record": f"panel{i}", "expr": query} for i, query in enumerate(queries)]
        rules["groups"].append({"name": "panels", "rules": panels})
        path = scratch("rules") / "rules.json"
        path.write_text(json.dumps(rules))
        run("promtool", "check", "rules", path)
        _, page = self.host().get("host", "metrics", "/metrics")
        asked = set(re.findall(r"\bvgpu_\w+", path.read_text()))
        self.assertGreater(len(asked), 10)
        buckets = re.findall(r"(?m)^(\w+_bucket)\{", page)
        self.assertLessEqual(asked, {*re.findall(r"# TYPE (\w+)", page), *buckets})

    def test_an_upgrade_and_a_rollback_reach_a_running_host_and_keep_the_keys(self):
        def keys():
            places = ("vgpu", "vgpu-host-tls"), ("research", "vgpu-credentials")
            return [cluster().get(where, "secrets", name)["data"] for where, name in places]

        def await_limit(size):
            host.sync()
            eventually(lambda: ask(host, "tenant", "list")[0]["memory_limit_bytes"] == size)

        host, before = self.host(), keys()
        program = hold(self.job())
        research = VALUES["tenants"]["research"] | {"memory": "512Mi"}
        cluster().install("vgpu", VALUES | {"tenants": {"research": research}})
        self.assertEqual(keys(), before)
        await_limit(512 << 20)
        cluster().tool("helm", "rollback", "vgpu", "--namespace=vgpu")
        await_limit(1 << 30)
        program.passes()

    def test_systemd_accepts_the_unit(self):
        root, mounts = borrowed_root(image("vgpu-host:0.2.0"))
        # Beside the unit's own programs, it looks for the two that come with NVIDIA's driver.
        mounts += [bind("/usr/bin/true", f"/usr/bin/nvidia-{name}") for name in ("modprobe", "smi")]
        unit = "/usr/lib/systemd/system/vgpu-host.service"
        words = "systemd-analyze", "verify", "--man=no", "--recursive-errors=no", unit
        verify = Container(root, words, mounts=mounts, read_only=False)
        self.assertEqual((verify.wait(), verify.log()), (0, ""))
        self.assertEqual(
            (image("vgpu-host:0.2.0") / unit[1:]).read_text(),
            (SOURCE / "deploy/vgpu-host.service").read_text(),
        )
