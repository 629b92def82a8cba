import itertools
import sys
from collections import Counter, defaultdict

import pytest

from ckptinspect import CkptError, audit, diff, du, run, scan, size, strip, verify
from ckptinspect.storage import retry
from tests.servers import WebServer, s3_bucket
from tests.support import EVERY_FIXTURE, FIXTURES, RUN, copied, noise, process, save


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(retry, "PAUSES", (0, 0, 0))
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.setenv(name, "127.0.0.1")


@pytest.fixture
def web():
    with WebServer(FIXTURES) as server:
        yield server


@pytest.fixture(scope="module")
def bucket():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        with s3_bucket(FIXTURES) as environment:
            for name, value in environment.items():
                patch.setenv(name, value)
            yield "s3://models"


def assert_same_as_local(url, fixture):
    assert scan(url).variables == scan(FIXTURES / fixture).variables
    assert verify(url).ok and diff(url, FIXTURES / fixture, values=True).equal


@pytest.mark.parametrize("ranges", [True, False], ids=["ranges", "no ranges"])
@pytest.mark.parametrize("fixture", EVERY_FIXTURE)
def test_http(web, fixture, ranges):
    web.serves_ranges = ranges
    assert_same_as_local(f"{web.url}/{fixture}", fixture)


@pytest.mark.parametrize("fixture", EVERY_FIXTURE)
def test_s3(bucket, fixture):
    assert_same_as_local(f"{bucket}/{fixture}", fixture)
    assert size(f"{bucket}/{fixture}").disk == size(FIXTURES / fixture).disk


def test_the_process_ends_cleanly_after_a_remote_hdf5_file(web):
    assert process("ls", f"{web.url}/keras3/model.keras").returncode == 0


def test_over_http_the_state_file_names_the_steps(web):
    assert scan(f"{web.url}/run", step=50).path.endswith("-50") and len(du(f"{web.url}/run").checkpoints) == 2


def test_a_forbidden_graph_is_not_taken_for_none(web):
    web.fault = lambda url, wanted: 403 if url.path.endswith(".meta") else None
    assert "access denied" in scan(f"{web.url}/run").warnings[0]
    assert not audit(f"{web.url}/run", policy={"ignore": "optimizer-state"}, strict=True).ok


def test_a_usage_error_quotes_no_credentials(cli):
    assert "SECRET" not in cli("ls", "a", "http://me:SECRET@127.0.0.1/b?sig=SECRET", code=2).output


def test_a_whole_bucket(bucket):
    assert du(bucket).disk_bytes == du(FIXTURES).disk_bytes
    assert len(audit(f"{bucket}/run", recursive=True).results) == 2
    for absent in (f"{bucket}/absent", "s3://no-such-bucket/model"):
        with pytest.raises(CkptError, match="no such file"):
            scan(absent)


def test_a_saved_model_over_http_keeps_its_assets(web, tmp_path):
    out = strip(f"{web.url}/lookup", tmp_path / "copy").out
    assert (tmp_path / "copy/assets/words.txt").exists() and verify(out).ok
    assert run(f"{web.url}/lookup", {"words": ["pear"]}).values["total"].tolist() == [2, 3]


@pytest.mark.parametrize("name", ["model", "model.keras", "model.weights.h5", "model.safetensors"])
def test_listing_fetches_metadata_only(tmp_path, name):
    import keras
    import safetensors.numpy

    model = keras.Sequential([keras.Input((1500,)), keras.layers.Dense(1500)])
    model.save(tmp_path / "model.keras"), model.save_weights(tmp_path / "model.weights.h5")
    save(tmp_path / "model", {"w": noise(1500, 1500)})
    safetensors.numpy.save_file({"w": noise(1500, 1500)}, tmp_path / "model.safetensors")
    with WebServer(tmp_path) as server:
        assert size(f"{server.url}/{name}").sets["inference"].bytes >= 9_000_000
        assert server.bytes_sent < 200_000 and len(server.requests) <= 10
        assert verify(f"{server.url}/{name}").ok and server.bytes_sent > 9_000_000


@pytest.mark.parametrize("fixture", EVERY_FIXTURE)
def test_verify_asks_for_the_version_of_a_file_only_at_the_start_and_the_end(web, fixture):
    assert verify(f"{web.url}/{fixture}").ok
    first_bytes = Counter(path for path, start, stop in web.ranges if (start, stop) == (0, 1))
    assert max(first_bytes.values()) <= 2, first_bytes


