"""From terms as written to terms as blocks of columns, once the factors are learned."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace

from posterity.core.errors import InputError
from posterity.core.layout import INTERCEPT, Label
from posterity.tables.formulas.coding import ColumnBlock, Use, full_rank_blocks
from posterity.tables.formulas.factor import CodedTerm, Factor
from posterity.tables.formulas.formula import (
    Formula,
    Product,
    Written,
    WrittenCall,
    WrittenGroup,
    WrittenSmooth,
)
from posterity.tables.formulas.grouping import Grouping
from posterity.tables.formulas.random_terms import CodedCall, CodedGroup, CodedSmooth, Slopes


@dataclass(frozen=True)
class Coder:
    factors: tuple[Factor, ...]
    positions: Mapping[Written, int]

    def terms(
        self, terms: Sequence[Product], *, every_level: bool = False
    ) -> tuple[CodedTerm, ...]:
        products = [tuple(self.positions[written] for written in term) for term in terms]
        blocks: Iterable[list[ColumnBlock]]
        if every_level:
            blocks = ([tuple(Use(f, reduced=False) for f in product)] for product in products)
        else:
            categorical = {i for i, factor in enumerate(self.factors) if factor.levels is not None}
            blocks = full_rank_blocks(products, categorical)
        return tuple(
            CodedTerm(":".join(self.factors[f].label for f in product) or INTERCEPT, tuple(coded))
            for product, coded in zip(products, blocks, strict=True)
        )

    def groups(
        self,
        formula: Formula,
        factors: Mapping[Written, Factor],
        levels: Mapping[str, tuple[Label, ...]],
    ) -> tuple[CodedGroup, ...]:
        """Any levels that are not among `levels` are yet to be learned."""
        found: dict[object, CodedGroup] = {}
        for order, group in enumerate(formula.with_bars):
            if wide := [written.text for written in group.by if factors[written].parsed.fields]:
                raise InputError(f"A group is one column of labels, which {wide[0]} is not.")
            own = tuple(factors[written] for written in group.by)
            for factor in own:
                if factor.parsed.levels or factor.parsed.contrasts != "treatment":
                    raise InputError(
                        f"A group has an effect for each level in its rows, so {factor.label} "
                        "cannot set its levels or contrasts. Write the column alone after the bar."
                    )
            is_plain = isinstance(group, WrittenGroup) and len(own) == 1
            is_declared = is_plain and own[0].label in levels
            if is_declared:
                own = (replace(own[0], levels=levels[own[0].label]),)
            grouping = Grouping(own, is_declared=is_declared)
            if isinstance(group, WrittenCall):
                found[order] = CodedGroup(grouping, (), group.parameter, self.call(group))
                continue
            key = frozenset(group.by), group.parameter
            known = found.get(key, CodedGroup(grouping, (), group.parameter))
            slopes = Slopes(self.terms(group.slopes), group.correlated, order)
            found[key] = replace(known, slopes=(*known.slopes, slopes))
        return tuple(found.values())

    def call(self, call: WrittenCall) -> CodedCall:
        """Its state is yet to be learned."""
        inputs = tuple(self.positions[written] for written in call.inputs)
        return CodedCall(call.kind, call.name, inputs, call.options, call.parameter)

    def smooths(self, smooths: Sequence[WrittenSmooth]) -> tuple[CodedSmooth, ...]:
        found = {}
        for smooth in smooths:
            if (key := (smooth.name, smooth.parameter)) in found:
                raise InputError(f"The formula has {smooth.name} twice. Leave one out.")
            block = [Use(self.positions[smooth.basis], reduced=False)]
            by = None if smooth.by is None else self.positions[smooth.by]
            if by is not None and self.factors[by].levels is None:
                block, by = [*block, Use(by, reduced=False)], None
            term = CodedTerm(smooth.name, (tuple(block),))
            found[key] = CodedSmooth(term, by, smooth.parameter, smooth.grows)
        return tuple(found.values())
