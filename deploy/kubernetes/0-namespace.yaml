apiVersion: v1
kind: Namespace
metadata:
  name: zerofs-fast
  labels:
    pod-security.kubernetes.io/enforce: restricted
