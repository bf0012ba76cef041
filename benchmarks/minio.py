"""A MinIO server on loopback with throw-away keys, for the tests and the benchmark of buckets."""

import os
import secrets
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from http.client import HTTPConnection, HTTPException
from pathlib import Path
from typing import Self

_STARTING_SECONDS = 60


def find_minio() -> str | None:
    return shutil.which("minio") or shutil.which("minio", path=Path(sys.executable).parent)


class Minio:
    """Runs within its `with` block. A client finds it, and nothing else, given `environment`."""

    def __init__(self, folder: Path) -> None:
        self.folder, self.key, self.secret = folder, secrets.token_hex(10), secrets.token_hex(20)
        with socket.create_server(("127.0.0.1", 0)) as free:
            self.address = f"127.0.0.1:{free.getsockname()[1]}"
        self.environment = {
            "AWS_ENDPOINT_URL": f"http://{self.address}",
            "AWS_ACCESS_KEY_ID": self.key,
            "AWS_SECRET_ACCESS_KEY": self.secret,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        }

    def __enter__(self) -> Self:
        settings = {"ROOT_USER": self.key, "ROOT_PASSWORD": self.secret, "UPDATE": "off", "BROWSER": "off"}
        command = [find_minio() or "minio", "server", "--quiet", "--address", self.address, str(self.folder / "data")]
        environment = {"HOME": str(self.folder), **{f"MINIO_{name}": value for name, value in settings.items()}}
        with (log := self.folder / "minio.log").open("a") as file:
            self._process = subprocess.Popen(command, env=environment, stdout=file, stderr=file)
        deadline = time.monotonic() + _STARTING_SECONDS
        while not self._is_ready():
            if self._process.poll() is not None or time.monotonic() > deadline:
                self.__exit__()
                raise RuntimeError(f"MinIO did not start: {log.read_text()}")
            time.sleep(0.05)
        return self

    def __exit__(self, *_: object) -> None:
        self._process.kill()
        self._process.wait()

    def new_bucket(self) -> str:
        import s3fs

        name = f"bucket-{secrets.token_hex(4)}"
        s3fs.S3FileSystem(endpoint_url=f"http://{self.address}", key=self.key, secret=self.secret).mkdir(name)
        return f"s3://{name}"

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Requests hang within the block."""
        self._process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self._process.send_signal(signal.SIGCONT)

    @contextmanager
    def killed(self) -> Iterator[None]:
        """Connections are refused within the block, and then it starts again with what it held."""
        self.__exit__()
        try:
            yield
        finally:
            self.__enter__()

    def _is_ready(self) -> bool:
        with suppress(OSError, HTTPException), closing(HTTPConnection(self.address, timeout=1)) as connection:
            connection.request("GET", "/minio/health/cluster")
            return connection.getresponse().status == 200
        return False
