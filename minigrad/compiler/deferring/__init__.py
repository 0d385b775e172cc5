"""Speed for code that nobody compiled. Its Python runs as ever, but its ops wait, and then run as one program.

`pending.py` has the nodes that wait, `waiting_ops.py` makes them, `programs.py` runs them as machine code, and
`deferrer.py` decides when all that is worth while.
"""

from .deferrer import Deferrer, eagerly, end_step

__all__ = ["Deferrer", "eagerly", "end_step"]
