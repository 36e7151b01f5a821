"""A POST that has sent only part of its body."""

import json
from contextlib import closing, contextmanager
from http.client import HTTPConnection


@contextmanager
def half_sent(port, path, part, length=None, **headers):
    """Without a `length`, the body is chunked. Leaving the block hangs up."""
    with closing(HTTPConnection("127.0.0.1", port, timeout=60)) as connection:
        connection.putrequest("POST", path)
        if length is None:
            headers["Transfer-Encoding"], part = "chunked", b"%x\r\n%b\r\n" % (len(part), part)
        else:
            headers["Content-Length"] = length
        for name, value in ({"Content-Type": "application/json"} | headers).items():
            connection.putheader(name, value)
        connection.endheaders(part)
        yield connection


def answer_to(connection):
    response = connection.getresponse()
    return response.status, json.load(response)
