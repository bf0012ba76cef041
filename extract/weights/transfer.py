"""One file over HTTP: whole and with the expected hash, or not at all. Each failure is an `OSError`."""

import os
import threading
from contextlib import suppress
from pathlib import Path

import pooch
import requests

from regionfeat.data.io.files import TEMPORARY_SUFFIX, publish, remove
from regionfeat.data.io.progress import progress

_ANSWER_SECONDS, _STALL_SECONDS = 10.0, 30.0
_RETRIES = 2
_MEGABYTE = 1_000_000


def require_answer(url: str) -> None:
    """Behind a firewall that drops packets, a download would time out on each address of the host, in each attempt."""

    def ask() -> None:
        with suppress(OSError, ValueError):  # A refusal is an answer, which the download retries and reports.
            requests.head(url, timeout=_STALL_SECONDS)

    asking = threading.Thread(target=ask, daemon=True)
    asking.start()
    asking.join(_ANSWER_SECONDS)
    if asking.is_alive():
        raise TimeoutError(f"no answer in {_ANSWER_SECONDS:g} seconds")


def download(url: str, sha256: str, path: Path) -> None:
    """The caller must be the only one who is writing `path`."""
    staging = path.with_name(path.name + TEMPORARY_SUFFIX)
    remove(staging)  # what a killed download left
    staging.mkdir()
    source = pooch.Pooch(staging, "", {path.name: sha256}, urls={path.name: url}, retry_if_failed=_RETRIES)
    try:
        publish(Path(source.fetch(path.name, downloader=_stream)), path)
    except requests.RequestException as error:
        raise OSError(_first_cause(error)) from error
    except ValueError as error:
        raise OSError(f"what arrived does not have the SHA-256 {sha256}") from error
    finally:
        remove(staging)


def _stream(url: str, temporary: str, _: object) -> None:
    """In place of pooch's own, whose progress bar would fill a log."""
    os.unlink(temporary)  # pooch made it private, and other users may share the cache.
    with requests.get(url, stream=True, timeout=_STALL_SECONDS) as response, open(temporary, "wb") as file:
        response.raise_for_status()
        megabytes = int(response.headers.get("Content-Length", 0)) // _MEGABYTE
        file.writelines(progress(response.iter_content(_MEGABYTE), "MB", megabytes))


def _first_cause(error: BaseException) -> str:
    """requests wraps "Connection refused" in three layers of its own."""
    while error.__context__:
        error = error.__context__
    return str(error)
