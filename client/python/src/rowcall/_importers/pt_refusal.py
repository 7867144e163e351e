"""Says what a file is, once torch.load() has refused it. Few such files are damaged."""

import contextlib
import pickletools
import re
import zipfile
from pathlib import Path
from typing import IO

ONE_RANKS_SHARE = (
    "holds only one rank's share of sharded tensors; save the model with "
    "torch.distributed.checkpoint, and give that folder"
)
_SAVE = "save the weights with torch.save(model.state_dict(), ...)"
_LEGACY_MAGIC = 0x1950A86A20F9469CFC6C
_LEGACY_PICKLES = 4  # The magic number, a version, facts about the machine, and the object.


def explain(path: Path, error: Exception) -> str:
    # Reading a damaged file can raise nearly anything.
    with contextlib.suppress(Exception):
        if problem := _of_sound_file(path, str(error)):
            return f"{path} {problem}"
    return f"{path} is damaged or cut short; copy it again, or {_SAVE}"


def _of_sound_file(path: Path, said: str) -> str | None:
    zipped = zipfile.is_zipfile(path)
    if zipped:
        with zipfile.ZipFile(path) as archive:
            members = {name.partition("/")[2]: name for name in archive.namelist()}
            if "constants.pkl" in members:
                return f"is a TorchScript archive, which is code; load it yourself, and {_SAVE}"
            with archive.open(members["data.pkl"]) as member:  # This checks its CRC.
                operations = _operations(member)
    else:
        with path.open("rb") as file:
            if _LEGACY_MAGIC not in (argument for _, argument in _operations(file)):
                return (
                    "is a Python pickle that torch.save() did not write, and loading it could run "
                    "its code; load it yourself, and publish the arrays"
                )
            for _ in range(_LEGACY_PICKLES - 1):
                operations = _operations(file)
    names = {str(argument).replace(" ", ".") for name, argument in operations if name == "GLOBAL"}
    if any(name.endswith((".ShardedTensor", ".DTensor")) for name in names):
        return ONE_RANKS_SHARE
    if refused := re.search(r"GLOBAL (\S+)|got <class '([^']+)'>", said):
        return (
            f"holds {refused[1] or refused[2]}, which is not a tensor and could be loaded only by "
            f"running the file's code; {_SAVE}"
        )
    if operations[0] != ("PROTO", 2):
        return (
            "was saved with a pickle_protocol other than 2, which PyTorch can load only by running "
            f"the file's code; {_SAVE}"
        )
    if zipped and "Weights only load failed" in said:
        return f"holds objects that could be loaded only by running its code; {_SAVE}"
    return None


def _operations(file: IO[bytes]) -> list[tuple[str, object]]:
    """The first of the next pickle's operations, and those that name something. None is run."""
    return [
        (operation.name, argument)
        for number, (operation, argument, _) in enumerate(pickletools.genops(file))
        if number < 3 or operation.name == "GLOBAL"
    ]
