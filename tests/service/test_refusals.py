"""Bad requests, which are refused before they reach a database."""

import pytest

from tests.support.calls import OFFERS, ProblemCalls, refused

JSON = {"Content-Type": "application/json"}


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"actions": []}, "actions"),
        ({"actions": 0}, "actions"),
        ({"actions": None}, "actions"),
        ({"actions": ["a", "a "]}, "twice"),
        ({"actions": ["\u00e9", "e\u0301"]}, "twice"),
        ({"actions": ["a\0"]}, "printable"),
        ({"actions": [" "]}, "blank"),
        ({"actions": [True]}, "actions"),
        ({"actions": [1.5]}, "actions"),
        ({"horizon": True}, "horizon"),
        ({"horizon": 0}, "horizon"),
        ({"reward": {"min": 1, "max": 1}}, "above"),
        ({"reward": {"values": [1, 1.0]}}, "repeats"),
        ({"reward": {"values": [0, 1], "max": 1}}, "either"),
        ({"rewards": 1}, "no such field"),
    ],
)
def test_a_bad_problem_is_refused_with_its_cause(api, name, change, named):
    response = api.put(f"/v1/problems/{name}", json=OFFERS | change)
    assert named in refused(response, 422, "invalid_request")
    assert api.get(f"/v1/problems/{name}").status_code == 404


@pytest.mark.parametrize(
    "body",
    [
        b"",
        b"[{",
        b'[{"episode": "e", "reward": NaN}]',
        b'[{"episode": "e", "reward": 1e999}]',
        b'[{"episode": "\\ud800", "reward": 1}]',
        b'[{"episode": "\xff", "reward": 1}]',
        b"[" * 100_000,
    ],
    ids=range(7),
)
def test_what_is_not_json_is_refused_whole(api, name, body):
    agent = ProblemCalls.declare(api, name).agent()
    refused(api.post(agent.path + "/transitions", content=body, headers=JSON), 422, "invalid_json")


@pytest.mark.parametrize("suffix", ["/decisions", "/decisions/batch", "/transitions"])
@pytest.mark.parametrize("body", [b"null", b"3", b'{"steps": 0}', b'[{"step": true}]'])
def test_json_of_another_shape_is_refused_whole(api, name, suffix, body):
    agent = ProblemCalls.declare(api, name).agent()
    refused(api.post(agent.path + suffix, content=body, headers=JSON), 422, "invalid_request")


def test_mistakes_in_the_address_and_headers(api, name):
    problem = ProblemCalls.declare(api, name)
    assert "confidence" in refused(problem.get("/bounds", confidance=0), 422, "unknown_parameter")
    refused(problem.get("/bounds", confidence=[0, 0.5]), 422, "invalid_request")
    refused(problem.get("/bounds", confidence="nan"), 422, "invalid_request")
    refused(problem.get("/bounds", cursor="x"), 422, "invalid_request")
    refused(problem.get("/report", step=1), 422, "step_past_horizon")
    refused(problem.post("/agents/a/decisions?step=0", {}), 422, "unknown_parameter")
    refused(problem.post("/agents/a%00/decisions", {}), 422, "invalid_request")
    refused(api.get("/v1/problems/-x"), 422, "invalid_request")
    refused(api.get("/v1/problems/x%0A"), 422, "invalid_request")
    refused(api.get("/v2/problems"), 404, "route_not_found")
    refused(api.put(problem.path, data={"a": 1}), 415, "unsupported_media_type")
    refused(
        problem.upload_file("d", b"", **{"Content-Encoding": "br"}), 415, "unsupported_encoding"
    )
    response = api.patch(problem.path)
    refused(response, 405, "method_not_allowed")
    assert response.headers["allow"] == "DELETE, GET, HEAD, PUT"


def test_a_byte_order_mark_before_json_is_harmless(api, name):
    agent = ProblemCalls.declare(api, name).agent()
    body = '{"observation": "new"}'.encode("utf-8-sig")
    assert api.post(agent.path + "/decisions", content=body, headers=JSON).status_code == 200
