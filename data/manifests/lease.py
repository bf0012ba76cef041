"""One job at a time in a bucket's folder, which has no lock that ends with its process.

A lease is a numbered object that its holder rewrites every few seconds. Another job watches it: a change means that the
holder lives, and a long stillness that it is dead. Taking over is creating the next number, which only one job can.
Each machine reads its own clock alone.
"""

import json
import logging
import os
import secrets
import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from regionfeat.data.errors import BusyError, RegionfeatError, StorageError
from regionfeat.data.io.files import create_file, digest
from regionfeat.data.io.remote import guarding

LEASE_PREFIX = ".lease-"
_BEAT_SECONDS, _WATCH_SECONDS, _EXPIRY_SECONDS = 2.0, 0.25, 20.0

_log = logging.getLogger(__name__)


@contextmanager
def leased(folder: Path) -> Iterator[None]:
    """If the lease is lost, the block is interrupted and can change nothing more in the folder."""
    lease = _Lease(folder)
    heart = threading.Thread(target=lease.beat, args=[threading.current_thread()], name="lease", daemon=True)
    try:
        try:
            heart.start()
            with guarding(folder, lease.require_held):
                yield
        finally:
            lease.ended.set()
            heart.join()
            lease.release()
    except KeyboardInterrupt:
        if not lease.is_lost:
            raise
    if lease.is_lost:
        raise lease.loss()


def require_unleased(folder: Path) -> None:
    for dead in _outlive(folder):
        dead.unlink(missing_ok=True)  # or every later worker would wait for it too


class _Lease:
    def __init__(self, folder: Path) -> None:
        self.ended, self.is_lost = threading.Event(), False
        self._folder, self._token, self._beats = folder, secrets.token_hex(8), 0
        self._renewing, self._renewer = threading.RLock(), 0
        dead = _outlive(folder)
        number = int(dead[-1].name.removeprefix(LEASE_PREFIX)) + 1 if dead else 1
        self._path, self._renewed = folder / f"{LEASE_PREFIX}{number:06}", time.time()
        create_file(self._path, self._content())
        if (
            not self._is_ours()
        ):  # Asked of the bucket, since a request that was repeated is refused by its own first try.
            raise BusyError(folder)
        for path in dead:
            path.unlink(missing_ok=True)

    def beat(self, holder: threading.Thread) -> None:
        while not (self.ended.wait(_BEAT_SECONDS) or self.is_lost):
            with suppress(StorageError, OSError):  # The job's own requests will report it.
                self._renew()
            # A driver may write nothing for hours, while its workers do.
            can_interrupt = signal.getsignal(signal.SIGINT) is signal.default_int_handler
            if self.is_lost and can_interrupt and holder is threading.main_thread() and not self.ended.is_set():
                signal.pthread_kill(holder.ident or 0, signal.SIGINT)

    def require_held(self) -> None:
        """After a pause, such as a laptop's sleep, the bucket is asked first."""
        if self._renewer == threading.get_ident():
            return
        if abs(time.time() - self._renewed) > _EXPIRY_SECONDS / 2:
            self._renew()
        if self.is_lost:
            raise self.loss()

    def release(self) -> None:
        with suppress(StorageError, OSError):  # Then it expires.
            if not self.is_lost and self._is_ours():
                self._path.unlink(missing_ok=True)

    def loss(self) -> RegionfeatError:
        return RegionfeatError(f"another job took over {self._folder} while this one was stalled, so this one stopped")

    def _renew(self) -> None:
        with self._renewing:
            began = time.time()
            self.is_lost = self.is_lost or not self._is_ours()
            if not self.is_lost:
                self._beats, self._renewer = self._beats + 1, threading.get_ident()
                try:
                    self._path.write_bytes(self._content())
                finally:
                    self._renewer = 0
                self._renewed = began

    def _is_ours(self) -> bool:
        leases, content = _look(self._folder)
        return leases[-1:] == [self._path] and self._token.encode() in content

    def _content(self) -> bytes:
        fields = {"token": self._token, "beat": self._beats, "machine": _machine(), "process": os.getpid()}
        return json.dumps(fields).encode()


def _look(folder: Path) -> tuple[list[Path], bytes]:
    """The folder's leases in order, and what the last says."""
    while True:
        found = folder.glob(f"{LEASE_PREFIX}*")
        leases = sorted(path for path in found if path.name.removeprefix(LEASE_PREFIX).isdecimal())
        with suppress(FileNotFoundError):  # released since it was listed
            return leases, leases[-1].read_bytes() if leases else b""


def _outlive(folder: Path) -> list[Path]:
    """Wait until the folder's leases are known to be dead, and return them. Refused if one lives."""
    leases, content = _look(folder)
    still, has_said = 0.0, False
    while leases and still < _EXPIRY_SECONDS and not _died_here(content):
        if still > 2 * _BEAT_SECONDS and not has_said:
            _log.info("Waiting up to %.0f seconds, to be sure that the last job in %s is dead", _EXPIRY_SECONDS, folder)
            has_said = True
        began = time.monotonic()
        time.sleep(_WATCH_SECONDS)
        latest, said = _look(folder)
        if not latest:
            return []
        if (latest[-1], said) != (leases[-1], content):
            raise BusyError(folder)
        still += min(time.monotonic() - began, _BEAT_SECONDS)  # An outage kept the holder from writing too.
    return leases


def _machine() -> str | None:
    """Equal for processes that can see each other. Host names are not, between containers."""
    with suppress(OSError):
        return digest([Path("/proc/sys/kernel/random/boot_id").read_text(), os.readlink("/proc/self/ns/pid")])
    return None


def _died_here(lease: bytes) -> bool:
    with suppress(ValueError, KeyError, TypeError, OSError):
        holder = json.loads(lease)
        if holder["machine"] and holder["machine"] == _machine():
            try:
                os.kill(holder["process"], 0)
            except ProcessLookupError:
                return True
            return "\nState:\tZ" in Path(f"/proc/{holder['process']}/status").read_text()  # dead, and not yet reaped
    return False
