"""Messages keep their parts wherever they go, and each interface spells them in its own terms."""

import copy
import json
import pickle

import pytest

from ctpsrl_client.messages import (
    Message,
    Operation,
    Option,
    from_json,
    give,
    join,
    render,
    to_json,
)

INTERFACES = ("http", "python", "command", "page")


@pytest.mark.parametrize(
    ("term", "spelled"),
    [
        (
            give("missing_reward", 0),
            "Give `missing_reward=0`|Give `missing_reward=0`|Give --missing-reward 0"
            "|Enter 0 under “An empty reward means”",
        ),
        (
            Option("map", "reward", "booked"),
            '`map=reward:booked`|`columns={"reward": "booked"}`|--map reward:booked'
            "|“Reward” for 'booked'",
        ),
        (
            Option("map", "time", "a, b", "c"),
            '`map=time:"a, b",c`|`columns={"time": ["a, b", "c"]}`|--map \'time:"a, b",c\''
            "|“Time” for 'a, b' and 'c'",
        ),
        (
            Option("map", "count"),
            '`map=count:`|`columns={"count": []}`|--map count:'
            "|“Ignore” in place of “Count of such rows”",
        ),
        (
            Option("map", "reward", "two\nlines"),
            '`map=reward:COLUMN`|`columns={"reward": "COLUMN"}`|--map reward:COLUMN'
            "|“Reward” for a column",
        ),
        (
            Option("features", "zip:category"),
            '`features=zip:category`|`features=["zip:category"]`|--features zip:category'
            "|“Feature: category” for 'zip'",
        ),
        (
            Option("reward", ...),
            '`reward=MIN..MAX`|`reward={"min": MIN, "max": MAX}`|--reward-range MIN MAX'
            "|“Any amount in a range”",
        ),
        (
            Option("confounded", False),
            "`confounded=false`|`confounded=False`|--unconfounded|“Unconfounded”",
        ),
        (
            Option("default_action"),
            "`default_action`|`default_action`|--default-action|“Default action”",
        ),
        (
            Operation("withdraw_upload", problem="p", upload=3),
            "with DELETE /v1/problems/p/uploads/3|with `problem.withdraw(3)`"
            "|on the dashboard's Logs page|on the Logs page",
        ),
    ],
)
def test_each_interface_has_its_spelling(term, spelled):
    message = Message("{term}", term=term)
    assert [render(message, interface) for interface in INTERFACES] == spelled.split("|")
    assert message == spelled.split("|")[0]


@pytest.mark.parametrize("interface", INTERFACES)
def test_a_users_value_is_never_rewritten(interface):
    label = "give `map=reward:x` {fix} DELETE /v1/problems"
    message = Message("{label!r} is unknown, so {fix}.", label=label, fix=give("add_labels"))
    assert render(message, interface).startswith(f"{label!r} is unknown, so ")


def test_combined_messages_keep_their_parts_code_and_parameters():
    remedy = Message("{fix}.", code="empty", fix=give("gamma", 2))
    for whole in (
        "In 1,000 rows. " + remedy,
        join(" ", ["In 1,000 rows.", remedy]),
        Message(
            "In {rows:,} rows. {remedy}", code="empty", rows=1000, remedy=remedy, **remedy.params
        ),
    ):
        assert render(whole, "command") == "In 1,000 rows. Give --gamma 2."
        assert (whole.code, whole.params["fix"]) == ("empty", give("gamma", 2))
    assert render("If so, " + remedy + " Or not.", "command") == "If so, give --gamma 2. Or not."


@pytest.mark.parametrize(
    "carry",
    [
        copy.deepcopy,
        lambda message: pickle.loads(pickle.dumps(message)),
        lambda message: from_json(json.loads(json.dumps(to_json(message)))),
    ],
)
def test_a_message_is_copied_and_stored_whole(carry):
    how = Operation("list_uploads", problem="p")
    message = Message("{fix}, or look {how}.", code="c", fix=give("dataset", ...), how=how)
    assert (carry(message).code, carry(message).parts) == ("c", message.parts)
    assert carry("Plain text.") == "Plain text."


def test_an_operation_of_a_later_release_stays_text():
    stored = {"text": "Do it so.", "code": "c", "parts": [{"name": "later", "arguments": {}}]}
    assert render(from_json(stored), "page") == "Do it so."


def test_replaced_text_is_gone_from_the_stored_form():
    message = Message("Episode {id!r} is odd. {fix}.", id="ann", fix=give("gamma"))
    erased = message.replace("'ann'", "(erased)")
    assert "ann" not in json.dumps([to_json(erased), erased.params])
    assert render(erased, "command") == "Episode (erased) is odd. Give --gamma."
