import copy
import weakref

import numpy as np
import pytest
import threadpoolctl

import gophernet as gn
import minigrad as mg

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")

TEXTS = ["Once upon a time, in a café,", "Hi", "one<|endoftext|>two 🙂"]
END = 256


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """A tiny random GPT-2 whose tokens are bytes."""
    from tokenizers import Tokenizer, decoders, models, pre_tokenizers

    path = tmp_path_factory.mktemp("gpt2")
    tokenizer = Tokenizer(models.BPE({c: i for i, c in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.add_special_tokens(["<|endoftext|>"])
    tokenizer.save(str(path / "tokenizer.json"))
    torch.manual_seed(0)
    sizes = {"vocab_size": 257, "n_positions": 96, "n_embd": 16, "n_layer": 2, "n_head": 2, "n_inner": 24}
    reference = transformers.GPT2LMHeadModel(transformers.GPT2Config(**sizes, bos_token_id=END, eos_token_id=END))
    for parameter in reference.parameters():  # biases start as zeros, which would hide a slip
        parameter.data += 0.3 * torch.randn_like(parameter)
    reference.save_pretrained(path)
    return path


@pytest.fixture
def model(folder):
    return gn.pretrained(folder)


def assert_matches_transformers(model, source):
    reference = transformers.GPT2LMHeadModel.from_pretrained(source).eval()
    tokenizer = transformers.AutoTokenizer.from_pretrained(source, pad_token="<|endoftext|>")
    batch = tokenizer(TEXTS, padding=True, return_tensors="pt")
    real, x = batch.attention_mask.numpy() == 1, model.preprocess(TEXTS)
    np.testing.assert_array_equal(x, np.where(real, batch.input_ids, -1))
    with torch.no_grad(), mg.no_grad():
        np.testing.assert_allclose(model(x).numpy()[real], reference(**batch).logits.numpy()[real], atol=1e-4, rtol=0)
    prompt = tokenizer(TEXTS[0], return_tensors="pt")
    expected = reference.generate(**prompt, max_new_tokens=64, do_sample=False)[0]
    assert list(model._continuation(x[:1, : real[0].sum()], 64, 0, None)) == expected[-64:].tolist()
    return tokenizer.decode(expected)


def test_tiny_model_matches_transformers(model, folder):
    assert_matches_transformers(model, folder)


def test_distilgpt2_matches_transformers(monkeypatch):
    monkeypatch.setattr("gophernet.models.gpt2._TOKENS_TO_COMPILE", 10)
    try:
        model = gn.pretrained("distilbert/distilgpt2")
    except OSError as error:
        pytest.skip(f"distilgpt2 cannot be downloaded: {error}")
    text = assert_matches_transformers(model, "distilbert/distilgpt2")
    start = model.generate(TEXTS[0], max_new_tokens=4, temperature=0)
    assert text.startswith(start) and len(start) > len(TEXTS[0])


def test_gradients_match_transformers(model, folder):
    reference, x = transformers.GPT2LMHeadModel.from_pretrained(folder).eval(), model.preprocess(TEXTS)
    reference(torch.tensor(x.clip(0)), labels=torch.tensor(np.where(x < 0, -100, x))).loss.backward()
    gn.CrossEntropyLoss(ignore_index=-1)(model(x[:, :-1]), x[:, 1:]).backward()
    expected = model.convert({key: p.grad.numpy() for key, p in reference.named_parameters()})
    assert expected.keys() == dict(model.named_parameters()).keys()
    for key, parameter in model.named_parameters():
        np.testing.assert_allclose(parameter.grad.numpy(), expected[key], atol=1e-5)


def test_a_head_reads_the_last_token_wherever_the_padding_is(folder):
    model, reference = gn.pretrained(folder, num_classes=3), transformers.GPT2Model.from_pretrained(folder)
    x = model.preprocess("Hi")
    expected = model.head(reference(torch.tensor(x)).last_hidden_state[:, -1].detach().numpy()).numpy()
    for widths in (0, 0), (0, 3), (3, 0):
        np.testing.assert_allclose(model(np.pad(x, [(0, 0), widths], constant_values=-1)).numpy(), expected, atol=1e-5)


def test_generation_goes_through_a_replaced_layer_and_may_fill_every_position(model):
    before = model.generate("Hi", 8, temperature=0)
    model.blocks[0].attn.c_attn = gn.Sequential(model.blocks[0].attn.c_attn, gn.Tanh())
    assert model.generate("Hi", 8, temperature=0) != before
    x = model.preprocess("x" * 90)
    new = list(model._continuation(x, 6, 0, None))
    assert model(np.hstack([x, [new]]))[0, 89:95].argmax(1).tolist() == new


def test_sampling_follows_the_temperature_and_top_k():
    from gophernet.models.gpt2 import sample

    mg.seed(0)
    draws = [sample(mg.log(mg.Tensor([2.0, 1.0, 4.0, 1.5])), 0.5, 2).item() for _ in range(500)]
    assert set(draws) == {0, 2}
    assert draws.count(2) / 500 == pytest.approx(16 / 20, abs=0.06)


def test_generation_follows_the_seed_and_uses_no_dropout(model):
    def text(seed):
        mg.seed(seed)
        return model.generate("Hi", max_new_tokens=12, top_k=None)

    first = text(0)
    model.train()
    assert text(0) == first != text(1)
    next(stream := model.stream("Hi"))
    assert model.training and model(model.preprocess("Hi")).requires_grad  # while the stream waits
    stream.close()


def test_stream_gives_whole_characters_and_stops_at_end_of_text(model, monkeypatch):
    script = iter(model.preprocess("é🙂 a<|endoftext|>b")[0])
    monkeypatch.setattr("gophernet.models.gpt2.sample", lambda *_: next(script))
    assert list(model.stream("")) == ["é", "🙂", " ", "a"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("x" * 97,), "97 tokens.*at most 96"),
        (("x" * 90, 7), "room for 6 more, not 7"),
        (("x", -1), "max_new_tokens"),
        (("x", 1, -1), "temperature"),
        (("x", 1, 1, 0), "top_k"),
        ((["x", "y"],), "one string"),
    ],
)
def test_bad_requests_are_refused_before_streaming(model, arguments, message):
    with pytest.raises((ValueError, TypeError), match=message):
        model.stream(*arguments)


@pytest.mark.parametrize(
    "setting", [{"activation_function": "relu"}, {"tie_word_embeddings": False}, {"eos_token_id": [1, 2]}]
)
def test_other_settings_are_refused_by_name(model, setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        type(model)(model.config | setting)


def test_fit_compiles_and_trains_only_what_is_not_frozen(model):
    mg.seed(0)
    model.requires_grad_(False).blocks[-1].requires_grad_(True)
    before, x = model.state_dict(), model.preprocess(TEXTS)
    loss, optimizer = gn.CrossEntropyLoss(ignore_index=-1), gn.Adam(model.parameters(), lr=0.02)
    start = loss(model(x[:, :-1]), x[:, 1:]).item()
    history = gn.fit(model, x[:, :-1], x[:, 1:], loss=loss, optimizer=optimizer, epochs=30, progress=False)
    assert history.compiled
    assert loss(gn.predict(model, x[:, :-1]), x[:, 1:]).item() < start - 0.5
    changed = {key for key, value in model.state_dict().items() if not np.array_equal(value, before[key])}
    assert changed == {key for key in before if key.startswith("h.1.")}


@pytest.mark.parametrize("num_classes", [None, 3])
def test_saves_loads_draws_and_exports(folder, tmp_path, num_classes):
    model = gn.pretrained(folder, num_classes=num_classes)
    x = model.preprocess(TEXTS)
    gn.save(model, tmp_path / "model.safetensors")
    loaded, expected = gn.load(tmp_path / "model.safetensors"), model(x)
    np.testing.assert_allclose(loaded(loaded.preprocess(TEXTS)).numpy(), expected.numpy(), atol=1e-5)
    assert loaded.generate("Hi", 5, temperature=0) == model.generate("Hi", 5, temperature=0)
    assert "Block" in mg.draw(expected).source
    runtime = pytest.importorskip("onnxruntime")
    gn.export_onnx(model, tmp_path / "model.onnx", x[:1])
    session = runtime.InferenceSession(tmp_path / "model.onnx")
    np.testing.assert_allclose(session.run(None, {session.get_inputs()[0].name: x})[0], expected.numpy(), atol=1e-4)


@pytest.mark.parametrize("top_k", [1, 5, 40, 99, None])
def test_sampling_draws_what_sorting_every_logit_would_also_among_ties(top_k):
    from gophernet.models.gpt2 import sample

    logits = np.random.default_rng(0).integers(6, size=40).astype(np.float32)
    likeliest = np.argsort(-logits, kind="stable")[:top_k]
    mg.seed(0)
    expected = [likeliest[mg.random.categorical(logits[likeliest].astype(float) / 2).item()] for _ in range(30)]
    mg.seed(0)
    assert [sample(mg.Tensor(logits), 2, top_k).item() for _ in range(30)] == expected


def test_a_hook_sees_every_token_once_whatever_the_limit(model):
    def outputs(limit):
        seen = []
        with model.blocks[1].ln_1.register_forward_hook(lambda *call: seen.append(call[-1].numpy())):
            list(zip(range(5), model._continuation(model.preprocess("Hi!"), limit, 0, None), strict=False))
        return np.concatenate(seen, 1)

    assert outputs(5).shape == (1, 7, 16)
    np.testing.assert_array_equal(outputs(5), outputs(90))


def greedy(model, prompt="Hi", count=12):
    return list(model._continuation(model.preprocess(prompt), count, 0, None))


@pytest.fixture
def native_calls(monkeypatch):
    """Makes ten tokens pay for compiling, and lists the program of each native call."""
    pytest.importorskip("llvmlite")
    from minigrad.compiler.runtime.binding import Binding

    calls, call = [], Binding.call
    monkeypatch.setattr("gophernet.models.gpt2._TOKENS_TO_COMPILE", 10)
    monkeypatch.setattr(Binding, "call", lambda self, arrays: (calls.append(self), call(self, arrays))[1])
    return calls


def test_one_compiled_step_serves_every_length(model, folder, native_calls):
    assert_matches_transformers(model, folder)
    for prompt, count in ("", 95), ("x" * 90, 6):
        native_calls[:] = native_calls[:1]
        with mg.eagerly():
            expected = greedy(model, prompt, count)
        assert len(native_calls) == 1
        assert greedy(model, prompt, count) == expected
        assert len(native_calls) >= len(expected) and len(set(native_calls)) == 1


def test_short_texts_are_compiled_only_once_they_add_up(model, native_calls):
    first = greedy(model, count=6)
    assert not native_calls
    assert greedy(model, count=6) == first
    assert native_calls


def test_once_compiled_a_short_prompt_is_read_on_one_blas_thread(model, native_calls):
    blas, seen = threadpoolctl.ThreadpoolController().select(user_api="blas"), []
    if not blas.info():
        pytest.skip("The threads of this BLAS cannot be limited.")

    def note(*_):
        seen.append(max(library["num_threads"] for library in blas.info()))

    with blas.limit(limits=2):
        with model.ln_f.register_forward_hook(note):
            greedy(model, count=1)
        greedy(model)
        with model.ln_f.register_forward_hook(note):
            greedy(model, count=2)
            greedy(model, "x" * 90, 1)
        with model.ln_f.register_forward_hook(lambda *_: 1 / 0), pytest.raises(ZeroDivisionError):
            greedy(model)
        note()
    assert seen == [2, 1, 2, 2, 2]


def test_streams_that_take_turns_keep_their_own_texts_and_the_mode(model, native_calls):
    expected = [greedy(model.train(), prompt) for prompt in TEXTS[:2]]
    native_calls.clear()
    streams = [model._continuation(model.preprocess(prompt), 12, 0, None) for prompt in TEXTS[:2]]
    assert list(zip(*streams, strict=True)) == list(zip(*expected, strict=True))
    assert native_calls and model.training
    assert greedy(model.eval()) == expected[1]


def fine_tune(model, _):
    x, loss = model.preprocess("Hi" + "ab" * 8), gn.CrossEntropyLoss(dim=-1)
    gn.fit(model, x[:, :-1], x[:, 1:], loss=loss, optimizer=gn.Adam(model.parameters(), 0.05), epochs=9, progress=False)


class Negated(gn.LayerNorm):
    def forward(self, x):
        return -super().forward(x)


CHANGES = {
    "weight": lambda m, _: setattr(m.ln_f.weight, "data", -m.ln_f.weight.data),
    "fit": fine_tune,
    "hook": lambda m, _: m.h[1].register_forward_hook(lambda module, inputs, output: -output),
    "subclass": lambda m, _: setattr(m.ln_f, "__class__", Negated),
    "replaced": lambda m, _: setattr(m, "ln_f", gn.Tanh()),
    "patched": lambda _, patch: patch.setattr(gn.GELU, "forward", lambda self, x: -3 * x),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_after_compiling_is_seen(model, native_calls, monkeypatch, change):
    mg.seed(0)
    before = greedy(model)
    assert native_calls
    CHANGES[change](model, monkeypatch)
    with mg.eagerly():
        expected = greedy(model)
    assert greedy(model) == greedy(model) == expected != before


def test_a_hook_added_in_mid_stream_runs_once_for_each_later_token(model, native_calls):
    stream, seen = model._continuation(model.preprocess("Hi"), 40, 0, None), []
    assert len([next(stream) for _ in range(5)]) == 5 and native_calls
    model.ln_f.register_forward_hook(lambda *_: seen.append(1))
    assert len(list(stream)) == len(seen) == 35


def test_a_layers_own_train_runs_for_every_token(model, native_calls):
    modes = []

    class Noting(gn.LayerNorm):
        def train(self, mode=True):
            modes.append(mode)
            return super().train(mode)

    model.train().ln_f.__class__ = Noting
    assert len(greedy(model)) == modes.count(False) == 12


def test_a_model_that_has_compiled_is_copied_and_freed_as_any_other(folder, native_calls):
    model = gn.pretrained(folder)
    expected, reference = greedy(model), weakref.ref(model)
    assert greedy(copy.deepcopy(model)) == expected
    del model
    assert reference() is None
