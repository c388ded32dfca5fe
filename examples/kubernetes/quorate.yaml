# A quorate cluster with mutual TLS, whose members follow the StatefulSet's replicas.
# See README.md.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: quorate
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: quorate
rules:
  # The number of replicas.
  - {apiGroups: [apps], resources: [statefulsets], resourceNames: [quorate], verbs: [get]}
  # The record of the cluster's ID. It is immutable once it is written.
  - {apiGroups: [""], resources: [configmaps], resourceNames: [quorate-cluster-id], verbs: [get, create, patch]}
  # The pods' addresses and grace periods.
  - {apiGroups: [""], resources: [pods], verbs: [list]}
  # What "kubectl describe" shows.
  - {apiGroups: [""], resources: [events], verbs: [create]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: quorate
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: quorate}
subjects:
  - {kind: ServiceAccount, name: quorate}
---
apiVersion: v1
kind: Service
metadata:
  name: quorate
spec:
  # The name resolves to every pod, ready or not. None is ready until the founders
  # have found each other.
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    app.kubernetes.io/name: quorate
  ports:
    - {name: quorate, port: 7400}
    - {name: http, port: 7480}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: quorate
spec:
  serviceName: quorate
  replicas: 3
  # If pods started one at a time, the first would wait for others that are never started.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: quorate
  template:
    metadata:
      labels:
        app.kubernetes.io/name: quorate
    spec:
      serviceAccountName: quorate
      automountServiceAccountToken: true
      # A pod that the quorum needs puts off its stop for this long, less five seconds.
      terminationGracePeriodSeconds: 300
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: quorate
      containers:
        - name: quorate
          image: quorate:local
          command: [quorate]
          args:
            - serve
            - --dir=/var/lib/quorate/data
            - --name=$(POD_NAME)
            # With no port this is 7400, and right for IPv4 and IPv6 alike.
            - --listen=$(POD_IP)
            - --statefulset=quorate
            - --http=:7480
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            # As variables, these also serve "kubectl exec quorate-0 -- quorate ...".
            - {name: QUORATE_SEEDS, value: quorate}
            - {name: QUORATE_CERTS, value: /etc/quorate}
          ports:
            - {name: quorate, containerPort: 7400}
            - {name: http, containerPort: 7480}
          # A node that waits for a quorum is alive: restarting it would not help.
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          # Ready means caught up. The disruption budget and a rolling update go by it.
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
            timeoutSeconds: 5
          resources:
            requests: {cpu: 250m, memory: 512Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/quorate}
            # With a subPath, renewed certificates would never arrive.
            - {name: certs, mountPath: /etc/quorate, readOnly: true}
      volumes:
        - name: certs
          secret: {secretName: quorate-peer, defaultMode: 0440}
  volumeClaimTemplates:
    - metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: 10Gi}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: quorate
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: quorate
