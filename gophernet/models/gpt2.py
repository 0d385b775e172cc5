"""GPT-2 (Radford et al., 2019): a transformer that predicts each next token of a text."""

import functools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np

import minigrad as mg

from ..nn import GELU, Dropout, Embedding, Identity, LayerNorm, Linear, Module, ModuleList, Sequential
from ..nn.checks import number, whole
from ..nn.layers.attention import scaled_dot_product_attention
from ..training.prediction import in_evaluation, may_be_traced
from .base import Pretrained
from .tokenizer import padded, tokenize, tokenizer

PADDING = -1  # GPT-2 has no token for it. As a target, CrossEntropyLoss(ignore_index=-1) leaves it out.
_TOKENS_TO_COMPILE = 150  # machine code saves about as much time on this many as compiling takes
_SHORT_PROMPT = 64  # tokens, on which more threads would save less than their spinning then costs
_limiting = threading.Lock()

# One block's keys and values, so that a new token costs the work of only one. In go the earlier tokens', out the new.
KeyValueCache = list[mg.Tensor]


class Attention(Module):
    """Each token gathers values from the tokens that `mask` lets it see."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        width, self.heads, self.dropout_p = config["n_embd"], config["n_head"], config["attn_pdrop"]
        self.c_attn = Linear(width, 3 * width)  # the queries, keys and values, side by side
        self.c_proj = Linear(width, width)

    def forward(self, x: mg.Tensor, mask: Any, cache: KeyValueCache | None) -> mg.Tensor:
        by_head = (*x.shape[:2], 3 * self.heads, x.shape[2] // self.heads)
        query, key, value = mg.split(self.c_attn(x).reshape(by_head).swapaxes(1, 2), 3, axis=1)
        if cache is None:
            attended = scaled_dot_product_attention(query, key, value, mask, self.dropout_p if self.training else 0.0)
        else:  # the same in two parts, since joining the earlier tokens to the new ones would copy them all
            (keys, values), cache[:] = cache, (key, value)
            scores = mg.concatenate([query @ keys.swapaxes(2, 3), query @ key.swapaxes(2, 3)], 3) * by_head[3] ** -0.5
            earlier, new = mg.split(mg.softmax(mg.where(mask, scores, -np.inf)), [keys.shape[2]], axis=3)
            attended = earlier @ values + new @ value
        return self.c_proj(attended.swapaxes(1, 2).reshape(x.shape))


class Block(Module):
    """Attention, then a small network on each token by itself. Each reads a normalized input and adds to it."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        width, inner = config["n_embd"], config.get("n_inner") or 4 * config["n_embd"]
        self.ln_1 = LayerNorm(width, config["layer_norm_epsilon"])
        self.attn = Attention(config)
        self.ln_2 = LayerNorm(width, config["layer_norm_epsilon"])
        self.mlp = Sequential({"c_fc": Linear(width, inner), "act": GELU("tanh"), "c_proj": Linear(inner, width)})
        self.dropout = Dropout(config["resid_pdrop"])

    def forward(self, x: mg.Tensor, mask: Any, cache: KeyValueCache | None) -> mg.Tensor:
        x = x + self.dropout(self.attn(self.ln_1(x), mask, cache))
        return x + self.dropout(self.mlp(self.ln_2(x)))


