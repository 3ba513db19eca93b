"""From a table and a formula to the arrays that a model sees."""

from posterity.tables.blocks import Blocks
from posterity.tables.design import Design
from posterity.tables.joining import joined
from posterity.tables.learning import learn_design, learn_streamed
from posterity.tables.options import ReadOptions
from posterity.tables.reading import TableSource, open_table, read_table

__all__ = [
    "Blocks",
    "Design",
    "ReadOptions",
    "TableSource",
    "joined",
    "learn_design",
    "learn_streamed",
    "open_table",
    "read_table",
]
