"""Dead letters as JSON Lines, one to a line, so that a file of any length streams."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import BinaryIO, TextIO

from celery_tempus.context import Context
from celery_tempus.db.pacing import paced_chunks
from celery_tempus.db.transaction import chunks
from celery_tempus.engine.dead_letters import import_export
from celery_tempus.errors import InvalidInput
from celery_tempus.model.dead_letter import DeadLetterRecord
from celery_tempus.model.fields import explain
from celery_tempus.model.secrets import MASK, has_mask, masked
from celery_tempus.sources.files.atomic_file import write_atomically

MAX_LINE = 16 * 1024 * 1024
_PER_TRANSACTION = 100


@dataclass(slots=True)
class Exported:
    whole: list[str] = field(default_factory=list)
    masked: list[str] = field(default_factory=list)  # the file alone could not bring these back


@dataclass(slots=True)
class Imported:
    added: int = 0
    known: int = 0
    refused: list[str] = field(default_factory=list)


def write(context: Context, ids: Iterable[str], out: TextIO, reveal: bool) -> Exported:
    """Write these dead letters to a stream, with their secrets masked unless `reveal` is set."""
    exported = Exported()
    for chunk in chunks(ids, _PER_TRANSACTION):
        for letter in context.store.read(import_export.read, chunk):
            given = {"call": letter.call, "result": letter.result}
            shown = given if reveal else masked(given)
            if not reveal and "serialized" in letter.call:  # no secret can be told in it
                shown["call"]["serialized"]["base64"] = MASK
            data = {**letter.model_dump(mode="json", exclude=set(given)), **shown}
            out.write(json.dumps(data) + "\n")
            (exported.whole if shown["call"] == letter.call else exported.masked).append(letter.id)
    return exported


def write_file(context: Context, ids: Iterable[str], path: Path, reveal: bool) -> Exported:
    """Write them to a new file that only its owner can read. It is whole and on the disk on return."""
    if path.exists():
        raise InvalidInput(f"{path} exists, and may be the only copy of what it holds. Give another name.")
    try:
        with write_atomically(path, private=True, overwrite=False) as out:
            exported = write(context, ids, out, reveal)
    except OSError as error:
        raise InvalidInput(f"{path} cannot be written: {error.strerror}. Nothing was purged.") from None
    return exported


def purge(context: Context, ids: Iterable[str]) -> int:
    store = context.store
    return sum(
        store.write(import_export.purge, chunk) for chunk in paced_chunks(store, ids, _PER_TRANSACTION)
    )


def restore(context: Context, file: BinaryIO) -> Imported:
    """Import the dead letters of a file. A bad line is listed in the result, and stops no other."""
    imported = Imported()
    for chunk in paced_chunks(
        context.store,
        _letters_in(file, imported.refused),
        _PER_TRANSACTION,
        lambda letter: len(str(letter.call)),
    ):
        verdicts = context.store.write(
            import_export.restore, chunk, {letter.id for letter in chunk if has_mask(letter.call)}
        )
        imported.added += verdicts.count("added")
        imported.known += verdicts.count("known")
        imported.refused += [
            f"Run {letter.id} has masked arguments. Export it again with --reveal."
            for letter, verdict in zip(chunk, verdicts, strict=True)
            if verdict == "incomplete"
        ]
    return imported


def _letters_in(file: BinaryIO, refused: list[str]) -> Iterator[DeadLetterRecord]:
    for number, line in enumerate(iter(lambda: file.readline(MAX_LINE + 1), b""), 1):
        if len(line) > MAX_LINE:
            refused.append(f"Line {number} is longer than the limit of 16 MiB. The rest was not read.")
            return
        try:
            if text := line.decode("utf-8-sig").strip():
                yield DeadLetterRecord.model_validate(
                    json.loads(text)
                )  # pydantic's parser refuses a lone surrogate
        except UnicodeDecodeError:
            refused.append(f"Line {number} is not UTF-8. Save the file as UTF-8. The rest was not read.")
            return
        except json.JSONDecodeError:
            refused.append(f"Line {number} is not a dead letter: each line must be one whole JSON object.")
        except RecursionError:
            refused.append(f"Line {number} is nested too deeply.")
        except ValueError as error:
            refused.append(f"Line {number} is not a dead letter as `dlq export` writes it: {explain(error)}")
