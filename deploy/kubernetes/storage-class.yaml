# For ZeroFS's CSI driver, which tries each address until it finds the leader.
apiVersion: storage.k8s.io/v1
kind: StorageClass
metadata:
  name: zerofs-fast
provisioner: csi.zerofs.net
reclaimPolicy: Delete
parameters:
  gateway: gateway-0.zerofs-fast.svc:5564,gateway-1.zerofs-fast.svc:5564
  adminEndpoint: http://gateway-0.zerofs-fast.svc:7000,http://gateway-1.zerofs-fast.svc:7000
  volumesRoot: /volumes
  csi.storage.k8s.io/provisioner-secret-name: provisioner
  csi.storage.k8s.io/provisioner-secret-namespace: zerofs-fast
---
# DeleteVolume is not given the parameters, and reads these two from here.
apiVersion: v1
kind: Secret
metadata:
  name: provisioner
  namespace: zerofs-fast
stringData:
  adminEndpoint: http://gateway-0.zerofs-fast.svc:7000,http://gateway-1.zerofs-fast.svc:7000
  volumesRoot: /volumes
