"""What Prometheus calls: /metrics, and on the coordinator /targets."""

import json
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from prometheus_client import (
    CollectorRegistry,
    disable_created_metrics,
    make_wsgi_app,
    start_http_server,
)

from trainrate.errors import UsageError


@contextmanager
def exporting(
    address: str, registry: CollectorRegistry, targets: Callable[[], object] | None = None
) -> Iterator[int]:
    """Serve a registry on HOST:PORT, and give the port. `targets` is served at /targets."""
    disable_created_metrics()  # type: ignore[no-untyped-call]
    host, _, port = address.rpartition(":")
    try:
        server, _ = start_http_server(int(port), host.strip("[]"), registry)
    except (OSError, ValueError, OverflowError) as error:
        raise UsageError(
            f"Cannot serve metrics on {address}: {error}. "
            "Choose another with --metrics-listen HOST:PORT."
        ) from None
    if targets:
        server.set_app(_with_targets(make_wsgi_app(registry), targets))
    try:
        yield server.server_port
    finally:
        server.shutdown()
        server.server_close()


def _with_targets(metrics: WSGIApplication, targets: Callable[[], object]) -> WSGIApplication:
    def route(request: WSGIEnvironment, respond: StartResponse) -> Iterable[bytes]:
        if request["PATH_INFO"] != "/targets":
            return metrics(request, respond)
        respond("200 OK", [("Content-Type", "application/json")])
        return [json.dumps(targets()).encode()]

    return route
