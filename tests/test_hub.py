"""Pretrained weights that cannot be had. The Hub and its proxy are a server on loopback."""

import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import huggingface_hub
import pytest
from huggingface_hub import constants

from pixeldoubt.errors import UserError
from pixeldoubt.models import ModelConfig, build_network


class Unhelpful(BaseHTTPRequestHandler):
    """As a proxy it refuses. As the Hub it describes a file, and never sends it."""

    def do_CONNECT(self):
        self.send_error(403)

    def do_HEAD(self):
        self.send_response(200)
        for name, value in {"X-Repo-Commit": "0" * 40, "ETag": "1", "Content-Length": "9"}.items():
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        self.rfile.read()  # until the client gives up

    def log_message(self, *_):
        pass


@pytest.fixture
def address(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
    monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
    monkeypatch.setattr(constants, "HF_HUB_DOWNLOAD_TIMEOUT", 0.02)
    monkeypatch.setattr("time.sleep", lambda _: None)  # between its retries
    with ThreadingHTTPServer(("127.0.0.1", 0), Unhelpful) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        huggingface_hub.close_session()  # which has read the proxy's variables
        yield f"127.0.0.1:{server.server_port}"
        huggingface_hub.close_session()
        server.shutdown()


@pytest.mark.parametrize(
    ("scheme", "encoder", "decoder", "cause"),
    [("https", "facebook/dinov2-small", "light", "403"), ("http", "resnet18", "fpn", "timed out")],
)
def test_a_refusing_proxy_and_a_timeout_name_the_fix(
    address, monkeypatch, scheme, encoder, decoder, cause
):
    for name, value in {
        "https_proxy": f"http://{address}",
        "http_proxy": "",
        "no_proxy": "",
    }.items():
        monkeypatch.setenv(name, value)
    url = f"{scheme}://{address}"
    template = constants.HUGGINGFACE_CO_URL_TEMPLATE.replace(constants.ENDPOINT, url)
    monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
    monkeypatch.setattr(constants, "ENDPOINT", url)
    with pytest.raises(
        UserError, match=f"pretrained weights of {encoder} .*{cause}.*Run this once"
    ):
        build_network(ModelConfig(encoder, decoder, pretrained=True), 2)
