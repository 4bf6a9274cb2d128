"""hf:// sources, against a small imitation of the hub on loopback."""

import hashlib
import shutil
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.tasks.projects import Net, Project, contents


class Hub(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests += 1
        revision, _, file = self.path.removeprefix("/org/repo/resolve/").partition("/")
        commit = list(self.server.commits)[-1] if revision == "main" else revision
        data = self.server.commits.get(commit, {}).get(file)
        self.send_response(404 if data is None else 200)
        if data is None:
            self.send_header("X-Error-Code", "EntryNotFound")
        else:
            self.send_header("X-Repo-Commit", commit)
            self.send_header("ETag", f'"{hashlib.sha256(data).hexdigest()}"')
        self.send_header("Content-Length", str(len(data or b"")))
        self.end_headers()
        return data or b""

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *_):
        pass


@pytest.fixture
def hub(built, tmp_path):
    def push(net):
        (tmp_path / "repo/onnx").mkdir(parents=True, exist_ok=True)
        net.save(tmp_path / "repo/onnx/model.onnx")
        commit = str(len(server.commits) + 1) * 40
        server.commits[commit] = contents(tmp_path / "repo")
        return commit

    with ThreadingHTTPServer(("127.0.0.1", 0), Hub) as server:
        server.commits, server.requests, server.push = {}, 0, push
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        built.environment |= {
            "HF_ENDPOINT": f"http://127.0.0.1:{server.server_port}",
            "HF_HOME": str(tmp_path / "hf"),
            "HF_HUB_CACHE": str(tmp_path / "hf/hub"),
            "HF_HUB_OFFLINE": "0",
            "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1",
            "HF_HUB_DISABLE_TELEMETRY": "1",
            "no_proxy": "127.0.0.1",
        }
        yield server
        server.shutdown()


def test_a_revision_is_resolved_once_and_again_on_request(built, hub, tmp_path):
    old, new = Net(seed=1, external=True), Net(seed=2, external=True)
    first = hub.push(old)
    built.pipeline(source="hf://org/repo/onnx/model.onnx")
    assert first in built.build().output
    old.check(built.load())

    second, hub.requests = hub.push(new), 0
    run = built.build()
    assert first in run.output and not run.ran() and hub.requests == 0

    shutil.rmtree(tmp_path / "hf")  # the same commit is downloaded again
    run = built.build()
    assert first in run.output and not run.ran()

    run = built.build("--refresh")
    assert second in run.output and run.stages == {"import", "weights", "package"}
    new.check(built.load())


def test_machines_with_other_hub_folders_share_a_model(built, hub, tmp_path):
    commit = hub.push(net := Net(seed=1, external=True))
    other = Project(tmp_path / "other", tmp_path / "other-store")
    built.environment["NGBUILD_REMOTE"] = str(tmp_path / "remote")
    other.environment = built.environment | {"HF_HUB_CACHE": str(tmp_path / "other-hub")}
    built.pipeline(source="hf://org/repo/onnx/model.onnx")
    other.pipeline(source=f"hf://org/repo@{commit}/onnx/model.onnx")
    built.build()
    assert other.build().stages == {"package"}
    net.check(other.load())


def test_a_file_that_the_hub_lacks_is_named(built, hub):
    hub.push(Net())
    built.pipeline(source="hf://org/repo/absent.onnx")
    output = built.build(status=1).output
    assert "hf://org/repo@main/absent.onnx cannot be fetched" in output
    assert "Traceback" not in output
