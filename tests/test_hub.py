"""Where a Hub id is looked for, against a Hub of our own on the loopback interface."""

import hashlib
import json
import subprocess
import sys
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from model_tool import TOOL, load, refusal
from program import BUILD

CONFIG = json.dumps({"model_type": "llama", "num_hidden_layers": 3}).encode()
MODEL = "acme/tiny"
PATH = f"/{MODEL}/resolve/main/config.json"
LISTED = "meta-llama/Llama-3.1-8B"
TOKEN = "hf_madeUpForTests"


class Handler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append((self.path, self.headers.get("Authorization")))
        self.server.answering.wait()
        missing = (401, {"X-Error-Code": "RepoNotFound"}, b"")
        faults = self.server.faults
        status, headers, body = (
            faults.pop(0) if faults else self.server.routes.get(self.path, missing)
        )
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **headers}.items():
            self.send_header(name, str(value))
        self.end_headers()
        return body

    def do_GET(self):
        self.wfile.write(self.do_HEAD())

    def log_message(self, *args):
        pass


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.routes, self.requests, self.faults = {}, [], []
        self.answering = threading.Event()
        self.answering.set()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def publish(self, path, body=CONFIG):
        digest = hashlib.sha1(body).hexdigest()
        self.routes[path] = (200, {"ETag": f'"{digest}"', "X-Repo-Commit": digest}, body)

    def handle_error(self, request, client_address):
        """The client hangs up on purpose in the tests of its limits."""

    def __exit__(self, *args):
        self.answering.set()
        self.shutdown()
        super().__exit__(*args)


@pytest.fixture
def hub():
    with Hub() as server:
        yield server


@pytest.fixture
def env(hub, tmp_path):
    return {"HOME": str(tmp_path), "HF_ENDPOINT": hub.url + "/"}


def download_with_the_real_client(model, env, **where):
    script = f"import huggingface_hub as h; h.hf_hub_download({model!r}, 'config.json', **{where})"
    subprocess.run([sys.executable, "-c", script], env=env, check=True)


def test_a_config_is_downloaded_and_nothing_is_written(hub, env, tmp_path):
    hub.publish(PATH)
    model = load(MODEL, env)
    assert (model["name"], model["origin"], model["layers"]) == (MODEL, "Hub", 3)
    assert hub.requests == [(PATH, None)]
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "places",
    [
        {},
        {"XDG_CACHE_HOME": "~/xdg"},
        {"HF_HOME": "$HOME/home", "XDG_CACHE_HOME": "~/xdg"},
        {"HF_HUB_CACHE": "~/cache", "HUGGINGFACE_HUB_CACHE": "~/old", "HF_HOME": "~/home"},
    ],
    ids=lambda places: "+".join(places) or "default",
)
def test_the_real_clients_cache_is_read_without_the_network(hub, env, places):
    hub.publish(PATH)
    download_with_the_real_client(MODEL, env | places)
    hub.requests.clear()
    model = load(MODEL, env | places)
    assert (model["origin"], model["layers"], hub.requests) == ("Hub cache", 3, [])


def test_the_cached_main_revision_wins_over_older_ones_and_the_catalog(hub, env):
    for layers in (3, 5, 4):
        config = {"model_type": "llama", "num_hidden_layers": layers}
        hub.publish(f"/{LISTED}/resolve/main/config.json", json.dumps(config).encode())
        download_with_the_real_client(LISTED, env)
    assert load(LISTED, env)["layers"] == 4


def test_the_catalog_comes_before_the_network(hub, env):
    model = load(LISTED.upper(), env)
    assert (model["name"], model["origin"], hub.requests) == (LISTED, "built-in catalog", [])


@pytest.mark.skipif(sys.platform != "linux", reason="asks the GNU loader what it loads")
def test_curl_is_loaded_only_for_a_download(hub, env):
    def loads_curl(model):
        traced = subprocess.run([TOOL, model], env=env | {"LD_DEBUG": "files"}, capture_output=True)
        return b"libcurl" in traced.stderr

    hub.publish(PATH)
    assert (loads_curl(LISTED), loads_curl(MODEL)) == (False, True)


