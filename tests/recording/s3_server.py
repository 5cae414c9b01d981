"""A real S3 server on loopback: SeaweedFS, whose `weed` program must be on the PATH."""

import json
import socket
import subprocess
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

KEY, SECRET = "made-up-key", "made-up-secret"
WRITER = {"key": "made-up-writer", "secret": "another-secret"}  # reads and writes files, and administers nothing


def free_ports(count):
    with ExitStack() as stack:
        return [stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(count)]


@contextmanager
def running(folder):
    """Gives the `storage_options` that reach it. It has the bucket "bucket"."""
    import s3fs

    identity = {"name": "tests", "credentials": [{"accessKey": KEY, "secretKey": SECRET}], "actions": ["Admin"]}
    credentials = [{"accessKey": WRITER["key"], "secretKey": WRITER["secret"]}]
    writer = {"name": "writer", "credentials": credentials, "actions": ["Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity, writer]}))
    names = [f"{part}.port{grpc}" for part in ("master", "volume", "filer", "s3") for grpc in ("", ".grpc")]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    flags = ports | {
        "dir": folder,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.telemetry": "false",
        "master.peers": "none",
        "master.volumeSizeLimitMB": 64,
        "volume.minFreeSpace": "100MiB",
        "filer.localSocket": folder / "filer.sock",
        "s3": "true",
        "s3.config": folder / "s3.json",
        "s3.localSocket": folder / "s3.sock",
        "s3.port.iceberg": 0,
    }
    command = ["weed", "server", *(f"-{name}={value}" for name, value in flags.items())]
    options = {"key": KEY, "secret": SECRET, "endpoint_url": f"http://127.0.0.1:{ports['s3.port']}"}
    with (folder / "log").open("w") as log, subprocess.Popen(command, cwd=folder, stdout=log, stderr=log) as server:
        try:
            wait_for(ports["s3.port"], server, folder / "log")
            s3fs.S3FileSystem(**options).mkdir("bucket")
            yield options
        finally:
            server.kill()
            for part in ("master", "volume", "filer", "s3"):  # it has no option to put these elsewhere
                Path(f"/tmp/seaweedfs-{part}-grpc-{ports[f'{part}.port.grpc']}.sock").unlink(missing_ok=True)


def wait_for(port, server, log):
    deadline = time.monotonic() + 120
    while server.poll() is None and time.monotonic() < deadline:
        with socket.socket() as probe:
            if not probe.connect_ex(("127.0.0.1", port)):
                return
        time.sleep(0.1)
    raise RuntimeError(f"the S3 server did not start:\n{log.read_text()[-2000:]}")
