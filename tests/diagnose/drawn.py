"""Traffic drawn from a seed: its values, names, accounts and delays all vary."""

import html
import string
from dataclasses import replace
from datetime import datetime, timedelta
from decimal import Decimal
from random import Random
from urllib.parse import quote

from tests.diagnose.traffic import OTHER, START, Log, Loop, iso, local, same

SHAPES = ["echoless", "debezium", "json"]
ACCOUNTS = [("sync", "sync"), ("svc-crm", "Integration User"), ("u4711", "005Dn000004"), (None, None)]
PEOPLE = ["ann", "bob", "cho", "dev"]


class Draw(Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.shape, self.log = self.choice(SHAPES), Log()
        self.accounts = dict(zip(OTHER, self.choice(ACCOUNTS), strict=True))
        self.paths = {"crm": "value", "erp": self.choice(["value", "value", "VALUE", "ZZ_F17"])}
        self.jitter = self.choice([0.02, 0.3, 0.8])

    def about(self, seconds):
        return seconds * self.lognormvariate(0, self.jitter)

    def between(self, least, most):
        return least * (most / least) ** self.random()

    def words(self, count):
        return " ".join("".join(self.choices(string.ascii_lowercase, k=self.randint(4, 9))) for _ in range(count))

    def save(self, system, key, at, value, actor, city="Brno"):
        self.log.save(system, key, at, {self.paths[system]: value, "city": city}, actor)

    def lines(self):
        lines = self.log.lines(self.shape, actors=self.accounts["crm"] is not None)
        return lines + self.sample(lines, len(lines) // 20)

    def loops(self):
        text, scale, length = self.words(6), self.randint(0, 3), self.randint(8, 25)
        amount = Decimal(self.randrange(10**5, 10**8) * 10 + self.randint(1, 9)).scaleb(-4)
        time = f"2027-{self.randint(1, 12):02}-{self.randint(1, 28):02}T{self.randrange(24):02}:17:43Z"
        hours, reacts = self.choice([-8, -5, 1, 2, 5.5, 9]), self.random() < 0.5
        tags, phone = self.words(4).split(), f"20255501{self.randrange(100):02}"
        kinds = {
            "trimming": Loop("trimming", f"{text} ", str.strip),
            "null": Loop("null_or_empty", None, lambda v: ""),
            "case": Loop("letter_case", text, str.upper),
            "rounding": Loop("rounding", amount, lambda v: round(Decimal(v), scale)),
            "truncation": Loop("truncation", text, lambda v: v[:length].rstrip()),
            "local time": Loop("time_zone", time, local(hours)),
            "precision": Loop("time_precision", time, lambda v: v[:17] + "00Z"),
            "boolean": Loop("boolean_format", False, lambda v: "N"),
            "phone": Loop("phone_format", f"+1{phone}", lambda v: f"+1 {phone[:3]}-{phone[3:]}"),
            "order": Loop("list_order", sorted(tags, reverse=True), sorted),
        }
        return {
            name: replace(loop, crm=lambda v, loop=loop: loop.first, reacts=reacts) for name, loop in kinds.items()
        } | {
            "drifting time": Loop("time_zone", time, local(hours), back=lambda v: v.replace(" ", "T") + "Z"),
            "escaping": Loop("growth", f"{text} & co", self.choice([html.escape, quote]), same),
            "signature": Loop("growth", text, lambda v: f"{v} (from ERP)", same),
            "tug of war": Loop("automation", "open", lambda v: "closed", lambda v: "open", reacts=True),
            "blind copy": Loop("no_comparison", text),
        }

    def plant(self, loop):
        """Each way has a delay of its own, from a tenth of a second to some hours."""
        there = self.between(0.1, 10_000)
        hops, at, value = {"erp": there, "crm": there * self.between(0.1, 10)}, START, loop.first
        self.save("crm", "looping", at, value, "ann")
        for system in ["erp", "crm"] * self.randint(25, 60):
            at += (hop := self.about(hops[system]))
            sent = loop.back(value) if system == "crm" else value
            value, actor = getattr(loop, system)(sent), self.accounts[system]
            if loop.reacts and (system == "crm" or loop.cause == "automation"):
                self.save(system, "looping", at - min(hop / 2, self.about(0.5)), sent, actor)
            self.save(system, "looping", at, value, actor)

    def healthy(self):
        """Records that people and jobs keep busy. Every save is echoed once, in order, and soon or late."""
        time = datetime.fromisoformat("2027-03-01T09:00:00+00:00")
        text = self.words(60)
        stories = {
            "counter": lambda n, at: n,
            "walk": lambda n, at: self.randrange(4),
            "toggle": lambda n, at: bool(n % 2),
            "status": lambda n, at: ["open", "done"][n % 2],
            "near": lambda n, at: [Decimal("19.99"), 20][n % 2],
            "surname": lambda n, at: ["Smith", "Smith-Jones"][n % 2],
            "cleared": lambda n, at: [None, "call back"][n % 2],
            "typing": lambda n, at: text[: 5 + 4 * n],
            "seen": lambda n, at: iso(at),
            "daily": lambda n, at: (time + timedelta(n)).isoformat(),
            "price": lambda n, at: Decimal(self.randrange(10**5)).scaleb(-3),
        }
        for name, story in stories.items():
            by_job = name not in ("near", "surname", "typing") and self.random() < 0.5
            gap, lag = self.between(1 if by_job else 15, 50_000), self.between(0.1, 60)
            homes, staff = self.choice([["crm"], ["erp"], ["crm", "erp"]]), self.sample(PEOPLE, self.randint(1, 4))
            at = echoed = START
            for n in range(self.randint(8, 70)):
                at += self.about(gap) if by_job else 5 + self.expovariate(1 / gap)
                at, home = (max(at, echoed + 1) if len(homes) > 1 else at), self.choice(homes)
                echoed, value = max(echoed + 0.01, at + self.about(lag)), story(n, at)
                kept = round(value, 2) if name == "price" else value
                self.save(home, name, at, value, "batch-service" if by_job else self.choice(staff))
                self.save(OTHER[home], name, echoed, kept, self.accounts[OTHER[home]])
        gap, lag = self.choice([900, 3600, 86_400]), self.between(0.1, 60)
        for n in range(self.randint(8, 70)):
            for key, at, kept in (("resaved", START + n * gap, "Ada"), ("nightly", START + n * 86_400, "ADA")):
                self.save("crm", key, at, "Ada", "batch-service")
                self.save("erp", key, at + self.about(lag), kept, self.accounts["erp"])
