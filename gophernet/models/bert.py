"""BERT (Devlin et al., 2019), pooled to one vector for each text as in Sentence-BERT (Reimers and Gurevych, 2019)."""

import json
import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

import minigrad as mg

from ..nn import GELU, Dropout, Embedding, LayerNorm, Linear, Module, ModuleDict, ModuleList
from ..nn.layers.attention import scaled_dot_product_attention
from ..training.prediction import predict
from .base import Pretrained
from .tokenizer import padded, tokenize

_BATCH_TOKENS = 192  # enough to repay reading the weights, and so few that a few dozen texts fill several batches


class AddAndNorm(Module):
    """Ends each half of a block: project, add the half's input, and normalize."""

    def __init__(self, inputs: int, config: dict[str, Any]) -> None:
        super().__init__()
        self.dense = Linear(inputs, config["hidden_size"])
        self.dropout = Dropout(config["hidden_dropout_prob"])
        self.LayerNorm = LayerNorm(config["hidden_size"], config["layer_norm_eps"])

    def forward(self, x: mg.Tensor, residual: mg.Tensor) -> mg.Tensor:
        return self.LayerNorm(residual + self.dropout(self.dense(x)))


class Block(Module):
    """Each token attends to the others of its text, and then goes through a small network by itself."""

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        width, inner = config["hidden_size"], config["intermediate_size"]
        self.heads, self.attention_dropout = config["num_attention_heads"], config["attention_probs_dropout_prob"]
        projections = ModuleDict({name: Linear(width, width) for name in ("query", "key", "value")})
        self.attention = ModuleDict({"self": projections, "output": AddAndNorm(width, config)})
        self.intermediate = ModuleDict({"dense": Linear(width, inner), "activation": GELU()})
        self.output = AddAndNorm(inner, config)

    def forward(self, x: mg.Tensor, mask: mg.Tensor) -> mg.Tensor:
        by_head = (*x.shape[:2], self.heads, x.shape[2] // self.heads)
        query, key, value = (project(x).reshape(by_head).swapaxes(1, 2) for project in self.attention.self.values())
        dropout = self.attention_dropout if self.training else 0.0
        attended = scaled_dot_product_attention(query, key, value, mask[:, None, None], dropout)
        x = self.attention.output(attended.swapaxes(1, 2).reshape(x.shape), x)
        return self.output(self.intermediate.activation(self.intermediate.dense(x)), x)


class Bert(Pretrained):
    """Takes tokens, (rows, length), and gives a vector for each row, or logits if it has a head."""

    def __init__(self, config: dict[str, Any], num_classes: int | None = None) -> None:
        super().__init__(config, num_classes)
        self.require(
            architectures=(["BertModel"], ["BertForMaskedLM"], ["BertForPreTraining"], None),
            hidden_act="gelu",
            position_embedding_type="absolute",
            is_decoder=False,
            modules=(["Transformer"], ["Transformer", "Pooling"], ["Transformer", "Pooling", "Normalize"]),
            pooling=("mean", "cls"),
            do_lower_case=False,
            default_prompt_name=None,
        )
        self.features = width = config["hidden_size"]
        self.embeddings = ModuleDict(
            {
                "word_embeddings": Embedding(config["vocab_size"], width, config["pad_token_id"]),
                "position_embeddings": Embedding(config["max_position_embeddings"], width),
                "token_type_embeddings": Embedding(config["type_vocab_size"], width),
                "LayerNorm": LayerNorm(width, config["layer_norm_eps"]),
                "dropout": Dropout(config["hidden_dropout_prob"]),
            }
        )
        self.encoder = ModuleDict({"layer": ModuleList(Block(config) for _ in range(config["num_hidden_layers"]))})
        self.add_head()

    @property
    def blocks(self) -> ModuleList:
        """The repeated blocks, in order."""
        return self.encoder.layer

    def forward(self, tokens: Any) -> mg.Tensor:
        tokens, parts, longest = mg.as_tensor(tokens), self.embeddings, self.config["max_position_embeddings"]
        if tokens.ndim != 2 or not 0 < tokens.shape[1] <= longest:
            raise ValueError(f"BERT takes rows of 1 to {longest} tokens, not shape {tokens.shape}. Use its preprocess.")
        positions = np.arange(tokens.shape[1])
        # Only the end of a row is padding: a text may itself spell out "[PAD]".
        mask = mg.where(tokens != self.config["pad_token_id"], positions, 0).max(1, keepdims=True) >= positions
        x = parts.word_embeddings(tokens) + parts.token_type_embeddings(0) + parts.position_embeddings(positions)
        x = parts.dropout(parts.LayerNorm(x))
        for block in self.blocks:
            x = block(x, mask)
        weights = mask[:, :, None].astype(x.dtype)
        x = x[:, 0] if self.config["pooling"] == "cls" else (x * weights).sum(1) / weights.sum(1)
        if self.config["modules"][-1] == "Normalize":
            x = x / mg.sqrt(mg.maximum((x * x).sum(1, keepdims=True), 1e-24))
        return self.head(x)

    def preprocess(self, texts: str | Iterable[str]) -> np.ndarray:
        """A row of tokens for each text, cut to the length that the model was made for, and padded to the longest."""
        rows = tokenize(self.config["tokenizer"], texts, self.config["max_seq_length"])
        return padded(rows, self.config["pad_token_id"])

    def encode(self, texts: str | Iterable[str]) -> np.ndarray:
        """`gn.predict(model, model.preprocess(texts))`, but quicker: texts of similar length are run together."""
        rows = tokenize(self.config["tokenizer"], texts, self.config["max_seq_length"])
        if not rows:
            raise ValueError("There are no texts to encode.")
        # Each shape is compiled separately, so lengths are rounded up to a few: 8, 12, 16, 24, 32, 48 and so on.
        limits = np.minimum(np.outer(2 ** np.arange(16), [8, 12]).ravel(), self.config["max_seq_length"])
        lengths = limits[np.searchsorted(limits, [len(row) for row in rows])]
        order, outputs, start = np.argsort(-lengths, kind="stable"), [], 0
        while start < len(rows):  # shorter texts fill up a length's last batch, so that it has the same shape
            length = lengths[order[start]]
            size = max(1, _BATCH_TOKENS // length)
            stop = start + size * math.ceil((lengths[order[start:]] == length).sum() / size)
            tokens = padded([rows[i] for i in order[start:stop]], self.config["pad_token_id"], length)
            outputs.append(predict(self, tokens, batch_size=size))
            start = stop
        return np.concatenate(outputs)[np.argsort(order)]

    @classmethod
    def read_config(cls, read: Callable[[str], str | None]) -> dict[str, Any]:
        """config.json, the tokenizer, and the settings of sentence-transformers. Without those, tokens are averaged."""

        def settings(name: str) -> Any:
            return json.loads(read(name) or "{}")

        tokenizer, options = settings("tokenizer.json"), settings("tokenizer_config.json")
        if not tokenizer:
            raise ValueError("The model has no tokenizer.json. Choose one that has, or add it with transformers.")
        if "lowercase" in (tokenizer.get("normalizer") or ()) and "do_lower_case" in options:
            tokenizer["normalizer"]["lowercase"] = options["do_lower_case"]  # where they differ, transformers does so
        config = {"layer_norm_eps": 1e-12, "pad_token_id": 0, **settings("config.json"), "pooling": "mean"}
        modules = settings("modules.json") or [{"type": "Transformer"}]
        config["modules"] = [module["type"].rpartition(".")[2] for module in modules]
        if config["modules"][1:2] == ["Pooling"]:
            pooling = settings(f"{modules[1]['path']}/config.json")
            modes = [key.removeprefix("pooling_mode_") for key, on in pooling.items() if "_mode_" in key and on]
            config["pooling"] = pooling.get("pooling_mode") or "+".join(mode.split("_token")[0] for mode in modes)
        sentence = settings("sentence_bert_config.json")
        longest = sentence.get("max_seq_length") or options.get("model_max_length", np.inf)
        return config | {
            "max_seq_length": int(min(longest, config["max_position_embeddings"])),
            "do_lower_case": sentence.get("do_lower_case", False),
            "default_prompt_name": settings("config_sentence_transformers.json").get("default_prompt_name"),
            "tokenizer": json.dumps(tokenizer, ensure_ascii=False),
        }

    @classmethod
    def convert(cls, arrays: dict[str, Any]) -> dict[str, Any]:
        """The published arrays under this model's keys, without the heads that only served in pretraining."""
        keys = {key.removeprefix("bert.").replace(".gamma", ".weight").replace(".beta", ".bias"): key for key in arrays}
        unused = ("cls.", "pooler.", "embeddings.position_ids")
        return {key: arrays[published] for key, published in keys.items() if not key.startswith(unused)}
