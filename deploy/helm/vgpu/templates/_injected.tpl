{{/* What a labelled pod is given. Takes the root, and whether the pod may use shared memory.
     deploy/kustomize and deploy/examples repeat it, and a test holds them to it. */}}
{{- define "vgpu.injected" -}}
{{- $root := .root }}
{{- $values := $root.Values }}
{{- $socket := "--socket=/run/vgpu/sidecar.sock" -}}
sidecar:
  name: vgpu
  image: {{ include "vgpu.image" (list $root "vgpu-sidecar") | quote }}
  imagePullPolicy: {{ $values.image.pullPolicy }}
  restartPolicy: Always
  command:
    - vgpu
    - sidecar
    - {{ $socket }}
    - --copy-stub=/run/vgpu/lib
    - --pod=$(POD_NAMESPACE)/$(POD_NAME)
    - --secret={{ $values.sidecar.secretName }}
    - --gpus=$(POD_GPUS)
    - --memory=$(POD_MEMORY)
    - --model=$(POD_MODEL)
  env:
    # The last dot keeps the pod's search domains out of the look-up.
    - name: VGPU_HOST
      value: {{ if .shm }}unix:/run/vgpu-host/vgpu.sock,{{ end }}{{ include "vgpu.hostName" $root }}.
    - {name: VGPU_CREDENTIALS, value: /etc/vgpu/credentials}
    - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
    - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
    {{- range list "gpus" "memory" "model" }}
    - {name: POD_{{ upper . }}, valueFrom: {fieldRef: {fieldPath: "metadata.annotations['vgpu/{{ . }}']"}}}
    {{- end }}
  # Commands take none of the pod's ports, and `kubectl describe` shows what they print.
  startupProbe:
    exec:
      command: [vgpu, sidecar, {{ $socket }}, --check={{ ternary "ready" "live" $values.injection.waitForHost }}]
    periodSeconds: 1
    timeoutSeconds: 10
    failureThreshold: 600
  readinessProbe:
    exec:
      command: [vgpu, sidecar, {{ $socket }}, --check=ready]
    timeoutSeconds: 10
  terminationMessagePolicy: FallbackToLogsOnError
  resources: {{ toJson $values.sidecar.resources }}
  securityContext:
    runAsNonRoot: true
    {{- with $values.sidecar.runAsUser }}
    runAsUser: {{ int . }}
    runAsGroup: {{ int . }}
    {{- end }}
    allowPrivilegeEscalation: false
    readOnlyRootFilesystem: true
    capabilities: {drop: [ALL]}
    seccompProfile: {type: RuntimeDefault}
  volumeMounts:
    - {name: vgpu, mountPath: /run/vgpu}
    - {name: vgpu-credentials, mountPath: /etc/vgpu/credentials, readOnly: true}
    {{- if .shm }}
    - {name: vgpu-host, mountPath: /run/vgpu-host, readOnly: true}
    {{- end }}
volumes:
  - name: vgpu
    emptyDir: {}
  # Optional, so that the sidecar starts and can say that it is missing.
  - name: vgpu-credentials
    projected:
      sources: {{- include "vgpu.credentialSources" (dict "root" $root "secret" $values.sidecar.secretName "stem" "tls" "optional" true) | nindent 8 }}
  {{- if .shm }}
  - name: vgpu-host
    hostPath: {path: {{ $values.shm.hostPath | quote }}, type: DirectoryOrCreate}
  {{- end }}
# Never LD_LIBRARY_PATH or LD_PRELOAD, which would replace the image's own.
env:
  - {name: VGPU_HOST, value: "unix:/run/vgpu/sidecar.sock"}
  - {name: VGPU_TIMEOUT, value: {{ int $values.injection.timeoutSeconds | quote }}}
  {{- if include "vgpu.autoscaler" $root }}
  {{- with dig "waitSeconds" 900 $values.autoscaling | int }}
  # Hosts are added only for programs that queue.
  - {name: VGPU_WAIT, value: {{ . }}s}
  {{- end }}
  {{- end }}
  # CUDA's images say `all`, for which NVIDIA's runtime would add every real GPU.
  - {name: NVIDIA_VISIBLE_DEVICES, value: void}
volumeMounts:
  - {name: vgpu, mountPath: /run/vgpu, readOnly: true}
  - {name: vgpu, mountPath: /etc/ld.so.preload, subPath: lib/ld.so.preload, readOnly: true}
  {{- /* Where Debian's loader looks, and where Red Hat's does. */}}
  {{- range list "/usr/lib/x86_64-linux-gnu" "/usr/lib64" }}
  - {name: vgpu, mountPath: {{ . }}/libcuda.so.1, subPath: lib/libcuda.so.1, readOnly: true}
  - {name: vgpu, mountPath: {{ . }}/libcuda.so, subPath: lib/libcuda.so.1, readOnly: true}
  - {name: vgpu, mountPath: {{ . }}/libnvidia-ml.so.1, subPath: lib/libnvidia-ml.so.1, readOnly: true}
  {{- end }}
  {{- if .shm }}
  - {name: vgpu-host, mountPath: /run/vgpu-host, readOnly: true}
  {{- end }}
{{- end }}

{{/* Any value as a CEL literal. The members of one must have a single type, hence dyn. */}}
{{- define "vgpu.cel" -}}
{{- if kindIs "map" . -}}
{ {{- range $key, $value := . }}{{ toJson $key }}: dyn({{ include "vgpu.cel" $value }}), {{ end -}} }
{{- else if kindIs "slice" . -}}
[{{ range . }}dyn({{ include "vgpu.cel" . }}), {{ end }}]
{{- else -}}
{{ toJson . }}
{{- end }}
{{- end }}
