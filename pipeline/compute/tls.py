"""Keeps an error on one TLS connection from closing the others. Dask workers load this module as a preload.

OpenSSL requires its per-thread error queue to be empty before each read or write, and CPython does not clear it
(https://github.com/python/cpython/issues/148594). After one peer disconnects, the next read on any other socket of that
thread raises BrokenPipeError. A Dask scheduler then drops healthy workers, and a job can wait forever.
"""

import ssl
from typing import Any

_CONTEXT = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)


def _clear_error_queue() -> None:
    # The ssl module does not expose ERR_clear_error, but calls it whenever it creates a connection object.
    _CONTEXT.wrap_bio(ssl.MemoryBIO(), ssl.MemoryBIO(), server_side=True)


class _IsolatedSocket(ssl.SSLSocket):
    def do_handshake(self, *arguments: Any, **options: Any) -> None:
        _clear_error_queue()
        super().do_handshake(*arguments, **options)

    def read(self, *arguments: Any, **options: Any) -> Any:
        _clear_error_queue()
        return super().read(*arguments, **options)

    def send(self, *arguments: Any, **options: Any) -> int:
        _clear_error_queue()
        return super().send(*arguments, **options)


def isolate_tls_errors() -> None:
    """Make the TLS sockets that this process opens from now on clear the error queue before each operation."""
    ssl.SSLContext.sslsocket_class = _IsolatedSocket


def dask_setup(_server: object) -> None:
    """Call `isolate_tls_errors`. Dask calls this when a preloading worker or scheduler starts."""
    isolate_tls_errors()
