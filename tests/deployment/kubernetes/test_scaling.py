"""Hosts as a Deployment, and what scales it."""

import json
import re

from ..containers import eventually, run, scratch
from .cluster import GATEWAY, PORT, cluster
from .fixture import ClusterCase, ask, await_policy, helm, hold, render
from .kubelet import Node, Pod

APPS = "apis/apps/v1"
COST = "controller.kubernetes.io/pod-deletion-cost"
DEPLOYMENT = {"host": {"kind": "Deployment"}}
FLEET = {
    "driver": "soft",
    "host": {
        "kind": "Deployment",
        "settings": {"max_sessions": 1, "swap": "1GiB", "park_after": "45s"},
    },
    "deployment": {"idleFirst": {"periodSeconds": 1}},
    "autoscaling": {"kind": "hpa", "waitingPerHost": 2},
    "injection": {"labelValue": "fleet"},
    "tenants": {"crew": {"namespaces": ["crew"], "reserved": "64MiB"}},
}


def declare(group, version, kind):
    """With no schema, since its operator is not here."""
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": version, "served": True, "storage": True, "schema": schema}],
    }
    body = {"metadata": {"name": f"{plural}.{group}"}, "spec": spec}
    cluster().call("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", body)
    eventually(lambda: plural in str(cluster().call("GET", f"/apis/{group}/{version}")))


def pods(name):
    everything = cluster().get("fleet", "pods", "")["items"]
    return [
        each for each in everything if each["metadata"]["labels"]["app.kubernetes.io/name"] == name
    ]


def scale(count):
    path = f"/{APPS}/namespaces/fleet/deployments/fleet-host/scale"
    cluster().call("PATCH", path, {"spec": {"replicas": count}})
    eventually(lambda: len(pods("vgpu")) == count)


def cost(host):
    return cluster().get("fleet", "pods", host.name)["metadata"].get("annotations", {}).get(COST)


class Objects(ClusterCase):
    def test_a_deployments_hosts_get_their_gpus_from_the_device_plugin(self):
        made = render(DEPLOYMENT | {"deployment": {"gpus": 8, "replicas": 3}})
        self.assertNotIn("DaemonSet", {kind for kind, _, _ in made})
        deployment = made["Deployment", "vgpu", "vgpu-host"]["spec"]
        spec = deployment["template"]["spec"]
        (host,) = spec["containers"]
        self.assertEqual(deployment["replicas"], 3)
        self.assertEqual(host["resources"]["limits"], {"nvidia.com/gpu": 8, "memory": "65536Mi"})
        self.assertNotIn("nvidia.com/gpu", str(spec["initContainers"]))
        self.assertNotIn("NVIDIA_VISIBLE_DEVICES", str(spec))
        self.assertEqual((spec["nodeSelector"], spec["affinity"]), ({}, {}))
        daemons = render({})["DaemonSet", "vgpu", "vgpu-host"]["spec"]["template"]["spec"]
        self.assertIn(
            {"name": "NVIDIA_VISIBLE_DEVICES", "value": "all"}, daemons["containers"][0]["env"]
        )

    def test_node_autoscalers_leave_a_host_alone_unless_told_otherwise(self):
        key = "cluster-autoscaler.kubernetes.io/safe-to-evict"
        for own, expected in ({}, "false"), ({key: "true"}, "true"):
            made = render({"host": {"kind": "Deployment", "podAnnotations": own}})
            template = made["Deployment", "vgpu", "vgpu-host"]["spec"]["template"]
            self.assertEqual(
                template["metadata"]["annotations"],
                {key: expected, "karpenter.sh/do-not-disrupt": "true"},
            )

    def test_each_node_has_one_host_for_its_file_of_usage(self):
        volume = {"persistentVolumeClaim": {"claimName": "records"}}
        made = render({"host": {"kind": "Deployment", "usageVolume": volume}})
        deployment = made["Deployment", "vgpu", "vgpu-host"]["spec"]
        spec = deployment["template"]["spec"]
        (host,) = spec["containers"]
        self.assertIn("--usage-file=/var/lib/vgpu-usage/$(NODE_NAME).db", host["command"])
        self.assertEqual(host["env"][0]["valueFrom"]["fieldRef"]["fieldPath"], "spec.nodeName")
        self.assertIn({"name": "usage", "mountPath": "/var/lib/vgpu-usage"}, host["volumeMounts"])
        self.assertIn({"name": "usage"} | volume, spec["volumes"])
        ((term,),) = spec["affinity"]["podAntiAffinity"].values()
        self.assertEqual(term["labelSelector"], deployment["selector"])

    def test_scaling_that_cannot_work_is_refused(self):
        for values, part in (
            ({"autoscaling": {"kind": "keda"}}, "set host.kind=Deployment"),
            (DEPLOYMENT | {"autoscaling": {"kind": "hpa", "minReplicas": 0}}, "minReplicas"),
            (DEPLOYMENT | {"autoscaling": {"kind": "hpa", "minReplicas": 5}}, "maxReplicas"),
        ):
            done = helm("template vgpu", values, check=False)
            self.assertNotEqual(done.returncode, 0)
            self.assertIn(part, done.stderr)
        helm("lint --strict", FLEET)


