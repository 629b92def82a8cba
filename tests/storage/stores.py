"""Mocks of S3, Google Cloud Storage and the Hugging Face Hub on loopback. Each serves a folder to anybody."""

import http.server
import json
import os
import re
import zlib
from urllib.parse import parse_qsl, quote, unquote, urlsplit

from tests.servers import WebServer

# A client that quotes this again changes `%2F`, `%27` or `%7e`, and so breaks the signature.
SIGNATURE = "disposition=inline%3B+filename*%3DUTF-8%27%27m&Credential=KEY%2F2026%2fs3&Signature=a%7eb"


def version_of(file):
    return str(zlib.crc32(file.read_bytes()) + 1)


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        url = urlsplit(self.path)
        self.server.requests.append(self.path)
        if "Authorization" in self.headers:
            self.server.signed_requests.append(self.path)
        status = self.server.fault(url, self.headers.get("Range", ""))
        if status:
            self.send(status)
        else:
            self.answer(unquote(url.path), dict(parse_qsl(url.query)))

    def do_HEAD(self):
        self.do_GET()

    def send(self, status, body=b"", headers=None):
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.server.bytes_sent += len(body)
            self.wfile.write(body)

    def send_json(self, document):
        self.send(200, json.dumps(document).encode(), {"Content-Type": "application/json"})

    def send_file(self, file, headers):
        data = file.read_bytes()
        wanted = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if not wanted:
            return self.send(200, data, headers)
        start, stop = int(wanted[1]), min(int(wanted[2]) + 1, len(data))
        if start >= stop:
            return self.send(416)
        return self.send(206, data[start:stop], {"Content-Range": f"bytes {start}-{stop - 1}/{len(data)}", **headers})

    def send_absent(self):
        """A bucket does not tell those who may not list it that a key is absent."""
        self.send(404 if self.server.allows_listing else 403)

    def members(self, prefix):
        """The files and the folders in a folder, each by its key."""
        root = self.server.root
        members = {path.relative_to(root).as_posix(): path for path in sorted((root / prefix).glob("*"))}
        files = {key: path for key, path in members.items() if path.is_file()}
        return files, [key for key in members if key not in files]


class _S3Handler(_Handler):
    def answer(self, path, query):
        key = path.removeprefix("/models").lstrip("/")
        file = self.server.root / key
        if file.is_file():
            return self.send_file(file, {"ETag": f'"{version_of(file)}"'})
        if key or not self.server.allows_listing:
            return self.send_absent()
        files, folders = self.members(query.get("prefix", ""))
        entries = [f"<CommonPrefixes><Prefix>{key}/</Prefix></CommonPrefixes>" for key in folders]
        for key, file in files.items():
            size, version = file.stat().st_size, version_of(file)
            entries.append(f'<Contents><Key>{key}</Key><Size>{size}</Size><ETag>"{version}"</ETag></Contents>')
        return self.send(200, f"<ListBucketResult>{''.join(entries)}</ListBucketResult>".encode())


class _GoogleHandler(_Handler):
    def answer(self, path, query):
        key = path.partition("/b/models/o/")[2]
        file = self.server.root / key
        if file.is_file() and query.get("alt") == "media":
            return self.send_file(file, {"X-Goog-Generation": version_of(file)})
        if file.is_file():
            return self.send_json(self.described(key, file))
        if not path.endswith("/b/models/o") or not self.server.allows_listing:
            return self.send_absent()
        files, folders = self.members(query.get("prefix", ""))
        items = [self.described(key, file) for key, file in files.items()]
        return self.send_json({"kind": "storage#objects", "items": items, "prefixes": [f"{key}/" for key in folders]})

    def described(self, key, file):
        return {"bucket": "models", "name": key, "size": str(file.stat().st_size), "generation": version_of(file)}


class _HubHandler(_Handler):
    def answer(self, path, query):
        if path.startswith("/cdn/"):
            if not self.path.endswith(f"?{SIGNATURE}"):
                return self.send(403)
            return self.send_file(self.server.root / path.removeprefix("/cdn/"), {"ETag": '"of the CDN"'})
        route = re.fullmatch(r"(?:/api/models)?/org/repo(?:/(revision|tree|resolve)/([^/]+)/?(.*))?", path)
        if not route:
            return self.send(404, headers={"X-Error-Code": "RepoNotFound"})
        action, revision, key = route.groups()
        if revision not in (None, "main", "v1"):
            return self.send(404, headers={"X-Error-Code": "RevisionNotFound"})
        if action in (None, "revision"):
            return self.send_json({"id": "org/repo"})
        file = self.server.root / key
        if action == "resolve" and file.is_file():
            location = f"{self.server.url}/cdn/{quote(key)}?{SIGNATURE}"
            return self.send(302, headers={"Location": location, "X-Linked-Etag": f'"{version_of(file)}"'})
        if action == "tree" and file.is_dir():
            files, folders = self.members(key)
            entries = [{"type": "directory", "path": key, "oid": "0"} for key in folders]
            return self.send_json(entries + [self.described(key, file) for key, file in files.items()])
        return self.send(404, headers={"X-Error-Code": "EntryNotFound"})

    def described(self, key, file):
        size, version = file.stat().st_size, version_of(file)
        entry = {"type": "file", "path": key, "size": size, "oid": version}
        if size > 10_000:  # the id of the blob is then that of a pointer to the contents
            entry |= {"oid": "pointer", "lfs": {"oid": version, "size": size, "pointerSize": 130}}
        return entry


class Store(WebServer):
    """`base` is the URL of the folder. `connect` leads the client library to this server and nowhere else."""

    def __init__(self, root):
        super().__init__(root)
        self.RequestHandlerClass = self.handler
        self.allows_listing = True
        self.signed_requests = []


class S3(Store):
    handler = _S3Handler
    base = "s3://models"

    def connect(self, monkeypatch):
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            monkeypatch.delenv(name)
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        monkeypatch.setenv("AWS_ENDPOINT_URL", self.url)
        for name in ("AWS_CONFIG_FILE", "AWS_SHARED_CREDENTIALS_FILE", "BOTO_CONFIG"):
            monkeypatch.setenv(name, os.devnull)


class Google(Store):
    handler = _GoogleHandler
    base = "gs://models"

    def connect(self, monkeypatch):
        monkeypatch.setenv("NO_GCE_CHECK", "true")
        monkeypatch.setenv("GCSFS_NO_TELEMETRY", "true")  # it asks the metadata server what kind of machine this is
        monkeypatch.setenv("STORAGE_EMULATOR_HOST", self.url)
        from fsspec.config import conf

        for protocol in ("gs", "gcs"):
            monkeypatch.setitem(conf, protocol, {"token": "anon"})


class Hub(Store):
    handler = _HubHandler
    base = "hf://org/repo"

    def connect(self, monkeypatch):
        """The library reads its variables once, when it is imported."""
        from huggingface_hub import constants

        template = self.url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "ENDPOINT", self.url)
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_TOKEN_PATH", os.devnull)
        for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"):
            monkeypatch.delenv(name, raising=False)
