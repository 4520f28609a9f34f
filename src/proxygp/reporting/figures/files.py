"""The files that every thesis figure is saved as."""

from pathlib import Path

import pandas as pd
from matplotlib.figure import Figure

from proxygp.reporting.style import save_figure
from proxygp.storage import write_atomically


def save_thesis_figure(directory: Path, name: str, figure: Figure, numbers: pd.DataFrame) -> Path:
    """Write the PNG, whose path is returned, with a PDF and a CSV beside it."""
    picture = directory / f"figure_{name.replace('.', '_')}.png"
    save_figure(figure, picture, picture.with_suffix(".pdf"))
    write_atomically(picture.with_suffix(".csv"), numbers.to_csv(index=False, float_format="%.6g"))
    return picture
