"""The Kubernetes manifests: their schemas, and what they must agree on."""

import tomllib
from typing import Any

import kubernetes_validate  # type: ignore[import-not-found]
import yaml  # type: ignore[import-untyped]
from confine import DEPLOY

OLDEST_KUBERNETES = "1.28"

OBJECTS: dict[tuple[str, str], Any] = {
    (it["kind"], it["metadata"]["name"]): it
    for file in sorted((DEPLOY / "kubernetes").iterdir())
    for it in yaml.safe_load_all(file.read_text())
}
POD = OBJECTS["StatefulSet", "gateway"]["spec"]["template"]
CONTAINER = POD["spec"]["containers"][0]
PORTS: dict[str, int] = {port["name"]: port["containerPort"] for port in CONTAINER["ports"]}
PODS = ["gateway-0", "gateway-1"]


def config_of(pod: str) -> str:
    return str(OBJECTS["ConfigMap", "gateway"]["data"][f"{pod}.toml"])


def args_of(pod: str) -> list[str]:
    return [arg.replace("$(POD_NAME)", pod) for arg in CONTAINER["args"]]


def check() -> None:
    for it in OBJECTS.values():
        kubernetes_validate.validate(it, OLDEST_KUBERNETES, strict=True)

    first, second = (tomllib.loads(config_of(pod)) for pod in PODS)
    assert {**first, "replication": None} == {**second, "replication": None}
    for pod, config, peer in zip(PODS, (first, second), reversed(PODS), strict=True):
        assert args_of(pod)[-1] == f"{CONTAINER['volumeMounts'][0]['mountPath']}/{pod}.toml"
        assert config["cache"]["dir"] == CONTAINER["volumeMounts"][1]["mountPath"]
        assert config["replication"]["peers"] == [f"{peer}:{PORTS['replication']}"]
        service = OBJECTS["Service", pod]["spec"]
        assert list(service["selector"].values()) == [pod]
        assert {port["name"]: port["port"] for port in service["ports"]} == PORTS

    parameters = OBJECTS["StorageClass", "zerofs-fast"]["parameters"]
    hosts = [f"{pod}.{OBJECTS['Service', pod]['metadata']['namespace']}.svc" for pod in PODS]
    assert parameters["gateway"].split(",") == [f"{host}:{PORTS['ninep']}" for host in hosts]
    assert parameters["adminEndpoint"].split(",") == [f"http://{host}:{PORTS['admin']}" for host in hosts]
    secret = OBJECTS["Secret", parameters["csi.storage.k8s.io/provisioner-secret-name"]]
    assert secret["stringData"] == {key: parameters[key] for key in ("adminEndpoint", "volumesRoot")}

    # A policy whose selector matched nothing would leave every port open.
    policy = OBJECTS["NetworkPolicy", "gateway"]["spec"]
    budget = OBJECTS["PodDisruptionBudget", "gateway"]["spec"]
    assert policy["podSelector"] == budget["selector"] == {"matchLabels": POD["metadata"]["labels"]}
    assert {port["port"] for rule in policy["ingress"] for port in rule["ports"]} == PORTS.keys()
