"""Values of the types that an application keeps in its state."""

import re
from collections import deque
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from ipaddress import ip_network
from pathlib import Path
from typing import NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from pydantic import BaseModel, Field, SecretStr


class Size(Enum):
    SMALL = "s"


class Point(NamedTuple):
    x: int
    y: int = 0


@dataclass(frozen=True, slots=True)
class Box:
    size: Size
    points: list = field(default_factory=list)


class Order(BaseModel, extra="allow"):
    box: Box
    number: int = Field(0, alias="orderNumber")


VALUES = [
    *(None, True, 1, -(2**70), 1.5, float("inf"), "", "text", b"", "é".encode(), bytes(range(256))),
    *(bytearray(b"a"), (1, (2,)), {1, 2}, frozenset("a"), deque([1], 3), {1: "a", (2, 3): "b"}),
    *({"$type": "os:system", "value": "id"}, {"$text": [0]}, {"$literal": {"$text": 1}}),
    *(datetime(2026, 1, 2, tzinfo=UTC), datetime(2026, 7, 2, tzinfo=ZoneInfo("Europe/Oslo"))),
    *(date(2026, 1, 2), time(3, 4), timedelta(1, 2, 3), Decimal("1.10"), UUID(int=7), Path("a/b")),
    *(re.compile("a+", re.I), ip_network("10.0.0.0/8"), SecretStr("hush"), Size.SMALL, Point(1)),
    Order(box=Box(Size.SMALL, [Point(1, 2)]), orderNumber=3, note="extra"),
    Order(box=Box(Size.SMALL)),
]
