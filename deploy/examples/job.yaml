# Shows that a namespace can get a GPU. Put your registry before the image's name.
apiVersion: batch/v1
kind: Job
metadata:
  name: vgpu-info
  labels: {vgpu/inject: "true"} # for the Kustomize component
spec:
  backoffLimit: 0
  template:
    metadata:
      labels: {vgpu/inject: "true"}
    spec:
      restartPolicy: Never
      containers:
        - name: info
          image: vgpu-sidecar:0.2.0
          command: [vgpu, info]
          securityContext:
            runAsNonRoot: true
            runAsUser: 1000
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
