"""Each kind of penalty, by name."""

from glmpy.penalty._penalty import PenaltyKind

KINDS: dict[str, type[PenaltyKind]] = {"elastic_net": PenaltyKind}
