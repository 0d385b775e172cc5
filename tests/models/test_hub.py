"""Loading, downloading and saving pretrained models. The Hub is a mock on the loopback address."""

import hashlib
import json
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pytest
from huggingface_hub import constants
from safetensors.numpy import load_file, save_file
from tokenizers import Tokenizer, models, pre_tokenizers

import gophernet as gn
import minigrad as mg
from gophernet import storage
from gophernet.models import download_size, is_cached

TOKENS = np.array([[1, 2, 3], [3, 1, 0]])
CONFIG = {
    "model_type": "bert",
    "vocab_size": 4,
    "hidden_size": 8,
    "intermediate_size": 16,
    "num_hidden_layers": 2,
    "num_attention_heads": 2,
    "max_position_embeddings": 8,
    "type_vocab_size": 2,
    "hidden_act": "gelu",
    "hidden_dropout_prob": 0.1,
    "attention_probs_dropout_prob": 0.1,
}


@pytest.fixture
def folder(tmp_path):
    """A tiny BERT, as it would be published."""
    folder = tmp_path / "tiny"
    folder.mkdir()
    words = Tokenizer(models.WordLevel({"[PAD]": 0, "?": 1, "a": 2, "b": 3}, "?"))
    words.pre_tokenizer = pre_tokenizers.Whitespace()
    files = {"config.json": json.dumps(CONFIG), "tokenizer.json": words.to_str()}
    for name, text in files.items():
        (folder / name).write_text(text)
    bert = storage.family("bert")
    state = bert(bert.read_config(files.get)).state_dict()
    save_file({key: x.numpy() for key, x in state.items()}, folder / "model.safetensors")
    return folder


@pytest.fixture
def hub(folder, tmp_path, monkeypatch):
    """A server that has `folder` as me/tiny, and an empty cache."""

    class Handler(BaseHTTPRequestHandler):
        def do_HEAD(self):
            server.requests.append(self.path)
            file = folder / self.path.split("/", 5)[-1]
            status = server.failure or (401 if "/me/tiny/" not in self.path else 200 if file.is_file() else 404)
            content = file.read_bytes() if status == 200 else b""
            self.send_response(status)
            self.send_header("X-Repo-Commit", "a" * 40)
            self.send_header("ETag", hashlib.sha256(content).hexdigest())
            self.send_header("Content-Length", str(len(content)))
            self.end_headers()
            return content

        def do_GET(self):
            self.wfile.write(self.do_HEAD())

        def log_message(self, *_):
            pass

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.failure = [], None
        address = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        monkeypatch.setattr(constants, "ENDPOINT", address)
        monkeypatch.setattr(
            constants, "HUGGINGFACE_CO_URL_TEMPLATE", address + "/{repo_id}/resolve/{revision}/{filename}"
        )
        monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "cache"))
        monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def answers(model):
    with mg.no_grad():
        return model(TOKENS).numpy()


def test_a_model_is_downloaded_once_and_says_its_size(hub, folder, capsys):
    assert not is_cached("me/tiny") and not hub.requests
    assert download_size("me/tiny") == (folder / "model.safetensors").stat().st_size
    first = gn.pretrained("me/tiny")
    assert "Downloading me/tiny (0.0 MB)" in capsys.readouterr().err
    assert all(path.endswith((".json", ".safetensors")) for path in hub.requests if "/resolve/" in path)
    hub.requests.clear()
    assert is_cached("me/tiny") and download_size("me/tiny") == 0
    assert np.array_equal(answers(gn.pretrained("me/tiny")), answers(first))
    assert np.array_equal(answers(gn.pretrained(folder)), answers(first))
    assert not hub.requests and not capsys.readouterr().err


def test_a_failed_download_says_what_to_do_in_one_line(hub, monkeypatch):
    with pytest.raises(FileNotFoundError, match=r"^me/other is neither a folder nor a public model.*login$"):
        gn.pretrained("me/other")
    hub.failure = 503
    with pytest.raises(ConnectionError, match=r"^me/tiny is not on this machine.*503.*pass that\.$"):
        gn.pretrained("me/tiny")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    with pytest.raises(ConnectionError, match=r"^me/tiny is not on this machine.*pass that\.$"):
        gn.pretrained("me/tiny")


def test_a_long_cause_is_cut_between_words(hub, monkeypatch):
    def fail(url):
        raise OSError("unreachable " * 40)

    monkeypatch.setattr("huggingface_hub.get_hf_file_metadata", fail)
    with pytest.raises(ConnectionError, match=r"\((unreachable ){5,20}\.\.\.\)"):
        gn.pretrained("me/tiny")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"model_type": "llama"}, "family 'llama'"),
        ({"model_type": None, "architecture": "resnext50"}, "family 'timm/resnext50'"),
        ({"model_type": None}, "damaged.*architecture"),
        ({"hidden_act": "swish"}, "hidden_act='swish'"),
        ({"num_hidden_layers": 10**9}, "more than 10,000"),
    ],
)
def test_a_configuration_is_refused_before_the_weights_are_downloaded(hub, folder, change, message):
    (folder / "config.json").write_text(json.dumps(CONFIG | change))
    with pytest.raises(ValueError, match=message):
        gn.pretrained("me/tiny")
    assert not any("safetensors" in path for path in hub.requests)


@pytest.mark.parametrize(
    ("file", "text", "message"),
    [
        ("config.json", json.dumps(CONFIG | {"vocab_size": 10**11}), "do not match its config.json"),
        ("config.json", "{", "not whole JSON"),
        ("modules.json", '[{"type": "Transformer"}, {"type": "Pooling", "path": ".."}]', "not one of its own"),
        ("model.safetensors", "version 1", "not a whole safetensors file"),
    ],
)
def test_a_damaged_folder_is_refused(folder, file, text, message):
    (folder / file).write_text(text)
    with pytest.raises(ValueError, match=message):
        gn.pretrained(folder)


