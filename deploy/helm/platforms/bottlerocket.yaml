# Bottlerocket's NVIDIA variants. NVIDIA's runtime is the default there, and it ignores an
# unprivileged container's NVIDIA_VISIBLE_DEVICES. See docs/kubernetes-nodes.md.
host:
  runtimeClassName: ""
daemonSet:
  gpusFrom: plugin
