"""BERT against transformers, from the raw string on."""

import json
import shutil

import numpy as np
import pytest

import gophernet as gn
import minigrad as mg

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

WORDS = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "the", "cat", "dog", "sat", "ran", "cafe", "##s", ".", ","]
TEXTS = [
    "The cats sat.",
    "dog " * 300,
    "",
    "Café, 猫 🙂",
    "the [PAD] ran [PAD]",
    " the dog ran, the cat sat. the\ndogs sat",
]


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("bert")
    torch.manual_seed(0)
    sizes = {"hidden_size": 16, "intermediate_size": 24, "num_attention_heads": 2, "num_hidden_layers": 2}
    config = transformers.BertConfig(vocab_size=len(WORDS), max_position_embeddings=30, **sizes)
    model = transformers.BertForPreTraining(config)
    for parameter in model.parameters():  # biases and norms start alike, which would hide a mix-up
        parameter.data += 0.2 * torch.randn_like(parameter)
    model.save_pretrained(folder)
    transformers.BertTokenizer({word: i for i, word in enumerate(WORDS)}).save_pretrained(folder)
    return folder


@pytest.fixture
def folder(plain, tmp_path):
    folder = shutil.copytree(plain, tmp_path / "sentences")
    (folder / "1_Pooling").mkdir()
    write(folder, "modules.json", modules("Transformer", "Pooling", "Normalize"))
    write(folder, "1_Pooling/config.json", {"pooling_mode_cls_token": False, "pooling_mode_mean_tokens": True})
    write(folder, "sentence_bert_config.json", {"max_seq_length": 20})
    return folder


def modules(*kinds):
    return [{"type": f"sentence_transformers.models.{kind}", "path": f"{i}_{kind}"} for i, kind in enumerate(kinds)]


def write(folder, name, settings):
    path = folder / name
    if isinstance(settings, dict) and path.exists():
        settings = json.loads(path.read_text()) | settings
    path.write_text(json.dumps(settings))


def reference(source, length, first=False, normalize=True, texts=TEXTS):
    tokenizer = transformers.AutoTokenizer.from_pretrained(source)
    batch = tokenizer(texts, padding=True, truncation=True, max_length=length, return_tensors="pt")
    model = transformers.BertModel.from_pretrained(source)
    states, mask = model(**batch).last_hidden_state, batch["attention_mask"][..., None]
    pooled = states[:, 0] if first else (states * mask).sum(1) / mask.sum(1)
    return model, torch.nn.functional.normalize(pooled) if normalize else pooled


def check(model, expected, texts=TEXTS):
    for vectors in gn.predict(model, model.preprocess(texts)), model.encode(texts):
        assert vectors.dtype == np.float32
        np.testing.assert_allclose(vectors, expected.detach(), atol=1e-5)


def test_minilm_matches():
    name = "sentence-transformers/all-MiniLM-L6-v2"
    try:
        model = gn.pretrained(name)
    except OSError as error:
        pytest.skip(f"{name} cannot be downloaded: {error}")
    short = [text for text in TEXTS if len(text) < 100]
    check(model, reference(name, 256, texts=short)[1], short)
    assert model.preprocess(TEXTS).shape == (len(TEXTS), 256)


def test_a_plain_bert_averages_its_tokens(plain):
    check(gn.pretrained(plain), reference(plain, 30, normalize=False)[1])


@pytest.mark.parametrize(
    "pooling", [{"pooling_mode_cls_token": True, "pooling_mode_mean_tokens": False}, {"pooling_mode": "cls"}]
)
def test_pooling_by_the_first_token(folder, pooling):
    write(folder, "1_Pooling/config.json", pooling)
    check(gn.pretrained(folder), reference(folder, 20, first=True)[1])


def test_the_tokenizers_settings_decide_on_capitals(folder):
    write(folder, "tokenizer_config.json", {"do_lower_case": False})
    check(gn.pretrained(folder), reference(folder, 20)[1])


