# One file for each pod. They differ only in `role` and `peers`. The variables come from the Secret `gateway`.
apiVersion: v1
kind: ConfigMap
metadata:
  name: gateway
  namespace: zerofs-fast
data:
  gateway-0.toml: |
    [replication]
    node_id = "${POD_NAME}"
    role = "leader"
    replication_listen = "0.0.0.0:9000"
    peers = ["gateway-1:9000"]

    [storage]
    url = "${ZEROFS_URL}"
    encryption_password = "${ZEROFS_PASSWORD}"

    [cache]
    dir = "/var/cache/zerofs-fast"
    disk_size_gb = 10.0
    memory_size_gb = 1.0

    [servers.ninep]
    addresses = ["0.0.0.0:5564"]

    [servers.rpc]
    addresses = ["0.0.0.0:7000"]

    [prometheus]
    addresses = ["0.0.0.0:9091"]
  gateway-1.toml: |
    [replication]
    node_id = "${POD_NAME}"
    role = "standby"
    replication_listen = "0.0.0.0:9000"
    peers = ["gateway-0:9000"]

    [storage]
    url = "${ZEROFS_URL}"
    encryption_password = "${ZEROFS_PASSWORD}"

    [cache]
    dir = "/var/cache/zerofs-fast"
    disk_size_gb = 10.0
    memory_size_gb = 1.0

    [servers.ninep]
    addresses = ["0.0.0.0:5564"]

    [servers.rpc]
    addresses = ["0.0.0.0:7000"]

    [prometheus]
    addresses = ["0.0.0.0:9091"]
