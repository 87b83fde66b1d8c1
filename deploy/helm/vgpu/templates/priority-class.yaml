{{- if not .Values.host.priorityClassName -}}
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ include "vgpu.ownPriorityClass" . }}
  labels: {{- include "vgpu.labels" . | nindent 4 }}
value: 1000000
preemptionPolicy: Never
description: Hosts of vgpu, whose eviction would end the jobs of every tenant on them.
{{- end }}
