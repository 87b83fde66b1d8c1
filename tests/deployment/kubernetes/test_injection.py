"""What the API server makes of a labelled pod, and the two other ways to get the same."""

import json
import shutil

import yaml

from ..containers import SOURCE, scratch
from .cluster import Refused, cluster
from .fixture import ClusterCase, container, install, pod

STUB_PLACES = {
    "/etc/ld.so.preload",
    *(
        f"{folder}/{name}"
        for folder in ("/usr/lib/x86_64-linux-gnu", "/usr/lib64")
        for name in ("libcuda.so.1", "libcuda.so", "libnvidia-ml.so.1")
    ),
}


def admit(wanted, namespace="research"):
    wanted["spec"]["automountServiceAccountToken"] = False
    return cluster().create(namespace, "pods", wanted, dry=True)["spec"]


def names(things):
    return [thing["name"] for thing in things]


class Injection(ClusterCase):
    def test_the_notes_name_the_label(self):
        self.assertIn('vgpu/inject: "true"', install())

    def test_a_labelled_pod_gets_a_native_sidecar_and_the_stub(self):
        spec = admit(pod())
        (sidecar,), (application,) = spec["initContainers"], spec["containers"]
        self.assertEqual((sidecar["name"], sidecar["restartPolicy"]), ("vgpu", "Always"))
        self.assertEqual(
            {each["name"]: each["value"] for each in application["env"]},
            {
                "VGPU_HOST": "unix:/run/vgpu/sidecar.sock",
                "VGPU_TIMEOUT": "60",
                "NVIDIA_VISIBLE_DEVICES": "void",
            },
        )
        mounts = application["volumeMounts"]
        self.assertEqual({each["mountPath"] for each in mounts if "subPath" in each}, STUB_PLACES)
        self.assertEqual({(each["name"], each["readOnly"]) for each in mounts}, {("vgpu", True)})

    def test_other_pods_are_left_alone(self):
        for label in None, "false":
            self.assertNotIn("initContainers", admit(pod(label=label)))

    def test_a_container_keeps_all_that_it_has(self):
        env = [
            {"name": "LD_LIBRARY_PATH", "value": "/mine"},
            {"name": "TWICE", "value": "1"},
            {"name": "TWICE", "value": "2"},
            {"name": "VGPU_TIMEOUT", "value": "5"},
            {"name": "ME", "valueFrom": {"secretKeyRef": {"name": "mine", "key": "it"}}},
        ]
        mount = {"name": "mine", "mountPath": "/etc/ld.so.preload"}
        own = container(args=["a", "a"], env=env, volumeMounts=[mount])
        spec = admit(pod(containers=[own], volumes=[{"name": "mine", "emptyDir": {}}]))
        (got,) = spec["containers"]
        self.assertEqual((got["args"], got["env"][:5]), (["a", "a"], env))
        self.assertEqual(names(got["env"][5:]), ["VGPU_HOST", "NVIDIA_VISIBLE_DEVICES"])
        self.assertEqual(
            [each for each in got["volumeMounts"] if each["mountPath"] == mount["mountPath"]],
            [mount],
        )
        self.assertEqual(names(spec["volumes"]), ["mine", "vgpu", "vgpu-credentials"])

    def test_init_containers_are_served_and_any_container_can_opt_out(self):
        spec = admit(
            pod(
                {"vgpu/skip": "logs, fetch"},
                initContainers=[container("fetch"), container("warm")],
                containers=[container("logs"), container("a"), container("b")],
            )
        )
        self.assertEqual(names(spec["initContainers"]), ["vgpu", "fetch", "warm"])
        others = spec["initContainers"][1:] + spec["containers"]
        for part in "env", "volumeMounts":
            self.assertEqual(names(each for each in others if part in each), ["warm", "a", "b"])

    def test_a_copy_of_an_injected_pod_is_not_injected_again(self):
        once = admit(pod())
        self.assertEqual(admit(pod(**once)), once)

    def test_a_pod_on_the_nodes_network_can_look_the_hosts_up(self):
        for own, expected in (
            ({}, "ClusterFirst"),
            ({"hostNetwork": True}, "ClusterFirstWithHostNet"),
            ({"hostNetwork": True, "dnsPolicy": "ClusterFirst"}, "ClusterFirstWithHostNet"),
            ({"hostNetwork": True, "dnsPolicy": "Default"}, "Default"),
        ):
            self.assertEqual(admit(pod(**own), "near")["dnsPolicy"], expected)

    def test_only_a_namespace_that_opts_in_gets_the_host_path(self):
        self.assertIn("vgpu-host", names(admit(pod(), "near")["volumes"]))
        self.assertNotIn("vgpu-host", names(admit(pod())["volumes"]))
        # This also shows that the level is enforced on what was injected.
        cluster().add_namespace("strict", "restricted", {"vgpu/shm": "true"})
        with self.assertRaisesRegex(Refused, "restricted.*hostPath"):
            admit(pod(), "strict")

    def test_the_plain_example_is_what_the_policy_makes(self):
        example = yaml.safe_load((SOURCE / "deploy/examples/pod.yaml").read_text())
        bare = dict(example["spec"]["containers"][0])
        del bare["env"], bare["volumeMounts"]
        self.assertEqual(admit(example), admit(pod(containers=[bare], restartPolicy="Never")))

    def test_the_kustomize_component_makes_the_same(self):
        folder = scratch("kustomize")
        shutil.copytree(SOURCE / "deploy/kustomize", folder / "vgpu")
        job = yaml.safe_load((SOURCE / "deploy/examples/job.yaml").read_text())
        template = job["spec"]["template"]
        template["spec"]["initContainers"] = [container("fetch")]
        template["spec"]["containers"].append(container("logs"))
        other = job | {"metadata": {"name": "other"}}
        (folder / "jobs.yaml").write_text(f"{json.dumps(job)}\n---\n{json.dumps(other)}")
        (folder / "kustomization.yaml").write_text("resources: [jobs.yaml]\ncomponents: [vgpu]")
        built = yaml.safe_load_all(cluster().tool("kubectl", "kustomize", folder).stdout)
        built = {each["metadata"]["name"]: each for each in built}
        self.assertEqual(built["other"], other)
        self.assertEqual(built["vgpu-info"]["spec"].keys(), job["spec"].keys())
        self.assertEqual(
            admit(pod(label=None, **built["vgpu-info"]["spec"]["template"]["spec"])),
            admit(pod({"vgpu/skip": "fetch,logs"}, **template["spec"])),
        )
