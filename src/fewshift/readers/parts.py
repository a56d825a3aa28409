"""A table cut into parts that other processes can read, and the shape of whatever runs them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fewshift.errors import InputError, UnavailableError
from fewshift.readers import file_stamp, is_url, list_files, split_location


@dataclass(frozen=True)
class Part:
    """A file or some of its row groups, by a path that holds in any folder; or else a whole query.

    ``within`` is what the user named, below which folders such as region=north/ are columns, and
    ``named`` is that as it was written. ``size`` is the file's, or None where there is no file.
    """

    number: int
    location: Any
    file: str
    size: int | None = None
    within: str | None = None
    named: str | None = None


MapParts = Callable[[Callable[[Any, Part], Any], Any, Sequence[Part]], Iterator[Any]]
"""Given ``work``, ``shared`` and the parts, yields ``work(shared, part)`` for each in order."""


def map_here(work: Callable[[Any, Part], Any], shared: Any, parts: Sequence[Part]) -> Iterator[Any]:
    """Work through the parts in this process. An error spells a path as the user did."""
    for part in parts:
        yield work_on(work, shared, part)


def work_on(work: Callable[[Any, Part], Any], shared: Any, part: Part) -> Any:
    try:
        return work(shared, part)
    except InputError as error:
        error.args = (_respelled(str(error), part.within, part.named),)
        raise


def parts_of(location: Any, notes: list[str], files: Sequence[Any] | None = None) -> list[Part]:
    """Cut a location, or some of its ``files``, in the order of the rows."""
    if not isinstance(location, str):
        return [Part(0, location, "the query")]
    parts: list[Part] = []
    for file in map(_anchored, list_files(location, notes) if files is None else files):
        stamp, pieces = file_stamp(file), list[Any]([file])
        try:
            pieces = split_location(file) if stamp else pieces
        except UnavailableError:
            raise
        except InputError:  # reading it says so again
            pass
        for piece in pieces:
            size = stamp.size if stamp else None
            parts.append(Part(len(parts), piece, file, size, _anchored(location), location))
    if not parts and files is None:
        raise InputError(f"There is no table in {location}.")
    return parts


def respelled(text: str, location: Any) -> str:
    """Spell the paths in a note on a location's parts as the user spelled the location."""
    return _respelled(text, _anchored(location), location) if isinstance(location, str) else text


def _respelled(text: str, within: str | None, named: str | None) -> str:
    here = within.removesuffix(str(Path(named).expanduser())) if within and named else ""
    return text.replace(here, "") if len(here) > 1 and here != within else text


def _anchored(location: str | Path) -> str:
    """Make a path absolute without following its links, which may leave the folder."""
    return str(location if is_url(location) else Path(location).expanduser().absolute())
