# A pod with all that injection would add written out, for a release "vgpu" in the namespace "vgpu".
apiVersion: v1
kind: Pod
metadata:
  name: example
spec:
  restartPolicy: Never
  initContainers:
    - name: vgpu
      image: vgpu-sidecar:0.2.0
      imagePullPolicy: IfNotPresent
      restartPolicy: Always
      command:
        - vgpu
        - sidecar
        - --socket=/run/vgpu/sidecar.sock
        - --copy-stub=/run/vgpu/lib
        - --pod=$(POD_NAMESPACE)/$(POD_NAME)
        - --secret=vgpu-credentials
        - --gpus=$(POD_GPUS)
        - --memory=$(POD_MEMORY)
        - --model=$(POD_MODEL)
      env:
        - {name: VGPU_HOST, value: vgpu-host.vgpu.svc.cluster.local.}
        - {name: VGPU_CREDENTIALS, value: /etc/vgpu/credentials}
        - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
        - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: POD_GPUS, valueFrom: {fieldRef: {fieldPath: "metadata.annotations['vgpu/gpus']"}}}
        - {name: POD_MEMORY, valueFrom: {fieldRef: {fieldPath: "metadata.annotations['vgpu/memory']"}}}
        - {name: POD_MODEL, valueFrom: {fieldRef: {fieldPath: "metadata.annotations['vgpu/model']"}}}
      startupProbe:
        exec: {command: [vgpu, sidecar, --socket=/run/vgpu/sidecar.sock, --check=live]}
        periodSeconds: 1
        timeoutSeconds: 10
        failureThreshold: 600
      readinessProbe:
        exec: {command: [vgpu, sidecar, --socket=/run/vgpu/sidecar.sock, --check=ready]}
        timeoutSeconds: 10
      terminationMessagePolicy: FallbackToLogsOnError
      resources:
        requests: {cpu: 10m, memory: 32Mi}
        limits: {cpu: "1", memory: 128Mi}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
      volumeMounts:
        - {name: vgpu, mountPath: /run/vgpu}
        - {name: vgpu-credentials, mountPath: /etc/vgpu/credentials, readOnly: true}
  containers:
    - name: application
      image: your-image
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        allowPrivilegeEscalation: false
        capabilities: {drop: [ALL]}
        seccompProfile: {type: RuntimeDefault}
      env:
        - {name: VGPU_HOST, value: "unix:/run/vgpu/sidecar.sock"}
        - {name: VGPU_TIMEOUT, value: "60"}
        - {name: NVIDIA_VISIBLE_DEVICES, value: void}
      volumeMounts:
        - {name: vgpu, mountPath: /run/vgpu, readOnly: true}
        - {name: vgpu, mountPath: /etc/ld.so.preload, subPath: lib/ld.so.preload, readOnly: true}
        - {name: vgpu, mountPath: /usr/lib/x86_64-linux-gnu/libcuda.so.1, subPath: lib/libcuda.so.1, readOnly: true}
        - {name: vgpu, mountPath: /usr/lib/x86_64-linux-gnu/libcuda.so, subPath: lib/libcuda.so.1, readOnly: true}
        - {name: vgpu, mountPath: /usr/lib/x86_64-linux-gnu/libnvidia-ml.so.1, subPath: lib/libnvidia-ml.so.1, readOnly: true}
        - {name: vgpu, mountPath: /usr/lib64/libcuda.so.1, subPath: lib/libcuda.so.1, readOnly: true}
        - {name: vgpu, mountPath: /usr/lib64/libcuda.so, subPath: lib/libcuda.so.1, readOnly: true}
        - {name: vgpu, mountPath: /usr/lib64/libnvidia-ml.so.1, subPath: lib/libnvidia-ml.so.1, readOnly: true}
  volumes:
    - {name: vgpu, emptyDir: {}}
    - name: vgpu-credentials
      projected:
        sources:
          - secret:
              name: vgpu-credentials
              optional: true
              items:
                - {key: tls.key, path: tls.key}
                - {key: tls.crt, path: tls.crt}
                - {key: ca.crt, path: ca.crt}
