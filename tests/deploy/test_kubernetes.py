import copy
import shlex
from importlib.metadata import distribution
from pathlib import Path

import jsonschema
import pytest
import typer
import yaml
from distributed.cli import dask_scheduler, dask_worker

from wsidask.cli import app

kubernetes_validate = pytest.importorskip("kubernetes_validate")
controller = pytest.importorskip("dask_kubernetes.operator.controller.controller")

FOLDER = Path(__file__).parents[2] / "deploy/kubernetes"
MANIFESTS = {
    manifest["kind"]: manifest for manifest in map(yaml.safe_load, map(Path.read_text, FOLDER.glob("*.yaml")))
}
CRDS = "dask_kubernetes/operator/deployment/helm/dask-kubernetes-operator/crds"
CLUSTER, GROUP = MANIFESTS["DaskCluster"], MANIFESTS["DaskWorkerGroup"]
NIGHTLY = MANIFESTS["CronJob"]["spec"]["jobTemplate"]["spec"]["template"]
PODS = {
    "scheduler": CLUSTER["spec"]["scheduler"]["spec"],
    "index": CLUSTER["spec"]["worker"]["spec"],
    "query": GROUP["spec"]["worker"]["spec"],
    "nightly": NIGHTLY["spec"],
}


def closed(schema):
    """The API server drops a field that a schema does not know, and kubectl refuses it."""
    if isinstance(schema, dict):
        schema = {name: closed(value) for name, value in schema.items()}
        if schema.get("type") == "object" and "properties" in schema:
            schema.setdefault("additionalProperties", False)
    return schema


def validate(manifest):
    group, _, version = manifest["apiVersion"].rpartition("/")
    if group != "kubernetes.dask.org":
        kubernetes_validate.validate(manifest, "1.37", strict=True)
        return
    text = distribution("dask-kubernetes").locate_file(f"{CRDS}/{manifest['kind'].lower()}.yaml").read_text()
    versions = yaml.load(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))["spec"]["versions"]
    (schema,) = (known["schema"]["openAPIV3Schema"] for known in versions if known["name"] == version)
    jsonschema.Draft4Validator(closed(schema["properties"]["spec"])).validate(manifest["spec"])


def test_every_file_is_checked():
    assert len(MANIFESTS) == len(list(FOLDER.iterdir()))


@pytest.mark.parametrize("kind", sorted(MANIFESTS))
def test_a_manifest_fits_its_schema(kind):
    validate(MANIFESTS[kind])


@pytest.mark.parametrize(
    ("kind", "path", "field", "value"),
    [
        ("DaskCluster", ["worker"], "replicas", "four"),
        ("DaskCluster", ["scheduler", "spec", "containers", 0], "arguments", []),
        ("DaskWorkerGroup", ["worker", "spec", "containers", 0], "envFrom", {}),
        ("CronJob", [], "schedul", "0 1 * * *"),
        ("NetworkPolicy", [], "policyTypes", "Ingress"),
    ],
)
def test_a_mistake_does_not_fit(kind, path, field, value):
    manifest = copy.deepcopy(MANIFESTS[kind])
    place = manifest["spec"]
    for step in path:
        place = place[step]
    place[field] = value
    with pytest.raises(jsonschema.ValidationError):
        validate(manifest)


def test_what_the_operator_builds_is_valid_and_is_fenced_by_the_policy():
    name, service = CLUSTER["metadata"]["name"], CLUSTER["spec"]["scheduler"]["service"]
    scheduler = controller.build_scheduler_deployment_spec(name, PODS["scheduler"], {}, {})
    workers = [
        controller.build_worker_deployment_spec(role, "default", cluster, "0", PODS[role], {}, {})
        for role, cluster in (("index", name), ("query", GROUP["spec"]["cluster"]))
    ]
    policy = MANIFESTS["NetworkPolicy"]["spec"]
    for deployment in (scheduler, *workers):
        validate(deployment)
        assert policy["podSelector"]["matchLabels"].items() <= deployment["metadata"]["labels"].items()
    assert service["type"] == "ClusterIP"
    assert service["selector"].items() <= scheduler["metadata"]["labels"].items()
    host = controller.build_scheduler_service_spec(name, service, {}, {})["metadata"]["name"]
    assert MANIFESTS["ConfigMap"]["data"]["SCHEDULER"] == f"tls://{host}:8786"
    assert {"podSelector": {"matchLabels": NIGHTLY["metadata"]["labels"]}} in policy["ingress"][1]["from"]


def test_every_pod_has_the_certificates_and_no_credential_is_spelled_out():
    for pod in PODS.values():
        (container,) = pod["containers"]
        assert {"name": "tls", "secret": {"secretName": "wsidask-tls"}} in pod["volumes"]
        assert {"name": "tls", "mountPath": "/tls", "readOnly": True} in container["volumeMounts"]
        assert "env" not in container
    assert MANIFESTS["ConfigMap"]["data"].keys() == {"SLIDES", "STORE", "SCHEDULER"}


def test_the_commands_parse():
    arguments = {role: pod["containers"][0]["args"] for role, pod in PODS.items()}
    assert (
        dask_scheduler.main.make_context("", arguments["scheduler"][2:]).params["host"].startswith("tls://")
    )
    index, query = (
        dask_worker.main.make_context("", arguments[role][2:]).params for role in ("index", "query")
    )
    assert (index["resources"], query["resources"]) == (f"index={index['nthreads']}", "query=1")
    for role, options in (
        ("index", index),
        ("query", query),
    ):  # Unasked, Dask takes a share by the node's cores.
        assert options["memory_limit"] == PODS[role]["containers"][0]["resources"]["limits"]["memory"] + "B"
    for line in arguments["nightly"][-1].splitlines():
        _, name, *words = shlex.split(line.partition("||")[0])
        assert typer.main.get_command(app).commands[name].make_context(name, words).params["scheduler"]
