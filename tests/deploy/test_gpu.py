"""The requests for GPUs, as far as they can be checked without one."""

from pathlib import Path

import pytest
import yaml
from distributed import Security
from distributed.cli import dask_worker

pytest.importorskip("dask_jobqueue")
from deploy.slurm import run
from tests.deploy.test_kubernetes import CLUSTER, validate
from tests.deploy.test_slurm import parse

DEPLOY = Path(__file__).parents[2] / "deploy"


def test_a_kubernetes_worker_has_one_gpu_and_takes_indexing_tasks():
    group = yaml.safe_load((DEPLOY / "gpu/kubernetes.yaml").read_text())
    validate(group)
    (container,) = group["spec"]["worker"]["spec"]["containers"]
    options = dask_worker.main.make_context("", container["args"][2:]).params
    assert group["spec"]["cluster"] == CLUSTER["metadata"]["name"]
    assert container["resources"]["limits"]["nvidia.com/gpu"] == "1"
    assert options["resources"] == f"index={options['nthreads']}"


def test_the_compose_file_amends_services_that_exist():
    base, amended = (
        yaml.safe_load((DEPLOY / name / "compose.yaml").read_text()) for name in ("compose", "gpu")
    )
    assert amended["services"].keys() <= base["services"].keys()
    assert "build" in base["services"]["buckets"]


@pytest.mark.parametrize("words", [[], ["--gpus=a100:1"]])
def test_a_slurm_job_asks_for_gpus_only_if_told(monkeypatch, tmp_path, words):
    options = parse(monkeypatch, *words, "--interface=lo", "--folder", tmp_path, "--", "index")
    with run.start_cluster(options, "test", Security.temporary()) as cluster:
        asked = [line for line in cluster.job_script().splitlines() if "--gres" in line]
    assert asked == ["#SBATCH --gres=gpu:a100:1"] * len(words)
