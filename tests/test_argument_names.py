"""An error names arguments to a Python caller, and flags on the command line."""

import ast
import inspect
import pickle
import re
import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

import ckptinspect as ck
from ckptinspect import CkptError
from ckptinspect.model.argument_names import with_arguments
from tests.reference import FUNCTIONS
from tests.support import FIXTURES, ROOT, RUN, copied, flip, shard_of

KERAS = FIXTURES / "keras3/model.keras"
PARAMETERS = {name: inspect.signature(function).parameters for name, function in FUNCTIONS.items()}


def flags_in(message):
    prose = re.sub(r"`[a-z][^`]*`|: (ckptinspect|pip) .*", "", message)
    return re.findall(r"(?<![^\s(`])(?:--[a-z][a-z-]+|-o\b)", prose)


MISTAKES = [
    (lambda: ck.scan(KERAS, engine="tensorflow"), "`engine"),
    (lambda: ck.verify(KERAS, engine="tensorflow"), "`engine"),
    (lambda: ck.audit(RUN, max_growth="5%"), "`baseline"),
    (lambda: ck.report(RUN, "taken.npz", quick=True), "`force=True`"),
    (lambda: ck.strip(RUN), "`dry_run=True`"),
    (lambda: ck.strip(RUN, dry_run=True, ema="use"), '`ema="use"`'),
    (lambda: ck.strip(RUN, dry_run=True, exclude="*"), "`exclude"),
    (lambda: ck.strip(RUN, dry_run=True, rename="x"), "`rename"),
    (lambda: ck.export(RUN, "taken.npz"), "`force=True`"),
    (lambda: ck.export(RUN, "out.what"), '`to="safetensors" or "npz"'),
    (lambda: ck.export(RUN, "out.npz", include="head/weights", roles="slot"), '`sets="global"`'),
    (lambda: ck.export(RUN, "out.keras", like=KERAS, keys=True, cast="float16"), "`keys=True`"),
    (lambda: ck.export(RUN, "out.keras", like=KERAS), "exclude"),
    (lambda: ck.diff(RUN, RUN, rename="absent=x"), "`rename"),
    (lambda: ck.diff(RUN, RUN / "model.ckpt-50.meta", values=True), "`values=True`"),
    (lambda: ck.prune(RUN), "`keep_last=N`"),
    (lambda: ck.prune(RUN, keep="absent"), "`keep"),
    (lambda: ck.average(RUN, "out"), "`last"),
    (lambda: ck.average(RUN, "out", last=5), "`last"),
    (lambda: ck.average(RUN, "out", last=2, step=50), "`step`"),
    (lambda: ck.estimate(params="1B", step=5), "`step`"),
    (lambda: ck.estimate(params="1B", lora_rank=8), "`lora_rank"),
    (lambda: ck.estimate(RUN, lora_targets="fc1"), "`lora_targets"),
    (lambda: ck.estimate(RUN, sharding="zero3"), "`devices"),
    (lambda: ck.estimate(RUN, dtype="float16"), "`mixed_precision=True`"),
    (lambda: ck.freeze(RUN, "taken.npz", const={"is_training": False}), "`force=True`"),
    (lambda: ck.freeze(RUN, "out.pb", const={"is_training": "maybe"}), "const"),
    (lambda: ck.run(RUN), "`random=True`"),
]


@pytest.mark.parametrize(("mistake", "expected"), MISTAKES)
def test_an_error_names_the_argument_even_after_pickling(tmp_path, monkeypatch, mistake, expected):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "taken.npz").touch()
    with pytest.raises(CkptError) as raised:
        mistake()
    for error in (raised.value, pickle.loads(pickle.dumps(raised.value))):
        assert expected in str(error)
        assert flags_in(f"{error} {error.cause} {error.hint}") == []


def test_a_checkpoints_method_names_the_argument_of_scan(tmp_path):
    run = copied("run", tmp_path)
    flip(shard_of(run / "model.ckpt-100"), 0)
    with ck.scan(run, engine="tensorflow") as checkpoint, pytest.raises(ck.DamagedError) as raised:
        for variable in checkpoint.variables:
            checkpoint.get_tensor(variable.name)
    assert '`scan(engine="native")`' in str(raised.value)


def test_the_command_line_still_names_flags(cli):
    assert "--dry-run" in cli("strip", RUN, code=2).stderr