def test_vectors_and_gradients_match(folder):
    model, (theirs, expected) = gn.pretrained(folder), reference(folder, 20)
    check(model, expected)
    expected[:, 0].sum().backward()
    model(model.preprocess(TEXTS))[:, 0].sum().backward()
    for key, parameter in model.named_parameters():
        np.testing.assert_allclose(parameter.grad.numpy(), theirs.get_parameter(key).grad, atol=1e-5, err_msg=key)


def test_a_row_does_not_depend_on_the_others(folder):
    model = gn.pretrained(folder)
    alone = [gn.predict(model, model.preprocess(text))[0] for text in TEXTS]
    np.testing.assert_allclose(alone, model.encode(iter(TEXTS)), atol=1e-6)


def test_encode_leaves_only_its_last_batch_short(folder):
    model, shapes = gn.pretrained(folder), []
    texts = ["the " * n for n in np.random.default_rng(0).integers(30, size=70)]
    with model.register_forward_hook(lambda module, inputs, output: shapes.append(inputs[0].shape)):
        vectors = model.encode(texts)
    assert len(set(shapes[:-1])) == len({length for _, length in shapes[:-1]}) > 1
    np.testing.assert_allclose(vectors, model(model.preprocess(texts)).numpy(), atol=1e-5)


def test_it_trains_with_frozen_blocks_saves_draws_and_exports(folder, tmp_path):
    runtime = pytest.importorskip("onnxruntime")
    mg.seed(0)
    model = gn.pretrained(folder, num_classes=2).requires_grad_(False)
    for part in model.blocks[-1], model.head:
        part.requires_grad_(True)
    before = model.state_dict()
    x, y = model.preprocess(["the cat sat", "cats", "the dog ran.", "dogs"] * 4), np.array([0, 0, 1, 1] * 4)
    optimizer = gn.Adam(model.parameters(), lr=0.02)
    history = gn.fit(model, x, y, loss=gn.CrossEntropyLoss(), optimizer=optimizer, epochs=60, progress=False)
    logits = gn.predict(model, x)
    assert history.compiled and (logits.argmax(1) == y).all()
    changed = {key for key, value in model.state_dict().items() if (value.numpy() != before[key].numpy()).any()}
    assert "encoder.layer.1.attention.self.query.weight" in changed
    assert all(key.startswith(("encoder.layer.1.", "head.")) for key in changed)

    gn.save(model, tmp_path / "model.safetensors")
    shutil.rmtree(folder)
    np.testing.assert_allclose(gn.load(tmp_path / "model.safetensors").encode("cats"), logits[1:2], atol=1e-5)
    assert "Block" in mg.draw(model(x[:1])).source
    gn.export_onnx(model, tmp_path / "model.onnx", x[:1])
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    np.testing.assert_allclose(session.run(None, {session.get_inputs()[0].name: x})[0], logits, atol=1e-5)


@pytest.mark.parametrize(
    ("file", "settings", "named"),
    [
        ("config.json", {"hidden_act": "relu"}, "hidden_act"),
        ("config.json", {"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ("config.json", {"is_decoder": True}, "is_decoder"),
        ("config.json", {"architectures": ["BertForSequenceClassification"]}, "BertForSequenceClassification"),
        ("modules.json", modules("Transformer", "Pooling", "Dense"), "Dense"),
        ("1_Pooling/config.json", {"pooling_mode_max_tokens": True}, "max"),
        ("sentence_bert_config.json", {"do_lower_case": True}, "do_lower_case"),
        ("config_sentence_transformers.json", {"default_prompt_name": "query"}, "default_prompt_name"),
    ],
)
def test_other_settings_are_refused_by_name(folder, file, settings, named):
    write(folder, file, settings)
    with pytest.raises(ValueError, match=named):
        gn.pretrained(folder)


def test_bad_input_is_explained(folder):
    model = gn.pretrained(folder)
    with pytest.raises(TypeError, match="item 1 is nan"):
        model.preprocess(["the cat", np.nan])
    with pytest.raises(ValueError, match="1 to 30 tokens"):
        model(np.ones((1, 31), int))
    (folder / "tokenizer.json").unlink()
    with pytest.raises(ValueError, match=r"no tokenizer\.json"):
        gn.pretrained(folder)
