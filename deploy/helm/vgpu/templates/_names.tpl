{{- define "vgpu.host" -}}
{{ .Release.Name | trunc 50 | trimSuffix "-" }}-host
{{- end }}

{{/* The name that sidecars look up, and that the host's certificate must list. */}}
{{- define "vgpu.hostName" -}}
{{ include "vgpu.host" . }}.{{ .Release.Namespace }}.svc.{{ .Values.clusterDomain }}
{{- end }}

{{- define "vgpu.hostSecret" -}}
{{ .Values.certificates.hostSecretName | default (printf "%s-tls" (include "vgpu.host" .)) }}
{{- end }}

{{- define "vgpu.selector" -}}
app.kubernetes.io/name: vgpu
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "vgpu.labels" -}}
{{ include "vgpu.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* Takes the root and the image's name. */}}
{{- define "vgpu.image" -}}
{{- $root := first . }}
{{- with $root.Values.image.registry }}{{ trimSuffix "/" . }}/{{ end -}}
{{ last . }}:{{ $root.Values.image.tag | default $root.Chart.AppVersion }}
{{- end }}

{{/* Each namespace's tenant. A namespace has one Secret, so it can't have two. */}}
{{- define "vgpu.namespaces" -}}
{{- $tenants := dict }}
{{- range $name, $tenant := .Values.tenants }}
{{- range $tenant.namespaces }}
{{- if hasKey $tenants . }}
{{- fail (printf "the namespace %s is listed for the tenants %s and %s; list it once" . (get $tenants .) $name) }}
{{- end }}
{{- $_ := set $tenants . $name }}
{{- end }}
{{- end }}
{{- toJson $tenants }}
{{- end }}

{{/* The policy's API version, or nothing if there is to be no policy. */}}
{{- define "vgpu.policyVersion" -}}
{{- $wanted := .Values.injection.policy }}
{{- $has := .Capabilities.APIVersions }}
{{- if ne $wanted "auto" }}{{ if ne $wanted "none" }}{{ $wanted }}{{ end }}
{{- else if $has.Has "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy" }}v1
{{- else if $has.Has "admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy" }}v1beta1
{{- end }}
{{- end }}

{{/* Takes the root, the Secret's name, the names to give its key and certificate, and whether a
     pod may start without it. */}}
{{- define "vgpu.credentialSources" -}}
{{- $bundle := .root.Values.certificates.trustBundle -}}
- secret:
    name: {{ .secret | quote }}
    optional: {{ .optional }}
    items:
      - {key: tls.key, path: {{ .stem }}.key}
      - {key: tls.crt, path: {{ .stem }}.crt}
{{- if $bundle }}
- configMap:
    name: {{ $bundle | quote }}
    optional: {{ .optional }}
    items:
{{- end }}
      - {key: ca.crt, path: ca.crt}
{{- end }}

{{/* Not empty if hosts are a Deployment. `helm upgrade --reuse-values` may bring no such value. */}}
{{- define "vgpu.isDeployment" -}}
{{ if eq (default "" .Values.host.kind) "Deployment" }}yes{{ end }}
{{- end }}

{{/* keda, hpa or nothing. */}}
{{- define "vgpu.autoscaler" -}}
{{- with (.Values.autoscaling).kind }}{{ if ne . "none" }}{{ . }}{{ end }}{{ end }}
{{- end }}

{{/* Not the hosts' selector, or their Service would list this pod. */}}
{{- define "vgpu.markerSelector" -}}
app.kubernetes.io/name: vgpu-marker
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}
