import pytest

from echoless import Guard
from tests.formats.decoding import TOPOLOGIES, decoder, on, outcomes

ID = "001000000000001AAA"
decode = decoder(TOPOLOGIES / "salesforce.yaml", "salesforce.changes")


def event(body, kind="UPDATE", **header):
    known = {"entityName": "Account", "recordIds": [ID], "changeType": kind, "transactionKey": "t", "sequenceNumber": 1}
    return {"ChangeEventHeader": known | {"commitTimestamp": 1_800_000_000_000, "commitUser": "u"} | header, **body}


def test_null_clears_only_a_field_that_changed():
    changed = {"changedFields": ["BillingAddress.City", "Fax", "LastModifiedDate"]}
    body = {"Name": None, "Fax": None, "BillingAddress": {"City": "Oslo", "Street": None}, "LastModifiedDate": 1}
    pub_sub = event(body, nulledFields=["Fax"], diffFields=[], **changed)
    comet = {"schema": "s", "payload": event({"Fax": None, "BillingAddress": {"City": "Oslo"}}, **changed)}
    for message in (pub_sub, comet, {"data": comet}):
        [change] = decode(message)
        assert (change.op, change.data, change.actor) == ("update", {"fax": None, "city": "Oslo"}, "u")


@pytest.mark.parametrize("name", [{"Name": {"FirstName": "Ada", "LastName": None}}, {"FirstName": "Ada", "Name": None}])
def test_a_compound_name_and_a_date(name):
    message = event(
        name | {"Birthdate": 86_400_000}, entityName="Contact", changedFields=["Name.FirstName", "Birthdate"]
    )
    assert decode(message)[0].data == {"first_name": "Ada", "born": "1970-01-02"}


def test_many_records_each_get_the_change():
    first, wildcard, second = decode(event({"Name": "A"}, recordIds=[ID, "001*", "001B"], changedFields=["Name"]))
    assert [(change.key, change.data) for change in (first, second)] == [(ID, {"name": "A"}), ("001B", {"name": "A"})]
    assert "wildcard" in wildcard.detail


@pytest.mark.parametrize(("text", "header"), [({"diff": "--- \n"}, {}), ("--- \n", {"diffFields": ["Description"]})])
def test_a_diff_is_never_a_value_and_the_other_fields_flow(text, header):
    change, invalid = decode(event({"Name": "A", "Description": text}, changedFields=["Name", "Description"], **header))
    assert change.data == {"name": "A"}
    assert ("description" in invalid.detail, invalid.key) == (True, ID)


@pytest.mark.parametrize(
    ("message", "advice"),
    [
        (event({"Name": None}, "GAP_UPDATE"), "reconcile this record"),
        (event({}, "GAP_OVERFLOW"), "reconcile this entity"),
        (event({"Name": "A"}, changedFields=["0x400800"]), "bitmaps"),
        (event({"Name": None}), "no changedFields"),
    ],
)
def test_an_event_without_usable_values_is_a_case(message, advice):
    [invalid] = decode(message)
    assert advice in invalid.detail


def test_our_client_id_does_not_hide_what_a_trigger_changed():
    guard = Guard(TOPOLOGIES / "salesforce.yaml")
    guard.feed("erp.changes", {"event_id": "e", "entity": "account", "key": ID, "data": {"name": "A"}}, at=1.8e9)
    origin = {"changeOrigin": "com/salesforce/api/rest/62.0;client=echoless"}
    created = event({"Name": "A", "Fax": None, "Description": "by a trigger"}, "CREATE", **origin)
    assert decode(created)[0].ours
    assert on("erp.writes", guard.feed("salesforce.changes", created)) == [{"description": "by a trigger"}]
    assert outcomes(guard.feed("salesforce.changes", created)) == ["duplicate"]
