"""Refusing a change in place that NumPy or PyTorch would pass on to another tensor.

There, a slice, transpose, reshape or `detach()` shares its memory with the tensor that it came from. Here it does not,
so the change would be lost without a word.
"""

from __future__ import annotations

import dis
import weakref
from types import FrameType
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from ..tensor import Tensor


def alias(result: Tensor, source: Tensor, indexed: bool = False) -> Tensor:
    """Note that `result` would share its memory with `source`, and return it."""
    result.origin = weakref.ref(origin_of(source, otherwise=getattr(source, "owner", source))), indexed
    return result


def origin_of(x: Tensor, otherwise: Any = None) -> Any:
    """The tensor that `x` came from. Once that is gone, nobody can tell an alias from a copy."""
    found = x.origin and x.origin[0]()
    return otherwise if found is None else found


def refuse_lost_change(x: Tensor, caller: FrameType | None = None) -> None:
    """Raise if `x` is an alias. `caller` is the code that ran `+=` or its kin on it."""
    if origin_of(x) is not None and not (caller and x.origin[1] and _stores_by_index(caller)):
        raise TypeError(
            "Changing a slice, row, transpose, reshape, detach() or state_dict() value in place would not change the "
            "tensor that it came from. To change that tensor, write t[i, j] = ... or t[i] *= ..., through t.data for "
            "a parameter. To change only this one, write x = x * ..., or .copy() it first."
        )


def _stores_by_index(caller: FrameType) -> bool:
    """Python runs `t[i] += v` as `row = t[i]; row += v; t[i] = row`. Is that last step about to follow?"""
    following = (dis.opname[code] for code in caller.f_code.co_code[caller.f_lasti + 2 : caller.f_lasti + 42 : 2])
    return next((name for name in following if name not in ("CACHE", "SWAP")), "") in ("STORE_SUBSCR", "STORE_SLICE")
