"""The /metrics endpoint."""

from collections.abc import Iterator
from contextlib import contextmanager

from prometheus_client import CollectorRegistry, disable_created_metrics, start_http_server

from trainrate.errors import UsageError


@contextmanager
def exporting(address: str, registry: CollectorRegistry) -> Iterator[int]:
    """Serve a registry on HOST:PORT, and give the port."""
    disable_created_metrics()  # type: ignore[no-untyped-call]
    host, _, port = address.rpartition(":")
    try:
        server, _ = start_http_server(int(port), host.strip("[]"), registry)
    except (OSError, ValueError, OverflowError) as error:
        raise UsageError(
            f"Cannot serve metrics on {address}: {error}. "
            "Choose another with --metrics-listen HOST:PORT."
        ) from None
    try:
        yield server.server_port
    finally:
        server.shutdown()
        server.server_close()
