import socket

import pytest

from tests.data.servers import Server, write_sources


@pytest.fixture(scope="session")
def offline_sources(tmp_path_factory):
    """A manifest whose every address is a loopback port that refuses connections."""
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"http://127.0.0.1:{closed.getsockname()[1]}"
        yield write_sources(tmp_path_factory.mktemp("offline") / "sources.toml", url, url)


@pytest.fixture(autouse=True)
def _no_real_hosts(offline_sources, tmp_path, monkeypatch):
    monkeypatch.setenv("POINTDA10_SOURCES", str(offline_sources))
    monkeypatch.setenv("HF_TOKEN_PATH", str(tmp_path / "token"))
    monkeypatch.delenv("HF_TOKEN", raising=False)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def server():
    with Server() as running:
        yield running
