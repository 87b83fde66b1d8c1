{{/* What a host asks of its node. `helm upgrade --reuse-values` brings the defaults of the release
     before, so any newer value may be missing. */}}

{{/* runtime, nri or plugin; or nothing for the software device. */}}
{{- define "vgpu.gpusFrom" -}}
{{- if ne .Values.driver "nvidia" }}
{{- else if include "vgpu.isDeployment" . }}plugin
{{- else }}{{ (.Values.daemonSet).gpusFrom | default "runtime" }}
{{- end }}
{{- end }}

{{- define "vgpu.gpuCount" -}}
{{- if include "vgpu.isDeployment" . }}{{ int .Values.deployment.gpus }}
{{- else }}{{ (.Values.daemonSet).gpus | default 1 | int }}
{{- end }}
{{- end }}

{{- define "vgpu.gpuResource" -}}
{{ (.Values.deployment).gpuResource | default "nvidia.com/gpu" }}
{{- end }}

{{/* A namespace has no dot, so no two releases get the same name. */}}
{{- define "vgpu.ownPriorityClass" -}}
vgpu-host.{{ .Release.Namespace }}.{{ .Release.Name }}
{{- end }}

{{/* A size as vgpu-host reads it, in whole MiB. Zero for `none` and for a percentage. */}}
{{- define "vgpu.mebibytes" -}}
{{- $text := toString . | lower | nospace }}
{{- if regexMatch "^[0-9]*[.]?[0-9]+[kmgtp]i?b?$" $text }}
{{- $bytes := regexFind "^[0-9.]+" $text | float64 }}
{{- range until (get (dict "k" 1 "m" 2 "g" 3 "t" 4 "p" 5) (regexFind "[kmgtp]" $text)) }}
{{- $bytes = mulf $bytes (ternary 1024 1000 (contains "i" $text)) }}
{{- end }}
{{- divf $bytes 1048576 | ceil | int }}
{{- else }}0
{{- end }}
{{- end }}

{{/* In MiB. The software device is for trials, whose images fill next to none of their cache. */}}
{{- define "vgpu.cacheSize" -}}
{{- $images := dig "image_cache_size" (ternary "0" "2GiB" (eq .Values.driver "soft")) (default dict .Values.host.settings) }}
{{- $size := 0 }}
{{- range .Values.tenants }}
{{- $size = add $size (include "vgpu.mebibytes" $images) (include "vgpu.mebibytes" .upload_cache) }}
{{- end }}
{{- $size }}
{{- end }}

{{/* Parked sessions count against their tenant's host_memory, which is 75% of the limit unless it
     is set, and worker_memory is meant to be 80% of it. */}}
{{- define "vgpu.memory" -}}
{{- $settings := default dict .Values.host.settings }}
{{- $size := ternary 1024 (mul 8192 (include "vgpu.gpuCount" .)) (eq .Values.driver "soft") }}
{{- $size = add $size (div (mul (include "vgpu.mebibytes" $settings.swap) 4) 3) }}
{{- $size = max $size (div (mul (include "vgpu.mebibytes" $settings.worker_memory) 5) 4) }}
{{- if eq (toString ((.Values.host.cacheVolume).emptyDir).medium) "Memory" }}
{{- $size = add $size (include "vgpu.cacheSize" .) }}
{{- end }}
{{- $size }}Mi
{{- end }}

{{/* The log and the records of usage, and the caches unless they are outside the pod. A Deployment
     keeps its figure until its image changes, or else a new tenant would replace every host. */}}
{{- define "vgpu.storage" -}}
{{- $size := ternary 128 1024 (eq .Values.driver "soft") }}
{{- $volume := default dict .Values.host.cacheVolume }}
{{- if or (not $volume) (and (hasKey $volume "emptyDir") (ne (toString ($volume.emptyDir).medium) "Memory")) }}
{{- $size = add $size (include "vgpu.cacheSize" .) }}
{{- end }}
{{- $size = printf "%dMi" $size }}
{{- if include "vgpu.isDeployment" . }}
{{- $running := lookup "apps/v1" "Deployment" .Release.Namespace (include "vgpu.host" .) }}
{{- range dig "spec" "template" "spec" "containers" list $running }}
{{- if eq .image (include "vgpu.image" (list $ "vgpu-host")) }}
{{- $size = dig "resources" "requests" "ephemeral-storage" $size . }}
{{- end }}
{{- end }}
{{- end }}
{{- $size }}
{{- end }}

{{/* host.resources, and a default for each resource that it does not name. The memory request
     equals the limit, so the kubelet never finds a host above its request, and evicts it last. CPU
     has no limit, which would stall the daemon along with the workers. */}}
{{- define "vgpu.resources" -}}
{{- $own := deepCopy (default dict .Values.host.resources) }}
{{- $requests := default dict $own.requests }}
{{- $limits := default dict $own.limits }}
{{- $named := concat (keys $requests) (keys $limits) }}
{{- if not (has "memory" $named) }}
{{- $_ := set $requests "memory" (include "vgpu.memory" .) }}
{{- $_ := set $limits "memory" $requests.memory }}
{{- end }}
{{- if not (has "cpu" $named) }}
{{- $_ := set $requests "cpu" (ternary "100m" (include "vgpu.gpuCount" .) (eq .Values.driver "soft")) }}
{{- end }}
{{- if not (has "ephemeral-storage" $named) }}
{{- $_ := set $requests "ephemeral-storage" (include "vgpu.storage" .) }}
{{- end }}
{{- set (set $own "requests" $requests) "limits" $limits | toJson }}
{{- end }}
