"""`fit`, the training loop."""

import inspect
from collections.abc import Callable, Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

import minigrad as mg

from ..nn.checks import number, whole
from ..nn.layers.normalization import BatchNorm
from ..nn.losses import CrossEntropyLoss, Loss, MSELoss
from ..nn.module import Module
from ..nn.optim.optimizers import Adam, Optimizer
from ..nn.optim.schedules import SCHEDULES, Schedule
from .history import EarlyStopping, History
from .prediction import in_mode
from .progress import ProgressLine
from .samples import Samples
from .trainer import Trainer, batch_spans, make_step, parameters_of

if TYPE_CHECKING:
    from ..storage import FilePath
    from .checkpoints import Checkpoint

Callback = Callable[[History], Any]


def fit(
    model: Module,
    x: Any,
    y: Any,
    *,
    loss: Callable[..., Any] | None = None,
    optimizer: Optimizer | None = None,
    epochs: int = 10,
    batch_size: int = 32,
    shuffle: bool = True,
    schedule: Schedule | str | None = None,
    validation: tuple[Any, ...] | None = None,
    sample_weight: Any = None,
    class_weight: Any = None,
    augment: Callable[[mg.Tensor], mg.Tensor] | None = None,
    clip_norm: float | None = None,
    early_stopping: EarlyStopping | int | None = None,
    callbacks: Iterable[Callback] | Callback = (),
    checkpoint: "FilePath | None" = None,
    resume: bool = False,
    progress: bool = True,
    compile: bool = True,
) -> History:
    """Train `model` to give `y` for `x`, and return the history.

    Args:
        model: Any `Module`. It trains in training mode, and is left in the mode that it had.
        x: The inputs, one sample to a row. They are not copied.
        y: The targets, one to a row.
        loss: `loss(outputs, targets)`, giving one number. By default cross-entropy for integer `y`, else `MSELoss`.
        optimizer: By default `Adam` with its usual rate, over the model's parameters and any that the loss has.
        epochs: How many times to go through the rows.
        batch_size: Rows a step. The last batch of an epoch takes what is left.
        shuffle: Whether each epoch takes the rows in a new order, drawn from the stream that `mg.seed` sets.
        schedule: "cosine", "step", "one-cycle" or a schedule of your own. It scales the rate at every step.
        validation: `(x, y)` or `(x, y, sample_weight)`, scored after each epoch.
        sample_weight: How much each row counts. The weights are scaled to average 1, and are the loss's third argument.
        class_weight: How much each class counts: a list, a dict by label, or "balanced".
        augment: Changes each training batch of inputs, such as a `RandomAffine`.
        clip_norm: The longest that the joint gradient may be.
        early_stopping: An `EarlyStopping`, or just its patience.
        callbacks: Functions called with the history after each epoch. One that returns True ends the run.
        checkpoint: A file in which to keep the state of the run.
        resume: Go on from `checkpoint` if it exists.
        progress: Whether to show the loss and the time left on standard error.
        compile: Whether to run the steps as native code. If that is impossible, one line says why.

    Raises:
        DivergenceError: The loss or a weight became NaN or infinite.
    """
    if not isinstance(model, Module):
        raise TypeError(f"fit takes a Module and then the data, but its first argument is a {type(model).__name__}.")
    samples = Samples("training", x, y, sample_weight, class_weight)
    held_out = _checked_validation(validation)
    epochs, batch_size = whole("epochs", epochs, 0), whole("batch_size", batch_size)
    loss = _checked_loss(loss, samples, held_out, batch_size)
    optimizer = _checked_optimizer(optimizer, model, loss)
    clip_norm = None if clip_norm is None else number("clip_norm", clip_norm)
    callbacks = [callbacks] if callable(callbacks) else list(callbacks)
    smallest_batch = 2 if any(isinstance(module, BatchNorm) for module in model.modules()) else 1
    history = History(compiled=bool(compile))
    run = Trainer(
        model,
        loss,
        optimizer,
        samples,
        held_out,
        epochs,
        batch_spans(len(samples), batch_size, smallest_batch),
        _checked_schedule(schedule),
        mg.random.generator() if shuffle else None,
        _checked_stopping(early_stopping, held_out),
        mg.Repeater(make_step(model, loss, optimizer, samples, augment, clip_norm), compile),
        history,
        keeps_grads=any(not str(getattr(x, "__module__", "")).startswith("gophernet.") for x in callbacks),
    )
    keeper = _open_checkpoint(checkpoint, resume, run, {"augment": _label(augment), "clip_norm": clip_norm})
    with ExitStack() as stack:
        stack.enter_context(mg.enable_grad())
        for module in model, augment:
            if isinstance(module, Module) and not module.training:  # else parts that were set to eval() stay so
                stack.enter_context(in_mode(module, training=True))
        for holder in model, loss, optimizer:
            if isinstance(holder, Module | Optimizer):
                stack.callback(holder.zero_grad)
        if keeper:
            stack.callback(keeper.write)
        if progress:
            run.progress = ProgressLine(history, epochs, run.steps_per_epoch)
            stack.callback(run.progress.close)
        learning = [module for module in model.modules() if module.training]
        while history.epochs < epochs and not history.stopped_early:
            run.train_epoch()
            for callback in callbacks:
                answer = callback(history)
                history.stopped_early |= answer is True or answer is np.True_
                samples.reread()
            if not model.training:  # a callback called eval() to measure something
                for module in learning:
                    module.training = True
            if keeper:
                keeper.note_epoch()
    if run.best:
        model.load_state_dict(run.best)
    return history


