"""Pretrained and other large models, in float32 and with bfloat16 products. The models are downloaded once."""

import tempfile
from functools import partial

import numpy as np
import torch
from llvmlite import binding

import gophernet as gn
import minigrad as mg

from . import ours, peer_jax, peer_onnx, peer_torch, processes
from .course import BY_NAME
from .report import figure, judged, misses, reporting_failure, row, table
from .timing import CHECKED_STEPS, checked_race, training_job, warmed
from .workloads import Workload

RESNET, DINOV2, GPT2 = "timm/resnet18.a1_in1k", "facebook/dinov2-small", "distilbert/distilgpt2"
PROMPT, TOKENS = "1, 2, 3, 4, 5, 6,", 32  # its continuation is certain enough to be the same in bfloat16
RESNET_18 = Workload("ResNet-18", partial(gn.pretrained, RESNET, 10), (3, 224, 224), 10, "momentum", 16, 64)
OURS, OURS_BFLOAT16, TORCH_BFLOAT16 = "Ours", "Ours, bfloat16", "PyTorch, bfloat16"
FLOAT32_PEERS = "ONNX Runtime", "PyTorch", "JAX scan", "JAX jit"
WARMING, PEER_WARMING = 3, 0.6  # seconds without a gain; `predict` needs longer, to see that compiling will pay


def usable(entrants):
    has_bfloat16 = binding.get_host_cpu_features().get("avx512bf16")
    return {name: entrant for name, entrant in entrants.items() if has_bfloat16 or "bfloat16" not in name}


def resnet_twins():
    return RESNET_18.model(), peer_torch.Torch(RESNET_18).model.eval()


class Pooled(torch.nn.Module):
    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, x):
        return self.model(pixel_values=x).pooler_output


def dinov2_twins():
    from transformers import AutoModel

    return gn.pretrained(DINOV2), Pooled(AutoModel.from_pretrained(DINOV2)).eval()


def predicting(twins, rows, what, bfloat16=True):
    (model, twin), x = twins(), RESNET_18.data()[0][:rows]
    entrants = {
        OURS: lambda: warmed(gn.predict, model, x, warming=WARMING),
        "ONNX Runtime": lambda: warmed(peer_onnx.Runtime(twin, x[:1]).outputs, x, warming=PEER_WARMING),
        "PyTorch": lambda: warmed(peer_torch.outputs, twin, x, warming=PEER_WARMING),
    }
    if bfloat16:
        entrants[OURS_BFLOAT16] = lambda: warmed(partial(gn.predict, precision="bfloat16"), model, x, warming=WARMING)
        entrants[TORCH_BFLOAT16] = lambda: warmed(peer_torch.outputs, twin, x, True, warming=PEER_WARMING)
    return checked_race(what, usable(entrants))


def generating(what):
    """PyTorch is transformers here. Its bfloat16 weights are converted once, not at each call as by autocast."""
    from transformers import AutoModelForCausalLM, AutoTokenizer

    model, tokenizer = gn.pretrained(GPT2), AutoTokenizer.from_pretrained(GPT2)
    in_float32 = partial(model.generate, PROMPT, TOKENS, temperature=0)

    def in_bfloat16():
        with mg.matmul_precision("bfloat16"):
            return in_float32()

    def peer(dtype):
        twin, inputs = AutoModelForCausalLM.from_pretrained(GPT2).to(dtype), tokenizer(PROMPT, return_tensors="pt")
        settings = {"max_new_tokens": TOKENS, "min_new_tokens": TOKENS, "pad_token_id": tokenizer.eos_token_id}
        generate = partial(twin.generate, **inputs, do_sample=False, **settings)
        return warmed(lambda: tokenizer.decode(generate()[0]), warming=PEER_WARMING, units=TOKENS)

    entrants = {
        OURS: lambda: warmed(in_float32, warming=WARMING, units=TOKENS),
        "PyTorch": partial(peer, torch.float32),
        OURS_BFLOAT16: lambda: warmed(in_bfloat16, warming=WARMING, units=TOKENS),
        TORCH_BFLOAT16: partial(peer, torch.bfloat16),
    }
    return checked_race(what, usable(entrants))


