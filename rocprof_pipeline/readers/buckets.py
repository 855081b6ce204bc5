"""An S3 bucket. A request that does not succeed raises, and says nothing of what is stored."""

import errno
import io
import os
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qs, unquote, urlsplit

from rocprof_pipeline.kernels.threads import is_exiting
from rocprof_pipeline.tables.errors import Unavailable

ATTEMPTS = 3
REQUESTS_AT_ONCE = 16
_CONNECT_SECONDS = 5
_DELETED_AT_ONCE = 1000
_SILENT_SECONDS = 30
# Most files of a lake are smaller, and so take one request.
_FIRST_READ_BYTES = 1 << 16


class Conflict(Unavailable):
    """The object is not of the version that the request named."""


class Entry(NamedTuple):
    path: str
    size: int
    mtime_ns: int
    etag: str


@dataclass(frozen=True)
class Bucket:
    """Paths begin with the bucket's name. A missing object is a `FileNotFoundError`.

    It holds only settings, so it makes the same requests from any process that it is sent to.
    """

    endpoint: str | None
    region: str | None
    keys: tuple[str | None, str | None] = field(repr=False)

    @classmethod
    def at(cls, url: str) -> "Bucket":
        parts, setting = urlsplit(url), os.environ.get
        options = {name: values[-1] for name, values in parse_qs(parts.query).items()}
        endpoint = options.get("endpoint_override") or setting("AWS_ENDPOINT_URL_S3")
        endpoint = endpoint or setting("AWS_ENDPOINT_URL")
        if endpoint and "://" not in endpoint:
            endpoint = f"{options.get('scheme', 'https')}://{endpoint}"
        region = options.get("region") or setting("AWS_REGION") or setting("AWS_DEFAULT_REGION")
        key, secret = (text and unquote(text) for text in (parts.username, parts.password))
        return cls(endpoint or None, region or None, (key, secret))

    def settings(self, path: str) -> dict[str, str]:
        """For Rust's object_store, which does not read the profiles and files that boto3 does."""
        import boto3

        with self._asking(path) as (client, _, _):
            found = boto3.Session(*self.keys).get_credentials()
            keys = found.get_frozen_credentials() if found else None
            stated = {
                "aws_region": client.meta.region_name,
                "aws_endpoint_url": self.endpoint,
                "aws_endpoint_url_s3": self.endpoint,  # Or that of the environment would win.
                "aws_allow_http": str((self.endpoint or "").startswith("http://")).lower(),
                "aws_access_key_id": keys and keys.access_key,
                "aws_secret_access_key": keys and keys.secret_key,
                "aws_session_token": keys and keys.token,
                "max_retries": str(ATTEMPTS - 1),
            }
        return {name: value for name, value in stated.items() if value}

    def find(self, path: str) -> Entry | None:
        with self._asking(path) as (client, bucket, key):
            try:
                found = client.head_object(Bucket=bucket, Key=key)
            except client.exceptions.ClientError as error:
                if error.response["Error"].get("Code") not in ("404", "NoSuchKey"):
                    raise
                return None
        return Entry(path, found["ContentLength"], _mtime_ns(found), found["ETag"])

    def holds(self, prefix: str) -> bool:
        page = next(self._pages(prefix, MaxKeys=1))
        return bool(page.get("Contents"))

    def entries(self, prefix: str) -> Iterator[Entry]:
        """The objects whose paths begin with `prefix`, as they are listed."""
        bucket = prefix.partition("/")[0]
        for each in (each for page in self._pages(prefix) for each in page.get("Contents", ())):
            if not each["Key"].endswith("/"):  # Some clients mark a folder with an empty object.
                yield Entry(f"{bucket}/{each['Key']}", each["Size"], _mtime_ns(each), each["ETag"])

    def names(self, folder: str) -> list[str]:
        """What lies directly in `folder`."""
        keys = set()
        for page in self._pages(f"{folder}/", Delimiter="/"):
            keys |= {each["Prefix"].removesuffix("/") for each in page.get("CommonPrefixes", ())}
            keys |= {each["Key"] for each in page.get("Contents", ())}
        return sorted({key.rpartition("/")[2] for key in keys} - {""})

    def read(self, path: str, span: str, etag: str = "") -> tuple[bytes, int, str]:
        """The bytes of `span`, which is as in HTTP's Range, and the object's size and ETag."""
        from botocore.exceptions import BotoCoreError, ClientError

        options = {"Range": f"bytes={span}", **({"IfMatch": etag} if etag else {})}
        with self._asking(path) as (client, bucket, key):
            # botocore repeats a request until its answer begins, and not if that then breaks off.
            for _ in range(ATTEMPTS):
                try:
                    answer = client.get_object(Bucket=bucket, Key=key, **options)
                except ClientError as error:
                    if error.response["Error"].get("Code") != "InvalidRange":
                        raise
                    return b"", 0, ""  # An empty object has no range.
                size = answer.get("ContentRange", "").rpartition("/")[2] or answer["ContentLength"]
                try:
                    return answer["Body"].read(), int(size), answer["ETag"]
                except BotoCoreError as error:
                    failure = error
            raise failure

    def put(self, path: str, content: bytes, etag: str | None) -> None:
        """Write in place of the version `etag` or, if that is None, where there is nothing."""
        condition = {"IfNoneMatch": "*"} if etag is None else {"IfMatch": etag}
        with self._asking(path) as (client, bucket, key):
            client.put_object(Bucket=bucket, Key=key, Body=content, **condition)

    def upload(self, file: Path, path: str) -> None:
        from boto3.s3.transfer import TransferConfig

        manner = TransferConfig(use_threads=not is_exiting())
        with file.open("rb") as content, self._asking(path) as (client, bucket, key):
            client.upload_fileobj(content, bucket, key, Config=manner)

    def copy(self, source: str, path: str) -> None:
        with self._asking(path) as (client, bucket, key):
            origin = {"Bucket": bucket, "Key": source.partition("/")[2]}
            client.copy_object(Bucket=bucket, Key=key, CopySource=origin)

    def delete(self, path: str, etag: str = "") -> None:
        with self._asking(path) as (client, bucket, key):
            client.delete_object(Bucket=bucket, Key=key, **({"IfMatch": etag} if etag else {}))

    def delete_all(self, paths: Sequence[str]) -> None:
        for start in range(0, len(paths), _DELETED_AT_ONCE):
            keys = [{"Key": path.partition("/")[2]} for path in paths[start:][:_DELETED_AT_ONCE]]
            with self._asking(paths[start]) as (client, bucket, _):
                answer = client.delete_objects(
                    Bucket=bucket, Delete={"Objects": keys, "Quiet": True}
                )
            for error in answer.get("Errors", ()):
                cause = f"the store refused to delete it: {error.get('Message')}"
                raise Unavailable(f"s3://{bucket}/{error.get('Key')}", cause)

    def open_uploads(self, prefix: str) -> Iterator[Entry]:
        """Multipart uploads, each with the time of its latest part and its ID for an `etag`."""
        with self._asking(prefix) as (client, bucket, key):
            pages = client.get_paginator("list_multipart_uploads").paginate
            for upload in pages(Bucket=bucket, Prefix=key).search("Uploads || `[]`"):
                own = {"Bucket": bucket, "Key": upload["Key"], "UploadId": upload["UploadId"]}
                with suppress(client.exceptions.NoSuchUpload):  # It has just ended.
                    parts = client.get_paginator("list_parts").paginate(**own)
                    times = [*parts.search("Parts[].LastModified"), upload.get("Initiated")]
                    latest = max((int(its.timestamp()) for its in times if its), default=0)
                    yield Entry(f"{bucket}/{upload['Key']}", 0, latest * 10**9, upload["UploadId"])

    def abort(self, upload: Entry) -> None:
        with (
            self._asking(upload.path) as (client, bucket, key),
            suppress(client.exceptions.NoSuchUpload),
        ):
            client.abort_multipart_upload(Bucket=bucket, Key=key, UploadId=upload.etag)

    def _pages(self, prefix: str, **options: Any) -> Iterator[Any]:
        with self._asking(prefix) as (client, bucket, key):
            listings = client.get_paginator("list_objects_v2")
            yield from listings.paginate(Bucket=bucket, Prefix=key, **options)

    @contextmanager
    def _asking(self, path: str) -> Iterator[tuple[Any, str, str]]:
        from botocore.exceptions import BotoCoreError, ClientError

        url, (bucket, _, key) = f"s3://{path}".rstrip("/"), path.partition("/")
        settings = tuple(item for item in os.environ.items() if item[0].startswith("AWS_"))
        try:
            yield _client(self, settings), bucket, key
        except ClientError as error:
            code = error.response.get("Error", {}).get("Code")
            if code == "NoSuchKey":
                raise FileNotFoundError(errno.ENOENT, "there is no such object") from error
            if code in ("PreconditionFailed", "ConditionalRequestConflict", "412", "409"):
                raise Conflict(url, "it has changed while it was in use") from error
            denied = code in ("AccessDenied", "InvalidObjectState")
            raise Unavailable(url, f"the store refused a request: {error}", denied) from error
        except (BotoCoreError, ValueError) as error:
            raise Unavailable(url, f"the store cannot be reached: {error}") from error


