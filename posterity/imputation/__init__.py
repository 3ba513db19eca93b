"""Fill the gaps in a table, several times over."""

from posterity.imputation.copies import impute

__all__ = ["impute"]
