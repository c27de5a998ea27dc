# Prism with its own Kafka, PostgreSQL, Prometheus and Grafana. See docs/compose.md.
#   make up                follows the node that your settings name
#   make up PROFILE=demo   follows a simulated chain, apart from your data
# Both first put random passwords in .env, as `make passwords` does alone.
name: prism

x-container: &container
  restart: unless-stopped
  logging:
    driver: local
    options: {max-size: 10m, max-file: "3"}

x-storage: &storage
  KAFKA_BOOTSTRAP_SERVERS: kafka:19092
  KAFKA_SECURITY_PROTOCOL: SASL_PLAINTEXT
  KAFKA_SASL_MECHANISM: PLAIN
  KAFKA_SASL_USERNAME: prism
  KAFKA_SASL_PASSWORD: ${KAFKA_PASSWORD:?run make passwords}
  PGPASSWORD: &password ${POSTGRES_PASSWORD:?run make passwords} # outside the URL: no escaping
  RETENTION_DAYS: ${RETENTION_DAYS:-7}
  RETENTION_GB: ${RETENTION_GB:-20}
  PARTITION_SLOTS:
  KAFKA_RETENTION_DAYS: ${KAFKA_RETENTION_DAYS:-7}
  KAFKA_RETENTION_GB: ${KAFKA_RETENTION_GB:-2}

# A name with no value comes from your environment or from .env, if it is set there.
x-tuning: &tuning
  ACCOUNT_BATCH_TIMEOUT_MS:
  API_CORS_ORIGINS:
  API_KEYS:
  API_STATEMENT_TIMEOUT_MS:
  BATCH_SIZE:
  BATCH_TIMEOUT_MS:
  CONSOLE_LOG: ${CONSOLE_LOG:-false}
  DLQ_MAX_RATIO:
  FOLD_AFTER_HOURS:
  EVENT_RETENTION_DAYS:
  KAFKA_COMPRESSION:
  KAFKA_PARTITIONS:
  KAFKA_SESSION_SECONDS:
  LIVENESS_SECONDS:
  LOG_FORMAT:
  PAY_BASE_URL:
  RECONCILE_RATE:
  RECONNECT_SECONDS:
  RETENTION_SLOTS:
  WALLET_RETENTION_DAYS:
  RPC_CONCURRENCY:
  RPC_RATE_LIMIT:
  STALL_SECONDS:
  WEBHOOK_PRIVATE_HOSTS:

x-prism: &prism
  <<: *container
  image: prism
  pull_policy: never
  init: true
  read_only: true
  tmpfs: [/tmp]
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  stop_grace_period: 30s # a service drains for up to 20 s
  healthcheck:
    test:
      - CMD
      - python
      - -c
      - |
        import http.client, os, sys
        probe = http.client.HTTPConnection("127.0.0.1", int(os.getenv("METRICS_PORT", 9090)))
        probe.request("GET", "/ready")
        reply = probe.getresponse()
        print(reply.read().decode())
        sys.exit(reply.status != 200)
    interval: 10s
    timeout: 5s
    start_period: 60s

x-servers: &servers
  kafka: {condition: service_healthy}
  postgres: {condition: service_healthy}

x-live: &live
  <<: *prism
  profiles: &live-profiles ["", live] # the empty name is active only while no profile is named
  depends_on:
    migrate: {condition: service_completed_successfully}
  extra_hosts: ["host.docker.internal:host-gateway"]
  environment: &live-settings # in each service, so that `exec` can run any command in any of them
    <<: [*storage, *tuning]
    DATABASE_URL: postgresql://prism@postgres/prism
    EVM_RPC_ENDPOINT:
    EVM_START_BLOCK:
    EVM_STRIDE_SECONDS:
    EVM_TRACES:
    FOLLOW:
    GRPC_BLOCKS:
    GRPC_CA_FILE: # a path inside the containers, so mount the file
    GRPC_COMPRESSION:
    GRPC_ENDPOINT:
    RECONCILE_TOKENS:
    RPC_HTTP_ENDPOINT:
    RPC_WS_ENDPOINT:
    START_SLOT:
    STREAM_MODE:
    TOPIC_PREFIX:
    X_TOKEN:

