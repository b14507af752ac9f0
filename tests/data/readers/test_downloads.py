"""Downloading presets from a loopback server."""

import gzip
import hashlib
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from seedbed.data.readers import presets
from seedbed.errors import UserError

CONTENT = b"date,units\n2024-01-01,3\n"


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        self.server.request_count += 1
        self.send_response(self.server.status)
        self.send_header("Content-Length", str(len(CONTENT)))
        self.end_headers()
        self.wfile.write(self.server.body)


def register_preset(monkeypatch, port):
    files = {"toy.csv": hashlib.sha256(CONTENT).hexdigest()}
    preset = presets.Preset("toy/toy.csv", f"http://127.0.0.1:{port}", files)
    monkeypatch.setattr(presets, "PRESETS", {"toy": preset})
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def server(monkeypatch):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.request_count, server.status, server.body = 0, 200, CONTENT
        register_preset(monkeypatch, server.server_port)
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield server
        server.shutdown()


def test_concurrent_fetches_download_once(server, tmp_path):
    path = tmp_path / "toy" / "toy.csv"
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(presets.fetch_preset, ["toy"] * 2, [path] * 2)) == [path] * 2
    assert (path.read_bytes(), server.request_count, list(path.parent.iterdir())) == (CONTENT, 1, [path])


@pytest.mark.parametrize(
    ("status", "body", "cause"),
    [(200, CONTENT.upper(), "wrong checksum"), (200, CONTENT[:5], "interrupted"), (404, CONTENT, "404")],
)
def test_failed_download_leaves_no_files(server, tmp_path, status, body, cause):
    server.status, server.body = status, body
    with pytest.raises(UserError, match=cause):
        presets.fetch_preset("toy", tmp_path / "toy" / "toy.csv")
    assert not list(tmp_path.iterdir())


def test_unresponsive_server_times_out(monkeypatch, tmp_path):
    monkeypatch.setattr(presets, "TIMEOUT_SECONDS", 0.05)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        register_preset(monkeypatch, listener.getsockname()[1])
        with pytest.raises(UserError, match=r"Put these files in .*toy, plain or gzipped:\n.*/toy.csv"):
            presets.fetch_preset("toy", tmp_path / "toy" / "toy.csv")


def test_existing_file_is_used_without_a_download(server, tmp_path):
    (tmp_path / "toy").mkdir()
    (tmp_path / "toy" / "toy.csv.gz").write_bytes(gzip.compress(b"mine", mtime=0))
    assert presets.fetch_preset("toy", tmp_path / "toy" / "toy.csv") == tmp_path / "toy" / "toy.csv.gz"
    with pytest.raises(UserError, match="no such file"):
        presets.fetch_preset("toy", tmp_path / "toy" / "tyo.csv")
    assert server.request_count == 0


def test_read_only_data_directory_downloads_to_the_cache(server, tmp_path, monkeypatch):
    monkeypatch.setenv("SEEDBED_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(presets.os, "access", lambda path, mode: False)  # root ignores chmod
    assert presets.fetch_preset("toy", tmp_path / "toy" / "toy.csv") == tmp_path / "cache" / "toy" / "toy.csv"
    assert not (tmp_path / "toy").exists()
