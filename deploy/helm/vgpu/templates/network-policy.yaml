{{- if .Values.networkPolicy.enabled }}
{{- $nodes := list }}
{{- range .Values.networkPolicy.nodeCidrs }}
{{- $nodes = append $nodes (dict "ipBlock" (dict "cidr" .)) }}
{{- end }}
{{- $clients := concat .Values.networkPolicy.extraClients $nodes }}
{{- with include "vgpu.namespaces" . | fromJson | keys | sortAlpha }}
{{- $names := dict "key" "kubernetes.io/metadata.name" "operator" "In" "values" . }}
{{- $clients = append $clients (dict "namespaceSelector" (dict "matchExpressions" (list $names))) }}
{{- end }}
{{- $near := list }}
{{- range .Values.tenants }}
{{- if contains "ucx" (lower (toString .transports)) }}
{{- $near = concat $near (default list .namespaces) }}
{{- end }}
{{- end }}
{{- $ucx := list }}
{{- with $near }}
{{- $names := dict "key" "kubernetes.io/metadata.name" "operator" "In" "values" (sortAlpha .) }}
{{- $ucx = append $nodes (dict "namespaceSelector" (dict "matchExpressions" (list $names))) }}
{{- end -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "vgpu.host" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "vgpu.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "vgpu.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  # A host connects to the others, for copies between the devices of one program.
  egress:
    - ports: [{port: 7447}]
      to:
        - podSelector:
            matchLabels: {{- include "vgpu.selector" . | nindent 14 }}
    {{- with $ucx }}
    # UCX connects both ways, on ports that the kernel picks.
    - ports: [{port: 32768, endPort: 60999}]
      to: {{- toYaml . | nindent 8 }}
    {{- end }}
  {{- /* A rule with an empty `from` would let everybody in. */}}
  ingress:
    {{- with $clients }}
    - ports: [{port: 7447}]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
    {{- with .Values.networkPolicy.metricsClients }}
    - ports: [{port: 9447}]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
    {{- if and (include "vgpu.isDeployment" .) .Values.deployment.idleFirst.enabled }}
    - ports: [{port: 9447}]
      from:
        - podSelector:
            matchLabels: {{- include "vgpu.markerSelector" . | nindent 14 }}
    {{- end }}
    - ports: [{port: 7447}]
      from:
        - podSelector:
            matchLabels: {{- include "vgpu.selector" . | nindent 14 }}
    {{- with $ucx }}
    - ports: [{port: 32768, endPort: 60999}]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
{{- end }}
