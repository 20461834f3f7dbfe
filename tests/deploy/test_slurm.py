"""What needs no SLURM. scripts/rehearse_slurm.py runs the rest."""

import os
import re
import sys

import pytest
from distributed import Security

pytest.importorskip("dask_jobqueue")
from deploy.slurm import run


def parse(monkeypatch, *words):
    monkeypatch.setattr(sys, "argv", ["run.py", "--jobs=2", "--cores=8", "--memory=16GB", *map(str, words)])
    return run.parse()


def test_a_job_uses_tls_and_retires_before_its_wall_time(monkeypatch, tmp_path):
    options = parse(
        monkeypatch, "--minutes=60", "--interface=lo", "--folder", tmp_path, "--", "index", "--store=x"
    )
    assert options.command == ["index", "--store=x"]
    with run.start_cluster(options, "test", Security.temporary()) as cluster:
        script = cluster.job_script()
        assert f" {cluster.scheduler_address} " in script
        assert cluster.scheduler_address.startswith("tls://127.0.0.1:")
        assert not os.stat(re.search(r"--tls-key (\S+)", script)[1]).st_mode & 0o077
    lifetime_s, stagger_s = map(float, re.findall(r"--lifetime\S* ([\d.]+)s", script))
    assert "#SBATCH -t 60\n" in script
    assert lifetime_s + stagger_s == pytest.approx(55 * 60)


def test_a_margin_that_leaves_no_time_is_refused(monkeypatch):
    with pytest.raises(SystemExit):
        parse(monkeypatch, "--minutes=5", "--", "doctor")


def test_a_run_whose_jobs_are_all_gone_ends(monkeypatch, tmp_path):
    (tmp_path / "squeue").write_text("#!/bin/sh\n")
    (tmp_path / "squeue").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(run, "POLL_SECONDS", 0)
    with pytest.raises(SystemExit, match="no job is left"):
        run.watch(lambda: False, "test", tmp_path)
