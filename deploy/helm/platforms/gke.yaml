# GKE with Google's driver and device plugin, which alone gives a container GPUs. It mounts the
# driver and sets no library path. See docs/kubernetes-nodes.md.
host:
  runtimeClassName: ""
  driverLibraries: /usr/local/nvidia/lib64
daemonSet:
  gpusFrom: plugin
