"""The density of the rows and of the common priors, as a function of the changes from the centre."""

from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from bayesglm.data.rows import Block, Membership, add, concatenate
from bayesglm.density import likelihood
from bayesglm.density.objective import PriorTerms
from bayesglm.marginal.problem import GroupedProblem
from bayesglm.marginal.rows import GroupedBlock
from bayesglm.model.layout import Layout
from bayesglm.sampling.arrangement import arrange_rows
from bayesglm.sampling.kernel import sweep
from bayesglm.sampling.kernel.kernel import Callback, Indexed, Kernel, row_loop
from bayesglm.sampling.rescaling.centre import Centre
from bayesglm.sampling.whitening import Whitening
from bayesglm.threads import quietly

DISPERSION_STEP = 0.01


class GroupedRows(NamedTuple):
    """All the rows, with the centre's effects in their offset, and the columns of Z."""

    layout: Layout
    block: Block
    columns: list[Indexed]

    @classmethod
    def of(cls, problem: GroupedProblem, centre: Centre) -> "GroupedRows":
        block, columns = arrange_rows(problem.family, concatenate(problem.reduce(_with_internal_groups))), []
        for positions, (codes, lines) in zip(problem.pattern.positions.values(), block.groups):
            design = lines.reshape(problem.family.width, len(positions), -1)
            columns += [Indexed(a, positions[c, codes], design[a, c]) for a, c in np.argwhere(design.any(-1))]
        rows = cls(problem.plain.layout, block, columns)
        return rows._replace(block=rows.moved(problem.pattern.join(centre.effects)))

    def moved(self, effects: NDArray) -> Block:
        offset = np.zeros((self.layout.family.width, len(self.block)))
        for predictor, indices, values in self.columns:
            offset[predictor] += values * effects[indices]
        return replace(self.block, offset=offset if self.block.offset is None else offset + self.block.offset)

    def density(self, whitening: Whitening, prior: PriorTerms, effects: int) -> Kernel | Callback:
        """The log density of w, without the effects' prior."""
        family, size = self.layout.family, self.layout.size
        if row_loop(family, len(self.block.y)):
            return Kernel(family, self.block, whitening, prior, effects=effects, columns=self.columns)

        def interpreted(w: NDArray) -> tuple[float, NDArray]:
            common, block = whitening.parameters(w[:size]), self.moved(w[size:])
            value, gradient = add(likelihood.gradient(family, common, block), prior.expand(common)[:2])
            coef, aux = self.layout.split(common)
            score = family.value_and_score(block.y, block.eta(coef), aux)[1]
            on_effects = sum(np.bincount(at, block.weigh(score[a] * z), effects) for a, at, z in self.columns)
            return value, np.r_[whitening.root.transposed(gradient), on_effects]

        return Callback(partial(quietly, interpreted), size + effects)

    def dispersion(self, common: NDArray) -> sweep.Dispersion:
        """The share of the rows' variance that each positive `aux` governs, from how it changes their information.

        One precision cannot stand for those of several parts, so there no `aux` has a share.
        """
        layout, block, family = self.layout, self.block, self.layout.family
        eta, shares, powers = block.eta(layout.read("coef", common)), *np.zeros((2, family.aux.size))

        def log_information(parameters: NDArray) -> float:
            information = family.information(block.y, eta, layout.aux_values(parameters))
            return float(np.mean([np.log(abs(block.total(information[a][a]))) for a in range(family.width)]))

        for member, place in family.aux.each():
            powers[place] = member.power
        for k in np.flatnonzero((layout.logged & ~layout.located)[layout.aux]) if not family.parts else ():
            step = layout.pack(aux=DISPERSION_STEP * np.eye(family.aux.size)[k])
            change = log_information(common + step) - log_information(common)
            shares[k] = np.clip(change / (DISPERSION_STEP * powers[k]), 0, 1)
        return sweep.Dispersion(layout.aux.start, family.aux.size, powers, shares / max(shares.sum(), 1))


def _with_internal_groups(block: GroupedBlock) -> list[Block]:
    groups = (Membership(block.index[f, f], own.reshape(-1, len(block))) for f, own in enumerate(block.designs))
    return [replace(block, groups=tuple(groups))]