@pytest.mark.parametrize("name", ["--force", "a --force b", "-o"])
def test_a_path_that_looks_like_a_flag_stays(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ck.NotFoundError) as raised:
        ck.strip(name, "out")
    assert raised.value.where == name
    assert str(raised.value).startswith(f"{name}: ")


@pytest.mark.parametrize(
    ("call", "message", "expected"),
    [
        ("size", "Pass --step 100 for that one.", "Pass `step=100` for that one."),
        ("size", "Try --engine tensorflow, or not.", 'Try `scan(engine="tensorflow")`, or not.'),
        ("export", "Or --exclude them. It's --force's job.", "Or `exclude` them. It's `force=True`'s job."),
        ("export", "--cast float32 decodes it", '`cast="float32"` decodes it'),
        ("export", "`--exclude a --exclude 'b c'` helps", '`exclude=["a", "b c"]` helps'),
        ("export", "`--rename a.=b. --rename c.=d.`.", '`rename=["a.=b.", "c.=d."]`.'),
        ("estimate", "--trainable (9) exceeds --params (5).", "`trainable` (9) exceeds `params` (5)."),
        ("strip", "--keep 'a/*' keeps it.", '`keep="a/*"` keeps it.'),
        ("freeze", "Pass --const on=false.", 'Pass `const={"on": False}`.'),
        ("freeze", "Add: --output-node y --input-node x", 'Add: `output_nodes="y", input_nodes="x"`'),
        ("run", "Give --shape x=1,28", 'Give `shapes={"x": [1, 28]}`'),
        ("merge", "Try --connect a/y=b/x.", 'Try `connect=[("a/y", "b/x")]`.'),
        ("estimate", "Use --cast or --quantize.", "Use `cast` or `quantize`."),
    ],
)
def test_values_are_written_as_python(call, message, expected):
    assert with_arguments(message, PARAMETERS[call]) == expected
    assert with_arguments(expected, PARAMETERS[call]) == expected


@pytest.mark.parametrize(
    "message",
    [
        "Use `ckptinspect export --rename`.",
        "Run: ckptinspect freeze a -o b --force",
        "no variable matches 'a --force b'",
        "see runs/--force and --force/a and --force.pb and a--force",
    ],
)
def test_commands_names_and_paths_stay(message):
    assert with_arguments(message, PARAMETERS["strip"]) == message


@given(st.lists(st.sampled_from(["--const", "--shape", "--force", "-o", "--no", " ", " ", *"`'\"=,.:(a1\\\n"])))
def test_any_text_can_be_reworded_and_without_arguments_stays(pieces):
    message = "".join(pieces)
    assert with_arguments(message, {}) == message
    assert with_arguments(message, PARAMETERS["run"]).count("--no") <= message.count("--no")


def error_texts(file):
    """The strings that are passed to an error's class, or assigned to a name for a part of an error."""
    for node in ast.walk(ast.parse(file.read_text("utf-8"))):
        is_error = isinstance(node, ast.Call) and re.search(r"(Error|Objection|hints\.append)$", ast.unparse(node.func))
        is_part = isinstance(node, ast.Assign | ast.AugAssign) and re.match(r"(cause|hint) ", ast.unparse(node))
        if is_error or is_part:
            yield from (part.value for part in ast.walk(node) if isinstance(getattr(part, "value", None), str))


def test_every_flag_in_an_error_is_an_argument_of_some_call():
    every_parameter = {name: parameter for call in PARAMETERS.values() for name, parameter in call.items()}
    files = [file for file in (ROOT / "ckptinspect").rglob("*.py") if file.parent.name != "cli"]
    texts = [text for file in files for text in error_texts(file) if flags_in(text)]
    assert len(texts) > 50
    left = {flag for text in texts for flag in flags_in(with_arguments(text, every_parameter))}
    # Only the command line makes an executor; a Python caller brings one.
    assert left <= {"--scheduler", "--jobs"}


def test_a_call_can_be_sent_to_another_process():
    assert all(pickle.loads(pickle.dumps(function)) is function for function in FUNCTIONS.values())


def test_the_rewording_is_imported_only_for_an_error():
    program = f"import sys, ckptinspect; ckptinspect.size({str(RUN)!r}); print(*sys.modules)"
    assert "argument_names" not in subprocess.check_output([sys.executable, "-c", program], text=True)
