"""Links, as operators meet them: people know a record by a system's own ID, and the core by our key."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING

from echoless.agents.base import Output
from echoless.agents.link_table import IDS, RECORDS, Link, Table, space_of, spellings, text_of
from echoless.agents.state import MemoryStore, State
from echoless.core.inputs import Source, record_id
from echoless.errors import UsageError
from echoless.formats.base import Message
from echoless.operate.scopes import Scope
from echoless.operate.sync import Sync

if TYPE_CHECKING:
    from echoless.agents.link import Linker
    from echoless.operate.exports import Export, Row


def our_key(sync: Sync, entity: str | None, name: str, account: str | None = None) -> str:
    """For `SYSTEM:ID`, or an ID that only one system has. Any other name comes back as it is."""
    found = sync.plan.entities.get(entity or "")
    if found is None or not found.keyed:
        return name
    wanted = {IDS + spelling.encode() for spelling in spellings(found, name, account)}
    wanted.add(RECORDS + record_id(found.name, name, account).encode())
    state = State(MemoryStore())
    state.staged = {m.key(): m.value() for m in sync.read(sync.plan.topics.links_changelog) if m.key() in wanted}
    keys = Table(sync.plan, state).keys_named(found, name, account)
    if len(keys) > 1:
        raise UsageError(f"{name} is the ID of different records in different systems; write it as SYSTEM:{name}")
    return keys[0] if keys else name


def in_our_keys(sync: Sync, scope: Scope) -> Scope:
    return scope if scope.key is None else replace(scope, key=our_key(sync, scope.entity, scope.key, scope.account))


@contextmanager
def private_linker(sync: Sync) -> Iterator["Linker | None"]:
    """A copy of the workers' linker, if the topology has one."""
    from echoless.agents.link import Linker

    if not sync.plan.has_links:
        yield None
        return
    with sync.state_of(sync.plan.topics.links_changelog, 0) as state:
        yield Linker(sync.plan, state)


def through(linker: "Linker | None", out: list[Output], now: float) -> list[Output]:
    """These messages, and what a private linker makes of those that are for it."""
    if linker is None:
        return out
    links, made = linker.plan.topics.links, list(out)
    linker.handle([Message(Source(links, 0, 0, now), m[2], m[3]) for m in out if m[0] == links], now, made)
    linker.state.commit()
    return made


def translated(export: "Export", linker: "Linker | None") -> Iterator["Row"]:
    """An export's rows under our keys. To leave out an unknown ID would make its record look missing."""
    entity, end = export.entity, export.end
    if linker is None or not entity.linked:
        yield from export
        return

    def link_of(name: str, own_id: str, row: "Row", *accounts: str | None) -> Link:
        there = linker.plan.entities[name].ends[end.system]
        for account in (row.account, *accounts):
            if link := linker.table.find(there, own_id, account):
                return link
        where, hint = "", ""
        if row.account is not None:
            where, hint = f" in account {row.account}", ", or remove the column `account` if its events name none"
        raise export.fault(row.line, f"{name} {own_id}{where} is not linked; have {end.system} report it first{hint}")

    for row in export:
        for field, referred in entity.references.items():
            if (own_id := text_of(row.data.get(field))) and not end.forms[field].is_empty(own_id):
                row.data[field] = link_of(referred, own_id, row, None).key
        # Under any account but its link's, a row would pass for a record that the other systems lack.
        link = link_of(entity.name, row.key, row) if entity.keyed else None
        if link and (current := link.ids[space_of(end)]) != row.key:
            raise export.fault(row.line, f"{entity.name} {row.key} was deleted and is now {current}; export again")
        yield replace(row, key=link.key) if link else row
        linker.table.flush()
