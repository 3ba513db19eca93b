"""From a table and a formula to the arrays that a model sees."""

from posterity.tables.formulas.design import Design
from posterity.tables.formulas.grouping import Groups
from posterity.tables.formulas.learning import learn_design, learn_streamed
from posterity.tables.reading.blocks import Blocks
from posterity.tables.reading.joining import joined
from posterity.tables.reading.opening import TableSource, open_table, read_table
from posterity.tables.reading.options import ReadOptions

__all__ = [
    "Blocks",
    "Design",
    "Groups",
    "ReadOptions",
    "TableSource",
    "joined",
    "learn_design",
    "learn_streamed",
    "open_table",
    "read_table",
]
