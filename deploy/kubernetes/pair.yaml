apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: gateway
  namespace: zerofs-fast
spec:
  replicas: 2
  # Older API servers require a name. Nothing uses it, since each pod has a Service of its own.
  serviceName: gateway
  # After a crash of both, neither node leads until it has heard the other.
  podManagementPolicy: Parallel
  # Different releases refuse each other, so a rolling update would never finish.
  updateStrategy:
    type: OnDelete
  selector:
    matchLabels:
      app.kubernetes.io/name: zerofs-fast
  template:
    metadata:
      labels:
        app.kubernetes.io/name: zerofs-fast
    spec:
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels:
                  app.kubernetes.io/name: zerofs-fast
          preferredDuringSchedulingIgnoredDuringExecution:
            - weight: 100
              podAffinityTerm:
                topologyKey: topology.kubernetes.io/zone
                labelSelector:
                  matchLabels:
                    app.kubernetes.io/name: zerofs-fast
      # A node that has the only copy of some writes stores them before it exits, and a slow bucket delays that.
      terminationGracePeriodSeconds: 300
      automountServiceAccountToken: false
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10564
        runAsGroup: 10564
        fsGroup: 10564
        # deploy/container/seccomp.json. RuntimeDefault works too, with epoll in place of io_uring.
        seccompProfile:
          type: Localhost
          localhostProfile: zerofs-fast.json
      containers:
        - name: server
          image: registry.example.com/zerofs-fast:0.1.0
          args: [run, -c, /etc/zerofs-fast/$(POD_NAME).toml]
          env:
            - name: POD_NAME
              valueFrom:
                fieldRef:
                  fieldPath: metadata.name
          envFrom:
            - secretRef:
                name: gateway
          ports:
            - {name: ninep, containerPort: 5564}
            - {name: admin, containerPort: 7000}
            - {name: replication, containerPort: 9000}
            - {name: metrics, containerPort: 9091}
          # This port is open in every role; /health/ready would leave the standby unready for ever. There is no
          # liveness probe, because a node that waits for its bucket may hold the only copy of some writes.
          readinessProbe:
            tcpSocket:
              port: replication
            periodSeconds: 2
          resources:
            requests:
              cpu: "1"
              memory: 1536Mi
              ephemeral-storage: 12G
            limits:
              memory: 1536Mi
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - {name: config, mountPath: /etc/zerofs-fast, readOnly: true}
            - {name: cache, mountPath: /var/cache/zerofs-fast}
      volumes:
        - name: config
          configMap:
            name: gateway
        # It outlasts a restart of the container, whose next server can then prove that the last one has ended.
        - name: cache
          emptyDir:
            sizeLimit: 12G
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: gateway
  namespace: zerofs-fast
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      app.kubernetes.io/name: zerofs-fast