class GPT2(Pretrained):
    """Takes tokens, (rows, length), and gives the next token's logits at each position, or with a head each row's."""

    __slots__ = ("_tokens_in_python", "_traces")  # apart from the attributes, so neither guarded nor copied

    def __init__(self, config: dict[str, Any], num_classes: int | None = None) -> None:
        super().__init__(config, num_classes)
        self.require(activation_function=("gelu_new", "gelu_pytorch_tanh"), tie_word_embeddings=True)
        self.require(scale_attn_weights=True, scale_attn_by_inverse_layer_idx=False, add_cross_attention=False)
        self.end_of_text = whole("eos_token_id", config.get("eos_token_id"), 0)
        self.features = width = config["n_embd"]
        self.wte = Embedding(config["vocab_size"], width)  # a vector for each token
        self.wpe = Embedding(config["n_positions"], width)  # and for each position
        self.drop = Dropout(config["embd_pdrop"])
        self.h = ModuleList(Block(config) for _ in range(config["n_layer"]))
        self.ln_f = LayerNorm(width, config["layer_norm_epsilon"])
        self.add_head()

    @property
    def blocks(self) -> ModuleList:
        """The repeated blocks, in order."""
        return self.h

    def forward(self, tokens: Any) -> mg.Tensor:
        tokens, longest = mg.as_tensor(tokens), self.config["n_positions"]
        if tokens.ndim != 2 or not 0 < tokens.shape[1] <= longest:
            raise ValueError(f"GPT-2 takes rows of 1 to {longest} tokens, not shape {tokens.shape}. Use preprocess.")
        real, length = tokens != PADDING, tokens.shape[1]
        positions = mg.maximum(real.cumsum(1) - 1, 0)
        mask = real[:, None, None] & np.tri(length, dtype=bool)  # a token sees itself and the real ones before it
        x = self._transform(mg.where(real, tokens, 0), positions, mask, [None] * len(self.h))
        if self.num_classes is None and isinstance(self.head, Identity):
            return mg.linear(x, self.wte.weight)  # the output's weights are tied to the input's
        last = mg.where(real, np.arange(length), 0).max(1)  # only the last token has seen the whole text
        return self.head(x[np.arange(len(x)), last])

    def _transform(self, tokens: Any, positions: Any, mask: Any, caches: Sequence[KeyValueCache | None]) -> mg.Tensor:
        x = self.drop(self.wte(tokens) + self.wpe(positions))
        for block, cache in zip(self.h, caches, strict=True):
            x = block(x, mask, cache)
        return self.ln_f(x)

    def preprocess(self, texts: str | Iterable[str]) -> np.ndarray:
        """A row of tokens for each text, padded at its end with −1. An empty text is the end-of-text token."""
        rows = [row or [self.end_of_text] for row in tokenize(self.config["tokenizer"], texts)]
        if (length := max(map(len, rows), default=0)) > (longest := self.config["n_positions"]):
            raise ValueError(f"A text has {length} tokens, but the model reads at most {longest}. Split or shorten it.")
        return padded(rows, PADDING)

    def generate(self, prompt: str, max_new_tokens: int = 50, temperature: float = 1, top_k: int | None = 50) -> str:
        """The prompt and its continuation, which ends at the end-of-text token or after `max_new_tokens`.

        Each token is drawn from the `top_k` likeliest, with logits divided by `temperature`. At 0 it is the likeliest.
        """
        return "".join([prompt, *self.stream(prompt, max_new_tokens, temperature, top_k)])

    def stream(
        self, prompt: str, max_new_tokens: int = 50, temperature: float = 1, top_k: int | None = 50
    ) -> Iterator[str]:
        """The continuation that `generate` would give, piece by piece as it is computed."""
        from tokenizers.decoders import DecodeStream

        if not isinstance(prompt, str):
            raise TypeError(f"The prompt must be one string, not a {type(prompt).__name__}.")
        tokens, count = self.preprocess(prompt), whole("max_new_tokens", max_new_tokens, 0)
        if count > (room := self.config["n_positions"] - tokens.size):
            raise ValueError(
                f"The prompt's {tokens.size} tokens leave room for {room} more, not {count}. Shorten it, or lower "
                "max_new_tokens."
            )
        top_k = None if top_k is None else whole("top_k", top_k)
        new_tokens = self._continuation(tokens, count, number("temperature", temperature), top_k)
        vocabulary = tokenizer(self.config["tokenizer"], None)  # called as `tokenize` does, to share its cache entry
        decoder = DecodeStream(skip_special_tokens=False)  # gives None until a character of several tokens is whole
        return (text for token in new_tokens if (text := decoder.step(vocabulary, token)))

    def _continuation(self, tokens: np.ndarray, count: int, temperature: float, top_k: int | None) -> Iterator[int]:
        heads, positions = self.config["n_head"], np.arange(tokens.size)
        shape = self.config["n_positions"], len(self.h), 2, heads, self.features // heads
        cache = np.zeros(shape, self.wte.weight.dtype)  # one size for every text, so that one compiled step serves all
        for done in range(count):
            result = done and self._compiled_step((tokens, positions, cache), count - 1 if done == 1 else 0)
            if not result:  # the modes are for one step only: the caller runs between steps
                one_thread = not done and tokens.size <= _SHORT_PROMPT and hasattr(self, "_traces")
                with mg.no_grad(), mg.eagerly(), in_evaluation(self), _one_blas_thread(one_thread):
                    result = self._step(tokens, positions, mg.Tensor(cache[: positions[0]], copy=False))
            with mg.eagerly():
                token, cache[positions] = sample(result[0], temperature, top_k).item(), result[1].numpy()
            if token == self.end_of_text:
                return
            yield token
            tokens, positions = np.array([[token]]), positions[-1:] + 1

    def _step(self, tokens: Any, positions: Any, cache: mg.Tensor) -> tuple[mg.Tensor, mg.Tensor]:
        """The next token's logits, and the cache's rows for these tokens. Rows from their positions on are masked."""
        filled = mg.broadcast_to(np.arange(len(cache)) < positions[0], (len(positions), len(cache)))
        mask = mg.concatenate([filled, np.tri(len(positions), dtype=bool)], 1)
        caches = [[cache[None, :, i, j].swapaxes(1, 2) for j in (0, 1)] for i in range(len(self.h))]
        x = self._transform(tokens, positions, mask, caches)
        rows = mg.stack([new[0].swapaxes(0, 1) for pair in caches for new in pair], 1)
        return mg.linear(x[0, -1], self.wte.weight), rows.reshape(-1, *cache.shape[1:])

    def _compiled_step(self, arrays: tuple[np.ndarray, ...], expected: int) -> Any:
        """`_step` as machine code. None if the user's code must run, or until the past and `expected` tokens pay."""
        traces, past = getattr(self, "_traces", None), getattr(self, "_tokens_in_python", 0)
        if traces and (result := traces.run("step", self, [*arrays], in_evaluation)):
            return result
        self._tokens_in_python = past + 1
        if past + expected >= _TOKENS_TO_COMPILE:
            self._tokens_in_python, self._traces = 0, (traces := traces or mg.TrustedTraces())
            if traces.is_allowed() and all(map(may_be_traced, self.modules())):
                with in_evaluation(self):
                    traces.add("step", self, self._step, arrays)
        return None

    @classmethod
    def read_config(cls, read: Callable[[str], str | None]) -> dict[str, Any]:
        """config.json and the tokenizer."""
        return super().read_config(read) | {"tokenizer": read("tokenizer.json")}

    @classmethod
    def convert(cls, arrays: dict[str, Any]) -> dict[str, Any]:
        """The published arrays under this model's keys. The blocks' matrices are published as (in, out)."""
        keys = {key.removeprefix("transformer."): key for key in arrays}
        unused = (".attn.bias", ".attn.masked_bias", "lm_head.weight")  # causal masks, and a copy of wte
        kept = {key: arrays[published] for key, published in keys.items() if not key.endswith(unused)}
        return {key: values.T if key.startswith("h.") else values for key, values in kept.items()}


@functools.cache
def _blas() -> Any:
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def _one_blas_thread(wanted: bool) -> Iterator[None]:
    """After a product, NumPy's other threads spin for about 0.1 s, on the cores that the compiled step needs."""
    with ExitStack() as stack:
        if wanted and _limiting.acquire(blocking=False):  # limits that overlapped would restore each other's
            stack.callback(_limiting.release)
            stack.enter_context(_blas().limit(limits=1))
        yield


def sample(logits: mg.Tensor, temperature: float, top_k: int | None) -> mg.Tensor:
    """Draw one of the `top_k` likeliest tokens. A lower temperature favours the likelier ones more."""
    if temperature == 0:
        return logits.argmax()
    values, count = logits.numpy(), min(top_k or len(logits), len(logits))
    likely = np.flatnonzero(~(values < np.partition(values, -count)[-count]))  # sorting them all is slow
    scores, order = mg.topk(logits[likely], count)
    return mg.Tensor(likely)[order[mg.random.categorical(scores.astype(np.float64) / temperature)]]
