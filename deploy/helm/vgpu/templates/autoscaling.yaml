{{- $kind := include "vgpu.autoscaler" . }}
{{- if $kind }}
{{- $scaling := .Values.autoscaling }}
{{- if not (include "vgpu.isDeployment" .) }}
{{- fail "a DaemonSet cannot be scaled; set host.kind=Deployment, or autoscaling.kind=none" }}
{{- end }}
{{- if gt (int $scaling.minReplicas) (int $scaling.maxReplicas) }}
{{- fail "autoscaling.minReplicas is more than autoscaling.maxReplicas; raise that" }}
{{- end }}
{{- /* The number of hosts to have, for a target of 1 for each. Following only those that wait would
       remove busy hosts as soon as the queues were empty. With no metrics it has no value, and
       nothing is scaled. */}}
{{- $own := printf "{job=%q, namespace=%q}" (include "vgpu.host" .) .Release.Namespace }}
{{- $wanted := printf "sum((vgpu_host_sessions%[1]s > bool 0) * (1 - vgpu_host_draining%[1]s)) + ceil(sum(vgpu_host_sessions_waiting%[1]s) / %[2]d)" $own (int $scaling.waitingPerHost) }}
{{- if eq $kind "keda" }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: {{ include "vgpu.host" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "vgpu.labels" . | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "vgpu.host" . }}}
  minReplicaCount: {{ int $scaling.minReplicas }}
  maxReplicaCount: {{ int $scaling.maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      behavior: {{- toYaml $scaling.behavior | nindent 8 }}
  triggers:
    - type: prometheus
      metricType: AverageValue
      metadata:
        serverAddress: {{ quote $scaling.prometheusAddress }}
        query: {{ quote $wanted }}
        threshold: "1"
        # Or no value would count as zero.
        ignoreNullValues: "false"
{{- else }}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "vgpu.host" . }}-scaling
  {{- include "vgpu.monitoringMetadata" . | nindent 2 }}
spec:
  groups:
    - name: vgpu-scaling
      rules:
        - record: vgpu_hosts_wanted
          expr: {{ quote $wanted }}
          labels:
            job: {{ include "vgpu.host" . | quote }}
            namespace: {{ .Release.Namespace | quote }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ include "vgpu.host" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "vgpu.labels" . | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ include "vgpu.host" . }}}
  minReplicas: {{ int $scaling.minReplicas }}
  maxReplicas: {{ int $scaling.maxReplicas }}
  behavior: {{- toYaml $scaling.behavior | nindent 4 }}
  metrics:
    - type: External
      external:
        metric:
          name: vgpu_hosts_wanted
          selector:
            matchLabels: {job: {{ include "vgpu.host" . | quote }}}
        target: {type: AverageValue, averageValue: "1"}
{{- end }}
{{- end }}
