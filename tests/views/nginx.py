"""The example in deploy/nginx, run by a real nginx on loopback."""

import base64
import hashlib
import os
import shutil
import socket
import subprocess
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from tests.support import wait_until
from wsidask.views.viewer import serving

NGINX = shutil.which("nginx", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
EXAMPLE = Path(__file__).parents[2] / "deploy" / "nginx" / "wsidask.conf"
SECRET, PASSWORD = "a-secret-for-the-proxy-alone", "a-password"


def signed_in(user):
    return {"Authorization": "Basic " + base64.b64encode(f"{user}:{PASSWORD}".encode()).decode()}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


@contextmanager
def department(archive, users, **options):
    """A viewer behind nginx. Its `link` is the public address."""
    port = free_port()
    public_url = f"https://127.0.0.1:{port}/slides/"
    with (
        serving(archive, port=0, public_url=public_url, proxy_secret=SECRET, **options) as viewer,
        nginx(port, viewer.url, users),
    ):
        yield viewer


@contextmanager
def nginx(port, viewer_url, users):
    """The example is used as it stands, but for its two addresses and its folder."""
    with TemporaryDirectory() as name:
        folder = Path(name)
        folder.chmod(0o755)  # Workers of an nginx that root starts run as nobody.
        certify = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=127.0.0.1 -keyout tls.key -out tls.crt"
        subprocess.run(certify.split(), cwd=folder, check=True, capture_output=True)
        hashed = base64.b64encode(hashlib.sha1(PASSWORD.encode()).digest()).decode()
        (folder / "users").write_text("".join(f"{user}:{{SHA}}{hashed}\n" for user in users), "utf-8")
        (folder / "secret.conf").write_text(f'proxy_set_header X-Wsidask-Proxy-Secret "{SECRET}";\n')
        site = (
            EXAMPLE.read_text()
            .replace("/etc/wsidask", name)
            .replace("listen 443", f"listen 127.0.0.1:{port}")
        )
        site = site.replace("127.0.0.1:8765", viewer_url.removeprefix("http://"))
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        spools = "".join(f"{kind}_temp_path {folder / kind};\n" for kind in kinds)
        main = "daemon off; pid nginx.pid; events { worker_connections 1024; }"
        (folder / "nginx.conf").write_text(f"{main} http {{ access_log off; {spools}{site}}}")
        with subprocess.Popen([NGINX, "-p", name, "-c", "nginx.conf", "-e", "stderr"]) as process:
            try:
                wait_until(lambda: process.poll() is not None or _listens(port))
                assert process.poll() is None, "nginx refused its configuration"
                yield
            finally:
                process.terminate()


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0
