# NVIDIA's GPU Operator with cdi.nriPluginEnabled, which sets up no runtime. For a DaemonSet, the
# operator must allow this release's namespace. See docs/kubernetes-nodes.md.
host:
  runtimeClassName: ""
daemonSet:
  gpusFrom: nri