class Fleet(ClusterCase):
    def adopt(self, made):
        pod = Pod(made, Node(), self.names)
        self.addCleanup(pod.close)
        path = f"/api/v1/namespaces/fleet/pods/{pod.name}/status"
        cluster().call("PATCH", path, {"status": {"podIP": pod.address}})
        return pod

    def grow(self, hosts):
        scale(len(hosts) + 1)
        known = {host.name for host in hosts}
        (made,) = (each for each in pods("vgpu") if each["metadata"]["name"] not in known)
        host = self.adopt(made).initialize()
        host.launch("host")
        hosts.append(host)

    def start_marker(self):
        (made,) = eventually(lambda: pods("vgpu-marker"))
        marker = self.adopt(made)
        (folder,) = (path for name, path in marker.volumes.items() if name.startswith("kube-api"))
        for name, text in cluster().account_files("fleet", "fleet-host-marker").items():
            (folder / name).write_text(text)
        server = {"KUBERNETES_SERVICE_HOST": GATEWAY, "KUBERNETES_SERVICE_PORT": PORT}
        return marker.start("marker", env=server)

    def queries(self):
        """The HorizontalPodAutoscaler's metric and KEDA's query, and the rules behind the first."""
        hpa = cluster().get(
            "fleet", "horizontalpodautoscalers", "fleet-host", "apis/autoscaling/v2"
        )
        (metric,) = (each["external"] for each in hpa["spec"]["metrics"])
        self.assertEqual(metric["target"], {"type": "AverageValue", "averageValue": "1"})
        labels = metric["metric"]["selector"]["matchLabels"] | {"namespace": "fleet"}
        matchers = ",".join(f'{key}="{value}"' for key, value in labels.items())
        group = "apis/monitoring.coreos.com/v1"
        rules = cluster().get("fleet", "prometheusrules", "fleet-host-scaling", group)["spec"]

        # A new tenant's cache must not change the hosts' pod, which would replace them.
        before = cluster().get("fleet", "deployments", "fleet-host", APPS)["spec"]
        changes = {
            "autoscaling": FLEET["autoscaling"] | {"kind": "keda"},
            "tenants": FLEET["tenants"] | {"new": {"upload_cache": "1GiB"}},
        }
        cluster().install("fleet", FLEET | changes)
        self.assertEqual(cluster().get("fleet", "deployments", "fleet-host", APPS)["spec"], before)
        keda = cluster().get("fleet", "scaledobjects", "fleet-host", "apis/keda.sh/v1alpha1")[
            "spec"
        ]
        (trigger,) = keda["triggers"]
        self.assertEqual(
            (trigger["metricType"], trigger["metadata"]["threshold"]), ("AverageValue", "1")
        )
        for target in hpa["spec"]["scaleTargetRef"], keda["scaleTargetRef"]:
            self.assertTrue(
                cluster().get("fleet", f"{target['kind'].lower()}s", target["name"], APPS)
            )
        return [
            f"sum({metric['metric']['name']}{{{matchers}}})",
            trigger["metadata"]["query"],
        ], rules

    def check_wanted(self, hosts, count):
        """Gives Prometheus's engine what the hosts export now, with a scrape's labels."""
        series = [
            {
                "series": f'{name}{{job="fleet-host",namespace="fleet",pod="{host.name}"}}',
                "values": value,
            }
            for host in hosts
            for name, value in re.findall(
                r"^(\w+) (\S+)$", host.get("host", "metrics", "/metrics")[1], re.MULTILINE
            )
        ]
        samples = [] if count is None else [{"labels": "{}", "value": count}]
        checks = [{"expr": each, "eval_time": "0s", "exp_samples": samples} for each in self.asked]
        folder = scratch("rules")
        (folder / "rules.json").write_text(json.dumps(self.rules))
        test = {"interval": "1m", "input_series": series, "promql_expr_test": checks}
        (folder / "test.json").write_text(
            json.dumps({"rule_files": ["rules.json"], "tests": [test]})
        )
        run("promtool", "test", "rules", folder / "test.json")

    def test_it_grows_while_programs_wait_and_loses_its_idle_hosts_first(self):
        declare("monitoring.coreos.com", "v1", "PrometheusRule")
        declare("keda.sh", "v1alpha1", "ScaledObject")
        cluster().add_namespace("fleet", "baseline")
        cluster().add_namespace("crew")
        self.addCleanup(cluster().start_controllers().kill)
        cluster().install("fleet", FLEET)
        self.asked, self.rules = self.queries()
        await_policy("crew", "fleet")
        hosts = []
        self.check_wanted(hosts, None)
        self.grow(hosts)
        marker = self.start_marker()
        self.check_wanted(hosts, 0)

        first = hold(self.job("crew", label="fleet"))
        second = self.job("crew", label="fleet").start("application", ["scenario", "hold"])
        second.await_log("number 1 in the queue")
        self.check_wanted(hosts, 2)
        self.grow(hosts)
        second.await_log("ready")
        self.check_wanted(hosts, 2)
        eventually(lambda: [cost(host) for host in hosts] == ["1", "1"], marker.log)

        first.passes()
        eventually(lambda: [cost(host) for host in hosts] == ["0", "1"], marker.log)
        self.check_wanted(hosts, 1)
        scale(1)
        self.assertEqual(pods("vgpu")[0]["metadata"]["name"], hosts[1].name)
        self.assertEqual(len(ask(hosts[1], "sessions")), 1)
        second.passes()
