# A local trial: one Kafka broker, two workers, the demo's two simulated systems and the console.
name: echoless

x-echoless: &echoless
  build: .
  init: true
  depends_on:
    kafka: {condition: service_healthy}

x-worker: &worker
  <<: *echoless
  command: run topology/demo.yaml --brokers kafka:19092 --state-dir /state
  restart: on-failure
  stop_grace_period: 60s
  environment:
    ECHOLESS_METRICS: 0.0.0.0:9470  # For the other containers. The port is not published
  healthcheck:
    test: [CMD, python, -c, "import http.client as h; c = h.HTTPConnection('127.0.0.1', 9470); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
    interval: 15s
    timeout: 10s
    start_period: 30s

services:
  kafka:
    image: apache/kafka:4.4.0
    ports: ["127.0.0.1:9092:9092"]  # Kafka has no authentication here, so only this machine may reach it
    volumes: ["kafka:/var/lib/kafka/data"]
    environment:
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LISTENERS: HOST://:9092,INTERNAL://:19092,CONTROLLER://localhost:9093
      KAFKA_ADVERTISED_LISTENERS: HOST://127.0.0.1:9092,INTERNAL://kafka:19092
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: HOST:PLAINTEXT,INTERNAL:PLAINTEXT,CONTROLLER:PLAINTEXT
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@localhost:9093
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
    healthcheck:
      test: /opt/kafka/bin/kafka-topics.sh --bootstrap-server kafka:19092 --list
      interval: 10s
      timeout: 20s
      retries: 12

  worker-1:
    <<: *worker
    volumes: ["worker-1:/state"]

  worker-2:
    <<: *worker
    volumes: ["worker-2:/state"]

  systems:
    <<: *echoless
    command: demo --brokers kafka:19092 --systems-only --live

  # Inside a container it must listen beyond loopback, so it needs a login: docker compose exec console cat /state/users
  console:
    <<: *echoless
    command: console topology/demo.yaml --brokers kafka:19092 --wait 300 --host 0.0.0.0 --users /state/users --create-users
    ports: ["127.0.0.1:8080:8080"]
    volumes: ["console:/state"]
    restart: on-failure

volumes:
  kafka:
  worker-1:
  worker-2:
  console:
