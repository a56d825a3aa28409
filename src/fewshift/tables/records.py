"""Records: JSON, from a file or laid out in a model's columns, and the lines of svmlight."""

import io
import json
import re
from bisect import bisect_left
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import IO, Any

import numpy as np
import pyarrow as pa

from fewshift.errors import InputError
from fewshift.findings import quoted
from fewshift.tables.chunks import CELL_BYTES, Chunk, Request, from_values
from fewshift.tables.files import blocks
from fewshift.tables.layout import column_names
from fewshift.tables.limits import LONGEST_PATH, MOST_NESTING
from fewshift.tables.names import name_key
from fewshift.tables.schema import Schema

# Unknown keys become columns too, so that an error can offer them as the misspelling that they are.
_SPARE_COLUMNS = 20
# Python's objects take about this many times the bytes of their JSON.
_WEIGHT = 8
_NO_SYNTAX = bytes(set(range(256)) - set(b'[]{}"'))
_SVMLIGHT = re.compile(rb"(?:([^\s:]+)(?:\s+|$))?(?:qid:(\S+)\s*)?(.*)", re.DOTALL)
_Lines = list[tuple[int, bytes]]


def read_json(raw: IO[bytes], request: Request) -> Iterator[Chunk]:
    """Yield the rows of a file that has one object a line, or one array of objects."""
    keys: dict[str, None] = {}
    wanted: list[str | None] = []
    if schema := request.schema:
        links = (*request.roles.keys, request.roles.time) if schema.derived else ()
        wanted = [*set(schema.names) - schema.derived, request.roles.id, *links]
    # Writers leave out null members, so a model's column may first appear far down the file.
    ahead = replace(request, unreadable=[])
    for _, rows, _ in _objects(raw, ahead) if wanted and not request.whole else ():
        keys.update(dict.fromkeys(key for row in rows for key in row))
        if {name_key(name) for name in wanted if name} <= set(map(name_key, keys)):
            break
    for numbers, rows, unit in _objects(raw, request):
        keys.update(dict.fromkeys(key for row in rows for key in row))
        names = column_names(list(keys), request)
        # A record may leave keys out, so a short file can stand for a vast table.
        request.check_size(CELL_BYTES * len(rows) * len(keys), CELL_BYTES * sum(map(len, rows)))
        columns = [from_values([row.get(key) for row in rows]) for key in keys]
        yield Chunk(pa.table(columns, names=names), np.array(numbers, np.int64), unit)
    if not keys:
        raise InputError(f"{request.origin} is empty.")


def load_json(text: bytes) -> Any:
    """Parse JSON, unless it is nested too deep. Faulty JSON is a plain ValueError."""
    if (encoding := json.detect_encoding(text)) != "utf-8":
        text = text.decode(encoding).encode()
    if text.count(b"[") + text.count(b"{") > MOST_NESTING:
        marks = np.frombuffer(re.sub(rb"\\.", b"", text).translate(None, _NO_SYNTAX), np.uint8)
        marks = marks[~np.logical_xor.accumulate(marks == ord('"')) & (marks != ord('"'))]
        steps = np.where(np.isin(marks, list(b"[{")), np.int8(1), np.int8(-1))
        if (depth := steps.cumsum(dtype=np.int32).max(initial=0)) > MOST_NESTING:
            raise InputError(f"The JSON is nested {depth:,} deep, and the limit is {MOST_NESTING}.")
    document = json.loads(text)
    # Half an emoji, as where a text was cut, is no Unicode.
    if re.search(rb"\\u[dD][89a-fA-F]|\xed[\xa0-\xbf]", text):
        return json.loads(json.dumps(document, ensure_ascii=False).encode(errors="replace"))
    return document


def read_svmlight(raw: IO[bytes], request: Request) -> Iterator[Chunk]:
    """Index k is the column xk, so files that count from 0 and from 1 need no telling apart."""
    empty = True
    for lines in _lines(raw, request):
        lines = [(n, text) for n, line in lines if (text := line.partition(b"#")[0].strip())]
        if not lines:
            continue
        empty = False
        parts = [_SVMLIGHT.fullmatch(text) for _, text in lines]
        labels, groups, pairs = zip(*(part.groups() for part in parts if part), strict=True)
        if (matrix := _matrix(pairs)) is None:
            first = bisect_left(range(len(pairs)), 1, key=lambda n: _matrix(pairs[: n + 1]) is None)
            number, text = lines[first]
            raise request.fault(
                number,
                "is not a label and index:value pairs with rising indices: "
                f"{quoted(text.decode())}. The file may be cut off.",
            )
        request.check_width(matrix.shape[1] - 1)
        columns = {request.roles.label or "label": [label and label.decode() for label in labels]}
        if any(groups):
            columns["qid"] = [group and group.decode() for group in groups]
        cells = pa.table({name: pa.array(text, pa.string()) for name, text in columns.items()})
        yield Chunk(cells, np.array([number for number, _ in lines]), decimal=".", matrix=matrix)
    if empty:
        raise InputError(f"{request.origin} is empty.")


@dataclass(frozen=True)
class Flattened:
    """Records without nesting, the ``columns`` to make of them, and the keys that are left out."""

    records: list[dict[Any, Any]]
    columns: list[Any]
    left_out: list[Any]

    def rows(self) -> list[list[Any]]:
        return [list(map(record.get, self.columns)) for record in self.records]


