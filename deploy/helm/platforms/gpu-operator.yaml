# NVIDIA's GPU Operator, with CDI or with the legacy runtime. See docs/kubernetes-nodes.md.
host:
  runtimeClassName: nvidia
daemonSet:
  gpusFrom: runtime
