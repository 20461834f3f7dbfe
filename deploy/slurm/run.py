"""Run a wsidask command on SLURM jobs, which retire before their wall time and are replaced.

    python run.py --jobs 20 --cores 16 --memory 32GB -- index /archive/slides --store /archive/search.zarr

The scheduler lives in this process, under TLS keys that are made for this run alone.
Other settings of dask-jobqueue, such as a job's prologue, come from its own jobqueue.yaml.
"""

import argparse
import os
import signal
import subprocess
import sys
import time
import uuid
from pathlib import Path

import dask
from dask_jobqueue import SLURMCluster
from distributed import Security

NO_WEB_PAGES = {"distributed.scheduler.http.routes": [], "distributed.worker.http.routes": []}
POLL_SECONDS, POLLS_WITHOUT_JOBS = 20, 3
STAGGER = 0.05


def parse():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("--jobs", type=int, required=True, help="how many jobs to keep running")
    add("--cores", type=int, required=True, help="for each job")
    add("--memory", required=True, help="for each job, such as 32GB")
    add("--minutes", type=int, default=240, help="a job's wall time (default: 240)")
    add("--margin", type=float, default=5, help="minutes of it kept for starting and stopping (default: 5)")
    add("--gpus", help="for each job, such as 1 or a100:1; a job's worker uses all that it gets")
    add("--partition")
    add("--account")
    add("--interface", help="the network between the nodes, such as ib0")
    add("--folder", type=Path, default=Path("wsidask-jobs"), help="for logs and keys; all nodes must see it")
    add("command", nargs="+", help="after --: index, import, survey, refit, compact or doctor, with options")
    options = parser.parse_args()
    if options.jobs < 1 or options.cores < 1:
        parser.error("--jobs and --cores must be at least 1")
    if not 0 < options.margin < options.minutes:
        parser.error("--margin must be above 0 and below --minutes")
    return options


def start_cluster(options, name, security):
    usable_s = 60 * (options.minutes - options.margin)
    lifetime = ["--lifetime", f"{usable_s * (1 - STAGGER)}s", "--lifetime-stagger", f"{usable_s * STAGGER}s"]
    configured = dask.config.get("jobqueue.slurm.job-extra-directives") or []
    asked_gpus = [f"--gres=gpu:{options.gpus}"] if options.gpus else []
    return SLURMCluster(
        job_name=name,
        queue=options.partition,
        account=options.account,
        cores=options.cores,
        processes=1,
        memory=options.memory,
        walltime=str(options.minutes),
        job_extra_directives=[*configured, *asked_gpus],
        interface=options.interface,
        security=security,
        shared_temp_directory=str(options.folder.resolve()),
        log_directory=str(options.folder.resolve()),
        scheduler_options={"dashboard": False, "dashboard_address": "127.0.0.1:0"},
        worker_extra_args=[*lifetime, "--no-dashboard", "--dashboard-address", "127.0.0.1:0"],
    )


def client_settings(security):
    tls = security.get_tls_config_for_role("client")
    return {
        "DASK_DISTRIBUTED__COMM__TLS__CA_FILE": tls["ca_file"],
        "DASK_DISTRIBUTED__COMM__TLS__CLIENT__CERT": tls["cert"],
        "DASK_DISTRIBUTED__COMM__TLS__CLIENT__KEY": tls["key"],
    }


def watch(done, name, folder):
    """Wait until `done`. A job that dies before its worker connects is not replaced, so all may be gone."""
    empty_polls, due = 0, time.monotonic()
    while not done():
        if time.monotonic() > due:
            queue = subprocess.run(["squeue", "--noheader", "--name", name], capture_output=True, check=False)
            empty_polls = 0 if queue.stdout or queue.returncode else empty_polls + 1
            due = time.monotonic() + POLL_SECONDS
        if empty_polls > POLLS_WITHOUT_JOBS:
            sys.exit(f"error: no job is left, and none started a worker again; see the logs in {folder}")
        time.sleep(0.5)


def main():
    options, name, security = parse(), f"wsidask-{uuid.uuid4().hex[:8]}", Security.temporary()
    for hang_up in (signal.SIGTERM, signal.SIGHUP):  # Leave through the `with`, which cancels the jobs.
        if signal.getsignal(hang_up) is not signal.SIG_IGN:
            signal.signal(hang_up, lambda number, _: sys.exit(128 + number))
    options.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with (
        dask.config.set(NO_WEB_PAGES),
        start_cluster(options, name, security) as cluster,
    ):
        cluster.scale(jobs=options.jobs)
        cluster.adapt(minimum_jobs=options.jobs, maximum_jobs=options.jobs)
        print(f"waiting for the first of {options.jobs} jobs named {name}", file=sys.stderr)
        watch(lambda: cluster.scheduler.workers, name, options.folder)
        command = [
            sys.executable,
            "-m",
            "wsidask",
            *options.command,
            "--scheduler",
            cluster.scheduler_address,
        ]
        with subprocess.Popen(command, env=os.environ | client_settings(security)) as process:
            try:
                watch(lambda: process.poll() is not None, name, options.folder)
            finally:
                process.terminate()
    return process.returncode


if __name__ == "__main__":
    sys.exit(main())
