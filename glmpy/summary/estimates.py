"""What the summary of a double selection says."""

from __future__ import annotations

import textwrap

from glmpy.model.estimates import Estimates
from glmpy.summary.layout import Facts, Note, Summary, SummaryTable

_LONGEST = 300  # characters of the formula, and of the list of controls


def _cut(text: str) -> str:
    return textwrap.shorten(text, _LONGEST, placeholder=" ...")


def of_estimates(found: Estimates) -> Summary:
    facts = {"Formula": _cut(found.formula)} if found.formula else {}
    facts |= {
        "Family": found.family,
        "Rows": f"{found.nobs:,} used" + f" of {found.n_input:,}" * (found.n_input > found.nobs),
        "Errors": "sandwich" + (f", over {found.clusters:,} clusters" if found.clusters else ""),
        "Controls": f"{len(found.controls):,} of {found.candidates:,}"
        + f": {_cut(', '.join(found.controls))}" * bool(found.controls),
    }
    caption = f"Estimates on the scale of the link, with {100 * found.level:g}% intervals"
    assumption = (
        "The intervals assume that few of the controls matter. They do not allow for a confounder "
        "that the formula lacks."
    )
    table = SummaryTable(caption, found.to_frame().to_dicts())
    return Summary("Double selection", [Facts(facts), table, Note(assumption)])