def test_the_token_comes_from_the_variable_or_else_the_file(hub, env, tmp_path):
    hub.publish(PATH)
    (tmp_path / "token").write_text("hf_fromFile\r\n")
    env["HF_HOME"] = str(tmp_path)
    load(MODEL, env)
    load(MODEL, env | {"HF_TOKEN": TOKEN})
    load(MODEL, env | {"HF_TOKEN": TOKEN, "HF_HUB_DISABLE_IMPLICIT_TOKEN": "1"})
    assert [sent for _, sent in hub.requests] == ["Bearer hf_fromFile", f"Bearer {TOKEN}", None]


def test_the_token_follows_a_relative_redirect_but_not_one_to_another_server(hub, env):
    with Hub() as storage:
        hub.routes[PATH] = (307, {"Location": "/api/resolve-cache/tiny?etag=1"}, b"moved")
        hub.routes["/api/resolve-cache/tiny?etag=1"] = (302, {"Location": storage.url + "/b"}, b"")
        storage.publish("/b")
        assert load(MODEL, env | {"HF_TOKEN": TOKEN})["layers"] == 3
        assert [sent for _, sent in hub.requests] == [f"Bearer {TOKEN}"] * 2
        assert storage.requests == [("/b", None)]


def test_a_redirect_to_a_local_file_is_not_followed(hub, env, tmp_path):
    (tmp_path / "local.json").write_bytes(CONFIG)
    hub.routes[PATH] = (302, {"Location": (tmp_path / "local.json").as_uri()}, b"")
    assert "does not start with https://" in refusal(MODEL, env)


ANSWERS = {
    "Accept its terms": (403, {"X-Error-Code": "GatedRepo"}, b""),
    "has no config.json": (404, {"X-Error-Code": "EntryNotFound"}, b""),
    "rejected your token": (401, {"X-Error-Message": "Invalid credentials in header"}, b""),
    "not found at": (404, {}, b""),
    "wait a few minutes": (429, {"Retry-After": 3600}, b""),
    "HTTP status 503": (503, {}, TOKEN.encode()),
    "redirects too many times": (302, {"Location": PATH}, b""),
    "not valid JSON": (200, {}, b"<html>Sign in to this network</html>"),
    "exceeds 8.00 MiB": (200, {}, CONFIG + b" " * 2**23),
    "download from": (200, {"Content-Length": 1000}, CONFIG),
}


@pytest.mark.parametrize("expected", ANSWERS)
def test_each_failure_is_named_without_the_token(hub, env, expected):
    hub.routes[PATH] = ANSWERS[expected]
    message = refusal(MODEL, env | {"HF_TOKEN": TOKEN, "HF_HUB_DOWNLOAD_TIMEOUT": "3"})
    assert expected in message
    assert TOKEN not in message


@pytest.mark.parametrize(
    ("fault", "seconds"),
    [
        ((502, {}, b""), 1),
        ((503, {"Retry-After": 1}, b""), 2),
        ((429, {"RateLimit": '"resolvers";r=0;t=1', "Retry-After": 3600}, b""), 2),
    ],
    ids=["backoff", "retry-after", "ratelimit"],
)
def test_a_passing_fault_is_waited_out(hub, env, fault, seconds):
    hub.publish(PATH)
    hub.faults.append(fault)
    start = time.monotonic()
    assert load(MODEL, env)["layers"] == 3
    assert time.monotonic() - start >= seconds
    assert len(hub.requests) == 2


@pytest.mark.parametrize("fault", [(429, {"Retry-After": 3600}, b""), (400, {}, b"")])
def test_a_long_wait_or_a_lasting_fault_is_not(hub, env, fault):
    hub.routes[PATH] = fault
    assert f"HTTP status {fault[0]}" in refusal(MODEL, env)
    assert len(hub.requests) == 1


