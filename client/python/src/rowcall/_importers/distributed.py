"""PyTorch's distributed checkpoints."""

from pathlib import Path

from .catalog import Catalog


def find_folder(path: Path) -> Path | None:
    """Takes a checkpoint's folder, or any of its files."""
    folder = path.parent if path.name == ".metadata" or path.suffix == ".distcp" else path
    return folder if any(folder.glob("*.distcp")) else None


def from_folder(folder: Path) -> Catalog:
    return Catalog(str(folder))
