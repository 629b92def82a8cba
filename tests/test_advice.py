"""Every command that we print works as printed, and every loader that we name loads the file."""

import json
import re
import shlex
import shutil
from pathlib import Path

import keras
import pytest
import tensorflow as tf
import tf_keras
from click.testing import CliRunner

import ckptinspect
from ckptinspect.cli.main import cli as commands
from tests.support import CORPUS, EVERY_FIXTURE, FIXTURES, corpus_cases

# A command ends with its line or its closing backquote.
PRINTED_COMMAND = re.compile(rf"ckptinspect (?:{'|'.join(commands.list_commands(None))})\b[^`\n]*")
# A budget that nothing meets, so that the advice of the policy's rules is printed too.
AUDIT = ("audit", "--max-bytes", "1")


def inputs():
    """Each as the folder to copy, and the path within it."""
    found = {name: (FIXTURES / name.split("/")[0], "/".join(name.split("/")[1:])) for name in EVERY_FIXTURE}
    for kind in ("labelled", "public", "other"):
        for case in (parameter.values[0] for parameter in corpus_cases(kind)):
            if case is not None:
                found[f"{kind}/{case['folder'].name}"] = (case["folder"], case["path"].relative_to(case["folder"]))
    found |= {f"wild/{folder.name}": (folder, "") for folder in sorted(CORPUS.glob("wild/*/"))}
    return [pytest.param(*place, id=name) for name, place in found.items()]


def run(*arguments):
    return CliRunner().invoke(commands, list(map(str, arguments)), catch_exceptions=False)


def advice_for(path):
    texts = [run(command, path).output for command in ("size", "du")]
    audit = run(*AUDIT, path, "--format", "json")
    texts.append(audit.stderr)
    if audit.stdout:
        texts += [finding["fix"] for result in json.loads(audit.stdout)["results"] for finding in result["findings"]]
    return sorted({command.strip() for text in texts for command in PRINTED_COMMAND.findall(text)})


def filled_in(command, path, folder):
    """The words of a command, with what a user must supply: the output's name, and the path if it is left out."""
    words = shlex.split(command)[1:]
    if not any(word.startswith(str(path.parent)) for word in words):
        words.insert(1, str(path))
    if "-o" not in words and words[0] in ("strip", "freeze"):
        words += ["-o", "OUT.pb" if words[0] == "freeze" else "OUT"]
    folder.mkdir()
    return [str(folder / word) if word.startswith("OUT") else word for word in words]


@pytest.mark.parametrize(("folder", "inside"), inputs())
def test_printed_commands_work(folder, inside, tmp_path):
    # The space shows whether paths are quoted.
    path = shutil.copytree(folder, tmp_path / "my models" / "copy", copy_function=shutil.copyfile) / inside
    advice = advice_for(path)
    assert advice or run("ls", path).exit_code == 2
    for number, command in enumerate(advice):
        words = filled_in(command, path, tmp_path / f"out{number}")
        result = run(*words)
        # These three answer with 1 when they find what the advice sent the user to look for.
        expected = (0, 1) if words[0] in ("audit", "verify", "diff") else (0,)
        assert result.exit_code in expected, f"{command}\n{result.output}"


def import_graph(file):
    with tf.Graph().as_default():
        tf.import_graph_def(tf.compat.v1.GraphDef.FromString(Path(file).read_bytes()))


# Those that need no code of the model's.
LOADERS = {
    "keras.models.load_model": keras.models.load_model,
    "tf_keras.models.load_model": tf_keras.models.load_model,
    "tf.saved_model.load": tf.saved_model.load,
    "tf.import_graph_def": import_graph,
}
# Legacy HDF5 does not mark a custom activation as such, and we do not read a SavedModel's custom type specs.
UNTOLD_NEEDS = ("megnet", "savedmodel-rl-policy")


@pytest.mark.parametrize(("folder", "inside"), inputs())
def test_printed_loaders_load(folder, inside):
    try:
        with ckptinspect.scan(folder / inside) as checkpoint:
            loader, needs, path = checkpoint.source.loader, checkpoint.source.loader_needs(), checkpoint.path
    except ckptinspect.CkptError:
        pytest.skip("it is refused, so no loader is printed")
    if loader.split(", or ")[0] not in LOADERS or folder.name in UNTOLD_NEEDS or not ckptinspect.verify(path):
        pytest.skip("it is incomplete, or its loader needs the model's code")
    printed = " ".join(run("ls", path).stdout.split())
    assert f"load it with {loader}" in printed
    for name in loader.split(", or "):
        if needs:
            assert needs[0] in printed
            with pytest.raises(Exception, match="|".join(needs)):
                LOADERS[name](path)
        else:
            LOADERS[name](path)
