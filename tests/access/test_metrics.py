import socket

from prometheus_client import CollectorRegistry

from tests.processes import PATIENCE
from trainrate.rpc import metrics


def test_a_silent_caller_is_dropped_without_a_traceback(monkeypatch, capfd):
    monkeypatch.setattr(metrics._QuietHandler, "timeout", metrics._QuietHandler.timeout / 100)
    with (
        metrics.exporting("127.0.0.1:0", CollectorRegistry()) as port,
        socket.create_connection(("127.0.0.1", port), timeout=PATIENCE) as caller,
    ):
        assert caller.recv(1) == b""
    assert not capfd.readouterr().err
