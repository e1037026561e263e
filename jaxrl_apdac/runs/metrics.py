"""A seed's curves: `metrics.jsonl` is the record, and TensorBoard's file a view of it."""

import json
import os
import struct
import time
from collections.abc import Iterable
from pathlib import Path

from jaxrl_apdac.runs.records import METRICS, read_metrics, write_atomically
from jaxrl_apdac.runs.schema import Row


class MetricsLog:
    def __init__(self, seed: Path, step: int) -> None:
        """Continue after `step`, dropping any rows that a killed run wrote beyond it."""
        # With no checkpoint, a row for step 0 is written again too.
        rows = [row for row in read_metrics(seed)[0] if step and row["step"] <= step]
        self._path = seed / METRICS
        write_atomically(self._path, b"".join(map(_line, rows)))

        board = seed / "tensorboard"
        board.mkdir(exist_ok=True)
        for old in board.glob("events.out.tfevents.*.jaxrl_apdac"):
            old.unlink()
        self._board = board / f"events.out.tfevents.{time.time_ns()}.jaxrl_apdac"
        self._write_events(rows)

    def append(self, row: Row) -> None:
        with self._path.open("ab") as file:
            file.write(_line(row))
        self._write_events([row])

    def sync(self) -> None:
        """Make the rows as durable as the checkpoint that follows them."""
        with self._path.open("ab") as file:
            os.fsync(file.fileno())

    def _write_events(self, rows: Iterable[Row]) -> None:
        with self._board.open("ab") as file:
            file.writelines(map(_event, rows))


def _event(row: Row) -> bytes:
    """Encode a row as a TFRecord. TensorBoardX's writer would keep a file open for every seed."""
    from tensorboardX.proto.event_pb2 import Event
    from tensorboardX.record_writer import masked_crc32c

    tags = [tag for tag in row if tag != "step" and isinstance(row[tag], int | float)]
    summary = {"value": [{"tag": tag, "simple_value": row[tag]} for tag in tags]}
    data = Event(wall_time=time.time(), step=row["step"], summary=summary).SerializeToString()
    parts = (struct.pack("<Q", len(data)), data)
    return b"".join(part + struct.pack("<I", masked_crc32c(part)) for part in parts)


def _line(row: Row) -> bytes:
    return (json.dumps(row) + "\n").encode()
