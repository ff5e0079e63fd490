"""The `deliver:` block. An entity may fill in what its system leaves out, so what is required is checked afterwards."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field

from echoless.topology import scalars as s
from echoless.topology.block import Block

NAMES = ("key", "reference", "account", "write_id", "origin_system")
PLACEHOLDER = re.compile(rf"\{{({'|'.join(NAMES)}|data(?:\.[^{{}}]+)?)\}}")
SPREAD = "..."
"""In a body: the key whose value's entries become the object's own."""
LOCATION = "$location"
DRIVERS = {
    "postgresql": "postgresql+psycopg",
    "postgres": "postgresql+psycopg",
    "mysql": "mysql+pymysql",
    "mariadb": "mysql+pymysql",
    "sqlite": "sqlite+pysqlite",
}


def texts(template: Any) -> Iterator[str]:
    if isinstance(template, str):
        yield template
    elif isinstance(template, dict | list):
        for part in template.values() if isinstance(template, dict) else template:
            yield from texts(part)


def _template(template: Any) -> Any:
    if any(re.search(r"\{[\w.]*\}", PLACEHOLDER.sub("", text)) for text in texts(template)):
        raise ValueError(f"expected only the placeholders {{{'}, {'.join(NAMES)}}}, {{data}} and {{data.PATH}}")
    return template


def _database(url: str) -> str:
    if "://" not in url or re.split(r"[+:]", url)[0] not in DRIVERS:
        raise ValueError("expected an address that starts with postgresql://, mysql://, mariadb:// or sqlite:///")
    return url


def _base(url: str) -> str:
    if re.search(r"[?#{}]|//[^/]*@", url):
        raise ValueError("expected an address with no user, query or placeholder; credentials go in `headers`")
    return url.rstrip("/")


def _request(value: Any) -> Any:
    if isinstance(value, str):
        method, _, path = value.strip().partition(" ")
        return {"method": method.upper(), "path": path.strip()} if path else {"path": method}
    return value


Template = Annotated[Any, AfterValidator(_template)]
RequestPath = Annotated[
    str, s.matching(r'/[!"$-~]*', "a path such as /orders/{key}, percent-encoded"), AfterValidator(_template)
]
HeaderName = Annotated[str, s.matching(r"(?a)[\w!#$%&'*+.^`|~-]+", "a header's name, such as X-Api-Key")]
HeaderValue = Annotated[str, AfterValidator(str.strip), s.matching(r"[ -~]*", "printable ASCII on one line")]
Codes = tuple[Annotated[int, Field(ge=200, le=599), s.WHOLE], ...]


class Request(Block):
    """One kind of request. `POST /orders` is short for its method and path."""

    method: Literal["GET", "POST", "PUT", "PATCH", "DELETE"] = "GET"
    """The HTTP method."""
    path: RequestPath
    """What follows the target's `url`, with any query."""
    body: Template = None
    """The JSON to send. Default: the write's data for a create or an update, and otherwise nothing."""
    at: s.Path | None = None
    """Where the record is in the answer. Default: it is the answer."""
    key: s.Path | None = None
    """Where the target's own ID is in that record, or `$location` for the end of the Location header."""


Requested = Annotated[Request, BeforeValidator(_request, json_schema_input_type=Request | str)]


class Idempotency(Block):
    """The target carries out a request only once for each key."""

    header: HeaderName = "Idempotency-Key"
    """The header that carries the write's ID."""
    quoted: bool = False
    """Send it in double quotes, as the IETF draft has it."""
    remembers: s.Duration
    """How long the target promises to remember a key."""


class OAuth2(Block):
    """The client credentials grant."""

    token_url: s.WebAddress
    """Where tokens are issued."""
    client_id: str
    """The client's ID."""
    client_secret: str = Field(repr=False)
    """The client's secret."""
    scope: str | None = None
    """The scopes to ask for, with spaces between them."""
    send_as: Literal["basic", "form"] = "basic"
    """Whether the ID and secret go in the Authorization header or in the body."""


class Statuses(Block):
    """Status codes that mean something other than usual at this target."""

    done: Codes = ()
    """It was applied."""
    refused: Codes = ()
    """It was not applied, and never will be."""
    retry: Codes = ()
    """It was not applied, and may be later."""
    unknown: Codes = ()
    """It may or may not have been applied."""


