"""Finished runs. Each is one model file that also holds its encoder, recipe, scores and history."""

from .record import Run, best_run, file_stem, find_run, list_runs, new_id, run_path, runs_called, save_run

__all__ = ["Run", "best_run", "file_stem", "find_run", "list_runs", "new_id", "run_path", "runs_called", "save_run"]
