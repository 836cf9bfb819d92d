"""Fails a result whose figures no measurement could have given, so that the sums stay finite."""

from trainrate.results import fail
from trainrate.v1.result_pb2 import Failure, Result, State

SMALLEST, LARGEST = 1e-30, 1e30


def check_figures(result: Result) -> None:
    if result.state != State.STATE_SUCCEEDED:
        result.ClearField("rate")
    elif not SMALLEST < result.rate.value < LARGEST:
        fail(result, Failure(cause="lost", message="Its file holds no usable rate."))
