"""Parses a run's JSON quickly enough for a fleet's."""

import json
from typing import Any

from google.protobuf import json_format

from trainrate.v1.result_pb2 import Result, Run

_TIMESTAMPS = ("started", "finished")


def parse_document(text: str | bytes) -> Any:
    """As `json.loads`, but each result becomes its message at once, which takes far less memory."""
    return json.loads(text, object_hook=_result_or_same)


def to_run(document: dict[str, Any]) -> Run:
    """Uses up a document from `parse_document`. Raises `ParseError` if it is no run."""
    results = document.get("results")
    if not isinstance(results, list) or not all(isinstance(item, Result) for item in results):
        # Written by hand, or damaged: the general parser reads it or says where it is wrong.
        if isinstance(results, list):
            results[:] = [
                json_format.MessageToDict(item) if isinstance(item, Result) else item
                for item in results
            ]
        return json_format.ParseDict(document, Run(), ignore_unknown_fields=True)
    del document["results"]
    run = json_format.ParseDict(document, Run(), ignore_unknown_fields=True)
    results.reverse()
    while results:
        run.results.append(results.pop())
    return run


def _result_or_same(fields: dict[str, Any]) -> Any:
    if "windows" not in fields or not isinstance(fields["windows"], list) or "state" not in fields:
        return fields
    # A message's constructor works in C, many times faster than ParseDict.
    plain = {name: value for name, value in fields.items() if name not in _TIMESTAMPS}
    try:
        result = Result(**plain)
        for name in _TIMESTAMPS:
            if name in fields:
                getattr(result, name).FromJsonString(fields[name])
    except (ValueError, TypeError):  # "NaN", or a field of a later release
        try:
            result = json_format.ParseDict(fields, Result(), ignore_unknown_fields=True)
        except json_format.ParseError:
            return fields
    return result
