"""A JSON API as a target."""

import asyncio
import time
from dataclasses import replace
from threading import Thread
from typing import Any
from urllib.parse import unquote, urlsplit

import aiohttp
from yarl import URL

from echoless.codec import dumps
from echoless.core.inputs import Values
from echoless.core.record import MISSING
from echoless.delivery import templates, wire
from echoless.delivery.calls import Call, Failure, Kind, Result, Write, quoted
from echoless.delivery.compare import compare
from echoless.delivery.wire import Answer
from echoless.formats.base import BadEvent, identifier
from echoless.topology import BadValue, End, Entity
from echoless.topology.deliver import LOCATION, Deliver, Request, Statuses, texts

GONE = (404, 410)
TURNED_AWAY = (401, 408, 425, 429, 503)
OVERLOADED = (429, 502, 503, 504)


def meanings(statuses: Statuses) -> dict[int, Kind]:
    kinds = {"done": Kind.APPLIED, "refused": Kind.REFUSED, "retry": Kind.UNAVAILABLE, "unknown": Kind.UNKNOWN}
    return {code: kind for name, kind in kinds.items() for code in getattr(statuses, name)}


def usual_meaning(status: int) -> Kind:
    if status < 300:
        return Kind.APPLIED
    if status in TURNED_AWAY:
        return Kind.UNAVAILABLE
    # A server may redirect after it has applied a request, unless it asks for the same request elsewhere.
    return Kind.REFUSED if 400 <= status < 500 or status in (307, 308) else Kind.UNKNOWN


