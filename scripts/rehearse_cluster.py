"""Index and search on a cluster of separate hosts, while workers are killed and cut off.

    sudo python scripts/rehearse_cluster.py        # needs minio, and Debian's iproute2 and nftables

MinIO, the scheduler and three workers each get a network namespace and empty folders of their own. They
share only the installed code. Every answer of the cluster is compared with an in-process search of the
same version of the store.
"""

import os
import secrets
import socket
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle

from rehearsal import ROOT, check_nothing_lost, draw_slides, run, sandbox, say, start, wait_until

CLIENT = "192.0.2.1"
WORKERS = ["worker-1", "worker-2", "worker-3"]
HOSTS = {name: f"192.0.2.{number}" for number, name in enumerate(["minio", "scheduler", *WORKERS], 2)}
SCHEDULER, SLIDES, STORE = f"tls://{HOSTS['scheduler']}:8786", "s3://slides", "s3://search/archive.zarr"
FIRST, MORE, LAST = 80, 70, 20
"""How many slides each run adds. The last one doubles the archive, so the hash is fitted again."""
NO_DASHBOARD = ["--no-dashboard", "--dashboard-address", "127.0.0.1:0"]
DROP_ALL = """table inet cut {
    chain in { type filter hook input priority 0; policy drop; iif lo accept; }
    chain out { type filter hook output priority 0; policy drop; oif lo accept; }
}"""


class Site:
    """The hosts and their network."""

    def __init__(self, folder):
        self.folder = folder
        run("ip", "link", "add", "switch", "up", "type", "bridge")
        run("ip", "address", "add", f"{CLIENT}/24", "dev", "switch")
        for host, address in HOSTS.items():
            run("ip", "netns", "add", host)
            run(
                "ip",
                "link",
                "add",
                host,
                "up",
                "master",
                "switch",
                "type",
                "veth",
                "peer",
                "eth0",
                "netns",
                host,
            )
            run("ip", "-netns", host, "address", "add", f"{address}/24", "dev", "eth0")
            for link in ("lo", "eth0"):
                run("ip", "-netns", host, "link", "set", link, "up")

    def start(self, host, *command):
        """The scratch folder, which is also home, temp and cache, is an empty one on each host."""
        private = 'mount -t tmpfs none "$HOME" && mount -t tmpfs none /dev/shm && cd && exec "$@"'
        inside = ["ip", "netns", "exec", host, "unshare", "--mount", "sh", "-c", private, host]
        return start(self.folder / "logs" / host, *inside, *command)

    def start_worker(self, host):
        options = ["--name", host, "--nthreads", 1, "--no-nanny", *NO_DASHBOARD]
        return self.start(host, sys.executable, "-m", "dask", "worker", SCHEDULER, *options)

    def cut_off(self, host):
        run("ip", "netns", "exec", host, "nft", "-f", "-", input=DROP_ALL)

    def reconnect(self, host):
        run("ip", "netns", "exec", host, "nft", "flush", "ruleset")

    def command(self, *arguments):
        return start(self.folder / "logs/client", sys.executable, "-m", "wsidask", *arguments)

    def finish(self, process):
        assert process.wait(240) == 0, f"{process.args[3]} ended with status {process.returncode}"
        say(f"{process.args[3]}: {(self.folder / 'logs/client').read_text().splitlines()[-1]}")


def configure(folder):
    """Credentials and certificates go by environment, since the hosts share no folder."""
    run("sh", ROOT / "deploy/make_certificates.sh", folder / "tls")
    user, password, tls = secrets.token_hex(8), secrets.token_hex(16), "DASK_DISTRIBUTED__COMM__TLS__"
    os.environ.update(
        MINIO_ROOT_USER=user,
        MINIO_ROOT_PASSWORD=password,
        **dict.fromkeys(["MINIO_UPDATE", "MINIO_BROWSER", "MINIO_CALLHOME_ENABLE"], "off"),
        AWS_ACCESS_KEY_ID=user,
        AWS_SECRET_ACCESS_KEY=password,
        AWS_ENDPOINT_URL=f"http://{HOSTS['minio']}:9000",
        DASK_CONFIG=str(ROOT / "deploy/dask.yaml"),
    )
    os.environ[f"{tls}CA_FILE"] = (folder / "tls/ca.crt").read_text()
    for role in ("SCHEDULER", "WORKER", "CLIENT"):
        os.environ[f"{tls}{role}__CERT"] = (folder / "tls/tls.crt").read_text()
        os.environ[f"{tls}{role}__KEY"] = (folder / "tls/tls.key").read_text()


def listening(host, port):
    with socket.socket() as probe:
        return probe.connect_ex((HOSTS[host], port)) == 0


