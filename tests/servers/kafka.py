"""Real Apache Kafka on loopback. `python -m tests.servers.kafka` runs one broker in the foreground."""

import argparse
import base64
import secrets
import signal
import sys
import tempfile
from contextlib import ExitStack, suppress
from pathlib import Path

from tests.servers.java import QUICK_START, java_command, java_tool, write_properties
from tests.servers.process import HOST, NotInstalled, Process, free_port, is_free, run

VERSION = "4.4.0"


class Kafka:
    """A cluster that runs for the length of a `with` block. Topics are never created automatically.

    `brokers` is the address of the plain listeners, where a client may do everything. Three nodes replicate
    three times and need two in sync. `secure` adds SASL_SSL listeners and an authorizer: `admin` and `nobody`
    are then the librdkafka settings of a user with every right and of one with none. `settings` overrides broker
    properties, and `port` fixes the first node's plain port.
    """

    def __init__(self, nodes=1, *, secure=False, settings=None, port=None, jvm=QUICK_START):
        self._secure = secure
        self._settings = settings or {}
        self._jvm = jvm
        listeners = ["PLAINTEXT", "CONTROLLER", *(["SASL_SSL"] if secure else [])]
        self._ports = [{listener: free_port() for listener in listeners} for _ in range(nodes)]
        if port:
            self._ports[0]["PLAINTEXT"] = port
        self._running = {}
        self.brokers = self._addresses("PLAINTEXT")

    def __enter__(self):
        with ExitStack() as stack:
            self.folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="echoless-kafka-")))
            stack.callback(self._kill_all)
            self._java = java_command(
                [f"org.apache.kafka:kafka_2.13:{VERSION}"], self.folder, self._jvm, "kafka.server.KafkaRaftServer"
            )
            security = self._set_up_security() if self._secure else {}
            cluster = base64.urlsafe_b64encode(b"e" + secrets.token_bytes(15)).decode().rstrip("=")
            nodes = range(len(self._ports))
            for node in nodes:
                file = write_properties(self._file(node), self._properties(node) | security | self._settings)
                run(*self._java, "kafka.tools.StorageTool", "format", "--cluster-id", cluster, "--config", file)
            self.start(*nodes)
            self._cleanup = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._cleanup.close()

    def start(self, *nodes):
        """Start nodes with the data and ports they had, and wait until they serve. A node's index is its broker id."""
        for node in nodes:
            assert node not in self._running, f"node {node} is running"
            command = [*self._java, "kafka.Kafka", self._file(node)]
            self._running[node] = Process(command, self.folder / f"{node}.log")
        for process in map(self._running.get, nodes):
            process.wait_until(lambda process=process: "Kafka Server started" in process.output())

    def kill(self, node):
        """End a node with SIGKILL."""
        self._running.pop(node).kill()

    def process(self, node):
        return self._running[node]

    def _kill_all(self):
        for node in list(self._running):
            self.kill(node)

    def _file(self, node):
        return self.folder / f"{node}.properties"

    def _addresses(self, listener):
        return ",".join(f"{HOST}:{ports[listener]}" for ports in self._ports)

    def _properties(self, node):
        replicas = min(len(self._ports), 3)
        in_sync = replicas // 2 + 1
        listeners = ",".join(f"{name}://{HOST}:{port}" for name, port in self._ports[node].items())
        voters = ",".join(f"{voter}@{HOST}:{ports['CONTROLLER']}" for voter, ports in enumerate(self._ports))
        return {
            "process.roles": "broker,controller",
            "node.id": node,
            "log.dirs": self.folder / f"data-{node}",
            "listeners": listeners,
            "advertised.listeners": listeners,
            "listener.security.protocol.map": "PLAINTEXT:PLAINTEXT,CONTROLLER:PLAINTEXT,SASL_SSL:SASL_SSL",
            "inter.broker.listener.name": "PLAINTEXT",
            "controller.listener.names": "CONTROLLER",
            "controller.quorum.voters": voters,
            "auto.create.topics.enable": False,
            "default.replication.factor": replicas,
            "min.insync.replicas": in_sync,
            "offsets.topic.replication.factor": replicas,
            "offsets.topic.num.partitions": 3,
            "transaction.state.log.replication.factor": replicas,
            "transaction.state.log.min.isr": in_sync,
            "transaction.state.log.num.partitions": 3,
            "share.coordinator.state.topic.replication.factor": replicas,
            "share.coordinator.state.topic.min.isr": in_sync,
            "group.initial.rebalance.delay.ms": 0,
        }

    def _set_up_security(self):
        """Make a CA, a certificate and two users, and return the broker properties that use them."""
        store, ca = self.folder / "keys.p12", self.folder / "ca.pem"
        passwords = {name: secrets.token_hex(12) for name in ("store", "admin", "nobody")}
        keytool = [java_tool("keytool"), "-keystore", store, "-storepass", passwords["store"]]
        new_key = [*keytool, "-genkeypair", "-keyalg", "EC"]
        run(*new_key, "-alias", "ca", "-dname", "CN=Test CA", "-ext", "bc:c")
        run(*new_key, "-alias", "broker", "-dname", "CN=broker", "-ext", f"san=ip:{HOST}", "-signer", "ca")
        run(*keytool, "-exportcert", "-rfc", "-alias", "ca", "-file", ca)
        run(*keytool, "-delete", "-alias", "ca")  # or the broker may present the CA's key as its own
        self.admin, self.nobody = (
            {
                "bootstrap.servers": self._addresses("SASL_SSL"),
                "security.protocol": "SASL_SSL",
                "ssl.ca.location": str(ca),
                "sasl.mechanism": "PLAIN",
                "sasl.username": user,
                "sasl.password": passwords[user],
            }
            for user in ("admin", "nobody")
        )
        return {
            "ssl.keystore.type": "PKCS12",
            "ssl.keystore.location": store,
            "ssl.keystore.password": passwords["store"],
            "sasl.enabled.mechanisms": "PLAIN",
            "listener.name.sasl_ssl.plain.sasl.jaas.config": (
                "org.apache.kafka.common.security.plain.PlainLoginModule required "
                f'user_admin="{passwords["admin"]}" user_nobody="{passwords["nobody"]}";'
            ),
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "super.users": "User:admin;User:ANONYMOUS",  # ANONYMOUS is whoever uses a plain listener
        }


def main():
    parser = argparse.ArgumentParser(description="Run one Kafka broker until Ctrl-C, then delete its data.")
    parser.add_argument("--port", type=int, default=9092)
    parser.add_argument("--heap", default="1g", help="the largest Java heap (default: 1g)")
    options = parser.parse_args()
    if not is_free(options.port):
        sys.exit(f"{HOST}:{options.port} is in use")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        with suppress(KeyboardInterrupt), Kafka(port=options.port, jvm=[f"-Xmx{options.heap}"]) as kafka:
            print(
                f"Kafka {VERSION} is ready on {kafka.brokers}. Ctrl-C stops it and deletes {kafka.folder}.", flush=True
            )
            kafka.process(0).wait()
            sys.exit(f"Kafka exited:\n{kafka.process(0).output()[-4000:]}")
    except NotInstalled as missing:
        sys.exit(str(missing))


if __name__ == "__main__":
    main()
