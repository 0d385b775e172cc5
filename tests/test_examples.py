import re
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.chdir(tmp_path)
        monkeypatch.setattr(sys, "argv", [name, *arguments])
        runpy.run_path(str(EXAMPLES / name), run_name="__main__")
        output = capsys.readouterr()
        assert "eagerly" not in output.err
        return output.out

    return run


def figure(label, output):
    return float(re.search(rf"{label} ([\d.]+)", output)[1])


def test_xor(run):
    assert re.findall(r"\d xor \d = \d", run("xor.py")) == ["0 xor 0 = 0", "0 xor 1 = 1", "1 xor 0 = 1", "1 xor 1 = 0"]


def test_fishing(run):
    output = run("fishing.py")
    assert "Strong, Cold, Warm, Sunny: yes" in output
    assert "Weak, Cold, Cool, Rainy: no" in output
    assert figure("Right on", output) >= 6


def test_digits(run):
    output = run("digits.py")
    assert figure("Classic:", output) >= 95.5
    assert figure("Loaded again:", output) == figure("Modern:", output) >= 97


def test_cnn_learns_compiled(run):
    output = run("cnn.py")
    assert "compiled=True" in output
    assert figure("Accuracy", output) >= 97


def test_transformer_learns_compiled(run):
    output = run("transformer.py")
    assert "compiled=True" in output
    assert figure("Right:", output) >= 21  # the commonest answer alone would get 5 of 25


def test_transformer_reads_a_file(run, tmp_path):
    (tmp_path / "song.txt").write_text("row, row, row your boat, gently down the stream. " * 60)
    assert "gently down the stream. row" in run("transformer.py", "song.txt")
