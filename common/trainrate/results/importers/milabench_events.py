"""Parses milabench's `.data` files of 2023 and later: a JSON line for each event of a job."""

import json
import math
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

_NUMBERS = (float, int)


@dataclass
class Job:
    config: dict[str, Any]
    #: The data of the last event of each other kind: `meta`, `start`, `stop`, `end`, `message`.
    events: dict[str, Any] = field(default_factory=dict)
    rates: list[float] = field(default_factory=list)
    units: str = "items/s"
    losses: list[float] = field(default_factory=list)
    #: Each holds a reading for each GPU, by its index.
    gpu_data: list[dict[str, Any]] = field(default_factory=list)
    #: How many of those came before the last rate.
    readings_before_last_rate: int = 0
    output: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    def take(self, event: str, data: Any) -> None:
        if event == "data":
            if "rate" in data and data.get("task") == "train" and type(data["rate"]) in _NUMBERS:
                self.rates.append(data["rate"])
                self.units = data.get("units") or self.units
                self.readings_before_last_rate = len(self.gpu_data)
            if "loss" in data and type(data["loss"]) in _NUMBERS:
                self.losses.append(data["loss"])
            if "gpudata" in data:
                self.gpu_data.append(data["gpudata"] or {})
        elif event == "line":
            self.output.append(str(data))
        elif event == "error":
            self.errors.append(f"{data.get('type')}: {data.get('message')}")
        else:
            self.events[event] = data or {}

    @property
    def is_setup(self) -> bool:
        """Installing, preparing data, and starting the jobs of other machines leave files too."""
        return not self.rates and (
            self.config["name"] == "remote"
            or "nolog" in self.config.get("tag", ())
            or str(self.config.get("run_name")).startswith(("install.", "prepare.", "pin."))
        )

    @property
    def nodes(self) -> int:
        """Its rate is that of all of them, and its GPU readings are those of the first."""
        count = self.config.get("num_machines")
        return count if type(count) is int and count > 1 else 1

    @property
    def gpus(self) -> dict[str, Any]:
        """All those of its machine."""
        return (self.events.get("meta", {}).get("accelerators") or {}).get("gpus") or {}

    @property
    def diverged(self) -> bool:
        return any(map(math.isnan, self.losses))

    @property
    def passed(self) -> bool:
        """By milabench's own rule."""
        ended_well = self.events.get("end", {}).get("return_code") == 0
        return "stop" in self.events or (ended_well and bool(self.rates) and not self.diverged)


@dataclass
class EventFile:
    jobs: list[Job] = field(default_factory=list)
    #: Those that come before any job, such as why it was skipped.
    messages: list[str] = field(default_factory=list)
    broken_lines: list[int] = field(default_factory=list)


def is_events(text: str) -> bool:
    return bool(re.match(r'\s*\{(?=[^\n]*"event"\s*:)(?=[^\n]*"data"\s*:)', text[:100_000]))


def parse_events(text: str) -> EventFile:
    file = EventFile()
    for number, entry in enumerate(_entries(text.rstrip()), 1):
        try:
            event, data = entry["event"], entry.get("data")
            if event == "config":
                file.jobs.append(Job(data))
            elif file.jobs:
                file.jobs[-1].take(event, data)
            elif event == "message":
                file.messages.append(str(data["message"]))
        except (KeyError, TypeError, AttributeError):
            file.broken_lines += [number] if entry != "" else []
    return file


def _entries(text: str) -> list[Any]:
    """One for each line; a line that is not JSON stays text."""
    with suppress(ValueError):  # as one document it parses twice as fast
        return list(json.loads("[" + text.replace("\n", ",") + "]"))
    entries: list[Any] = [line.strip() for line in text.split("\n")]
    for number, line in enumerate(entries):
        with suppress(ValueError):
            entries[number] = json.loads(line)
    return entries