@pytest.mark.parametrize("fault", [503, "drop"])
def test_passing_failures_are_retried(web, fault):
    turns = defaultdict(lambda: itertools.cycle([fault, fault, None]))
    web.fault = lambda url, wanted: next(turns[url.path, wanted])
    assert verify(f"{web.url}/run").ok


@pytest.mark.parametrize(
    ("fault", "words"), [(403, "access denied"), (503, "returned HTTP 503"), ("drop", "connection broke")]
)
@pytest.mark.parametrize("file", [".index", ".data-00000-of-00001"])
def test_a_lasting_failure_is_never_reported_as_damage(cli, web, file, fault, words):
    web.fault = lambda url, wanted: fault if url.path.endswith(f"100{file}") else None
    assert words in cli("verify", f"{web.url}/run/model.ckpt-100", code=2).stderr


def test_not_found_and_nobody_there(cli, web):
    assert "no such file" in cli("ls", f"{web.url}/absent", code=2).stderr
    with WebServer(FIXTURES) as gone:
        pass
    assert "connection broke" in cli("ls", f"{gone.url}/run", code=2).stderr


@pytest.mark.parametrize("fault", [None, 403, 500])
@pytest.mark.parametrize("command", ["ls", "size", "verify", "audit", "du"])
def test_credentials_never_reach_the_output(cli, web, command, fault):
    web.fault = lambda url, wanted: (
        fault or (403 if (url.path, url.query) != ("/keras3/model.keras", "sig=a%2FSECRET") else None)
    )
    url = f"{web.url.replace('//', '//user:SECRET@')}/keras3/model.keras?sig=a%2FSECRET"
    output = cli(command, url, "--format", "json", code=2 if fault else 0).output
    assert "SECRET" not in output and "model.keras" in output


@pytest.mark.parametrize(
    "elsewhere", ["{other}/run/model.ckpt-100", str(RUN / "model.ckpt-100"), "../../outside/model"]
)
def test_a_remote_state_file_leads_nowhere_else(web, tmp_path, elsewhere):
    folder = tmp_path / "served/deep"
    folder.mkdir(parents=True)
    save(tmp_path / "outside/model", {"w": noise(2)})
    (folder / "checkpoint").write_text(f'model_checkpoint_path: "{elsewhere.format(other=web.url)}"')
    with WebServer(tmp_path) as server, pytest.raises(CkptError, match="which was not found"):
        scan(f"{server.url}/served/deep")
    assert not web.requests and all(path.startswith("/served/deep") for path in server.requests)


def test_spaces_and_other_scripts_in_a_url(tmp_path):
    copied("run", tmp_path / "é [1]")
    with WebServer(tmp_path) as server:
        assert verify(f"{server.url}/é [1]/run/checkpoint", f"{server.url}/%C3%A9%20%5B1%5D/run").ok


@pytest.mark.parametrize(
    ("scheme", "packages"),
    [("s3", "s3fs"), ("gs", "gcsfs"), ("https", "httpx2"), ("hf", "fsspec huggingface_hub httpx2")],
)
def test_a_missing_extra_gives_the_line_that_installs_it(cli, monkeypatch, scheme, packages):
    for module in ("s3fs", "gcsfs", "httpx2", "huggingface_hub"):
        monkeypatch.setitem(sys.modules, module, None)
    assert f"pip install {packages}" in cli("ls", f"{scheme}://127.0.0.1/model", code=2).stderr


def test_a_forbidden_keras_config_is_a_skipped_rule(web):
    web.fault = lambda url, wanted: 403 if "keras_metadata" in url.path else None
    (result,) = audit(f"{web.url}/keras2/saved_model").results
    assert "lambda-layer" in dict(result.skipped) and "access denied" in result.warnings[0]


def test_a_forbidden_step_fails_a_recursive_run(web):
    web.fault = lambda url, wanted: 403 if "ckpt-50" in url.path else None
    results = verify(f"{web.url}/run", recursive=True).results
    assert sorted([finding.rule for finding in result.findings] for result in results) == [[], ["unreadable"]]


def test_a_sign_in_page_is_no_damage(web):
    web.fault = lambda url, wanted: "page" if ".data" in url.path else None
    with pytest.raises(CkptError, match="returned a web page"):
        verify(f"{web.url}/run")
