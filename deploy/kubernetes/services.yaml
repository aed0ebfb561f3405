# One Service for each pod, since clients find the leader themselves. Its address stays when the pod is replaced, so
# nobody waits for a DNS cache, and it refuses connections once the pod is not ready.
apiVersion: v1
kind: Service
metadata:
  name: gateway-0
  namespace: zerofs-fast
spec:
  selector:
    statefulset.kubernetes.io/pod-name: gateway-0
  ports:
    - {name: ninep, port: 5564}
    - {name: admin, port: 7000}
    - {name: replication, port: 9000}
    - {name: metrics, port: 9091}
---
apiVersion: v1
kind: Service
metadata:
  name: gateway-1
  namespace: zerofs-fast
spec:
  selector:
    statefulset.kubernetes.io/pod-name: gateway-1
  ports:
    - {name: ninep, port: 5564}
    - {name: admin, port: 7000}
    - {name: replication, port: 9000}
    - {name: metrics, port: 9091}
