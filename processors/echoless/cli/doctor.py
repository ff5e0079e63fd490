"""`echoless doctor`."""

import typer

from echoless.cli.options import LOCAL, Brokers, Format, Shape, Topology
from echoless.cli.terminal import print_json, say


def doctor(topology: Topology, brokers: Brokers = LOCAL, output: Format = Shape.text) -> None:
    """Check the connection, permissions, topics and stored state for a topology. It changes nothing."""
    from echoless.operate.doctor import examine
    from echoless.topology import load

    findings = examine(load(topology), brokers)
    if output is Shape.json:
        print_json({"healthy": not findings, "findings": findings})
    else:
        for finding in findings:
            say(f"{finding.check}: {finding.detail}")
        say(f"Findings: {len(findings)}." if findings else "No findings.", err=True)
    raise typer.Exit(int(bool(findings)))
