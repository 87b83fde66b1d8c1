"""The release that most tests share, and the pods that they make."""

import functools
import json
import unittest

import yaml

from ..containers import eventually
from .cluster import CHART, cluster
from .kubelet import Names, Node, Pod

VALUES = {
    "driver": "soft",
    "shm": {"enabled": True},
    "host": {"env": [{"name": "VGPU_SOFT_DEVICES", "value": "2"}], "cacheVolume": {"emptyDir": {}}},
    "tenants": {
        "research": {"namespaces": ["research", "near"], "memory": "1GiB", "upload_cache": "1GiB"}
    },
}

RESTRICTED = {
    "runAsNonRoot": True,
    "runAsUser": 1000,
    "allowPrivilegeEscalation": False,
    "readOnlyRootFilesystem": True,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


def container(name="application", **more):
    base = {"image": "application", "command": ["vector_add_static"], "securityContext": RESTRICTED}
    return {"name": name} | base | more


def pod(annotations=None, label="true", **spec):
    metadata = {"generateName": "job-", "annotations": annotations or {}}
    labels = {"vgpu/inject": label} if label else {}
    return {"metadata": metadata | {"labels": labels}, "spec": {"containers": [container()]} | spec}


def helm(verb, values, **options):
    words = "helm", *verb.split(), CHART, "--namespace=vgpu", "--values=-"
    return cluster().tool(*words, input=json.dumps(values), **options)


def render(values):
    """By kind, namespace and name."""
    return {
        (each["kind"], each["metadata"].get("namespace"), each["metadata"]["name"]): each
        for each in yaml.safe_load_all(helm("template vgpu", values).stdout)
        if each
    }


def await_policy(namespace, label="true"):
    """A new policy takes a moment to apply."""
    wanted = pod(label=label)
    eventually(
        lambda: "initContainers" in cluster().create(namespace, "pods", wanted, dry=True)["spec"]
    )


@functools.cache
def install():
    cluster().add_namespace("vgpu", "privileged")
    cluster().add_namespace("research")
    cluster().add_namespace("near", "privileged", {"vgpu/shm": "true"})
    notes = cluster().install("vgpu", VALUES)
    await_policy("research")
    return notes


class ClusterCase(unittest.TestCase):
    maxDiff = None

    def setUp(self):
        install()
        self.names = Names()

    def schedule(self, namespace, wanted, node=None):
        made = Pod(cluster().create(namespace, "pods", wanted), node or Node(), self.names)
        self.addCleanup(made.close)
        return made

    def host_pod(self, node=None, release="vgpu"):
        """As the DaemonSet's controller would make it, with its init container done."""
        daemons = cluster().get(release, "daemonsets", f"{release}-host", "apis/apps/v1")
        template = daemons["spec"]["template"]
        template["metadata"]["generateName"] = "host-"
        return self.schedule(release, template, node).initialize()

    def host(self, node=None, release="vgpu"):
        made = self.host_pod(node, release)
        made.launch("host")
        return made

    def job(self, namespace="research", node=None, **more):
        """With its sidecar started, and its application not yet."""
        return self.schedule(namespace, pod(**more), node).initialize()


def ask(host, *words):
    done = host.containers["host"].execute("vgpu-host", *words, "--dir=/var/lib/vgpu", "--json")
    return json.loads(done.stdout)


def hold(job):
    """A program that keeps device memory until it is waited for, and then computes with it."""
    return job.start("application", ["scenario", "hold"]).await_log("ready")
