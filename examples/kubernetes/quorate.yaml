# Three quorate servers with mutual TLS. Every pod has the same configuration, for
# its first start, a restart, a lost volume and a later join. See README.md.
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
  # If pods started one at a time, the first would wait for founders that are never started.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      app.kubernetes.io/name: quorate
  template:
    metadata:
      labels:
        app.kubernetes.io/name: quorate
    spec:
      # The pods find each other by DNS, and need no variables for other services.
      enableServiceLinks: false
      automountServiceAccountToken: false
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
            # These stay as they are when the set is scaled.
            - --founders=quorate-0,quorate-1,quorate-2
            - --http=:7480
          env:
            - name: POD_NAME
              valueFrom: {fieldRef: {fieldPath: metadata.name}}
            - name: POD_IP
              valueFrom: {fieldRef: {fieldPath: status.podIP}}
            # As variables, these also serve "kubectl exec quorate-0 -- quorate ...".
            - {name: QUORATE_SEEDS, value: quorate}
            - {name: QUORATE_CERTS, value: /etc/quorate}
            - name: QUORATE_CLUSTER_ID
              valueFrom: {configMapKeyRef: {name: quorate, key: cluster-id, optional: true}}
          ports:
            - {name: quorate, containerPort: 7400}
            - {name: http, containerPort: 7480}
          # A node that waits for a quorum is alive: restarting it would not help.
          livenessProbe:
            httpGet: {path: /livez, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          # Ready means caught up, so a rolling update never takes down a second voter.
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
