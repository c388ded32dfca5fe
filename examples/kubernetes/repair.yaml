# A pod that runs one quorate command on the volume of quorate-0, while the StatefulSet
# has no replicas. README.md says when. For another pod's volume, change claimName.
apiVersion: v1
kind: Pod
metadata:
  name: quorate-repair
spec:
  restartPolicy: Never
  automountServiceAccountToken: false
  enableServiceLinks: false
  securityContext:
    runAsNonRoot: true
    runAsUser: 65532
    runAsGroup: 65532
    fsGroup: 65532
    seccompProfile: {type: RuntimeDefault}
  containers:
    - name: quorate
      image: quorate:local
      command: [quorate]
      args: [inspect, --dir=/var/lib/quorate/data]
      # "restore -" reads a backup from "kubectl attach -i".
      stdin: true
      stdinOnce: true
      securityContext:
        allowPrivilegeEscalation: false
        readOnlyRootFilesystem: true
        capabilities: {drop: [ALL]}
      volumeMounts:
        - {name: data, mountPath: /var/lib/quorate}
  volumes:
    - name: data
      persistentVolumeClaim: {claimName: data-quorate-0}
