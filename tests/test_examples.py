import re
import runpy
import sys
from pathlib import Path

import pytest

import gophernet as gn

EXAMPLES = Path(__file__).parents[1] / "examples"
tanh = runpy.run_path(str(EXAMPLES / "tanh_scaling.py"))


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


def test_the_graph_example_prints_what_the_manual_shows(run, tmp_path):
    formulas = run("graph.py", "drawings").partition("\nWrote")[0]
    assert "∂E/∂W₂ = δ₂ hᵀ" in formulas
    assert formulas in (EXAMPLES.parent / "docs" / "seeing.md").read_text("utf-8")
    assert len(list(tmp_path.glob("drawings/*.svg"))) == 3


@pytest.fixture(scope="module")
def digits():
    return gn.datasets.load("digits")


def test_gos_rules_stay_at_chance_and_the_true_gradient_learns(digits):
    pytest.importorskip("llvmlite")
    x, y, x_test, y_test = digits
    go, true = tanh["GO"], tanh["Setting"]((), 0.01, (-0.8, 0.8))
    assert tanh["Network"](go, 0).train(x, y, 20).accuracy(x_test, y_test) < 11
    assert tanh["Network"](true, 0).train(x, y, 20).accuracy(x_test, y_test) >= 95.5


def test_the_tanh_example_ends_with_a_table_and_a_figure(run, tmp_path):
    pytest.importorskip("llvmlite")
    assert "order, slope, shortcut (Go)" in run("tanh_scaling.py", "--epochs=1", "--seeds=1", "-o", "figure.png")
    assert (tmp_path / "figure.png").read_bytes().startswith(b"\x89PNG")


def test_char_lstm_remembers_the_subject(run):
    output = run("char_lstm.py")
    right, sentences = map(int, re.search(r"Remembered: (\d+) of (\d+)", output).groups())
    assert "compiled=True" in output and right >= 0.9 * sentences >= 14  # guessing would get a quarter


def test_vae_redraws_unseen_digits(run, tmp_path):
    output = run("vae.py")
    assert figure("Error a pixel:", output) < figure("With the average image:", output) / 2
    assert (tmp_path / "vae.png").read_bytes().startswith(b"\x89PNG")


def test_shortcuts_help_a_deep_network(run):
    output = run("resnet.py")
    plain, residual = map(float, re.findall(r"loss of ([\d.]+)", output))
    assert residual < plain / 1.5 and figure("Residual:", output) > 95


def test_pinn_finds_the_exact_solution(run):
    assert figure("Largest error", run("pinn.py")) < 0.005