def plan(env, *words):
    command = [BUILD / "dryfit", "plan", "--json", "--gpu=h100", "--max_length=64", *words]
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    return json.loads(done.stdout)["parameters"]["total"] if done.stdout else done.stderr


def test_a_revision_and_a_subfolder_are_where_the_real_client_has_them(hub, env, tmp_path):
    path = f"/{LISTED}/resolve/refs%2Fpr%2F7/draft/v1/config.json"
    hub.publish(path)
    (tmp_path / "config.json").write_bytes(CONFIG)
    expected = plan(env, "--model", tmp_path)
    flags = ["--model", LISTED, "--model_revision", "refs/pr/7", "--model_subfolder", "draft/v1"]
    assert plan(env, *flags) == expected != plan(env, "--model", LISTED)
    assert plan(env, "--model", hub.url + path.replace("resolve", "blob")) == expected
    line = f"trl sft --model_name_or_path {LISTED} --model_revision v2"
    hub.publish(f"/{LISTED}/resolve/v2/config.json")
    assert plan(env, "--launch_line", line) == expected

    offline = env | {"HF_HUB_OFFLINE": "1"}
    assert "is not in the Hub cache" in plan(offline, *flags)
    download_with_the_real_client(LISTED, env, revision="refs/pr/7", subfolder="draft/v1")
    assert plan(offline, *flags) == expected
    commit = hashlib.sha1(CONFIG).hexdigest()
    assert plan(offline, *flags, "--model_revision", commit) == expected


@pytest.mark.parametrize("flag", ["--model_revision", "--model_subfolder"])
@pytest.mark.parametrize("value", ["../other", "/etc", "a?b=c", "a b"])
def test_neither_can_leave_the_repository(hub, env, flag, value):
    assert f"cannot be '{value}'" in plan(env, "--model", MODEL, flag, value)
    assert not hub.requests


def test_a_gated_model_without_a_token_says_how_to_get_one(hub, env):
    hub.routes[PATH] = (401, {"X-Error-Code": "GatedRepo"}, b"")
    assert "set HF_TOKEN" in refusal(MODEL, env)


def test_a_misspelt_name_gets_a_hint_from_the_catalog(env):
    message = refusal("meta-lama/Llama-3.1-8B", env)
    assert "not found" in message
    assert f"'{LISTED}'" in message


def test_the_address_of_a_page_is_asked_for_at_the_endpoint(hub, env):
    hub.publish(PATH)
    for host in (hub.url, "https://huggingface.co"):
        assert load(f"{host}/{MODEL}/blob/main/config.json", env)["name"] == MODEL
    assert hub.requests == [(PATH, None)] * 2


def test_a_mirrors_password_is_not_printed(hub, env):
    env["HF_ENDPOINT"] = hub.url.replace("//", "//me:madeUp@")
    assert "madeUp" not in refusal(MODEL, env)
    assert len(hub.requests) == 1


@pytest.mark.parametrize("variable", ["HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"])
def test_offline_mode_sends_nothing(hub, env, variable):
    assert "offline" in refusal(MODEL, env | {variable: "TRUE"})
    assert hub.requests == []


@pytest.mark.parametrize("name", ["a/b/c", "a/..", "a/b?x=1", "a b", "a--b/c", "a/" + "b" * 97])
def test_only_a_valid_id_goes_into_a_url(hub, env, name):
    assert "not a Hub id" in refusal(name, env)
    assert hub.requests == []


def test_a_hub_that_is_down_is_reported(env):
    with Hub() as stopped:
        env["HF_ENDPOINT"] = stopped.url
    assert f"the download from {stopped.url} failed" in refusal(MODEL, env)


@pytest.mark.parametrize(("setting", "seconds"), [("1", 1), ("0", 10)])
def test_a_silent_hub_is_given_up_on(hub, env, setting, seconds):
    hub.answering.clear()
    start = time.monotonic()
    assert "Timeout" in refusal(MODEL, env | {"HF_HUB_DOWNLOAD_TIMEOUT": setting})
    assert seconds - 0.5 < time.monotonic() - start < seconds + 5
