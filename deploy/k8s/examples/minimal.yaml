# The Secret "prism" holds DATABASE_URL and RPC_WS_ENDPOINT.
settings:
  KAFKA_BOOTSTRAP_SERVERS: kafka.kafka.svc:9092
  RETENTION_DAYS: 7

chains:
  solana:
    RPC_WS_ENDPOINT: {secret: prism}
