"""A real S3 server, SeaweedFS, on loopback."""

import json
import shutil
import socket
import subprocess
import time
from contextlib import ExitStack, closing
from http.client import HTTPConnection

from pyarrow.fs import AwsStandardS3RetryStrategy, FileSelector, S3FileSystem

from tests.needs import need

_LISTENERS = [
    f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")
]
_KEY, _SECRET, _REGION = "tester", "not-a-real-secret", "us-east-1"


def free_ports(count):
    with ExitStack() as stack:
        sockets = [stack.enter_context(socket.socket()) for _ in range(count)]
        for listener in sockets:
            listener.bind(("127.0.0.1", 0))
        return [listener.getsockname()[1] for listener in sockets]


class Seaweed:
    def __init__(self, folder):
        need(shutil.which("weed"), "SeaweedFS (weed) is not on PATH; conda-forge has it")
        self.folder = folder
        self.ports = dict(zip(_LISTENERS, free_ports(len(_LISTENERS)), strict=True))
        endpoint = f"http://127.0.0.1:{self.ports['s3.port']}"
        self.environment = {
            "AWS_ACCESS_KEY_ID": _KEY,
            "AWS_SECRET_ACCESS_KEY": _SECRET,
            "AWS_REGION": _REGION,
            "AWS_DEFAULT_REGION": _REGION,
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ENDPOINT_URL_S3": endpoint,
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        self.client = S3FileSystem(
            access_key=_KEY,
            secret_key=_SECRET,
            region=_REGION,
            endpoint_override=endpoint,
            request_timeout=60,
            allow_bucket_creation=True,
            retry_strategy=AwsStandardS3RetryStrategy(1),
        )
        credentials = [{"accessKey": _KEY, "secretKey": _SECRET}]
        identity = {"name": _KEY, "credentials": credentials, "actions": ["Admin"]}
        (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))

    def start(self):
        options = {
            **self.ports,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "dir": ".",
            "master.telemetry": "false",
            "master.peers": "none",
            "master.electionTimeout": "1s",
            "master.volumeSizeLimitMB": 64,
            "volume.max": 64,
            "volume.minFreeSpace": 0,
            "filer.localSocket": "filer.sock",
            "s3.localSocket": "s3.sock",
            "s3.config": "s3.json",
            "s3.port.iceberg": 0,
        }
        command = ["weed", "server", "-s3", *(f"-{key}={value}" for key, value in options.items())]
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(command, cwd=self.folder, stdout=log, stderr=log)
        deadline = time.monotonic() + 120
        while not self._takes_writes():
            if self.process.poll() is not None or time.monotonic() > deadline:
                self.stop()
                raise RuntimeError((self.folder / "log").read_text()[-2000:])
            time.sleep(0.25)

    def stop(self):
        self.process.kill()
        self.process.wait()

    def upload(self, folder, prefix):
        for file in filter(lambda path: path.is_file(), folder.rglob("*")):
            key = f"{prefix}/{file.relative_to(folder)}"
            with self.client.open_output_stream(key, compression=None) as stream:
                stream.write(file.read_bytes())

    def objects(self, prefix):
        found = self.client.get_file_info(FileSelector(prefix, True, recursive=True))
        return sorted(entry.path.removeprefix(f"{prefix}/") for entry in found if entry.is_file)

    def _keep_empty_folders(self):
        """SeaweedFS 4.18 sweeps them away every ten seconds, with what was put in meanwhile.

        An upload that has just begun, or an object that was accepted, is then gone.
        """
        with closing(HTTPConnection("127.0.0.1", self.ports["filer.port"])) as filer:
            kept = {"Seaweed-X-Amz-Allow-Empty-Folders": "true"}
            filer.request("PUT", "/buckets/bucket?tagging", headers=kept)
            if (status := filer.getresponse().status) != 202:
                raise OSError(f"the filer answered {status}")

    def _takes_writes(self):
        try:
            self.client.create_dir("bucket")
            self._keep_empty_folders()
            with self.client.open_output_stream("bucket/ready") as probe:
                probe.write(bytes(1 << 12))
        except OSError:
            return False
        return True
