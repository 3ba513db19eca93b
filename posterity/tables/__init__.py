"""From a table and a formula to the arrays that a model sees."""

from posterity.tables.design import Design
from posterity.tables.learning import learn_design
from posterity.tables.reading import ReadOptions, TableSource, read_table

__all__ = ["Design", "ReadOptions", "TableSource", "learn_design", "read_table"]
