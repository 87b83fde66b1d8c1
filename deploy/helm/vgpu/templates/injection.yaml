{{- with $version := include "vgpu.policyVersion" . }}
{{- $name := printf "%s-%s-inject" $.Release.Namespace $.Release.Name }}
{{- $tls := include "vgpu.injected" (dict "root" $ "shm" false) | fromYaml }}
{{- $shm := include "vgpu.injected" (dict "root" $ "shm" true) | fromYaml -}}
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicy
metadata:
  name: {{ $name }}
  labels: {{- include "vgpu.labels" $ | nindent 4 }}
spec:
  failurePolicy: Fail
  reinvocationPolicy: Never
  matchConstraints:
    objectSelector:
      matchLabels: {vgpu/inject: {{ $.Values.injection.labelValue | quote }}}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: has-no-sidecar-yet
      expression: "!object.spec.?initContainers.orValue([]).exists(c, c.name == 'vgpu')"
  variables:
    - name: skipped
      expression: object.metadata.?annotations[?'vgpu/skip'].orValue('').split(',').map(n, n.trim())
    - name: shm
      expression: {{ ternary "namespaceObject.metadata.?labels[?'vgpu/shm'].orValue('') == 'true'" "false" $.Values.shm.enabled | quote }}
  # ApplyConfiguration can't be used: it fails on a container with `args`, with `valueFrom` or with
  # two variables of one name. And since 1.34's CEL can't flatten a list, each item is a mutation.
  # A container keeps the variables and mounts that it has.
  mutations:
    {{- range $containers := list "initContainers" "containers" }}
    {{- range $list, $key := dict "env" "name" "volumeMounts" "mountPath" }}
    {{- $path := printf "'/spec/%s/' + string(i) + '/%s'" $containers $list }}
    {{- range $item := get $shm $list }}
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          object.spec.?{{ $containers }}.orValue([]).transformList(i, c,
          {{ if not (has $item (get $tls $list)) }}variables.shm && {{ end }}!(c.name in variables.skipped) &&
          !c.?{{ $list }}.orValue([]).exists(own, own.{{ $key }} == {{ get $item $key | toJson }}),
          has(c.{{ $list }}) ?
          JSONPatch{op: 'add', path: {{ $path }} + '/-', value: {{ include "vgpu.cel" $item }}} :
          JSONPatch{op: 'add', path: {{ $path }}, value: [{{ include "vgpu.cel" $item }}]})
    {{- end }}
    {{- end }}
    {{- end }}
    # On the host's network, ClusterFirst means the node's resolver, which does not know the hosts.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          object.spec.?hostNetwork.orValue(false) &&
          object.spec.?dnsPolicy.orValue('ClusterFirst') == 'ClusterFirst' ?
          [JSONPatch{op: 'add', path: '/spec/dnsPolicy', value: 'ClusterFirstWithHostNet'}] : []
    # Last, so that the above leave the sidecar alone. It goes first, so init containers have a GPU too.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          (has(object.spec.initContainers) ? [] : [JSONPatch{op: 'add', path: '/spec/initContainers', value: []}]) +
          (has(object.spec.volumes) ? [] : [JSONPatch{op: 'add', path: '/spec/volumes', value: []}]) +
          [JSONPatch{op: 'add', path: '/spec/initContainers/0', value: variables.shm ?
          {{ include "vgpu.cel" $shm.sidecar }} :
          {{ include "vgpu.cel" $tls.sidecar }}}] +
          (variables.shm ? {{ include "vgpu.cel" $shm.volumes }} : {{ include "vgpu.cel" $tls.volumes }})
          .map(new, JSONPatch{op: 'add', path: '/spec/volumes/-', value: new})
---
apiVersion: admissionregistration.k8s.io/{{ $version }}
kind: MutatingAdmissionPolicyBinding
metadata:
  name: {{ $name }}
  labels: {{- include "vgpu.labels" $ | nindent 4 }}
spec:
  policyName: {{ $name }}
{{- end }}
