"""Saved models and checkpoints: a zip archive of one JSON document and NumPy arrays, no pickle."""

import io
import json
import os
import secrets
import shutil
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import metadata
from pathlib import Path
from typing import IO, Any

import numpy as np

from jaxreg.estimators.encoding import Known, decode, encode

VERSION = 1
DOCUMENT = "contents.json"


def write(path: str | os.PathLike[str], kind: str, tree: Any, types: Iterable[Any] = ()) -> None:
    """Replace `path` in one step. `types` are the classes and functions that `tree` may hold."""
    arrays: list[np.ndarray] = []
    contents = encode(tree, arrays, by_name(types))
    document = {
        "format": f"jaxreg {kind}",
        "version": VERSION,
        "jaxreg": metadata.version("jaxreg"),
        "arrays": len(arrays),
        "contents": contents,
    }
    with _replacing(Path(path)) as file, zipfile.ZipFile(file, "w") as archive:
        archive.writestr(zipfile.ZipInfo(DOCUMENT), json.dumps(document, allow_nan=False))
        for index, array in enumerate(arrays):
            with archive.open(f"{index}.npy", "w", force_zip64=True) as member:
                np.save(member, array, allow_pickle=False)


def read(path: str | os.PathLike[str], kind: str, types: Iterable[Any] = ()) -> Any:
    """The tree that `write` stored as this kind. Any other file gets a ValueError."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                document = json.loads(archive.read(DOCUMENT))
                if document["format"] != f"jaxreg {kind}":
                    raise ValueError(f"it is a {document['format']}")
                if document["version"] <= VERSION:
                    return decode(document["contents"], _arrays(archive, document), by_name(types))
        except Exception as error:  # A damaged archive fails in too many ways to list.
            raise ValueError(
                f"{os.fspath(path)!r} is damaged, or is not a {kind} that this jaxreg can read "
                f"({type(error).__name__}: {error})"
            ) from error
    raise ValueError(
        f"{os.fspath(path)!r} has format version {document['version']}, and this jaxreg reads up "
        f"to version {VERSION}. Upgrade to jaxreg {document.get('jaxreg')} or newer."
    )


def by_name(types: Iterable[Any]) -> Known:
    return {each.__name__: each for each in types}


def _arrays(archive: zipfile.ZipFile, document: dict[str, Any]) -> list[np.ndarray]:
    # Reading a member to its end is what verifies its checksum.
    members = (io.BytesIO(archive.read(f"{index}.npy")) for index in range(document["arrays"]))
    return [np.load(member, allow_pickle=False) for member in members]


@contextmanager
def _replacing(path: Path) -> Iterator[IO[bytes]]:
    """A new file, which takes the place of `path` once it is whole and on the disk."""
    path = path.resolve()
    if not path.parent.is_dir():
        raise FileNotFoundError(f"there is no folder {str(path.parent)!r} to save in")
    if path.exists() and not path.is_file():
        raise ValueError(f"path must be a regular file, and {str(path)!r} is not")
    draft = path.with_name(f".jaxreg-{secrets.token_hex(8)}.tmp")
    try:
        with open(draft, "xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    finally:
        draft.unlink(missing_ok=True)
