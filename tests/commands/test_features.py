"""The command `ctpsrl features`, and the warnings that lead to it."""

from tests.library.experiments import mailing


def test_a_suspect_is_named_with_its_flags_and_settled(
    imported, ctpsrl, problem, service_url, name
):
    files = {"mail.csv": mailing(1000).to_csv(index=False)}
    said = imported(files, "--features", "age,opened", "--unconfounded").text
    assert "give --known-beforehand opened with `ctpsrl features`" in said
    assert "give --removed-features opened" in said
    where = name, "--url", service_url
    assert "'opened' predicts the action" in ctpsrl("features", *where).text

    said = ctpsrl("features", *where, "--removed-features", "opened", "--known-beforehand", "age")
    assert said.text == "age: number, known beforehand opened: number, removed"
    imported({"more.csv": mailing(10, 1).to_csv(index=False)})
    assert problem.get()["removed_features"] == ["opened"]
    ctpsrl("features", *where, "--removed-features", "")
    assert problem.get()["removed_features"] == []
    assert "not declared" in ctpsrl("features", *where, "--removed-features", "x", fails=True).text
