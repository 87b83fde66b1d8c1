apiVersion: v2
name: vgpu
description: Shares the GPUs of some nodes with labelled pods on any node
type: application
version: 0.2.0
appVersion: 0.2.0
# Native sidecars are on by default from here.
kubeVersion: ">=1.29.0-0"