def training(workload, what):
    """The result that is checked is how far a few steps move the outputs."""
    (x, y), few, slow = workload.data(), CHECKED_STEPS * workload.batch, workload is RESNET_18

    def entrant(kind):
        contestant = kind(workload)
        start = contestant.outputs(x[-4:])
        contestant.train(*((x, y) if slow else (x[:few], y[:few])), 1)
        move = contestant.outputs(x[-4:]) - start
        if not slow:
            return move, training_job(workload, contestant)
        epochs = 2 if issubclass(kind, ours.Fit) else 1  # a call of `fit` starts by tracing
        return move, (partial(contestant.train, x, y, epochs), epochs * len(x) / workload.batch)

    np.ones(30 << 20, np.uint8)  # as in `step_times`
    peers = [peer_torch.Torch, peer_torch.Autocast, *([] if slow else [peer_jax.Scan, peer_jax.Jit])]
    kinds = {OURS: ours.Fit, OURS_BFLOAT16: ours.Bfloat16} | {kind.name: kind for kind in peers}
    entrants = {name: partial(entrant, kind) for name, kind in kinds.items()}
    return checked_race(what, usable(entrants), slack=(0.05, 0.3), passes=2 if slow else 3)


# Each job's name, its race, the float32 peers that it is judged against, and its targets in float32 and bfloat16.
JOBS = [
    ("ResNet-18, 32 pictures", partial(predicting, resnet_twins, 32), FLOAT32_PEERS, 0.9, 1.6),
    ("ResNet-18, one picture", partial(predicting, resnet_twins, 1, bfloat16=False), ["PyTorch"], 1, None),
    ("ViT-S/14, 8 pictures", partial(predicting, dinov2_twins, 8), FLOAT32_PEERS, 1.3, 2),
    ("distilgpt2, a token", generating, FLOAT32_PEERS, 2.5, 4),
    ("wide, a training step", partial(training, BY_NAME["wide"]), FLOAT32_PEERS, 1.15, 2),
    ("mnist-batch, a training step", partial(training, BY_NAME["mnist-batch"]), FLOAT32_PEERS, 1.3, 2),
    ("ResNet-18, a training step of 16", partial(training, RESNET_18), FLOAT32_PEERS, 1.3, 2),
]


def verdict(what, times, name, peers, target):
    found = [times[peer] for peer in peers if peer in times]
    return judged(what, min(found) / times[name], target) if found and name in times else ("", "")


def large(options):
    names = [OURS, *FLOAT32_PEERS, OURS_BFLOAT16, TORCH_BFLOAT16]
    leads = "Lead", "Required", "Lead in bfloat16", "Required", "Over PyTorch's bfloat16", "Required"
    table("Large models, in milliseconds", "Job", *names, *leads)
    for what, contest, peers, in_float32, in_bfloat16 in JOBS:
        with reporting_failure(what):
            times = contest(what)
            row(
                what,
                *(figure(1000 * times[name]) if name in times else "" for name in names),
                *verdict(what, times, OURS, peers, in_float32),
                *verdict(f"{what}, bfloat16", times, OURS_BFLOAT16, peers, in_bfloat16),
                *verdict(f"{what}, over PyTorch's bfloat16", times, OURS_BFLOAT16, [TORCH_BFLOAT16], 1.2),
            )
    if not usable({OURS_BFLOAT16: None}):
        print("\nThis processor has no bfloat16 products, so they were not timed.")


def first_answer(options):
    table("Seconds from a loaded model to its answer for one picture", "Model", "Empty cache", "Warm cache")
    for name in RESNET, DINOV2:
        with reporting_failure(f"first answer of {name}"), tempfile.TemporaryDirectory() as cache:
            cold, warm = (processes.in_new_process("first_answer", name, cache=cache)[0] for _ in range(2))
            for how, taken, most in ("empty", cold, 2), ("warm", warm, 0.5):
                if taken > most:
                    misses.append(f"first answer of {name}, {how} cache: {taken:.2f} s, against {most}")
            row(name, f"{cold:.2f}", f"{warm:.2f}")
