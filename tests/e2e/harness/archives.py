"""Small images, good and bad, written entry by entry."""

import contextlib
import gzip
import hashlib
import http.server
import io
import json
import socket
import tarfile
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

Entry = tuple[tarfile.TarInfo, bytes]

MANIFEST_TYPE = "application/vnd.oci.image.manifest.v1+json"


def entry(name: str, content: str | bytes = b"", **fields: Any) -> Entry:
    """A regular file, unless the fields of TarInfo say otherwise."""
    data = content.encode() if isinstance(content, str) else content
    info = tarfile.TarInfo(name)
    info.size = len(data)
    for field, value in fields.items():
        setattr(info, field, value)
    return info, data


def directory(name: str, **fields: Any) -> Entry:
    return entry(name, type=tarfile.DIRTYPE, mode=0o755, **fields)


def symlink(name: str, target: str | Path) -> Entry:
    return entry(name, type=tarfile.SYMTYPE, linkname=str(target))


def hard_link(name: str, target: str | Path) -> Entry:
    return entry(name, type=tarfile.LNKTYPE, linkname=str(target))


def layer(*entries: Entry) -> bytes:
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w", format=tarfile.PAX_FORMAT) as archive:
        for info, data in entries:
            archive.addfile(info, io.BytesIO(data))
    return packed.getvalue()


def digest(data: bytes) -> str:
    return f"sha256:{hashlib.sha256(data).hexdigest()}"


class Layout:
    """An OCI layout, whose layers are compressed by gzip."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.manifests: list[dict[str, Any]] = []
        (path / "blobs/sha256").mkdir(parents=True)
        (path / "oci-layout").write_text('{"imageLayoutVersion": "1.0.0"}')

    def file(self, descriptor: dict[str, Any]) -> Path:
        return self.path / "blobs" / str(descriptor["digest"]).replace(":", "/")

    def put(self, kind: str, content: Any) -> dict[str, Any]:
        data = content if isinstance(content, bytes) else json.dumps(content).encode()
        media_type = f"application/vnd.oci.image.{kind}"
        descriptor = {"mediaType": media_type, "digest": digest(data), "size": len(data)}
        self.file(descriptor).write_bytes(data)
        return descriptor

    def image(self, *layers: bytes, diff_ids: list[str] | None = None) -> dict[str, Any]:
        """Writes one that nothing names yet. Its descriptors stay in layers and config."""
        rootfs = {"type": "layers", "diff_ids": diff_ids or [digest(each) for each in layers]}
        config = {"architecture": "amd64", "os": "linux", "config": {"Cmd": ["sh"]}}
        self.config = self.put("config.v1+json", {**config, "rootfs": rootfs})
        self.layers = [self.put("layer.v1.tar+gzip", gzip.compress(each, 1)) for each in layers]
        manifest = {"schemaVersion": 2, "config": self.config, "layers": self.layers}
        return self.put("manifest.v1+json", manifest)

    def tag(self, descriptor: dict[str, Any], tag: str = "latest") -> Path:
        notes = {"org.opencontainers.image.ref.name": tag}
        self.manifests.append({**descriptor, "annotations": notes})
        index = {"schemaVersion": 2, "manifests": self.manifests}
        (self.path / "index.json").write_text(json.dumps(index))
        return self.path


@contextlib.contextmanager
def registry(layout: Layout) -> Iterator[str]:
    """Serves the layout's first image as app:latest, without TLS. Yields the address."""
    files = {f"/v2/app/blobs/sha256:{blob.name}": blob for blob in layout.path.glob("blobs/*/*")}
    files["/v2/app/manifests/latest"] = layout.file(layout.manifests[0])

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self) -> None:
            body = files[self.path].read_bytes() if self.path in files else b"{}"
            self.send_response(200 if self.path in files or self.path == "/v2/" else 404)
            self.send_header("Content-Type", MANIFEST_TYPE)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def handle(self) -> None:
            # A client tries TLS first, and would wait while we looked for the end of a line.
            if self.connection.recv(1, socket.MSG_PEEK) != b"\x16":
                super().handle()

        def log_message(self, *_: Any) -> None:
            pass

    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()