class Questions:
    """A client that keeps searching. Its queries rank every slide, so that any missing shard shows."""

    def __init__(self, slides):
        import wsidask

        self.remote, self.local = wsidask.open(STORE, scheduler=SCHEDULER), wsidask.open(STORE)
        self.queries = cycle([(slide, route) for slide in slides for route in ("scan", "index")])
        self.stop, self.seconds, self.versions = threading.Event(), [], set()

    def keep_asking(self):
        while not self.stop.wait(0.5):
            self.ask()

    def ask(self):
        version = self.remote.refresh().version
        if self.local.refresh().version != version:
            return
        slide, route = next(self.queries)
        query = {"slide": slide, "box": (0, 0, 512, 512), "k": 1000, "per_slide": 1, "proposals": route}
        expected, started = self.local.search(**query), time.monotonic()
        answer = self.remote.search(**query)
        if self.remote.version == self.local.version == version:  # Otherwise a purge moved one of them on.
            assert answer.to_dicts() == expected.to_dicts(), (
                f"{route} of {slide} differs at version {version}"
            )
            assert route != "scan" or len(answer) == len(self.local.slides()) - 1
            self.seconds.append(time.monotonic() - started)
            self.versions.add(version)


def main():
    folder = sandbox(["minio", "nft", "openssl"], limit_s=900)
    configure(folder)
    import s3fs

    import wsidask
    from wsidask.cluster.connect import connect, workers_of

    site = Site(folder)
    site.start("minio", "minio", "server", "objects", "--address", f"{HOSTS['minio']}:9000")
    site.start("scheduler", sys.executable, "-m", "dask", "scheduler", "--host", SCHEDULER, *NO_DASHBOARD)
    paths = draw_slides(folder / "slides", FIRST + MORE + LAST)
    wait_until(lambda: listening("minio", 9000) and listening("scheduler", 8786), "the servers")
    workers = {host: site.start_worker(host) for host in WORKERS}
    client, bucket = connect(SCHEDULER), s3fs.S3FileSystem()
    client.wait_for_workers(len(WORKERS), timeout=120)
    assert not any(client.run(os.path.exists, folder / "slides").values())
    for url in (SLIDES, STORE):
        bucket.mkdir(url)

    def add(slides):
        bucket.put(list(map(str, slides)), [f"{SLIDES}/{path.name}" for path in slides])
        return site.command("index", SLIDES, "--store", STORE, "--scheduler", SCHEDULER)

    def is_encoding(host):
        assert indexing.poll() is None, f"the run ended before {host} could fail"
        return any(keys for worker, keys in client.processing().items() if f"//{HOSTS[host]}:" in worker)

    def hosts_up():
        return {worker["name"] for worker in workers_of(client).values()}

    def answers(count):
        enough = len(questions.seconds) + count
        wait_until(lambda: asking.result() if asking.done() else len(questions.seconds) >= enough, "answers")

    site.finish(add(paths[:FIRST]))
    site.finish(site.command("doctor", SLIDES, "--store", STORE, "--scheduler", SCHEDULER))
    questions = Questions([path.name for path in paths[:3]])
    with ThreadPoolExecutor(1) as thread:
        asking = thread.submit(questions.keep_asking)
        try:
            answers(4)
            archive, indexing = wsidask.open(STORE), add(paths[FIRST : FIRST + MORE])
            wait_until(lambda: len(archive.refresh().slides()) > FIRST, "the run's first commit")
            wait_until(lambda: is_encoding("worker-1") and is_encoding("worker-2"), "tasks on the workers")
            workers["worker-1"].kill()
            site.cut_off("worker-2")
            say(f"killed worker-1 and cut worker-2 off, with {len(archive.slides())} slides committed")
            answers(4)
            site.finish(indexing)
            assert hosts_up() == {"worker-3"}

            site.reconnect("worker-2")
            workers["worker-1"] = site.start_worker("worker-1")
            wait_until(lambda: "worker-1" in hosts_up(), "a new worker-1")
            say("worker-2's network is back, and worker-1 is replaced")
            removed = paths[5 : FIRST + MORE : 30]
            indexing = add(paths[-LAST:])
            wait_until(lambda: is_encoding("worker-3"), "the last run")
            site.finish(site.command("remove", STORE, *(path.name for path in removed)))
            site.finish(indexing)
            answers(4)
            site.finish(site.command("compact", STORE, "--now", "--scheduler", SCHEDULER))
            answers(4)
            site.finish(site.command("verify", STORE))
        finally:
            questions.stop.set()
    asking.result()
    seconds = sorted(questions.seconds)
    say(
        f"{len(seconds)} answers over {len(questions.versions)} versions were whole and right, and no query "
        f"failed; the median took {seconds[len(seconds) // 2]:.2f} s and the slowest {seconds[-1]:.1f} s"
    )
    assert archive.refresh().status()["fitted_on"] > FIRST
    check_nothing_lost(archive, [path for path in paths if path not in removed])


if __name__ == "__main__":
    main()