class Http(Block):
    """A JSON API."""

    url: Annotated[s.WebAddress, AfterValidator(_base)] | None = None
    """What every path is added to."""
    headers: dict[HeaderName, HeaderValue] = Field(default={}, repr=False)
    """Sent with every request."""
    bearer: HeaderValue | None = Field(default=None, repr=False)
    """A token for the Authorization header."""
    oauth2: OAuth2 | None = None
    """Fetch that token, and renew it."""
    create: Requested | None = None
    """Makes a record, or carries out an action."""
    update: Requested | None = None
    """Changes the fields that it is sent, and no others."""
    delete: Requested | None = None
    """Deletes a record, or cancels an action."""
    read: Requested | None = None
    """Gives one record, so that a write's precondition can be checked."""
    lookup: Requested | None = None
    """Finds what an earlier create made."""
    if_match: bool = True
    """Make a write conditional on the record's ETag, where it has a strong one."""
    blind: bool = False
    """Write without `read`, though that can overwrite an edit."""
    idempotency: Idempotency | None = None
    """Set only if the target supports idempotency keys."""
    finishes_within: s.Duration | None = None
    """This long after a request's timeout, the target has either dropped it or shows it to `lookup` and `read`."""
    statuses: Statuses = Field(default_factory=Statuses)
    """What the target's status codes mean."""


class Sql(Block):
    """A table in PostgreSQL, MariaDB, MySQL or SQLite."""

    url: Annotated[str, AfterValidator(_database)] | None = Field(default=None, repr=False)
    """The database, such as postgresql://user:password@host/name."""
    table: s.Path | None = None
    """The table, or schema.table. Default: the entity's name."""
    key: s.Paths = ()
    """The key's columns. Default: the table's primary key, less `scope`."""
    generated_key: bool = False
    """The database makes the key of a new row."""
    scope: dict[str, Template] = {}
    """More columns that identify a row, such as `tenant: "{account}"`."""
    also: dict[str, Template] = {}
    """More columns to set with every write, such as `last_write: "{write_id}"`."""
    ledger: s.Path = "echoless_ledger"
    """The table in which each write's ID is kept. It is created if it is missing."""
    remembers: s.Duration = 30 * 86_400
    """How long the ledger keeps an ID. Default 30d."""


class Deliver(Block):
    """Echoless applies this system's writes itself."""

    http: Http | None = None
    """Deliver to a JSON API."""
    sql: Sql | None = None
    """Deliver to a database."""
    timeout: s.Duration = 30
    """How long one attempt may take. Default 30s."""
    attempts: Annotated[int, Field(ge=1, le=100), s.WHOLE] = 10
    """How often a write may fail while the target is otherwise well."""
    concurrency: Annotated[int, Field(ge=1, le=10_000), s.WHOLE] = 200
    """The most writes that one worker has under way."""
    per_minute: s.Count = Field(default="off", validate_default=True)
    """The most writes that one worker starts in a minute. Default off."""

    @property
    def remembers(self) -> float:
        """For how long after a first attempt the target knows a second for what it is."""
        if self.sql is not None:
            return self.sql.remembers
        return self.http.idempotency.remembers if self.http and self.http.idempotency else 0

    @property
    def assigns_keys(self) -> bool:
        """Whether the target makes the ID of a new record."""
        return self.sql.generated_key if self.sql else bool(self.http and self.http.create and self.http.create.key)

    def can_check(self, is_action: bool, creates: bool, has_key: bool) -> bool:
        """Whether the target can be asked what became of such a write."""
        http = self.http
        return http is None or bool((http.read and has_key and not is_action) or (http.lookup and creates))

    def is_repeatable(self, is_action: bool, op: str, creates: bool) -> bool:
        """Whether applying such a write twice in a row leaves the target as once would."""
        if op == "create" or creates:
            create = self.http and self.http.create
            return bool(create and create.method == "PUT" and "{key}" in create.path and not is_action)
        return not (is_action and self.http and self.http.delete and self.http.delete.method != "DELETE")
