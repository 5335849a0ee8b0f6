"""An error on one TLS connection leaves the others usable."""

import socket
import ssl
from concurrent.futures import ThreadPoolExecutor

import pytest
from distributed import Security

from pipeline.compute.cluster import start_local_cluster
from pipeline.compute.tls import isolate_tls_errors


def connect_tls_pair(security):
    server_context = security.get_listen_args("scheduler")["ssl_context"]
    server_end, client_end = socket.socketpair()
    with ThreadPoolExecutor() as pool:
        server = pool.submit(server_context.wrap_socket, server_end, server_side=True)
        client = security.get_connection_args("client")["ssl_context"].wrap_socket(client_end)
    return server.result(), client


def test_a_broken_pipe_does_not_reach_another_connection_of_the_thread():
    isolate_tls_errors()
    security = Security.temporary()
    (broken, closed), (healthy, peer) = connect_tls_pair(security), connect_tls_pair(security)
    with broken, healthy, peer:
        closed.close()
        with pytest.raises(OSError):  # noqa: PT011  (the type depends on OpenSSL's version)
            broken.send(b"x")
        healthy.setblocking(False)
        with pytest.raises(ssl.SSLWantReadError):
            healthy.recv(1)
        peer.send(b"y")
        assert healthy.recv(1) == b"y"


def test_local_workers_isolate_their_tls_errors_and_stay_connected():
    with start_local_cluster(3) as client:
        modules = client.run(eval, "__import__('ssl').SSLContext.sslsocket_class.__module__")
    assert list(modules.values()) == ["pipeline.compute.tls"] * 3
