"""A real etcd and kube-apiserver, in the tests' own network namespace."""

import base64
import functools
import http.client
import json
import os
import secrets
import ssl
import subprocess

from ..containers import SOURCE, eventually, run, scratch

CHART = SOURCE / "deploy/helm/vgpu"
GATEWAY = "10.77.0.1"
PORT = 6443


class Refused(Exception):
    pass


class Cluster:
    def __init__(self):
        self._folder = folder = scratch("cluster")
        self.config = folder / "config"
        self._token = secrets.token_hex(16)
        self._servers = []
        run("ip", "link", "set", "lo", "up")
        run("ip", "link", "add", "name", "pods", "up", "type", "bridge")
        run("ip", "address", "add", f"{GATEWAY}/16", "dev", "pods")
        run("openssl", "ecparam", "-genkey", "-name", "prime256v1", "-out", folder / "accounts.key")
        (folder / "tokens").write_text(f"{self._token},admin,admin,system:masters\n")
        self.start("etcd", f"--data-dir={folder}/etcd", "--election-timeout=500")
        self.start(
            "kube-apiserver",
            "--etcd-servers=http://127.0.0.1:2379",
            f"--bind-address={GATEWAY}",
            "--authorization-mode=RBAC",
            f"--secure-port={PORT}",
            f"--advertise-address={GATEWAY}",
            f"--cert-dir={folder}",
            f"--token-auth-file={folder}/tokens",
            f"--service-account-key-file={folder}/accounts.key",
            f"--service-account-signing-key-file={folder}/accounts.key",
            "--service-account-issuer=https://kubernetes.default.svc",
            "--service-cluster-ip-range=10.78.0.0/16",
            "--feature-gates=MutatingAdmissionPolicy=true",
            "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
        )
        server = {
            "server": f"https://{GATEWAY}:{PORT}",
            "certificate-authority": f"{folder}/apiserver.crt",
        }
        config = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "test", "user": {"token": self._token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
            "current-context": "test",
        }
        self.config.write_text(json.dumps(config))
        self.config.chmod(0o600)
        eventually(self._is_ready, lambda: self.log("kube-apiserver"))

    def start_controllers(self, which="deployment,replicaset"):
        self.start(
            "kube-controller-manager",
            f"--kubeconfig={self.config}",
            f"--controllers={which}",
            "--leader-elect=false",
            "--secure-port=0",
        )
        return self._servers[-1]

    def account_files(self, namespace, name):
        """What a pod of that service account finds in its token's volume."""
        path = f"/api/v1/namespaces/{namespace}/serviceaccounts/{name}/token"
        token = self.call("POST", path, {"spec": {}})["status"]["token"]
        authority = (self._folder / "apiserver.crt").read_text()
        return {"token": token, "ca.crt": authority, "namespace": namespace}

    def _environment(self):
        """With none of the caller's own clusters, plug-ins or proxies."""
        folder = self._folder
        own = {"HOME": str(folder), "KUBECONFIG": str(self.config)}
        return own | {"PATH": os.environ["PATH"], "GOGC": "400"}  # more RAM, for less CPU

    def start(self, *words):
        with (self._folder / f"{words[0]}.log").open("w") as log:
            self._servers.append(
                subprocess.Popen(words, stdout=log, stderr=log, env=self._environment())
            )

    def log(self, server):
        return (self._folder / f"{server}.log").read_text()

    def _is_ready(self):
        try:
            return self._send("GET", "/readyz")[0] == 200
        except OSError:
            return False

    def _send(self, method, path, body=None):
        trust = ssl.create_default_context(cafile=self._folder / "apiserver.crt")
        connection = http.client.HTTPSConnection(GATEWAY, PORT, context=trust)
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {self._token}", "Content-Type": kind}
        try:
            connection.request(method, path, body and json.dumps(body), headers)
            answer = connection.getresponse()
            return answer.status, answer.read()
        finally:
            connection.close()

    def call(self, method, path, body=None):
        """None if there is no such object."""
        status, answer = self._send(method, path, body)
        if status == 404 and method == "GET":
            return None
        if status >= 300:
            raise Refused(json.loads(answer)["message"])
        return json.loads(answer)

    def get(self, namespace, kind, name, group="api/v1"):
        return self.call("GET", f"/{group}/namespaces/{namespace}/{kind}/{name}")

    def create(self, namespace, kind, body, dry=False):
        query = "?fieldValidation=Strict" + ("&dryRun=All" if dry else "")
        return self.call("POST", f"/api/v1/namespaces/{namespace}/{kind}{query}", body)

    def add_namespace(self, name, level="restricted", labels=None):
        labels = {"pod-security.kubernetes.io/enforce": level} | (labels or {})
        self.call("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
        self.create(name, "serviceaccounts", {"metadata": {"name": "default"}})

    def put_secret(self, namespace, name, files):
        data = {key: base64.b64encode(text.encode()).decode() for key, text in files.items()}
        if self.get(namespace, "secrets", name):
            self.call("PATCH", f"/api/v1/namespaces/{namespace}/secrets/{name}", {"data": data})
        else:
            self.create(namespace, "secrets", {"metadata": {"name": name}, "data": data})

    def tool(self, *words, **options):
        return run(*words, env=self._environment(), **options)

    def install(self, release, values):
        """Or upgrades. The release has the namespace of its name."""
        words = "upgrade", "--install", release, CHART, "--namespace", release, "--values", "-"
        return self.tool("helm", *words, input=json.dumps(values)).stdout


@functools.cache
def cluster():
    """It ends with the tests' PID namespace."""
    return Cluster()
