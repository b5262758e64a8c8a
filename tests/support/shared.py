"""Other people's trained models, which lie beside the checkout if they are there at all."""

from pathlib import Path

import pytest

SHARED = Path(__file__).resolve().parents[3] / "shared"


def shared_model(name):
    for folder in (SHARED / "models" / name, SHARED / "exports" / name):
        if folder.is_dir():
            return folder
    pytest.skip(f"the model {name} is not part of this repository, and is not beside it")
