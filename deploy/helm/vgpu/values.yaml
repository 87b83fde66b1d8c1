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
#     reserved: 8GiB
#     weight: 3
#     upload_cache: 50GiB
#     transports: shm,tls,ucx    # read docs/transports.md before you add ucx
tenants: {}

host:
  # DaemonSet: a host on each node that you label.
  # Deployment: each host asks the device plugin for its GPUs, and their number can be scaled.
  kind: DaemonSet
  # Lines of vgpu-host.conf, as docs/host.md names them, such as:
  #   max_sessions: 16
  #   swap: 256GiB
  #   park_after: 30s
  settings:
    log_format: json
  # A volume for tenants' cached images and uploads, such as {hostPath: {path: /var/cache/vgpu}}.
  # Without one they take the pod's ephemeral storage, and go with the pod.
  cacheVolume: {}
  # A volume for the records of usage, which gets a file for each node. Without one they go with the
  # pod.
  usageVolume: {}
  # "[::]" in a cluster whose pods have IPv6 addresses.
  listenAddress: 0.0.0.0
  # How long a host that is being deleted waits for its sessions to end.
  drainSeconds: 3600
  # The next two don't apply to the software device, nor the first of them to a Deployment.
  gpuNodeSelector:
    vgpu/host: "true"
  runtimeClassName: nvidia
  # The folder of libcuda.so.1, where the platform mounts it and does not tell the loader.
  driverLibraries: ""
  nodeSelector: {}
  affinity: {}
  tolerations:
    - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
  # Empty for a high one that the chart makes, or none.
  priorityClassName: ""
  # The chart works out memory, cpu and ephemeral-storage, each unless you give a request or a limit
  # for it. See docs/kubernetes-nodes.md.
  resources: {}
  # For RDMA. It adds the capability SYS_RESOURCE, which needs the privileged Pod Security level.
  unlimitedLockedMemory: false
  env: []
  podAnnotations: {}

# For host.kind: DaemonSet. deploy/helm/platforms has the values for each platform.
daemonSet:
  # runtime or nri: all of a node's GPUs, from NVIDIA's container runtime or its NRI plug-in.
  # plugin: `gpus` of deployment.gpuResource, from the device plugin.
  gpusFrom: runtime
  # How many a node has. The default memory and CPU follow it.
  gpus: 1

# For host.kind: Deployment.
deployment:
  # Without autoscaling.
  replicas: 1
  # What each host asks for. It does not apply to the software device.
  gpus: 1
  gpuResource: nvidia.com/gpu
  # An old host drains only once a new one is ready, so an upgrade needs spare GPUs.
  strategy:
    type: RollingUpdate
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  # A pod that marks the busy hosts, so that idle ones are removed first. It may patch the pods of
  # the release's namespace.
  idleFirst:
    enabled: true
    periodSeconds: 15
    resources:
      requests: {cpu: 10m, memory: 32Mi}
    # null where the platform assigns users.
    runAsUser: 65532

# It keeps as many hosts as are busy, and adds more while programs wait. Prometheus must scrape the
# hosts, as with monitoring.serviceMonitor.
autoscaling:
  # none, keda, or hpa, which needs the Prometheus Operator and prometheus-adapter.
  kind: none
  minReplicas: 1
  maxReplicas: 4
  # A host is added for each so many programs that wait.
  waitingPerHost: 4
  # VGPU_WAIT, for containers that don't set it: how long a program queues for a new host. 0 sets none.
  waitSeconds: 900
  # For keda.
  prometheusAddress: http://prometheus-operated.monitoring.svc:9090
  # A HorizontalPodAutoscaler's, for either kind.
  behavior:
    scaleDown: {stabilizationWindowSeconds: 900}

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
  # The nodes' addresses, such as [10.0.0.0/20], for clients with hostNetwork.
  nodeCidrs: []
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