services:
  kafka:
    <<: *container
    image: apache/kafka:4.2.2
    ports: ["127.0.0.1:${KAFKA_PORT:-9092}:9092"]
    volumes: ["kafka:/var/lib/kafka/data"]
    stop_grace_period: 60s
    environment:
      CLUSTER_ID: cHJpc20tY29tcG9zZS0wMQ
      KAFKA_NODE_ID: 1
      KAFKA_PROCESS_ROLES: broker,controller
      KAFKA_LISTENERS: INTERNAL://:19092,HOST://:9092,CONTROLLER://127.0.0.1:9093
      KAFKA_ADVERTISED_LISTENERS: INTERNAL://kafka:19092,HOST://127.0.0.1:${KAFKA_PORT:-9092}
      # On Linux, any user of the machine can also reach a port that is not published.
      KAFKA_LISTENER_SECURITY_PROTOCOL_MAP: INTERNAL:SASL_PLAINTEXT,HOST:SASL_PLAINTEXT,CONTROLLER:SASL_PLAINTEXT
      KAFKA_SASL_ENABLED_MECHANISMS: PLAIN
      KAFKA_SASL_MECHANISM_INTER_BROKER_PROTOCOL: PLAIN
      KAFKA_SASL_MECHANISM_CONTROLLER_PROTOCOL: PLAIN
      KAFKA_LISTENER_NAME_INTERNAL_PLAIN_SASL_JAAS_CONFIG: &login >-
        org.apache.kafka.common.security.plain.PlainLoginModule required
        username="prism" password="${KAFKA_PASSWORD:-}" user_prism="${KAFKA_PASSWORD:-}";
      KAFKA_LISTENER_NAME_HOST_PLAIN_SASL_JAAS_CONFIG: *login
      KAFKA_LISTENER_NAME_CONTROLLER_PLAIN_SASL_JAAS_CONFIG: *login
      KAFKA_INTER_BROKER_LISTENER_NAME: INTERNAL
      KAFKA_CONTROLLER_LISTENER_NAMES: CONTROLLER
      KAFKA_CONTROLLER_QUORUM_VOTERS: 1@127.0.0.1:9093
      KAFKA_LOG_DIRS: /var/lib/kafka/data
      KAFKA_LOG_SEGMENT_BYTES: 268435456
      KAFKA_OFFSETS_TOPIC_NUM_PARTITIONS: 1
      KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR: 1
      KAFKA_OFFSETS_RETENTION_MINUTES: 5256000 # a stack left down for weeks resumes where it stopped
      KAFKA_TRANSACTION_STATE_LOG_MIN_ISR: 1
      KAFKA_TRANSACTION_STATE_LOG_REPLICATION_FACTOR: 1
      KAFKA_GROUP_INITIAL_REBALANCE_DELAY_MS: 0
      KAFKA_AUTO_CREATE_TOPICS_ENABLE: "false"
      KAFKA_GROUP_MIN_SESSION_TIMEOUT_MS: 1000
      KAFKA_LOG_RETENTION_CHECK_INTERVAL_MS: 5000
      # The broker also logs to files in the container, and never deletes them.
      KAFKA_LOG4J_LOGGERS: kafka=WARN,org.apache.kafka=WARN
    healthcheck:
      test:
        - CMD-SHELL
        - |
          printf '%s\n' security.protocol=SASL_PLAINTEXT sasl.mechanism=PLAIN \
            "sasl.jaas.config=$$KAFKA_LISTENER_NAME_INTERNAL_PLAIN_SASL_JAAS_CONFIG" >/tmp/client.properties
          /opt/kafka/bin/kafka-broker-api-versions.sh --bootstrap-server kafka:19092 --command-config /tmp/client.properties
      interval: 60s # each check starts a JVM
      timeout: 20s
      start_period: 120s
      start_interval: 3s

  postgres:
    <<: *container
    image: postgres:18
    ports: ["127.0.0.1:${POSTGRES_PORT:-5432}:5432"]
    volumes:
      - postgres:/var/lib/postgresql # since 18, the image keeps its data in 18/docker under this
      - ./deploy/compose/demo.sql:/docker-entrypoint-initdb.d/demo.sql:ro
      - ./deploy/compose/postgres.sh:/usr/local/bin/prism-postgres.sh:ro
    entrypoint: [sh, /usr/local/bin/prism-postgres.sh]
    shm_size: 256m
    stop_grace_period: 60s
    environment:
      POSTGRES_USER: prism
      POSTGRES_PASSWORD: *password
      POSTGRES_INITDB_ARGS: --encoding=UTF8 --locale=C
    command:
      - postgres
      - --max_connections=200
      - --max_locks_per_transaction=256 # a query locks every partition that it might read
      - --shared_buffers=256MB
      - --work_mem=16MB
      - --max_wal_size=4GB
      - --checkpoint_timeout=15min
      - --random_page_cost=1.1
      - --jit=off
    healthcheck:
      # Over TCP, which the temporary server of the first start does not listen on.
      test: [CMD, pg_isready, --host=127.0.0.1, --username=prism]
      interval: 5s
      timeout: 5s
      start_period: 120s

  migrate:
    <<: *live
    build: .
    command: [migrate]
    restart: "no"
    healthcheck: {disable: true}
    depends_on: *servers

  ingest:
    <<: *live
    command: [ingest]

  refractor:
    <<: *live
    command: [refractor]
    environment: # it puts these rules on the control topic, where the rest find them
      <<: *live-settings
      BALANCE_CHANGES:
      EVM_LARGE_TRANSFER:
      INDEX_SCOPE:
      LARGE_TRANSFER_SOL:
      WATCH_ADDRESSES:

  writer:
    <<: *live
    command: [writer]

  history:
    <<: *live
    command: [history]

  reconciler:
    <<: *live
    command: [reconciler]

  notifier:
    <<: *live
    command: [notifier]

  api:
    <<: *live
    command: [api]
    environment:
      <<: *live-settings
      ADMIN_KEYS: # from .env. No other service gets it.
    ports: &api-port ["127.0.0.1:${API_PORT:-3000}:3000"]

  prometheus: &prometheus
    <<: *container
    profiles: *live-profiles
    image: prom/prometheus:v3.5.0
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9091}:9090"]
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --storage.tsdb.retention.time=15d
      - --storage.tsdb.retention.size=1GB
    volumes:
      - prometheus:/prometheus
      - ./deploy/compose/prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - &alerts ./deploy/k8s/files/alerts.yml:/etc/prometheus/alerts.yml:ro
    healthcheck:
      test: [CMD, wget, -qO-, -Y, "off", "http://127.0.0.1:9090/-/ready"]
      interval: 10s
      timeout: 5s
      start_period: 60s

  grafana:
    <<: *container
    image: grafana/grafana:12.3.3
    ports: ["127.0.0.1:${GRAFANA_PORT:-3001}:3000"]
    entrypoint: # Grafana applies the password only to a new volume, so an older one would keep its own
      - sh
      - -c
      - |
        [ ! -f "$$GF_PATHS_DATA/grafana.db" ] || printenv GF_SECURITY_ADMIN_PASSWORD |
          grafana cli --homepath "$$GF_PATHS_HOME" admin reset-admin-password --password-from-stdin
        exec /run.sh
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true" # as a viewer
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?run make passwords}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/prism.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
    volumes:
      - grafana:/var/lib/grafana
      - ./deploy/compose/grafana/datasources.yml:/etc/grafana/provisioning/datasources/prism.yml:ro
      - ./deploy/compose/grafana/dashboards.yml:/etc/grafana/provisioning/dashboards/prism.yml:ro
      - ./deploy/k8s/files/dashboard.json:/etc/grafana/dashboards/prism.json:ro
    healthcheck:
      test: [CMD, wget, -qO-, -Y, "off", "http://127.0.0.1:3000/api/health"]
      interval: 10s
      timeout: 5s
      start_period: 120s

  # The demo has a database, topics and a Prometheus of its own, and takes none of your endpoints.
  demo:
    <<: *prism
    profiles: [demo]
    build: .
    command: [up, --demo]
    restart: "no" # a restart would leave the simulator behind in the old network
    stop_grace_period: 120s # `prism up` drains its services one after another
    ports: *api-port
    depends_on: *servers
    environment:
      <<: [*storage, *tuning]
      DATABASE_URL: postgresql://prism@postgres/demo
      TOPIC_PREFIX: prism-demo
      ADMIN_KEYS:
      BALANCE_CHANGES:
      INDEX_SCOPE: all
      LARGE_TRANSFER_SOL:
      WATCH_ADDRESSES: FQihCGgsPyyygTaY4LuiJGN6josHEio2ABabhwJzHtCZ # the simulated shop
      STREAM_MODE: grpc
      GRPC_ENDPOINT: http://127.0.0.1:10000
      RPC_WS_ENDPOINT: ws://127.0.0.1:8899
      RPC_HTTP_ENDPOINT: http://127.0.0.1:8899
      EVM_RPC_ENDPOINT: http://127.0.0.1:8545
      EVM_TRACES: "true"

  simulator:
    <<: *prism
    profiles: [demo]
    network_mode: service:demo # it listens on loopback only
    command: [simulate, --port=8899, --grpc-port=10000, --evm-port=8545, --reward-rate=0.01, --age-file=chain-age]
    restart: "no"
    healthcheck: {disable: true} # the demo is ready only while the simulator answers
    volumes: ["demo-chain:/var/lib/prism"]

  demo-prometheus:
    <<: *prometheus
    profiles: [demo]
    restart: "no"
    networks:
      default: {aliases: [prometheus]} # where Grafana looks
    volumes:
      - demo-prometheus:/prometheus
      - ./deploy/compose/prometheus-demo.yml:/etc/prometheus/prometheus.yml:ro
      - *alerts

volumes:
  kafka:
  postgres:
  prometheus:
  grafana:
  demo-chain:
  demo-prometheus:
