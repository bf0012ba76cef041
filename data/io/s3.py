"""S3 and its likes: every request outlasts a short outage, and every refusal becomes one line."""

import asyncio
import logging
import os
import time
from functools import cache
from typing import Any
from urllib.parse import urlsplit

import s3fs
from botocore import exceptions as boto

from regionfeat.data.errors import StorageError
from regionfeat.data.io.environment import number_from

_ACCOUNT_VARIABLES = ("AWS_ENDPOINT_URL", "AWS_PROFILE", "AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")
_RETRY_VARIABLE, _RETRY_SECONDS = "REGIONFEAT_RETRY_SECONDS", 40
_SILENT_SECONDS, _LONGEST_PAUSE = 3.0, 1.0
_PASSING_ERRORS = (boto.ConnectionError, *s3fs.core.S3_RETRYABLE_ERRORS)
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
_PASSING_CODES = ("RequestTimeout", "ConditionalRequestConflict", "IncompleteBody")
_READS = ("get_", "head_", "list_")

_log = logging.getLogger(__name__)


def s3_file_system() -> s3fs.S3FileSystem:
    """Connections do not survive a fork, and a notebook may set its keys after a first try."""
    return _file_system(os.getpid(), *map(os.getenv, _ACCOUNT_VARIABLES))


@cache
def _file_system(*_: object) -> s3fs.S3FileSystem:
    return _PatientS3(
        skip_instance_cache=True,
        use_listings_cache=False,  # Other workers write there too.
        default_block_size=1 << 23,
        max_concurrency=1,  # s3fs resumes only those downloads that it does not split.
        config_kwargs={"retries": {"total_max_attempts": 1}, "max_pool_connections": 32},
    )


class _PatientS3(s3fs.S3FileSystem):
    """Its errors are not `OSError`s, which fsspec would take for an empty listing."""

    retries = 2  # s3fs's own, which also cover an answer that breaks off
    _outage = (0.0, 0.0)  # the first and the latest failure. Requests share it, or each would wait anew to clean up.
    _has_warned = False

    async def _call_s3(self, method: str, *arguments: Any, **options: Any) -> Any:
        where, pause = f"s3://{options.get('Bucket')}/{options.get('Key') or options.get('Prefix') or ''}", 0.05
        while True:
            try:
                answer = await super()._call_s3(method, *arguments, **options)
            except (OSError, ValueError, boto.BotoCoreError, *_PASSING_ERRORS) as error:
                if not _is_passing(error):
                    self._outage = (0.0, 0.0)
                    raise _refusal(error, method, where) from None
                self._require_patience(where)
                await asyncio.sleep(pause := min(2 * pause, _LONGEST_PAUSE))
            else:
                self._outage, self._has_warned = (0.0, 0.0), False
                return answer

    def _require_patience(self, where: str) -> None:
        now, patience, (first, latest) = time.monotonic(), number_from(_RETRY_VARIABLE, _RETRY_SECONDS), self._outage
        if not first or now - latest > patience + self.retries * self.read_timeout:
            first = now
        self._outage = first, now
        server = urlsplit(self._s3.meta.endpoint_url).netloc.rpartition("@")[2] if self._s3 else "its server"
        if now - first >= patience:
            raise StorageError(
                f"cannot reach {where}: {server} has not answered for {patience:g} seconds. "
                "Check the network and AWS_ENDPOINT_URL, and run the same command again"
            ) from None
        if now - first > _SILENT_SECONDS and not self._has_warned:
            self._has_warned = True
            _log.warning("%s is not answering; trying for up to %g seconds", server, patience)


def _answer(error: BaseException) -> tuple[int | None, str | None]:
    """The server's status and code, if it answered. Never its message, which can quote a key."""
    response = getattr(error.__cause__, "response", None)
    if not isinstance(response, dict):
        return None, None
    return response.get("ResponseMetadata", {}).get("HTTPStatusCode"), response.get("Error", {}).get("Code")


def _is_passing(error: BaseException) -> bool:
    status, code = _answer(error)
    if status is None:
        return isinstance(error, (ConnectionError, *_PASSING_ERRORS)) and not isinstance(error, boto.SSLError)
    return status in _PASSING_STATUSES or code in _PASSING_CODES


def _refusal(error: BaseException, method: str, where: str) -> Exception:
    status, code = _answer(error)
    if isinstance(error, boto.NoCredentialsError | boto.PartialCredentialsError):
        cure = "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_PROFILE"
        return StorageError(f"there are no credentials for {where}; {cure}")
    if isinstance(error, boto.ParamValidationError):
        return StorageError(f"{where} is not a valid address; check the bucket's name")
    if isinstance(error, boto.ProfileNotFound):
        return StorageError(f"cannot open {where}: {error}")
    if code == "NoSuchBucket" or (status == 404 and method == "head_bucket"):
        return StorageError(f"there is no bucket {urlsplit(where).netloc}; check its name, or create it first")
    if status == 404:
        return FileNotFoundError(f"{where} does not exist")
    if status == 412:
        return FileExistsError(f"{where} exists")
    if status in (401, 403):
        cure = "check the credentials, and what they are allowed"
        if method.startswith(_READS):
            return StorageError(f"reading {where} is denied ({code}); {cure}")
        return PermissionError(f"writing {where} is denied ({code}); {cure}")  # as on a read-only disk
    cure = "" if code else "; check AWS_ENDPOINT_URL and the other AWS settings"
    return StorageError(f"a request for {where} failed ({code or type(error).__name__}){cure}")