def test_only_safetensors_weights_in_a_folder_are_read(folder):
    with pytest.raises(FileNotFoundError, match="neither a folder"):
        gn.pretrained(folder / "model.safetensors")
    (folder / "model.safetensors").rename(folder / "pytorch_model.bin")
    with pytest.raises(ValueError, match=r"has no model\.safetensors"):
        gn.pretrained(folder)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_half_precision_weights_are_widened(folder, dtype):
    torch, theirs = pytest.importorskip("torch"), pytest.importorskip("safetensors.torch")
    path = folder / "model.safetensors"
    halves = {key: torch.tensor(x).to(getattr(torch, dtype)) for key, x in load_file(path).items()}
    theirs.save_file(halves, path)
    for key, x in gn.pretrained(folder).state_dict().items():
        assert x.dtype == np.float32 and np.array_equal(x.numpy(), halves[key].float().numpy())


def test_only_a_new_head_is_drawn_at_random(folder):
    mg.seed(0)
    expected = gn.Linear(8, 3).weight.numpy()
    mg.seed(0)
    assert np.array_equal(gn.pretrained(folder, num_classes=3).head.weight.numpy(), expected)


@pytest.mark.parametrize("shape", ["alone", "new head", "own head", "in a Sequential"])
def test_it_loads_without_its_class_or_its_folder(folder, tmp_path, shape):
    body = model = gn.pretrained(folder, num_classes=3 if shape == "new head" else None)
    body.blocks[0].requires_grad_(False)
    if shape == "own head":
        body.head = gn.Sequential(gn.Linear(8, 5), gn.ReLU(), gn.Linear(5, 2))
    if shape == "in a Sequential":
        model = gn.Sequential(body, gn.Linear(8, 2))
    gn.save(model, tmp_path / "saved")
    folder.rename(tmp_path / "gone")
    loaded = gn.load(tmp_path / "saved")
    assert np.array_equal(answers(loaded), answers(model))
    assert [x.requires_grad for x in loaded.parameters()] == [x.requires_grad for x in model.parameters()]
    assert (loaded if model is body else loaded[0]).preprocess(["b a"]).tolist() == [[3, 2]]


def test_a_model_that_was_changed_inside_is_not_rebuilt_as_published(folder, tmp_path):
    model = gn.pretrained(folder)
    model.embeddings.LayerNorm.eps = 0.5
    gn.save(model, tmp_path / "saved")
    with pytest.raises(ValueError, match="into=model"):
        gn.load(tmp_path / "saved")


@pytest.mark.parametrize(("layers", "message"), [(10**9, "more than 10,000"), ("many", "damaged")])
def test_a_saved_configuration_is_not_trusted(folder, tmp_path, layers, message):
    gn.save(gn.pretrained(folder), tmp_path / "saved")
    header, arrays = storage.read_file(tmp_path / "saved")
    header["architecture"]["arguments"]["config"]["num_hidden_layers"] = layers
    storage.write_file(tmp_path / "saved", "model", header, arrays)
    with pytest.raises(ValueError, match=message):
        gn.load(tmp_path / "saved")


def test_fit_trains_a_pretrained_part(folder):
    body, modes = gn.pretrained(folder), []
    body.embeddings.dropout.register_forward_pre_hook(lambda module, _: modes.append(module.training))
    model, before = gn.Sequential(body, gn.Linear(8, 2)), answers(body)
    modes.clear()
    optimizer = gn.SGD(model.parameters(), lr=0.1)
    gn.fit(model, TOKENS, np.array([0, 1]), loss=gn.CrossEntropyLoss(), optimizer=optimizer, epochs=1, compile=False)
    assert modes[0] and not body.training
    assert not np.array_equal(answers(body), before)


def test_a_dict_of_tensors_comes_back(tmp_path):
    arrays = {
        "mask": np.array([True, False, True]),
        "transposed": np.arange(6.0).reshape(2, 3).T,
        "step": np.array(7),
        "empty": np.zeros((0, 3), np.float32),
        "é": np.array([-np.inf, 1], np.float16),
    }
    gn.save({key: mg.Tensor(x) for key, x in arrays.items()}, tmp_path / "saved", metadata={"rank": 4})
    ours, theirs = gn.load(tmp_path / "saved"), load_file(tmp_path / "saved")
    assert ours.keys() == theirs.keys() == arrays.keys() and gn.read_metadata(tmp_path / "saved") == {"rank": 4}
    for key, x in arrays.items():
        np.testing.assert_array_equal(ours[key].numpy(), x, strict=True)
        np.testing.assert_array_equal(theirs[key], x, strict=True)
    with pytest.raises(TypeError, match="'epoch' is of type int"):
        gn.save({"epoch": 3}, tmp_path / "saved")


@pytest.mark.parametrize("dtype", [">f4", ">i2"])
def test_big_endian_values_keep_their_value(tmp_path, dtype):
    gn.save({"x": np.array([1, 258], dtype)}, tmp_path / "saved")
    assert gn.load(tmp_path / "saved")["x"].tolist() == load_file(tmp_path / "saved")["x"].tolist() == [1, 258]


def test_the_libraries_are_imported_when_first_needed(folder):
    code = "import sys, gophernet as gn; gn.pretrained(sys.argv[1]); print('huggingface_hub' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code, folder], text=True).strip() == "False"