def _checked_validation(validation: Any) -> Samples | None:
    if validation is None:
        return None
    if not isinstance(validation, tuple | list) or len(validation) not in (2, 3):
        raise ValueError("validation must be a pair of inputs and targets: validation=(x_val, y_val).")
    samples = Samples("validation", *validation)
    if flaw := samples.flaw():
        raise ValueError(flaw)
    return samples


def _checked_loss(loss: Any, samples: Samples, held_out: Samples | None, batch_size: int) -> Callable[..., Any]:
    if loss is None:
        return CrossEntropyLoss() if samples.y.dtype.kind in "iu" else MSELoss()
    if isinstance(loss, type) or not callable(loss):
        raise TypeError("loss must be a function or a loss object, such as gn.CrossEntropyLoss() with its brackets.")
    if isinstance(loss, Loss):
        loss.check_targets(mg.Tensor(samples.y, copy=False))
    weighs_classes = isinstance(loss, CrossEntropyLoss) and loss.weight is not None and loss.reduction == "mean"
    if weighs_classes and batch_size == 1 and samples.y.size == len(samples):
        raise ValueError("The loss's class weights cancel out in a batch of one row. Pass fit class_weight= instead.")
    if any(part is not None and part.weights is not None for part in (samples, held_out)):
        try:
            inspect.signature(loss.forward if isinstance(loss, Module) else loss).bind(*"xyw")
        except TypeError:
            raise TypeError("To use weights, the loss must take them: loss(outputs, targets, weights).") from None
    return loss


def _checked_optimizer(optimizer: Any, model: Module, loss: Callable[..., Any]) -> Optimizer:
    trainable = {id(parameter) for parameter in model.parameters() if parameter.requires_grad}
    if not trainable:
        raise ValueError("The model has nothing to train. Keep its layers in attributes, and leave some unfrozen.")
    if optimizer is None:
        return Adam(parameters_of(model, loss))
    if not isinstance(optimizer, Optimizer):
        raise TypeError("optimizer must be an optimizer object, such as gn.SGD(model.parameters(), lr=0.1).")
    if trainable.isdisjoint(map(id, optimizer.parameters)):
        raise ValueError("The optimizer trains none of this model's parameters. Make it from this model.parameters().")
    return optimizer


def _checked_schedule(schedule: Any) -> Schedule | None:
    if isinstance(schedule, str) and schedule in SCHEDULES:
        return SCHEDULES[schedule]
    if schedule is not None and (isinstance(schedule, type) or not callable(schedule)):
        raise ValueError(
            f"schedule must be {', '.join(map(repr, SCHEDULES))} or a schedule object, not {schedule!r}. For a "
            "scheduler such as StepLR, pass callbacks=[lambda history: scheduler.step()]."
        )
    return schedule


def _checked_stopping(stopping: Any, held_out: Samples | None) -> EarlyStopping | None:
    if stopping is None or stopping is False:
        return None
    if not isinstance(stopping, EarlyStopping):
        stopping = EarlyStopping() if stopping is True else EarlyStopping(stopping)
    if held_out is None and stopping.monitor != "loss":
        raise ValueError("Early stopping watches validation data. Pass validation=(x_val, y_val) too.")
    return stopping


def _open_checkpoint(
    path: "FilePath | None", resume: bool, run: Trainer, settings: dict[str, Any]
) -> "Checkpoint | None":
    if path is None:
        if resume:
            raise ValueError("resume=True needs the file to resume from. Pass checkpoint=path too.")
        return None
    from .checkpoints import Checkpoint, checksum

    exists = Path(path).exists()
    if exists and not resume:
        raise FileExistsError(f"{path} exists. Pass resume=True to go on from it, or delete it to start afresh.")
    keeper = Checkpoint(
        path,
        run,
        {
            "training data": checksum(run.samples),
            "validation data": checksum(run.validation),
            "batch_size": run.spans,
            "shuffle": run.shuffler is not None,
            "optimizer": [type(run.optimizer).__name__, getattr(run.optimizer, "nesterov", False)],
            "loss": _label(run.loss),
            "schedule": _label(run.schedule),
            "epochs": run.schedule and run.epochs,  # without a schedule, a run can be made longer
            "early_stopping": _label(run.stopping),
            **settings,
        },
    )
    if exists:
        keeper.resume()
    return keeper


def _label(setting: Any) -> str | None:
    """A description that is the same in every process."""
    if setting is None:
        return None
    text = repr(setting)
    return getattr(setting, "__name__", type(setting).__name__) if " at 0x" in text else text
