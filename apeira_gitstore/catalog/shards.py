"""The rows of the sharded section. They are ordered by shard, so one is quick to read for all."""

import os
import sqlite3
from collections.abc import Iterable, Mapping, Sequence
from itertools import repeat

from isal.isal_zlib import crc32

from apeira_gitstore.catalog.section import SHARDS


def insert_shards(connection: sqlite3.Connection, namespace: str, shards: Sequence[bytes]) -> None:
    key = os.fsencode(namespace)
    rows = (
        (number, key, crc32(value, crc32(key, number)), value)
        for number, value in enumerate(shards)
    )
    connection.executemany("REPLACE INTO shards VALUES (?, ?, ?, ?)", rows)


def delete_shards(connection: sqlite3.Connection, namespaces: Iterable[str]) -> None:
    every_number = ", ".join(map(str, range(SHARDS)))
    statement = f"DELETE FROM shards WHERE number IN ({every_number}) AND namespace = ?"
    connection.executemany(statement, [(os.fsencode(each),) for each in namespaces])


def select_shard(
    connection: sqlite3.Connection, number: int, namespaces: Mapping[bytes, str]
) -> dict[str, bytes]:
    """Read one shard of some conversations, which are given by their encoded namespaces."""
    query = """SELECT CAST(namespace AS BLOB), checksum, CAST(ifnull(value, '') AS BLOB)
        FROM shards WHERE number = ? AND namespace BETWEEN ? AND ?"""
    bounds = min(namespaces, default=b""), max(namespaces, default=b"")
    rows = [row for row in connection.execute(query, (number, *bounds)) if row[0] in namespaces]
    if not rows:
        return {}
    keys, checksums, values = zip(*rows, strict=True)
    if checksums != tuple(map(crc32, values, map(crc32, keys, repeat(number)))):
        raise sqlite3.DatabaseError("a wrong checksum")
    return dict(zip(map(namespaces.__getitem__, keys), values, strict=True))
