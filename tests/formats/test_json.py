from base64 import b64encode

import pytest

from echoless import Guard
from echoless.core.inputs import Invalid
from echoless.topology import TopologyError, load
from tests.formats.decoding import TOPOLOGIES, decoder, field, on, outcomes, topology

T = 1_800_000_000
TEXT = {"name": {"type": "text"}}


def hook(name=None, value=None, kind="propertyChange", at=0, **more):
    event = {"eventId": 1, "portalId": 2, "occurredAt": (T + at) * 1000, "objectId": 9, "attemptNumber": 0}
    event["subscriptionType"] = f"contact.{kind}"
    return event | ({"propertyName": name, "propertyValue": value} if name else {}) | more


@pytest.fixture
def hubspot():
    """With one contact that both systems hold."""
    guard = Guard(TOPOLOGIES / "hubspot.yaml")
    data = {"first_name": "Ada", "street": "1 Main", "city": "Oslo", "postcode": "1"}
    guard.feed("app.changes", {"event_id": "e", "entity": "contact", "key": 9, "data": data}, at=T - 900)
    echoes = [hook(*pair, at=-899) for pair in [("firstname", "Ada"), ("address", "1 Main"), ("city", "Oslo")]]
    published = guard.feed("hubspot.webhooks", [hook(kind="creation", at=-899), *echoes, hook("zip", "1", at=-899)])
    assert outcomes(published + guard.advance(T)) == ["echo"] * 5
    return guard


def test_hubspot_orders_each_property_by_itself_and_knows_a_retry(hubspot):
    events = [hook("firstname", "Ida", at=5), hook("lastname", "Lee", at=1), hook("firstname", "Eva", at=2)]
    published = hubspot.feed("hubspot.webhooks", [*events, hook("firstname", "Ida", at=5, attemptNumber=1)])
    assert outcomes(published) == ["passed", "passed", "stale", "duplicate"]
    assert on("app.writes", published) == [{"first_name": "Ida"}, {"last_name": "Lee"}]


def test_a_group_goes_out_as_one_write_once_it_is_whole(hubspot):
    assert on("app.writes", hubspot.feed("hubspot.webhooks", [hook("city", "Rome"), hook("zip", "2")])) == []
    published = hubspot.feed("hubspot.webhooks", [hook("address", "2 Via")], at=T + 1)
    assert on("app.writes", published + hubspot.advance(T + 60)) == [
        {"city": "Rome", "postcode": "2", "street": "2 Via"}
    ]


def test_a_part_of_a_group_goes_out_when_the_wait_ends(hubspot):
    published = hubspot.feed("hubspot.webhooks", [hook("city", "Rome", sourceId="u1")]) + hubspot.advance(T + 1)
    assert on("app.writes", published) == []
    [write] = [record.value for record in hubspot.advance(T + 3) if record.topic == "app.writes"]
    assert (write["data"], write["origin_system"], write["actor"]) == ({"city": "Rome"}, "hubspot", "u1")


def test_a_wait_outlives_a_restart(hubspot):
    hubspot.feed("hubspot.webhooks", [hook("city", "Rome")])
    restarted = Guard(TOPOLOGIES / "hubspot.yaml")
    for topic, state in hubspot.states.items():
        restarted.states[topic].store = state.store
    assert on("app.writes", restarted.advance(T + 3)) == [{"city": "Rome"}]


def test_hubspot_s_other_spellings_of_the_type(hubspot):
    documented = hook("firstname", "Ida", eventType="contact.propertyChange", subscriptionType=None)
    generic = hook("lastname", "Lee", subscriptionType="object.propertyChange", objectTypeId="0-1")
    assert outcomes(hubspot.feed("hubspot.webhooks", [documented, generic])) == ["passed"] * 2


def test_an_edit_that_crosses_a_waiting_group_is_a_conflict(hubspot):
    hubspot.feed("hubspot.webhooks", [hook("city", "Rome")])
    edit = {"event_id": "f", "entity": "contact", "key": 9, "data": {"street": "3 High"}}
    published = hubspot.feed("app.changes", edit) + hubspot.advance(T + 5)
    assert on("hubspot.dead-letter", published, "reason") == ["conflict"]
    assert on("app.writes", published) == on("hubspot.writes", published) == []


def test_a_new_record_waits_for_its_properties(hubspot):
    events = [hook(kind="creation", objectId=5), hook("email", "a@b.c", objectId=5), hook("city", "Rome", objectId=5)]
    published = hubspot.feed("hubspot.webhooks", events) + hubspot.advance(T + 3)
    assert on("app.writes", published) == [{"email": "a@b.c", "city": "Rome"}]


def test_each_bad_element_is_its_own_case_and_the_rest_go_on(hubspot):
    others = [hook("unlisted", "x"), hook(subscriptionType="deal.creation"), hook(kind="associationChange")]
    events = [7, hook("firstname", "Ida"), hook(kind="merge"), hook("lastname", "x", objectId=None), *others]
    published = hubspot.feed("hubspot.webhooks", events)
    assert on("app.writes", published) == [{"first_name": "Ida"}]
    assert on("hubspot.dead-letter", published, "original") == [events[0], *events[2:4]]
    assert len(set(on("hubspot.dead-letter", published, "case_id"))) == 3


