"""Where the vignettes put their plots: the folder named on the command line, or `output/`."""

import sys
from pathlib import Path

from matplotlib import pyplot
from matplotlib.axes import Axes

_IN_NOTEBOOK = "ipykernel" in sys.modules  # whose arguments are the kernel's own
_GIVEN = [] if _IN_NOTEBOOK else sys.argv[1:]
FOLDER = Path(_GIVEN[0]) if _GIVEN else Path(__file__).resolve().parent / "output"


def save(ax: Axes, name: str) -> None:
    FOLDER.mkdir(parents=True, exist_ok=True)
    ax.figure.savefig(FOLDER / f"{name}.png", dpi=150)
    print(f"Saved {FOLDER / name}.png")
    if not _IN_NOTEBOOK:
        pyplot.close(ax.figure)
