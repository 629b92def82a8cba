"""Servers on loopback, for the tests and the benchmarks: HTTP that counts and misbehaves, and moto's S3."""

import contextlib
import http.server
import re
import threading
import time
from pathlib import Path
from urllib.parse import unquote, urlsplit


class _Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *arguments):
        pass

    def do_GET(self):
        server, url = self.server, urlsplit(self.path)
        file = server.root / unquote(url.path).lstrip("/")
        with server.lock:
            server.requests.append(self.path)
            place_in_chain = server.longest_chain + 1
            fault = server.fault(url, self.headers.get("Range", ""))
        status = fault if isinstance(fault, int) else 200 if file.is_file() else 404
        size = file.stat().st_size if status == 200 else 0
        start, stop = 0, size
        if (
            status == 200
            and server.serves_ranges
            and (match := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")))
        ):
            status, start, stop = (
                (206, int(match[1]), min(int(match[2]) + 1, size)) if int(match[1]) < size else (416, 0, 0)
            )
        time.sleep(server.latency)
        with server.lock:
            server.longest_chain = max(server.longest_chain, place_in_chain)
        self.send_response(status)
        self.send_header("Content-Length", str(stop - start))
        if fault == "page":
            self.send_header("Content-Type", "text/html")
        if status == 206:
            self.send_header("Content-Range", f"bytes {start}-{stop - 1}/{size}")
        self.end_headers()
        if fault == "drop":
            stop, self.close_connection = (start + stop) // 2, True
        if stop > start:
            with server.lock:
                server.ranges.append((url.path, start, stop))
            with file.open("rb") as data, contextlib.suppress(OSError):
                sent = self.connection.sendfile(data, start, stop - start)
                with server.lock:
                    server.bytes_sent += sent


class WebServer(http.server.ThreadingHTTPServer):
    """`fault(url, range)` may return a status to answer with, "drop" to break off halfway, or "page" for HTML.

    Each answer waits `latency` seconds. `longest_chain` is the most requests of which each came after the answer to
    the one before. `ranges` has the path, start and stop of each answer.
    """

    request_queue_size = 128

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.root, self.url, self.lock = Path(root), f"http://127.0.0.1:{self.server_port}", threading.Lock()
        self.serves_ranges, self.fault, self.latency = True, lambda url, wanted: None, 0
        self.reset_counts()

    def reset_counts(self):
        self.requests, self.ranges, self.bytes_sent, self.longest_chain = [], [], 0, 0

    def bytes_sent_again(self):
        """How many bytes were sent that had been sent before."""
        repeated, ends = 0, {}
        for path, start, stop in sorted(self.ranges):
            end = ends.get(path, 0)
            repeated += max(min(stop, end) - start, 0)
            ends[path] = max(end, stop)
        return repeated

    def handle_error(self, request, address):
        pass  # clients hang up on purpose

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self.shutdown()
        self.server_close()


@contextlib.contextmanager
def s3_bucket(root):
    """The folder's files in the bucket `models`. Yields the environment that leads a client there and nowhere else."""
    import boto3
    from moto.server import ThreadedMotoServer

    server = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    server.start()
    try:
        endpoint = f"http://127.0.0.1:{server.get_host_and_port()[1]}"
        client = boto3.client(
            "s3", "us-east-1", endpoint_url=endpoint, aws_access_key_id="dummy", aws_secret_access_key="dummy"
        )
        client.create_bucket(Bucket="models")
        for file in Path(root).rglob("*"):
            if file.is_file():
                client.put_object(Bucket="models", Key=file.relative_to(root).as_posix(), Body=file.read_bytes())
        yield {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": "dummy",
            "AWS_SECRET_ACCESS_KEY": "dummy",
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
        }
    finally:
        server.stop()
