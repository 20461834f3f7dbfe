"""Index through deploy/slurm/run.py on a one-node SLURM, while workers retire and are replaced.

    sudo python scripts/rehearse_slurm.py        # needs Debian's slurm-wlm, munge and iproute2

The daemons run in a sandbox, with their own key and configuration. Half of the slides are served slowly
until the first jobs have retired, so that the run outlasts them without a large archive.
"""

import os
import re
import socket
import subprocess
import sys
import threading
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from rehearsal import ROOT, check_nothing_lost, draw_slides, run, sandbox, say, start, wait_until

SLIDES, NODE = 60, "192.0.2.1"
CONFIGURATION = """
ClusterName=rehearsal
SlurmctldHost=node({node})
SlurmUser=root
AuthInfo=socket={folder}/munge.socket
StateSaveLocation={folder}/state
SlurmdSpoolDir={folder}/spool
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
SelectType=select/cons_tres
SelectTypeParameters=CR_CPU
SlurmdParameters=config_overrides
NodeName=node NodeAddr={node} CPUs=2 RealMemory=8000
PartitionName=main Nodes=node Default=YES State=UP
"""


def start_slurm(folder):
    socket.sethostname("node")
    run("ip", "link", "add", "nodes", "up", "type", "bridge")
    run("ip", "address", "add", f"{NODE}/24", "dev", "nodes")
    (folder / "hosts").write_text(f"127.0.0.1 localhost\n{NODE} node\n")
    run("mount", "--bind", folder / "hosts", "/etc/hosts")
    (folder / "slurm.conf").write_text(CONFIGURATION.format(folder=folder, node=NODE))
    os.environ["SLURM_CONF"] = str(folder / "slurm.conf")
    run("mungekey", "--create", f"--keyfile={folder}/munge.key")
    files = [f"--{kind}-file={folder}/munge.{kind}" for kind in ("key", "pid", "seed")]
    start(folder / "logs/munged", "munged", "-F", "--force", f"--socket={folder}/munge.socket", *files)
    wait_until((folder / "munge.socket").exists, "munged")
    for daemon in ("slurmctld", "slurmd"):
        start(folder / "logs" / daemon, daemon, "-D")
    wait_until(lambda: b"idle" in subprocess.run("sinfo", capture_output=True).stdout, "the node", 60)
    say(f"{run('sinfo', '--version').strip()} is up")


def serve(paths, store, hurry):
    """Serve byte ranges. Once the hash is fitted, the later slides are held back until `hurry` is set."""
    contents = {f"/{path.name}": path.read_bytes() for path in paths}

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            content = contents[self.path]
            first, last = map(int, re.findall(r"\d+", self.headers["Range"]))
            body = content[first : last + 1]
            if store.exists() and self.path >= f"/{paths[len(paths) // 2].name}":
                hurry.wait(12)
            self.send_response_only(206)
            self.send_header("Content-Range", f"bytes {first}-{first + len(body) - 1}/{len(content)}")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            with suppress(ConnectionError):
                self.wfile.write(body)

    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return [f"http://127.0.0.1:{server.server_port}{name}" for name in contents]


def jobs():
    lines = run("squeue", "--noheader", "--states=all", "--format=%i %T %M").splitlines()
    return {int(number): (state, elapsed) for number, state, elapsed in map(str.split, lines)}


def main():
    folder = sandbox(["munged", "mungekey", "slurmctld", "slurmd", "sbatch"], limit_s=600)
    import wsidask

    start_slurm(folder)
    paths, hurry, store = draw_slides(folder / "slides", SLIDES), threading.Event(), folder / "archive.zarr"
    urls = serve(paths, store, hurry)
    size = ["--jobs", 2, "--cores", 1, "--memory", "2GB", "--minutes", 2, "--margin", 1]
    place = ["--interface", "nodes", "--folder", folder / "logs"]
    command = [sys.executable, ROOT / "deploy/slurm/run.py", *size, *place, "--"]
    indexing = start(folder / "logs/run", *command, "index", *urls, "--store", store)

    def indexed():
        assert indexing.poll() is None, f"the run ended early, with status {indexing.returncode}"
        with suppress(wsidask.WsidaskError):
            return len(wsidask.open(store).slides())

    wait_until(indexed, "the first commit")
    first = [number for number, (state, _) in jobs().items() if state == "RUNNING"]
    say(f"jobs {first} are running, and {indexed()} of {SLIDES} slides are committed")
    wait_until(lambda: {jobs()[n][0] for n in first}.isdisjoint(["RUNNING", "COMPLETING"]), "retirement")
    for number in first:
        state, elapsed = jobs()[number]
        say(f"job {number} retired ({state}) after {elapsed} of its 2:00, with {indexed()} slides committed")
        assert state in ("COMPLETED", "CANCELLED")  # dask-jobqueue cancels a job that lingers after retiring.
        assert "worker-lifetime-reached" in next(folder.glob(f"logs/*-{number}.err")).read_text()
    assert indexed() < SLIDES
    hurry.set()

    assert indexing.wait(180) == 0
    replacements = [number for number in jobs() if number > max(first)]
    assert replacements
    say(f"jobs {replacements} replaced them: {(folder / 'logs/run').read_text().splitlines()[-1]}")
    for number in (*first, replacements[0]):
        assert "Registered to: tls://" in " ".join(
            next(folder.glob(f"logs/*-{number}.err")).read_text().split()
        )
    wait_until(lambda: not run("squeue", "--noheader"), "the jobs to be cancelled", 60)
    assert not list(folder.glob("logs/.dask-jobqueue*"))
    say("the workers used TLS, and no job or key is left")
    check_nothing_lost(wsidask.open(store), paths)


if __name__ == "__main__":
    main()
