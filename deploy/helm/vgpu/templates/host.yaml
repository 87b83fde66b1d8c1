{{- $host := .Values.host }}
{{- $real := eq .Values.driver "nvidia" }}
{{- $deployment := include "vgpu.isDeployment" . }}
{{- $takesNode := and $real (not $deployment) }}
{{- $gpusFrom := include "vgpu.gpusFrom" . }}
{{- $initResources := include "vgpu.resources" . | fromJson }}
{{- $resources := deepCopy $initResources }}
{{- if eq $gpusFrom "plugin" }}
{{- $_ := set $resources.limits (include "vgpu.gpuResource" .) (include "vgpu.gpuCount" . | int) }}
{{- end }}
{{- $annotations := deepCopy (default dict $host.podAnnotations) }}
{{- if eq $gpusFrom "nri" }}
{{- $annotations = merge $annotations (dict "nvidia.cdi.k8s.io/container.host" "management.nvidia.com/gpu=all") }}
{{- end }}
{{- /* Node autoscalers would end its sessions to pack the nodes. They remove a node that it has left. */}}
{{- if $deployment }}
{{- $annotations = merge $annotations (dict "cluster-autoscaler.kubernetes.io/safe-to-evict" "false" "karpenter.sh/do-not-disrupt" "true") }}
{{- end }}
{{- $affinity := deepCopy $host.affinity }}
{{- /* Two hosts on a node would share its socket, cache or file of usage. */}}
{{- if and $deployment (or .Values.shm.enabled $host.cacheVolume $host.usageVolume) }}
{{- $apart := default dict $affinity.podAntiAffinity }}
{{- $key := "requiredDuringSchedulingIgnoredDuringExecution" }}
{{- $term := dict "topologyKey" "kubernetes.io/hostname" "labelSelector" (dict "matchLabels" (include "vgpu.selector" . | fromYaml)) }}
{{- $_ := set $affinity "podAntiAffinity" (set $apart $key (append (default list (get $apart $key)) $term)) }}
{{- end -}}
apiVersion: apps/v1
kind: {{ if $deployment }}Deployment{{ else }}DaemonSet{{ end }}
metadata:
  name: {{ include "vgpu.host" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "vgpu.labels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "vgpu.selector" . | nindent 6 }}
  {{- if $deployment }}
  {{- if not (include "vgpu.autoscaler" .) }}
  replicas: {{ int .Values.deployment.replicas }}
  {{- end }}
  strategy: {{- toYaml .Values.deployment.strategy | nindent 4 }}
  {{- else }}
  # Sessions end with their host, so the operator says when each is replaced.
  updateStrategy:
    type: OnDelete
  {{- end }}
  template:
    metadata:
      labels: {{- include "vgpu.labels" . | nindent 8 }}
      annotations: {{- toYaml $annotations | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add $host.drainSeconds 30 }}
      nodeSelector: {{- merge dict $host.nodeSelector (ternary $host.gpuNodeSelector dict $takesNode) | toYaml | nindent 8 }}
      {{- if and $real $host.runtimeClassName }}
      runtimeClassName: {{ $host.runtimeClassName | quote }}
      {{- end }}
      {{- if ne (toString $host.priorityClassName) "none" }}
      priorityClassName: {{ $host.priorityClassName | default (include "vgpu.ownPriorityClass" .) | quote }}
      {{- end }}
      affinity: {{- toYaml $affinity | nindent 8 }}
      tolerations: {{- toYaml $host.tolerations | nindent 8 }}
      imagePullSecrets: {{- toYaml .Values.image.pullSecrets | nindent 8 }}
      securityContext:
        runAsUser: 0
        runAsGroup: 0
        seccompProfile: {type: RuntimeDefault}
      initContainers:
        # An emptyDir is open to all users, the workers' included.
        - name: modes
          image: {{ include "vgpu.image" (list . "vgpu-host") | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [chmod, "755", /var/lib/vgpu, /run/vgpu-host]
          resources: {{- toYaml $initResources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: folder, mountPath: /var/lib/vgpu}
            - {name: socket, mountPath: /run/vgpu-host}
        # The folder must be writable. Links, unlike subPath mounts, follow a renewed Secret.
        - name: folder
          image: {{ include "vgpu.image" (list . "vgpu-host") | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command:
            - ln
            - --symbolic
            - --force
            - --target-directory=/var/lib/vgpu
            - /etc/vgpu-host/vgpu-host.conf
            - /etc/vgpu-host/host.key
            - /etc/vgpu-host/host.crt
            - /etc/vgpu-host/ca.crt
          resources: {{- toYaml $initResources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: folder, mountPath: /var/lib/vgpu}
      containers:
        - name: host
          image: {{ include "vgpu.image" (list . "vgpu-host") | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command:
            {{- if $host.unlimitedLockedMemory }}
            # Workers inherit the limit. They drop capabilities, so IPC_LOCK would not help them.
            - prlimit
            - --memlock=unlimited
            {{- end }}
            - vgpu-host
            - serve
            - --dir=/var/lib/vgpu
            - --driver={{ .Values.driver }}
            - --listen={{ $host.listenAddress }}:7447
            - --metrics={{ $host.listenAddress }}:9447
            - --socket=/run/vgpu-host/vgpu.sock
          {{- $env := list }}
          {{- if $host.usageVolume }}
            - --usage-file=/var/lib/vgpu-usage/$(NODE_NAME).db
          {{- $env = append $env (dict "name" "NODE_NAME" "valueFrom" (dict "fieldRef" (dict "fieldPath" "spec.nodeName"))) }}
          {{- end }}
          {{- if eq $gpusFrom "runtime" }}
          {{- /* The NVIDIA runtime then gives it every GPU, without the device plugin. */}}
          {{- $env = append $env (dict "name" "NVIDIA_VISIBLE_DEVICES" "value" "all") }}
          {{- end }}
          {{- if $real }}
          {{- $env = append $env (dict "name" "NVIDIA_DRIVER_CAPABILITIES" "value" "compute,utility") }}
          {{- end }}
          {{- if and $real $host.driverLibraries }}
          {{- /* The workers' sandbox lets them read what is on this path. */}}
          {{- $env = append $env (dict "name" "LD_LIBRARY_PATH" "value" $host.driverLibraries) }}
          {{- end }}
          env: {{- concat $env $host.env | default list | toYaml | nindent 12 }}
          ports:
            - {name: sessions, containerPort: 7447}
            - {name: metrics, containerPort: 9447}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 90
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 5
          # Patient, since a restart ends every session.
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 10
            failureThreshold: 12
          lifecycle:
            preStop:
              exec:
                command:
                  - vgpu-host
                  - drain
                  - --dir=/var/lib/vgpu
                  - --until-restart
                  - --message=Its pod is being removed
                  - --deadline={{ int $host.drainSeconds }}s
                  - --timeout={{ int $host.drainSeconds }}s
          terminationMessagePolicy: FallbackToLogsOnError
          resources: {{- toYaml $resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
              # To run workers as another user, give them their caches, and stop them.
              add: [CHOWN, DAC_OVERRIDE, KILL, SETGID, SETUID{{ if $host.unlimitedLockedMemory }}, SYS_RESOURCE{{ end }}]
          volumeMounts:
            - {name: folder, mountPath: /var/lib/vgpu}
            {{- if $host.cacheVolume }}
            - {name: cache, mountPath: /var/lib/vgpu/cache}
            {{- end }}
            {{- if $host.usageVolume }}
            - {name: usage, mountPath: /var/lib/vgpu-usage}
            {{- end }}
            - {name: tenants, mountPath: /var/lib/vgpu/tenants, readOnly: true}
            - {name: settings, mountPath: /etc/vgpu-host, readOnly: true}
            - {name: socket, mountPath: /run/vgpu-host}
      volumes:
        - name: folder
          emptyDir: {}
        {{- with $host.cacheVolume }}
        - name: cache
          {{- toYaml . | nindent 10 }}
        {{- end }}
        {{- with $host.usageVolume }}
        - name: usage
          {{- toYaml . | nindent 10 }}
        {{- end }}
        - name: tenants
          configMap:
            name: {{ include "vgpu.host" . }}-tenants
        - name: settings
          projected:
            defaultMode: 256 # 0400
            sources:
              - configMap:
                  name: {{ include "vgpu.host" . }}
              {{- include "vgpu.credentialSources" (dict "root" . "secret" (include "vgpu.hostSecret" .) "stem" "host" "optional" false) | nindent 14 }}
        - name: socket
          {{- if .Values.shm.enabled }}
          hostPath: {path: {{ .Values.shm.hostPath | quote }}, type: DirectoryOrCreate}
          {{- else }}
          emptyDir: {}
          {{- end }}
---
# Headless, since each sidecar picks a host for itself, and a session's connections must all reach it.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "vgpu.host" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "vgpu.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector: {{- include "vgpu.selector" . | nindent 4 }}
  ports:
    - {name: sessions, port: 7447, targetPort: sessions}
    - {name: metrics, port: 9447, targetPort: metrics}
