"""A real `dask scheduler` and two `dask worker` processes, each with a home and a temporary folder of its own."""

import os
import shlex
import signal
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, suppress

import psutil

from tests.pipelines import jobs

_NETWORK = "10.213.0"


class Cluster(ExitStack):
    """With `hidden`, each is a host in a network namespace, and sees an empty file system in that folder's place."""

    def __init__(self, folder, hidden=None):
        super().__init__()
        self._folder, self._hidden, self._environment = folder, hidden, dict(os.environ)

    def __enter__(self):
        import distributed

        with ExitStack() as failing:
            failing.push(self)
            if self._hidden:
                self._connect_hosts()
            with socket.create_server(("127.0.0.1", 0)) as free:
                port = free.getsockname()[1]
            self.address = f"tcp://{self._host(0)}:{port}"
            self.scheduler = self._start(0, "scheduler", "--port", str(port))
            self.workers = {number: self.start_worker(number) for number in (1, 2)}
            with distributed.Client(self.address, timeout=120) as client:
                client.wait_for_workers(2, timeout=120)
            failing.pop_all()
        return self

    def start_worker(self, number):
        return self._start(number, "worker", self.address, "--nthreads", "1")

    def replace_worker(self, number):
        """As when its machine is lost."""
        _kill(self.workers[number])
        self.workers[number] = self.start_worker(number)

    def _host(self, number):
        return f"{_NETWORK}.{number + 2}" if self._hidden else "127.0.0.1"

    def _start(self, number, *arguments):
        (home := self._folder / str(number)).mkdir(parents=True, exist_ok=True)
        command = [sys.executable, "-m", "dask", *arguments, "--host", self._host(number), "--no-dashboard"]
        command += ["--dashboard-address", "127.0.0.1:0"]
        if self._hidden:
            mount = f"mount -t tmpfs tmpfs {shlex.quote(str(self._hidden))} && mkdir -p {shlex.quote(str(home))}"
            command = ["ip", "netns", "exec", _namespace(number), "sh", "-c", f'{mount} && exec "$@"', "sh", *command]
        environment = self._environment | dict.fromkeys(("HOME", "TMPDIR", "XDG_CACHE_HOME"), str(home))
        process = psutil.Popen(command, cwd=jobs.ROOT, env=environment, stderr=subprocess.DEVNULL, process_group=0)
        self.callback(_kill, process)
        return process

    def _connect_hosts(self):
        """To a bridge, on which the bucket's server is passed through."""
        _ip("link add regionfeat type bridge")
        self.callback(_ip, "link delete regionfeat")
        _ip(f"address add {_NETWORK}.1/24 dev regionfeat", "link set regionfeat up")
        for number in range(3):
            _ip(f"netns add {(name := _namespace(number))}")
            self.callback(_ip, f"netns delete {name}")
            _ip(f"link add regionfeat{number} master regionfeat up type veth peer name eth0 netns {name}")
            steps = (f"address add {self._host(number)}/24 dev eth0", "link set eth0 up", "link set lo up")
            _ip(*(f"-n {name} {step}" for step in steps))
        listener = self.enter_context(socket.create_server((f"{_NETWORK}.1", 0)))
        port = int(self._environment["AWS_ENDPOINT_URL"].rpartition(":")[2])
        threading.Thread(target=_relay, args=[listener, port], daemon=True).start()
        self._environment["AWS_ENDPOINT_URL"] = f"http://{_NETWORK}.1:{listener.getsockname()[1]}"
        self._environment["no_proxy"] = f"{_NETWORK}.1"


def _namespace(number):
    return f"regionfeat-{os.getpid()}-{number}"


def _ip(*commands):
    for command in commands:
        subprocess.run(["ip", *command.split()], check=True)


def _kill(process):
    if process.poll() is None:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def _relay(listener, port):
    def copy(source, target):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                target.sendall(data)
        with suppress(OSError):
            target.shutdown(socket.SHUT_RDWR)
        source.close()

    while listener.fileno() >= 0:
        with suppress(OSError):
            client = listener.accept()[0]
            with ExitStack() as refused:
                refused.enter_context(client)
                server = socket.create_connection(("127.0.0.1", port))
                refused.pop_all()
            for ends in ((client, server), (server, client)):
                threading.Thread(target=copy, args=ends, daemon=True).start()
