import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

import gophernet
from gophernet.cli import main

from .driving import QUICK, finish, ok, start

COMMANDS = main.list_commands(None)


def test_version_through_python_dash_m():
    printed = subprocess.check_output([sys.executable, "-m", "gophernet", "--version"], text=True)
    assert printed == f"gophernet {gophernet.__version__}\n"


@pytest.mark.parametrize("command", ["", *COMMANDS])
def test_help_has_examples_whose_flags_exist(command):
    text = ok(f"{command} -help")
    examples = re.findall(r"^ +gophernet (\w+) (.*)", text.partition("Examples:")[2], re.MULTILINE)
    assert examples
    for name, rest in examples:
        flags = [word.partition("=")[0] for word in shlex.split(rest) if word.startswith("-")]
        assert all(f"-{flag.lstrip('-')}" in ok(f"{name} --help") for flag in flags)


def test_the_manual_names_every_flag():
    manual = "".join(path.read_text("utf-8") for path in (Path(gophernet.__file__).parents[1] / "docs").glob("*.md"))
    flags = {param.opts[-1] for name in COMMANDS for param in main.get_command(None, name).params}
    assert {flag for flag in flags if flag.startswith("--") and flag not in manual} == set()


def test_piped_output_is_plain_and_predict_stays_light():
    status, out, err = finish(start(QUICK))
    assert (status, err) == (0, "")
    assert not re.search("[\x1b\r]", out)
    report = "import atexit, sys; atexit.register(lambda: print(*sys.modules, file=sys.stderr))"
    _, out, modules = finish(
        start("predict fishing -query=0,1,0,0", report, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    )
    assert "Prediction:" in out
    assert not {"rich", "llvmlite", "matplotlib", "PIL", "charset_normalizer", "filelock"} & set(modules.split())


def test_piped_csv_keeps_labels_that_the_locale_lacks():
    Path("a.csv").write_text("x,label\n1,да\n5,нет\n", "utf-8")
    ok("train a.csv -epochs=1")
    _, out, _ = finish(start("predict a a.csv", encoding="utf-8", env=os.environ | {"PYTHONIOENCODING": "cp1252"}))
    assert out.startswith("row,prediction,P(да),P(нет)\n")


@pytest.mark.parametrize(
    ("words", "offered"),
    [("sw", "sweep"), ("train dig", "digits"), ("train x --activator le", "lecun-tanh"), ("predict f", "fishing")],
)
def test_completion(words, offered, monkeypatch, capsys):
    ok(QUICK)
    assert "_GOPHERNET_COMPLETE=zsh_complete" in ok("completion zsh")
    monkeypatch.setenv("_GOPHERNET_COMPLETE", "bash_complete")
    monkeypatch.setenv("COMP_WORDS", f"gophernet {words}")
    monkeypatch.setenv("COMP_CWORD", str(len(words.split())))
    with pytest.raises(SystemExit):
        main([], prog_name="gophernet")
    assert capsys.readouterr().out == f"plain,{offered}\n"


def test_the_mnist_example_takes_gonn_s_flags(mnist_folder, go_folder):
    def example(*args):
        script = Path(gophernet.__file__).parents[1] / "examples" / "mnist.py"
        env = os.environ | {"GOPHERNET_DATA": str(mnist_folder.parent)}
        return subprocess.run([sys.executable, script, *args], capture_output=True, text=True, env=env)

    assert "-mnist train" in example("-mnist", "predict").stderr
    assert example("-mnist", "train", "-epochs=1").returncode == 0
    score, *_, prediction = example("-mnist=predict", "-file", go_folder / "gonn/nums/3.png").stdout.splitlines()
    assert int(score.removeprefix("score: ")) > 9500
    assert prediction == "Prediction: 3"
