"""What needs attention, and charts of what has been happening."""

from starlette.responses import Response

from echoless.console.visit import Visit

PERIODS = {"10m": (600, "10 minutes"), "1h": (3600, "hour"), "24h": (86_400, "24 hours")}
CHARTS = {
    "change": ("Changes", "reported by the systems"),
    "echo": ("Echoes", "our own writes coming back, not passed on"),
    "duplicate": ("Duplicates", "repeated events, not passed on"),
    "conflict": ("Conflicts", "edits that met a competing one"),
    "lag": ("Lag", "messages waiting for a worker"),
    "retry": ("Retries", "extra tries that finished writes needed"),
}
BUSY_SECONDS = 300
BUSY_CHANGES = 10
"""A record that passes this many changes in that time may be in a loop."""
SHOWN = 5


def show(visit: Visit) -> Response:
    activity, now = visit.follower.activity, visit.now
    usual = "10m" if now - activity.began < PERIODS["10m"][0] else "1h"
    period = asked if (asked := visit.query.get("period", "")) in PERIODS else usual
    charts = [
        (name, title, about, activity.series(name, PERIODS[period][0], now, is_level=name == "lag"))
        for name, (title, about) in CHARTS.items()
    ]
    stops, busiest = visit.index.stops(now), visit.index.busiest(now - BUSY_SECONDS, SHOWN)
    stopped = {stop.scope for stop in stops}
    return visit.page(
        "overview",
        periods=PERIODS,
        period=period,
        charts=charts,
        stops=stops[:SHOWN],
        more_stops=max(len(stops) - SHOWN, 0),
        busy=[(record, count) for record, count in busiest if count >= BUSY_CHANGES and record not in stopped],
        busy_seconds=BUSY_SECONDS,
    )
