# docs/kubernetes.md explains these.

# nvidia, or soft: the software device, which runs kernels on the CPU of any node.
driver: nvidia

image:
  # Where you pushed vgpu-host and vgpu-sidecar. Empty for images that the nodes already have.
  registry: ""
  # Empty for the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # For the host's pods. An injected pod pulls the sidecar with its own.
  pullSecrets: []

# Each tenant's namespaces, and any of its settings as docs/operations.md names them:
#   research:
#     namespaces: [research]
#     memory: 16GiB
#     weight: 3
#     upload_cache: 50GiB
#     transports: shm,tls,ucx    # read docs/transports.md before you add ucx
tenants: {}

host:
  # Lines of vgpu-host.conf, as docs/host.md names them.
  settings:
    log_format: json
  # A volume for tenants' cached images and uploads, such as {hostPath: {path: /var/cache/vgpu}}.
  # Without one they take the pod's ephemeral storage, and go with the pod.
  cacheVolume: {}
  # "[::]" in a cluster whose pods have IPv6 addresses.
  listenAddress: 0.0.0.0
  # How long a host that is being deleted waits for its sessions to end.
  drainSeconds: 3600
  # The next two don't apply to the software device.
  gpuNodeSelector:
    vgpu/host: "true"
  runtimeClassName: nvidia
  nodeSelector: {}
  affinity: {}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  priorityClassName: ""
  resources:
    requests: {cpu: 100m, memory: 256Mi}
  env: []
  podAnnotations: {}

sidecar:
  # The Secret in each tenant's namespace, with tls.crt, tls.key and ca.crt.
  secretName: vgpu-credentials
  resources:
    requests: {cpu: 10m, memory: 32Mi}
    limits: {cpu: "1", memory: 128Mi}
  # null where the platform assigns users, as OpenShift does.
  runAsUser: 65532

injection:
  # The MutatingAdmissionPolicy's API version: auto, v1, v1beta1 or none.
  policy: auto
  # Pods labelled vgpu/inject with this value are injected. Give each release its own.
  labelValue: "true"
  # Hold the application until a host would admit it, and not only until the stub is in place.
  waitForHost: false
  # VGPU_TIMEOUT, for containers that don't set it: how long cuInit waits for a host.
  timeoutSeconds: 60

# Shared memory for pods on a host's own node, in namespaces labelled vgpu/shm=true.
shm:
  enabled: false
  hostPath: /run/vgpu-host

certificates:
  # helm: the chart makes a CA and all Secrets. secret: you make them. cert-manager: it does.
  source: helm
  # The host's Secret, with tls.crt, tls.key and ca.crt. Empty for RELEASE-host-tls.
  hostSecretName: ""
  # A ConfigMap with ca.crt, in the host's and each tenant's namespace, to trust in place of the
  # Secrets' ca.crt.
  trustBundle: ""
  # For cert-manager. It must be a CA's issuer, since the Secrets need a ca.crt.
  issuerRef:
    group: cert-manager.io
    kind: ClusterIssuer
    name: vgpu
  duration: 2160h

clusterDomain: cluster.local

networkPolicy:
  enabled: true
  # Who may reach the sessions' port, besides the tenants' namespaces.
  extraClients: []
  # Who may read the metrics, which name tenants.
  metricsClients:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}

monitoring:
  # These two need the Prometheus Operator.
  serviceMonitor: false
  alerts: false
  # A ConfigMap that Grafana's dashboard sidecar finds.
  dashboard: false
  # For all three, where Prometheus or Grafana selects by label.
  labels: {}
