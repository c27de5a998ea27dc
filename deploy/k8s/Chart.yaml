apiVersion: v2
name: prism
description: A real-time Solana and EVM indexer, on your own Kafka and PostgreSQL
type: application
version: 0.2.0
appVersion: "0.2.0"
kubeVersion: ">=1.30.0-0" # the API's preStop sleep
