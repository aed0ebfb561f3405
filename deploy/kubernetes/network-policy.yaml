# 9P and the admin API have no authentication: whoever reaches them is root on every volume.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: gateway
  namespace: zerofs-fast
spec:
  podSelector:
    matchLabels:
      app.kubernetes.io/name: zerofs-fast
  policyTypes: [Ingress]
  ingress:
    - ports:
        - port: replication
      from:
        - podSelector:
            matchLabels:
              app.kubernetes.io/name: zerofs-fast
    # The CSI driver. If its pods use the host's network, add an ipBlock with the nodes' addresses.
    - ports:
        - port: ninep
        - port: admin
      from:
        - namespaceSelector:
            matchLabels:
              zerofs-fast/client: "true"
    - ports:
        - port: metrics
      from:
        - namespaceSelector:
            matchLabels:
              zerofs-fast/monitoring: "true"
