"""nginx with the deployment's own file, before replicas on loopback."""

import re
import subprocess
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import yaml

from tests.support import free_port
from tests.support.needs import program

ROOT = Path(__file__).parents[2]
SERVICES = yaml.safe_load((ROOT / "docker-compose.yml").read_text())["services"]


@contextmanager
def proxy(folder, replicas, *, ends_tls=False):
    port, config = free_port(), (ROOT / "deploy" / "nginx.conf").read_text()
    listening = f"listen 127.0.0.1:{port}"
    if ends_tls:
        make = [
            "openssl",
            "req",
            "-x509",
            "-newkey",
            "rsa:2048",
            "-nodes",
            "-subj",
            "/CN=127.0.0.1",
        ]
        subprocess.run(
            [*make, "-keyout", "key", "-out", "cert"], cwd=folder, check=True, capture_output=True
        )
        listening += " ssl; ssl_certificate cert; ssl_certificate_key key"
    # There is no name to look up here, and Debian's nginx is too old to do so again.
    config = re.sub(r"resolver .*;", "", config)
    addresses = {
        f"{name}:8000 resolve": f"127.0.0.1:{each.port}" for name, each in replicas.items()
    }
    for there, here in (addresses | {"listen 8080": listening}).items():
        assert config.count(there) == 1
        config = config.replace(there, here)
    (folder / "nginx.conf").write_text(config)
    paths = {
        "nginx": program("nginx"),
        "/tmp": folder,
        "/etc/nginx/nginx.conf": folder / "nginx.conf",
    }
    command = [paths.get(word, word) for word in SERVICES["proxy"]["entrypoint"]]
    with subprocess.Popen(command) as process:
        try:
            yield f"{'https' if ends_tls else 'http'}://127.0.0.1:{port}"
        finally:
            process.terminate()


def is_ready(http):
    with suppress(httpx.ConnectError):
        return http.get("/readyz").is_success
