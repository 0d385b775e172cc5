"""Calling a model with other tensors in place of its own, so that `mg.grad` and `mg.vmap` can reach its weights."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import minigrad as mg

from .module import Module, count_as_parameter


def functional_call(
    model: Module,
    parameters: Mapping[str, Any] | Sequence[Mapping[str, Any]],
    args: Any = (),
    kwargs: Mapping[str, Any] | None = None,
) -> Any:
    """Call `model` as if it held `parameters`. Gradients flow to those, and the model gets its own back afterwards.

    Args:
        model: Any `Module`. No other thread may use it during the call.
        parameters: Tensors or arrays under some of the keys of `state_dict`, or a tuple of such dicts.
        args: The model's input, or a tuple of inputs.
        kwargs: Its keyword arguments.
    """
    with substituting(model, parameters):
        return model(*(args if isinstance(args, tuple) else [args]), **(kwargs or {}))


@contextmanager
def substituting(model: Module, parameters: Mapping[str, Any] | Sequence[Mapping[str, Any]]) -> Iterator[None]:
    """Within the block, `model` holds these tensors in place of its own."""
    parts = [parameters] if isinstance(parameters, Mapping) else parameters
    if not all(isinstance(part, Mapping) for part in parts):
        raise TypeError("functional_call takes tensors by name. Pass dict(model.named_parameters()).")
    own, trained = model.tensors(), set(map(id, model.parameters()))
    stand_ins: dict[int, mg.Tensor] = {}
    for key, value in (item for part in parts for item in part.items()):
        if key not in own:
            raise ValueError(f"The model has no tensor {key!r}. Use the keys of model.state_dict().")
        tensor, value = own[key], mg.as_tensor(value)
        if value.shape != tensor.shape:
            raise ValueError(f"The model's {key!r} has shape {tensor.shape}, not {value.shape}.")
        if id(tensor) in stand_ins:
            raise ValueError(f"{key!r} is given twice, or tied to another key. Pass dict(model.named_parameters()).")
        value = value.astype(tensor.dtype, copy=False)
        stand_ins[id(tensor)] = count_as_parameter(value.copy()) if id(tensor) in trained else value

    with ExitStack() as restore:
        seen: set[int] = set()

        def substituted(x: Any) -> Any:
            """Attributes, lists and dicts are changed in place until `restore` ends. A tuple is made anew."""
            if isinstance(x, tuple):
                items = [substituted(item) for item in x]
                same = all(new is old for new, old in zip(items, x, strict=True))
                return x if same else getattr(x, "_make", type(x))(items)
            if isinstance(x, Module | dict | list) and id(x) not in seen:
                seen.add(id(x))
                holder: Any = vars(x) if isinstance(x, Module) else x
                for place, old in list(enumerate(holder) if isinstance(holder, list) else holder.items()):
                    if (new := substituted(old)) is not old:
                        restore.callback(holder.__setitem__, place, old)
                        holder[place] = new
            return stand_ins.get(id(x), x)

        substituted(model)
        yield
