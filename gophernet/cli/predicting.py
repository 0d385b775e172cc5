"""`gophernet predict` and `gophernet evaluate`."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from itertools import pairwise
from pathlib import Path
from typing import Any

import click
import numpy as np

from gophernet import data
from gophernet.data.grouping import row_hashes
from gophernet.experiments import evaluation
from gophernet.experiments.importance import column_importance
from gophernet.experiments.runs import Run
from gophernet.experiments.runs.answering import answers_for, csv_of, numbered
from gophernet.files import write_atomically
from gophernet.wording import amount, count_of

from .options import json_option, output_option, run_options, stacked
from .outputs import refuse_overwriting
from .printing import counting, note, say, say_csv, say_json, say_table

_MAX_CLASSES_SHOWN = 20
_MANY_PICTURES = 500
_NOT_CSV = frozenset({".xlsx", ".xlsm", ".xlsb", ".xls", ".ods", ".parquet"})
_FILE = click.Path(exists=True, path_type=Path)
_reading_options = stacked(
    click.option("--encoding", metavar="NAME", help="The file's encoding, if not the training file's."),
    click.option("--sheet", metavar="NAME", help="The workbook's sheet, by name or position from 1."),
)


@click.command(short_help="Answer a query, a table or pictures with the best run.")
@run_options
@click.argument("more_files", metavar="[FILE]...", type=_FILE, nargs=-1)
@click.option("--query", "queries", metavar="VALUES", multiple=True, help="One row, by position or as name=value.")
@click.option("--file", "files", type=_FILE, multiple=True, help="A table, picture or folder, as FILE. Repeatable.")
@output_option(help="Write the answers as CSV.")
@_reading_options
@json_option
def predict(
    run: Run,
    queries: tuple[str, ...],
    files: tuple[Path, ...],
    more_files: tuple[Path, ...],
    output: Path | None,
    encoding: str | None,
    sheet: str | None,
    as_json: bool,
) -> None:
    """Predict with the best run on NAME's latest data. NAME may also be a run's file.

    Values are in the training file's own units. A table's columns are matched by name, and its answers print as CSV.

    \b
    Examples:
      gophernet predict fishing --query="0,1,0,0"
      gophernet predict fishing --query="Wind=Strong,Water=Cold,Air=Warm,Forecast=Sunny"
      gophernet predict iris --file rows.csv -o answers.csv
      gophernet predict mnist seven.jpg three.png
      gophernet predict pets new-photos -o answers.csv
    """
    files += more_files
    if not queries and not files:
        raise click.UsageError("Give --query=VALUES, or --file with a table or a picture.")
    if output:
        refuse_overwriting(output, run.source, run.path, *files)
    if output and output.suffix.lower() in _NOT_CSV:
        raise ValueError(f"The answers are CSV, which would not open as {output}. Give -o {output.with_suffix('.csv')}")
    as_csv = bool(output) or not all(map(data.is_picture, files))
    (note if as_json or as_csv else say)(f"Using run {run.summary}")
    answers = [answer for query in queries for answer in numbered(run, run.encoder.encode_query(query), query=query)]
    for path in files:
        answers += answers_for(run, path, note, _counter, encoding=encoding, sheet=sheet)

    if output:
        write_atomically(output, csv_of(run, answers).encode(errors="replace"))
        note(f"Wrote {len(answers):,} predictions to {output}")
    if as_json:
        say_json({"run": run.id, "name": run.name, "predictions": answers})
    elif not as_csv:
        for start, end in pairwise([*(at for at, answer in enumerate(answers) if answer["row"] == 1), len(answers)]):
            if end - start > 1:
                _say_characters(answers[start:end])
            else:
                _say_answer(run, answers[start])
    elif not output:
        say_csv(csv_of(run, answers))


def _counter(pictures: int) -> AbstractContextManager[Callable[[], None]]:
    return counting("Pictures", 0, pictures) if pictures > _MANY_PICTURES else nullcontext(lambda: None)


def _say_characters(answers: list[dict[str, Any]]) -> None:
    guesses = [str(answer["prediction"]) for answer in answers]
    say(f"\n{answers[0]['file']} holds {len(answers)} characters")
    say(f"Prediction: {('' if max(map(len, guesses)) == 1 else ' ').join(guesses)}", bold=True)
    for guess, answer in zip(guesses, answers, strict=True):
        if probabilities := answer.get("probabilities"):
            say(f"  {guess}  {probabilities[guess]:6.1%}")


def _say_answer(run: Run, answer: dict[str, Any]) -> None:
    if "file" in answer:
        image = run.encoder.encode_picture(answer["file"])[1]
        say(f"\n{answer['file']}, as the network sees it:\n{data.picture_text(image)}")
    probabilities = answer.get("probabilities", {})
    say(f"Prediction: {answer['prediction'] if probabilities else run.figure(answer['prediction'])}", bold=True)
    if "note" in answer:
        say(f"Note: {answer['note']}")
    likeliest = sorted(probabilities, key=probabilities.get, reverse=True)[:_MAX_CLASSES_SHOWN]
    for label in likeliest:
        bar = "█" * round(20 * probabilities[label])
        say(f"  {label:<{max(map(len, likeliest))}}  {probabilities[label]:6.1%}  {bar}".rstrip())


@click.command(short_help="Score a run in detail.")
@run_options
@click.option("--file", "--test", "file", type=_FILE, help="Score on this labelled file, not the run's test rows.")
@_reading_options
@json_option
def evaluate(run: Run, file: Path | None, encoding: str | None, sheet: str | None, as_json: bool) -> None:
    """Score the best run of NAME: accuracy, each class and the confusion matrix, or RMSE and R².

    \b
    Examples:
      gophernet evaluate digits
      gophernet evaluate houses --file next-year.csv --json
    """
    tell = note if as_json else say
    tell(f"Using run {run.summary}")
    if file:
        table = run.encoder.read_table(file, classes_in=run.source.options.target, encoding=encoding, sheet=sheet)
        x, y, lines = run.encoder.encode_table(table, labelled=True)
        assert y is not None
        outputs, origin = run.outputs_for(x, checked=False), str(file)
        lines = [*lines, *_about_training_rows(run, x, y, outputs)]
    else:
        try:
            x, y, outputs, *_ = run.tested()
        except (ValueError, FileNotFoundError) as error:
            raise ValueError(f"{error} To score another labelled file, give --file.") from error
        lines, origin = [], "its folds" if run.source.options.folds else "its test data"
    tell("\n".join([*lines, f"Scoring {len(y):,} rows of {origin}"]))
    figures = evaluation.evaluate(outputs, y, run.encoder)
    figures |= evaluation.detailed_scores(outputs, y, run.encoder, run.recipe)
    columns, unit = column_importance(run, x, y), run.encoder.target.unit
    if as_json:
        say_json({"run": run.id, "name": run.name, **figures, "importance": columns})
        return
    scores = figures if file else run.scores | figures
    headline = evaluation.headline(scores)
    say(headline + (f", mean absolute error {amount(figures['mae'], unit)}" if "mae" in figures else ""), bold=True)
    say("\n".join(line for line in evaluation.explain(scores, unit) if line != headline))
    if "classes" in figures:
        _say_classes(figures["classes"], figures["confusion"])
    if columns:
        say("\nColumns by how much they matter: the rise in loss when each is shuffled, as a fraction of all the rises")
        shown = columns[:_MAX_CLASSES_SHOWN]
        say_table(["column", "importance"], [[each["column"], f"{each['share']:.1%}"] for each in shown])
        if len(columns) > len(shown):
            say(f"and {len(columns) - len(shown):,} more: --json has them all")


def _about_training_rows(run: Run, x: np.ndarray, y: np.ndarray, outputs: np.ndarray) -> list[str]:
    """How many of the rows `x` the run was trained on, and its score on the others."""
    try:
        is_new = ~np.isin(row_hashes([x]), row_hashes([run.load_problem().x]))
    except (ValueError, OSError):
        return ["The training data is gone or has changed, so copies of its rows cannot be counted"]
    if is_new.all():
        return []
    lines = [f"Warning: the score includes {count_of(int((~is_new).sum()), 'row')} with a training row's inputs"]
    if is_new.any():
        scores = evaluation.describe(evaluation.score(outputs[is_new], y[is_new], run.encoder))
        lines.append(f"For the {count_of(int(is_new.sum()), 'new row')}: {scores}")
    return lines


def _say_classes(classes: list[dict[str, Any]], confusion: list[list[int]]) -> None:
    metrics = ("precision", "recall", "f1")
    say()
    say_table(
        ["class", *metrics, "rows"],
        [[each["label"], *(f"{each[name]:.1%}" for name in metrics), f"{each['rows']:,}"] for each in classes],
    )
    labels = [each["label"] for each in classes]
    if len(labels) <= _MAX_CLASSES_SHOWN:
        say("\nConfusion matrix: a row for each true class, a column for each prediction")
        say_table(["", *labels], [[label, *map(str, row)] for label, row in zip(labels, confusion, strict=True)])
        return
    mistakes = [
        (count, true, guess)
        for true, row in enumerate(confusion)
        for guess, count in enumerate(row)
        if count and true != guess
    ]
    say("\nCommonest confusions (--json has the whole matrix)")
    commonest = sorted(mistakes, reverse=True)[:_MAX_CLASSES_SHOWN]
    say_table(["true", "predicted", "rows"], [[labels[t], labels[g], str(count)] for count, t, g in commonest], left=2)