@lru_cache(maxsize=8)
def _client(bucket: Bucket, _settings: Sequence[tuple[str, str]]) -> Any:
    import boto3
    from botocore.config import Config

    config = Config(
        connect_timeout=_CONNECT_SECONDS,
        read_timeout=_SILENT_SECONDS,
        retries={"mode": "standard", "total_max_attempts": ATTEMPTS},
        max_pool_connections=REQUESTS_AT_ONCE,
        # Many servers other than Amazon's do not know the newer checksums.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
    )
    session = boto3.Session(*bucket.keys, region_name=bucket.region)
    return session.client("s3", endpoint_url=bucket.endpoint, config=config)


os.register_at_fork(after_in_child=_client.cache_clear)  # Connections cannot be shared.


def _mtime_ns(described: Any) -> int:
    """In whole seconds, which is all that some answers state."""
    return int(described["LastModified"].timestamp()) * 10**9


class RemoteFile(io.RawIOBase):
    """One version of an object, read as a file. Each thread has a position of its own."""

    def __init__(self, bucket: Bucket, path: str) -> None:
        self._bucket, self._path, self._thread = bucket, path, threading.local()
        self._tail, self._size, self._etag = bucket.read(path, f"-{_FIRST_READ_BYTES}")

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return getattr(self._thread, "position", 0)

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        self._thread.position = (0, self.tell(), self._size)[whence] + offset
        return self.tell()

    def read(self, size: int = -1) -> bytes:
        start, tail_start = self.tell(), self._size - len(self._tail)
        stop = self.seek(self._size if size < 0 else min(start + size, self._size))
        if start >= min(tail_start, stop):
            return self._tail[start - tail_start : stop - tail_start]
        return self._bucket.read(self._path, f"{start}-{stop - 1}", self._etag)[0]

    def read_at(self, size: int, offset: int) -> bytes:
        """As pyarrow's files have it."""
        self.seek(offset)
        return self.read(size)
