{{- /* A pod of its own, so that the hosts, which run tenants' code, need no token. */}}
{{- if and (include "vgpu.isDeployment" .) .Values.deployment.idleFirst.enabled }}
{{- $marker := .Values.deployment.idleFirst }}
{{- $name := printf "%s-marker" (include "vgpu.host" .) }}
{{- $script := .Files.Get "files/mark-busy-hosts.sh" }}
{{- $labels := merge (include "vgpu.markerSelector" . | fromYaml) (include "vgpu.labels" . | fromYaml) }}
{{- $metadata := dict "name" $name "namespace" .Release.Namespace "labels" $labels | toJson }}
apiVersion: v1
kind: ServiceAccount
metadata: {{ $metadata }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{ $metadata }}
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{ $metadata }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: {{ $name }}}
subjects:
  - {kind: ServiceAccount, name: {{ $name }}, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: v1
kind: ConfigMap
metadata: {{ $metadata }}
data:
  mark-busy-hosts.sh: {{ quote $script }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{ $metadata }}
spec:
  selector:
    matchLabels: {{- include "vgpu.markerSelector" . | nindent 6 }}
  template:
    metadata:
      labels: {{ toJson $labels }}
      annotations: {vgpu/script: {{ sha256sum $script | quote }}}
    spec:
      serviceAccountName: {{ $name }}
      enableServiceLinks: false
      imagePullSecrets: {{- toYaml .Values.image.pullSecrets | nindent 8 }}
      containers:
        - name: marker
          image: {{ include "vgpu.image" (list . "vgpu-host") | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command:
            - bash
            - /etc/vgpu-marker/mark-busy-hosts.sh
            - app.kubernetes.io/name=vgpu,app.kubernetes.io/instance={{ .Release.Name }}
            - {{ int $marker.periodSeconds | quote }}
          resources: {{- toYaml $marker.resources | nindent 12 }}
          securityContext:
            runAsNonRoot: true
            {{- with $marker.runAsUser }}
            runAsUser: {{ int . }}
            {{- end }}
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
          volumeMounts:
            - {name: script, mountPath: /etc/vgpu-marker, readOnly: true}
      volumes:
        - name: script
          configMap: {name: {{ $name }}}
{{- end }}
