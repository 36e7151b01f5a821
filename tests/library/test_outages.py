"""A change that is stored is never reported as refused."""

import ctpsrl
from ctpsrl.app.catalog import uploads
from ctpsrl.domain.errors import Unavailable


def test_an_outage_just_after_an_upload_does_not_refuse_it(monkeypatch):
    problem = ctpsrl.Problem(actions=["none", "coupon"], reward={"values": [0, 1]})
    audit = uploads.audit_after_change

    def fail():
        raise Unavailable("database_unavailable", "The database is down.")

    def audit_in_an_outage(context, *arguments, **options):
        monkeypatch.setattr(context.storage, "read", fail)
        audit(context, *arguments, **options)

    monkeypatch.setattr(uploads, "audit_after_change", audit_in_an_outage)
    receipt = problem.upload([{"action": "coupon", "reward": 1}], dataset="staff")
    monkeypatch.undo()
    assert receipt["rows"] == problem.datasets()[0]["rows"] == 1