class Flattener:
    """Names nested members "outer.inner", as the readers do, at a cost that follows the records.

    Only objects that hold a column of the model are opened, and few unknown keys become columns, so
    records with keys of their own do not make a square table.

    >>> from fewshift.tables.numbers import Number
    >>> flatten = Flattener(Schema((Number("trip.km"),), ("trip.km",)))
    >>> flatten([{"Trip": {"km": 3}, "meta": {"from": "app"}}]).columns
    ['trip.km', 'meta']
    """

    def __init__(self, schema: Schema) -> None:
        self._known = {name: name for name in (*schema.inputs, *schema.reserved)}
        self._spellings: dict[str, list[str]] = {}
        self._members: dict[str, list[str]] = {}
        for name in self._known:
            self._spellings.setdefault(key := name_key(name), []).append(name)
            while key := key.rpartition(".")[0]:
                self._members.setdefault(key, []).append(name)

    def __call__(self, records: Sequence[Mapping[Any, Any]]) -> Flattened:
        seen: dict[Any, None] = {}
        flat = []
        for record in records:
            if not record.keys() <= self._known.keys():
                record = self._flat(record, "", {})
            flat.append(record if isinstance(record, dict) else dict(record))
            if not record.keys() <= seen.keys():
                seen.update(dict.fromkeys(record))
        for key in [key for key in seen if key not in self._known]:
            # An object that is null stands for gaps in its members.
            if members := self._members.get(name_key(key)):
                del seen[key]
                seen.update(dict.fromkeys(members))
        unknown = [key for key in seen if key not in self._known]
        left_out = unknown[len(self._known) + _SPARE_COLUMNS :]
        for key in left_out:
            del seen[key]
        return Flattened(flat, list(seen), left_out)

    def _flat(self, record: Mapping[Any, Any], outer: str, flat: dict) -> dict:
        """Add a record's members to ``flat``, as the model spells them where that is not in doubt."""
        for key, value in record.items():
            name = f"{outer}{key}" if outer else key
            if name in self._known:
                flat[name] = value
            elif isinstance(value, Mapping) and name_key(name) in self._members:
                self._flat(value, f"{name}.", flat)
            else:
                own = self._spellings.get(name_key(name), ())
                flat[own[0] if len(own) == 1 and own[0] not in flat else name] = value
        return flat


def _lines(raw: IO[bytes], request: Request) -> Iterator[_Lines]:
    """For each block, the number and text of its lines that are not blank."""
    for lines, block in blocks(raw, request):
        yield [(n, line) for n, line in enumerate(block.splitlines(), lines.start) if line.strip()]


def _objects(raw: IO[bytes], request: Request) -> Iterator[tuple[Any, list[dict], str]]:
    stream = filter(None, _lines(raw, request))
    for count, lines in enumerate(stream):
        if count == 0 and lines[0][1].lstrip().startswith(b"["):
            size = sum(len(text) for _, text in lines)
            for more in stream:
                lines += more
                size += sum(len(text) for _, text in more)
                request.check_size(_WEIGHT * size, held=True)
            items = _load(b"\n".join(text for _, text in lines), [n for n, _ in lines], request)
            rows = [_row(item, f"Item {n:,}", request) for n, item in enumerate(items, 1)]
            yield range(1, len(rows) + 1), rows, "item"
        else:
            found = {}
            for n, text in lines:
                try:
                    found[n] = _row(_load(text, [n], request), f"Line {n:,}", request)
                except InputError as error:
                    request.reject(n, error)
            yield list(found), list(found.values()), "line"


def _load(text: bytes, numbers: list[int], request: Request) -> Any:
    try:
        return load_json(text)
    except InputError as error:
        raise request.fault(numbers[0], f"cannot be read. {error}") from None
    except ValueError as error:
        line = numbers[getattr(error, "lineno", 1) - 1]
        raise request.fault(
            line,
            f"is not whole JSON ({getattr(error, 'msg', error)}). The file may be cut off. Each "
            "line must hold one object.",
        ) from None


def _row(item: Any, where: str, request: Request) -> dict[str, Any]:
    """A file's item as a record whose nested members are named "outer.inner"."""
    if not isinstance(item, dict):
        raise InputError(
            f"{where} of {request.origin} is {quoted(json.dumps(item))}, not an object of columns."
        )
    if dict not in set(map(type, item.values())):
        return item
    flat, pending = {}, list(item.items())[::-1]
    while pending:
        name, value = pending.pop()
        if isinstance(value, dict):
            if len(name) > LONGEST_PATH:
                raise InputError(
                    f"{where} of {request.origin} has the object {quoted(name)}, whose name is "
                    f"longer than the limit of {LONGEST_PATH:,} characters."
                )
            pending += [(f"{name}.{key}", member) for key, member in value.items()][::-1]
        else:
            flat[name] = value
    return flat


def _matrix(pairs: tuple[bytes, ...]) -> Any:
    """Lines of index:value pairs as a sparse matrix, or None if one of them is faulty."""
    from sklearn.datasets import load_svmlight_file

    text = b"".join(b"0 " + line + b"\n" for line in pairs)
    with suppress(ValueError, OverflowError):
        return load_svmlight_file(io.BytesIO(text), zero_based=True)[0]
    return None