class HttpTarget:
    """Runs its calls on an event loop of its own."""

    def __init__(self, entity: Entity, end: End, settings: Deliver) -> None:
        assert settings.http is not None and settings.http.url is not None
        self.end, self.settings, self.http, self.is_action = end, settings, settings.http, entity.kind == "action"
        self.base = str(URL(settings.http.url)).rstrip("/")
        self.meanings = meanings(self.http.statuses)
        self.tokens = wire.Tokens(self.http.oauth2) if self.http.oauth2 else None
        self.tasks: set[asyncio.Task[None]] = set()
        self.loop = asyncio.new_event_loop()
        self.thread = Thread(target=self.loop.run_forever, name=f"http-{end.system}", daemon=True)
        self.thread.start()
        self.session = asyncio.run_coroutine_threadsafe(self._open(), self.loop).result()

    def start(self, calls: list[Call]) -> None:
        def spawn() -> None:
            for call in calls:
                task = self.loop.create_task(self._run(call))
                self.tasks.add(task)
                task.add_done_callback(self.tasks.discard)

        self.loop.call_soon_threadsafe(spawn)

    def read(self, key: str, account: str | None = None) -> Values | None:
        now = time.time()
        call = Call(Write("", self.end.entity, key, "upsert", account=account), now, now + self.settings.timeout)
        return asyncio.run_coroutine_threadsafe(self._read(call), self.loop).result()[0]

    def close(self) -> None:
        asyncio.run_coroutine_threadsafe(self._close(), self.loop).result()
        self.loop.call_soon_threadsafe(self.loop.stop)
        self.thread.join()
        self.loop.close()

    async def _open(self) -> aiohttp.ClientSession:
        return wire.new_session(self.settings.timeout)

    async def _close(self) -> None:
        for task in self.tasks:
            task.cancel()
        await asyncio.gather(*self.tasks, return_exceptions=True)
        await self.session.close()

    async def _run(self, call: Call) -> None:
        try:
            call.result = await self._attempt(call)
        except Failure as failure:
            call.result = failure.result
        except Exception as error:
            call.result = Result(Kind.UNKNOWN, f"the call failed ({type(error).__name__})")

    async def _attempt(self, call: Call) -> Result:
        write, http = call.write, self.http
        is_known = not self.is_action and write.target_key(self.settings.assigns_keys) is not None
        creating, etag = write.may_create, write.etag
        if is_known and http.read:
            found, etag = await self._read(call)
            if isinstance(verdict := compare(self.end, write, found), Result):
                return verdict
            creating = found is None
        if call.only_check:
            return await self._look_up(call, http.lookup) if creating and http.lookup else Result(Kind.ABSENT)

        name = "delete" if write.op == "delete" else "create" if creating else "update"
        request: Request | None = getattr(http, name)
        if request is None:
            raise Failure(Kind.REFUSED, f"`deliver` has no `{name}` request for {write.entity}", final=True)
        headers = {}
        if keys := http.idempotency:
            key = templates.percent(write.write_id)
            headers[keys.header] = f'"{key}"' if keys.quoted else key
        if http.if_match and creating and is_known and http.read and request.method == "PUT":
            headers["If-None-Match"] = "*"
        elif http.if_match and not creating and etag and etag.isprintable() and not etag.startswith("W/"):
            headers["If-Match"] = etag
        answer = await self._send(call, request, headers, None if name == "delete" else "{data}")
        return self._outcome(call, request, answer, creating)

    def _outcome(self, call: Call, request: Request, answer: Answer, creating: bool) -> Result:
        status, result = answer.status, self._result(answer)
        if result.kind is Kind.APPLIED:
            try:
                key = self._assigned(request, answer) if creating and request.key else None
            except ValueError as error:
                return Result(Kind.UNKNOWN, f"HTTP {status}, but {error}")
            return Result(Kind.APPLIED, assigned_key=key, etag=answer.headers.get("ETag"))
        if status in self.meanings:
            return result
        if status in GONE and call.write.op == "delete":
            return Result(Kind.UNCHANGED)
        if status in GONE and not creating and not self.http.read:
            return Result(Kind.PRECONDITION_FAILED)
        # The record moved between our read and our write, so the next attempt reads it again.
        moved = self.http.read and not self.is_action and status in ((409, 412) if creating else (412, *GONE))
        still_running = status == 409 and call.in_doubt and self.http.idempotency
        return replace(result, kind=Kind.BUSY) if moved or still_running else result

    def _result(self, answer: Answer) -> Result:
        status, http = answer.status, self.http
        kind = self.meanings.get(status) or usual_meaning(status)
        if kind is Kind.APPLIED:
            return Result(kind)
        secrets = [http.bearer or "", *(word for value in http.headers.values() for word in value.split()[-1:])]
        if self.tokens:
            secrets += [self.tokens.token, self.tokens.settings.client_secret]
        said = quoted((answer.body or b"").decode(errors="replace"), [s for s in secrets if len(s) > 3])
        wait = answer.retry_after(time.time())
        return Result(kind, f"HTTP {status}", said, overloaded=status in OVERLOADED or wait > 0, retry_after=wait)

    async def _send(self, call: Call, request: Request, headers: dict[str, str], default_body: str | None) -> Answer:
        write, http = call.write, self.http
        if write.account is not None and (write.op != "create" or request is not http.create):
            places = texts([request.path, request.body, http.headers])
            # These are unique across accounts.
            by_id = "{write_id}" in request.path or (self.settings.assigns_keys and request is not http.lookup)
            templates.require_account(write, by_id or any("{account}" in place for place in places))
        url = self.base + templates.fill_path(request.path, write)
        body = templates.fill(default_body if request.body is None else request.body, write)
        body = None if body is None or body is MISSING else dumps(body)
        given = {name: templates.fill_text(value, write, templates.percent) for name, value in http.headers.items()}
        token = await self.tokens.get(self.session, call.deadline) if self.tokens else http.bearer
        merged = {
            name.title(): value
            for name, value in [
                *([("Content-Type", "application/json")] if body else []),
                *given.items(),
                *([("Authorization", f"Bearer {token}")] if token else []),
                *headers.items(),
            ]
        }
        answer = await wire.exchange(self.session, request.method, url, merged, body, call.deadline)
        if answer.status == 401 and self.tokens and token:
            self.tokens.forget(token)
        return answer

    async def _ask(self, call: Call, request: Request) -> tuple[Any, Answer]:
        """The record that a request which writes nothing finds, or None."""
        try:
            answer = await self._send(call, request, {}, None)
            if answer.status in GONE:
                return None, answer
            if answer.status >= 300:
                raise Failure.of(self._result(answer))
            return record_in(request, answer), answer
        except ValueError as error:
            raise Failure(Kind.UNAVAILABLE, f"reading the record failed: {error}") from None
        except Failure as failure:
            if failure.result.kind is Kind.REFUSED:
                raise
            raise Failure.of(replace(failure.result, kind=Kind.UNAVAILABLE)) from None

    async def _read(self, call: Call) -> tuple[Values | None, str | None]:
        if self.http.read is None:
            raise Failure(Kind.REFUSED, f"`deliver` has no `read` request for {self.end.entity}")
        record, answer = await self._ask(call, self.http.read)
        try:
            return None if record is None else self.end.paths.pick(record), answer.headers.get("ETag")
        except BadValue as error:
            raise Failure(Kind.REFUSED, f"the target's record does not fit the topology: {error}") from None

    async def _look_up(self, call: Call, lookup: Request) -> Result:
        record, answer = await self._ask(call, lookup)
        if record is None:
            return Result(Kind.ABSENT)
        try:
            return Result(Kind.APPLIED, assigned_key=self._assigned(lookup, answer) if lookup.key else None)
        except ValueError as error:
            return Result(Kind.BUSY, f"the lookup found it, but {error}")

    @staticmethod
    def _assigned(request: Request, answer: Answer) -> str:
        if request.key == LOCATION:
            key = unquote(urlsplit(answer.headers.get("Location", "")).path.rstrip("/").rpartition("/")[2])
        else:
            key = templates.dig(record_in(request, answer), request.key)
        try:
            return identifier(key, "")
        except BadEvent:
            raise ValueError(f"the answer has no ID at {request.key}") from None


def record_in(request: Request, answer: Answer) -> dict[str, Any] | None:
    """The one record in an answer; None for null or an empty list. Raises ValueError for anything else."""
    record = templates.dig(answer.json(), request.at)
    if isinstance(record, list) and len(record) <= 1:
        record = record[0] if record else None
    if record is not None and not isinstance(record, dict):
        raise ValueError(f"the answer does not hold one record at {request.at or 'its top'}")
    # A search's envelope is an object whether or not it found anything.
    if record is not None and request.key not in (None, LOCATION) and templates.dig(record, request.key) is MISSING:
        raise ValueError(f"the answer has no ID at {request.key}")
    return record