def test_shopify():
    guard = Guard(TOPOLOGIES / "shopify.yaml")

    def send(topic, number, second, body):
        headers = {"x-shopify-topic": topic, "X-Shopify-Webhook-Id": number}
        headers["X-SHOPIFY-TRIGGERED-AT"] = f"2027-01-15T08:00:0{second}.123456789Z"
        return guard.feed("shopify.webhooks", {"id": 7, **body}, at=T, headers=headers)

    assert on("erp.writes", send("products/update", "b", 2, {"title": "New"})) == [{"title": "New"}]
    assert outcomes(send("products/create", "a", 1, {"title": "Old"})) == ["stale"]
    assert outcomes(send("products/update", "b", 2, {"title": "New"})) == ["duplicate"]
    assert on("erp.writes", send("customers/create", "c", 3, {"default_address": {"city": "Oslo"}})) == [
        {"city": "Oslo"}
    ]
    assert outcomes(send("orders/create", "d", 4, {})) == []
    assert on("shopify.dead-letter", send("products/delete", "e", 5, {}), "reason") == ["not_owner"]
    assert "X-Shopify-Topic" in on("shopify.dead-letter", guard.feed("shopify.webhooks", {"id": 7}), "detail")[0]


def test_paths_lead_into_the_key_the_headers_and_the_message():
    paths = {"each": "items", "id": "n", "data": "now", "before": "was", "changed": "what", "version": "v"}
    paths |= {"account": "$message.tenant", "origin": "$headers.By", "causation_id": "now.last"}
    fields = TEXT | {"seen": field("datetime", wire="seconds")}
    decode = decoder(topology(fields, format="json", key=["$key.a", "b"], event=paths, our_origin="sync"))
    item = {"n": 1, "b": 2, "v": 3, "now": {"seen": "60", "name": "x", "last": "w"}, "was": {}, "what": ["name"]}
    [change] = decode({"tenant": "t", "items": [item]}, {"a": "k"}, {"by": "sync"})
    assert (change.key, change.event_id, change.account, change.version) == ("k|2", "1", "t", [3])
    assert list(change.data.items()) == [("name", "x"), ("seen", "1970-01-01T00:01:00Z")]
    assert (change.ours, change.causation_id, change.changed, change.before) == (True, "w", ["name"], {})


@pytest.mark.parametrize(("meaning", "expected"), [("invalid", ["invalid"]), ("ignore", []), ("delete", ["delete"])])
def test_a_tombstone_means_what_the_topology_says(meaning, expected):
    decode = decoder(topology(TEXT, format="json", key="$key", event={"id": "id", "tombstone": meaning}))
    assert [getattr(event, "op", "invalid") for event in decode(None, "42")] == expected


CLOUD = {"specversion": "1.0", "id": "1", "source": "/a", "type": "item.changed", "subject": "42", "causationid": "w"}
BINARY = {f"ce_{name}": text for name, text in CLOUD.items()}
STRUCTURED = {"Content-Type": "Application/CloudEvents+json; charset=utf-8"}


def test_every_mode_of_cloudevents_gives_the_same_change():
    decode = decoder(topology(TEXT, format="cloudevents"))
    changes = [
        *decode({"name": "x"}, headers=BINARY),
        *decode(CLOUD | {"data": {"name": "x"}}),
        *decode(CLOUD | {"data": {"name": "x"}}, headers=STRUCTURED | BINARY | {"ce_id": "2"}),
        *decode([CLOUD | {"data_base64": b64encode(b'{"name":"x"}').decode()}], headers=STRUCTURED),
    ]
    assert [(c.key, c.op, c.data, c.causation_id) for c in changes] == [("42", "upsert", {"name": "x"}, "w")] * 4
    assert len({change.event_id for change in changes}) == 1
    assert decode({"name": "x"}, headers=BINARY | {"ce_source": "/b"})[0].event_id != changes[0].event_id
    assert "CloudEvent" in decode({"name": "x"})[0].detail


def test_a_cloudevent_that_may_be_a_delete_is_never_an_upsert_by_default():
    deleted = BINARY | {"ce_type": "item.Deleted"}
    assert isinstance(decoder(topology(TEXT, format="cloudevents"))({}, headers=deleted)[0], Invalid)
    decode = decoder(topology(TEXT, format="cloudevents", event={"ops": {"*.deleted": "delete"}}))
    assert decode(None, headers=deleted)[0].op == "delete"


def test_a_notification_asks_for_the_record():
    reading = {"notification": True, "deliver": {"sql": {"url": "sqlite:///unused"}}}
    decode = decoder(topology(TEXT, format="cloudevents", key="data.BusinessPartner", **reading))
    [change] = decode(CLOUD | {"data": {"BusinessPartner": "20"}})
    assert (change.key, change.op, change.data, change.fetch) == ("20", "upsert", {}, True)


@pytest.mark.parametrize(
    ("fields", "settings", "problem"),
    [
        (TEXT, {"format": "json", "event": {"id": "id"}}, "needs `key`"),
        (TEXT, {"format": "json", "key": "id"}, "tells a repeat"),
        (TEXT, {"format": "json", "key": "$header.id"}, r"\$headers"),
        (TEXT, {"format": "cloudevents", "event": {"property": "p"}}, "go together"),
        (TEXT, {"format": "cloudevents", "event": {"verison": "p"}}, "did you mean 'version'"),
        (TEXT, {"format": "cloudevents", "our_origin": "x"}, "origin: PATH"),
        (TEXT, {"format": "debezium", "event": {"version": "v"}}, "no effect"),
        ({"v": field("text", wire="days")}, {}, "only for date"),
        ({"v": field("decimal", wire="base64")}, {}, "`scale`"),
    ],
)
def test_mistakes_in_the_options(fields, settings, problem):
    with pytest.raises(TopologyError, match=problem):
        load(topology(fields, **settings))


def test_entities_that_share_a_topic_must_say_which_events_are_theirs():
    source = topology(TEXT, format="debezium")
    source["entities"]["other"] = {"fields": TEXT}
    with pytest.raises(TopologyError, match="`when`"):
        load(source)
