"""The compose file's own commands, as plain processes: only its paths, host names and ports are changed."""

import json
import os
import re
import shlex
import shutil
import socket
import ssl
import subprocess
import sys
import urllib.request
from contextlib import ExitStack
from pathlib import Path

import psutil
import pytest
import s3fs
import yaml
from distributed import Client, Security

from tests.support import wait_until, write_slides
from wsidask.cluster.connect import connect
from wsidask.errors import ClusterError

DEPLOY = Path(__file__).parents[2] / "deploy"
COMPOSE = yaml.safe_load((DEPLOY / "compose/compose.yaml").read_text())
SERVICES = COMPOSE["services"]
PORTS = (8786, 9000, 8765, 9333, 8080, 8888, 19000, 19333, 18080, 18888)
pytestmark = pytest.mark.skipif(not shutil.which("openssl"), reason="openssl makes the certificates")


def set_up(folder):
    shutil.copytree(DEPLOY, folder, ignore=shutil.ignore_patterns(".env", "tls"))
    subprocess.run(["sh", folder / "compose/setup.sh"], check=True, capture_output=True)
    return dict(line.split("=") for line in (folder / "compose/.env").read_text().split())


class Installation(ExitStack):
    def __init__(self, folder):
        super().__init__()
        self.folder, self.variables = folder, set_up(folder)
        (folder / "data").mkdir()
        with ExitStack() as held:
            self.ports = {
                port: held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
                for port in PORTS
            }

    def localised(self, text):
        text = re.sub(
            r"\$\{(\w+):(?:-(.*?)|\?.*?)\}", lambda found: found[2] or self.variables[found[1]], text
        )
        text = re.sub(r"\b(0\.0\.0\.0|scheduler|s3)(?=:\d)", "127.0.0.1", text)
        text = re.sub(
            rf"(?<![\w-])({'|'.join(map(str, PORTS))})\b", lambda found: str(self.ports[int(found[1])]), text
        )
        return text.replace("/data", str(self.folder / "data"))

    def start(self, name):
        service, home = SERVICES[name], self.folder / "homes" / name
        (home / "tls").mkdir(parents=True, exist_ok=True)
        for secret in service.get("secrets", ()):
            source = self.folder / "compose" / COMPOSE["secrets"][secret["source"]]["file"]
            shutil.copy(source, f"{home}{secret['target']}")
        (home / "dask.yaml").write_text((DEPLOY / "dask.yaml").read_text().replace("/tls/", f"{home}/tls/"))
        command = service["command"]
        words = shlex.split(self.localised(command)) if isinstance(command, str) else command
        environment = {
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
            **dict.fromkeys(["HOME", "TMPDIR"], str(home)),
            **dict.fromkeys(["OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"], "1"),
            "DASK_CONFIG": str(home / "dask.yaml"),
            "AWS_EC2_METADATA_DISABLED": "true",
            **{variable: self.localised(value) for variable, value in service["environment"].items()},
        }
        process = self.enter_context(
            subprocess.Popen([*service.get("entrypoint", ()), *words], env=environment, cwd=home)
        )
        self.callback(process.kill)
        return process

    def wait_for(self, port, process):
        def listening():
            assert process.poll() is None
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.ports[port])) == 0

        wait_until(listening)


@pytest.fixture(scope="module")
def installation(tmp_path_factory):
    with Installation(tmp_path_factory.mktemp("compose") / "deploy") as installation:
        installation.wait_for(8786, installation.start("scheduler"))
        yield installation


@pytest.mark.skipif(not shutil.which("weed"), reason="SeaweedFS is not on PATH")
def test_the_services_index_a_bucket_and_answer_through_the_viewer(installation, tmp_path):
    start, variables = installation.start, installation.variables
    installation.wait_for(9000, start("s3"))
    assert start("buckets").wait() == 0
    workers = [start("index-worker"), start("query-worker")]
    endpoint = installation.localised("http://s3:9000")
    bucket = s3fs.S3FileSystem(
        key=variables["S3_USER"], secret=variables["S3_PASSWORD"], endpoint_url=endpoint
    )
    for path in write_slides(tmp_path, range(2)):
        bucket.put_file(str(path), f"slides/{path.name}")
    tls = installation.folder / "compose/tls"
    files = {"tls_ca_file": "ca.crt", "tls_client_cert": "tls.crt", "tls_client_key": "tls.key"}
    security = Security(**{setting: str(tls / name) for setting, name in files.items()})
    with Client(
        installation.localised("tls://scheduler:8786"), security=security, set_as_default=False
    ) as client:
        client.wait_for_workers(2, timeout=120)
    assert start("index").wait() == 0

    viewer = start("viewer")
    installation.wait_for(8765, viewer)
    request = urllib.request.Request(
        installation.localised("http://127.0.0.1:8765/api/search"),
        json.dumps({"slide": "slide-000.tiff", "box": [0, 0, 512, 512]}).encode(),
        {"Authorization": f"Bearer {variables['VIEWER_TOKEN']}", "Content-Type": "application/json"},
    )
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request) as response:
        assert [hit["slide_id"] for hit in json.load(response)["hits"]] == ["slide-001.tiff"]
    holders = {
        path.relative_to(installation.folder).parts[1]
        for path in installation.folder.glob("homes/**/segments/*")
    }
    assert "query-worker" in holders
    assert not psutil.Process(workers[1].pid).children(), "the query worker decoded slides"


def test_the_scheduler_admits_only_its_own_certificates(installation, tmp_path):
    set_up(tmp_path / "other")

    def greets(certificates=None, tls=True):
        """Dask speaks first, once it has admitted a peer."""
        context = ssl.create_default_context(cafile=installation.folder / "compose/tls/ca.crt")
        context.check_hostname, context.verify_flags = False, ssl.VERIFY_DEFAULT
        if certificates:
            context.load_cert_chain(
                certificates / "compose/tls/tls.crt", certificates / "compose/tls/tls.key"
            )
        with socket.create_connection(("127.0.0.1", installation.ports[8786]), timeout=60) as plain:
            try:
                with context.wrap_socket(plain) if tls else plain as peer:
                    peer.sendall(b"" if tls else bytes(64))
                    return b"pickle-protocol" in peer.recv(4096)
            except ssl.SSLError, ConnectionError:
                return False

    assert greets(installation.folder)
    assert not greets()
    assert not greets(tmp_path / "other")
    assert not greets(tls=False)


def test_a_command_without_a_certificate_is_refused_in_one_line(installation):
    with pytest.raises(ClusterError, match="certificate"):
        connect(installation.localised("tls://scheduler:8786"))


def test_each_installation_has_its_own_private_passwords(tmp_path):
    first, second = set_up(tmp_path / "first"), set_up(tmp_path / "second")
    assert not {*first.values()} & {*second.values()}
    for private in (".env", "tls"):
        assert not (tmp_path / "first/compose" / private).stat().st_mode & 0o077
    assert {path.name for path in (tmp_path / "first/compose/tls").iterdir()} == {
        "ca.crt",
        "tls.crt",
        "tls.key",
    }
    assert subprocess.run(["sh", tmp_path / "first/compose/setup.sh"], capture_output=True).returncode


def test_ports_are_published_on_loopback_and_no_password_has_a_default():
    for service in SERVICES.values():
        assert all(port.startswith("127.0.0.1:") for port in service.get("ports", ()))
        for name, value in service["environment"].items():
            assert not re.search("USER|PASSWORD|KEY|TOKEN", name) or re.fullmatch(r"\$\{\w+:\?.*\}", value)
