"""Telling the user what was understood of a table."""

import numpy as np

from gophernet.data.infer.column_kinds import CATEGORY
from gophernet.data.infer.dates import NO_DATE
from gophernet.data.infer.outliers import outlier_warnings
from gophernet.data.infer.roles import Roles
from gophernet.data.read.table import Table
from gophernet.wording import count_of, figure, listing, option

from .datetimes import Datetime
from .features import Category, Number
from .preprocessors import Block, Columns
from .text.feature import Text
from .tokens import Tokens


def describe(table: Table, roles: Roles, preprocessor: Columns | Block, targets: np.ndarray) -> list[str]:
    """The target, what became of each other column, the spellings that were merged, and values to check."""
    name = roles.target_name if table.target is not None else table.names[roles.target]
    if roles.labels:
        task = f"classification into {len(roles.labels):,} classes ({listing(roles.labels)})"
    else:
        task = f"regression ({figure(targets.min(), targets.std())} to {figure(targets.max(), targets.std())})"
    lines = [
        f"Target: {name}; {task}",
        *(_block(preprocessor) if isinstance(preprocessor, Block) else _columns(preprocessor)),
    ]
    lines += [f"Left out: {roles.reasons(table)}"] if roles.left_out else []
    categorical = [index for index, kind in roles.inputs.items() if kind == CATEGORY]
    for index in [*categorical, roles.target] if roles.labels else categorical:
        if merged := table.columns[index].merged_spellings():
            lines.append(f"Taken as other spellings of a value in {table.names[index]}: {listing(merged)}")
    return lines + outlier_warnings(table, roles)


def _block(block: Block) -> list[str]:
    what = "×".join(map(str, block.image_shape[1:])) + " images" if block.image_shape else f"{block.width:,} numbers"
    low, high = (value * block.scale + block.offset for value in (block.low, block.high))
    how = "" if (block.scale, block.offset) == (1, 0) else f", scaled from {low:g} to {high:g}"
    return [f"Inputs: {what} with values from {block.low:g} to {block.high:g}{how}"]


def _columns(columns: Columns) -> list[str]:
    numbers = [feature.name for feature in columns.features if isinstance(feature, Number)]
    lines = [f"Numbers, scaled: {listing(numbers, 40)}"] if numbers else []
    for feature in columns.features:
        if isinstance(feature, Category):
            kind = "Ordered" if feature.ordered else "One-hot"
            lines.append(f"{kind}: {feature.name} ({listing(feature.categories)})")
        elif isinstance(feature, Datetime):
            order = f", {feature.order}" if feature.order else ""
            dates = f"Dates{order}: {feature.name} ({listing(feature.parts)})"
            lines.append(f"Times of day: {feature.name}" if feature.form == NO_DATE else dates)
        elif isinstance(feature, Tokens):
            lines.append(f"Many categories: {feature.name} ({count_of(len(feature.vocabulary), 'value')})")
    if texts := [feature for feature in columns.features if isinstance(feature, Text)]:
        names = listing(f"{text.name} ({count_of(text.word_count, 'word')})" for text in texts)
        offer = f"; {option('pretrained', 'sentence-transformers/all-MiniLM-L6-v2')} adds an English sentence model"
        lines.append(f"Free text: {names}" + (f", with {texts[0].embed.name}" if texts[0].embed else offer))
    return lines
