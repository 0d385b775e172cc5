"""The progress line, on standard error."""

import shutil
import sys
import time

from .history import History

_BAR_WIDTH = 20


class Progress:
    """A bar that redraws itself in a terminal or notebook. Anywhere else, a plain line now and then."""

    def __init__(self, history: History, epochs: int, steps_per_epoch: int) -> None:
        self.history, self.epochs, self.steps_per_epoch = history, epochs, steps_per_epoch
        self.live = sys.stderr.isatty() or "ipykernel" in type(sys.stderr).__module__
        self.interval = 0.1 if self.live else 10.0
        self.shown = time.perf_counter()
        self.start = self.shown, history.epochs * steps_per_epoch  # a time and a step, as is `first`
        self.first: tuple[float, int] | None = None
        self.width = 0

    def update(self, steps: int, loss: float) -> None:
        """Note that the current epoch has taken `steps` steps, with this mean loss."""
        now, done = time.perf_counter(), self.history.epochs * self.steps_per_epoch + steps
        self.first = self.first or (now, done)
        total = self.epochs * self.steps_per_epoch
        if now - self.shown < self.interval or done == total:
            return
        self.shown = now
        # Compiling makes some steps look slow, so take the better pace: since the start, or the first report.
        pace = min((now - then) / (done - earlier) for then, earlier in (self.start, self.first) if done > earlier)
        self._show(self.history.epochs + 1, done / total, loss, f"{_duration(pace * (total - done))} left")

    def close(self) -> None:
        """Leave one last line that says where the run ended."""
        history = self.history
        if self.first is not None and history.epochs:
            spent = f"in {_duration(time.perf_counter() - self.start[0])}"
            ending = f"stopped early, {spent}" if history.stopped_early else spent
            self._show(history.epochs, history.epochs / self.epochs, history.loss[-1], ending)
        if self.width:
            print(file=sys.stderr, flush=True)

    def _show(self, epoch: int, share: float, loss: float, time_note: str) -> None:
        history, parts = self.history, [f"epoch {epoch}/{self.epochs}", f"loss {loss:.4g}"]
        if history.validation_accuracy:
            parts.append(f"validation {history.validation_accuracy[-1]:.2%}")
        elif history.validation_loss:
            parts.append(f"validation loss {history.validation_loss[-1]:.4g}")
        line = "  ".join([*parts, time_note]).rstrip()
        if not self.live:
            print(line, file=sys.stderr, flush=True)
            return
        room = shutil.get_terminal_size().columns - 1  # a line that wraps cannot be redrawn
        if len(line) + _BAR_WIDTH + 3 <= room:
            line = f"[{'#' * int(share * _BAR_WIDTH):.<{_BAR_WIDTH}}] {line}"
        self.width = min(max(self.width, len(line)), room)
        print(f"\r{line[:room]:<{self.width}}", end="", file=sys.stderr, flush=True)


def _duration(seconds: float) -> str:
    if seconds < 60:
        return f"{seconds:.{2 if seconds < 1 else 1 if seconds < 10 else 0}f} s"
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes} min {rest} s" if minutes < 60 else f"{minutes // 60} h {minutes % 60} min"
