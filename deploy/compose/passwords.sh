#!/bin/sh
# Gives .env a random value for each secret that it does not name yet.
set -eu
umask 077
touch .env
chmod 600 .env
for name in KAFKA_PASSWORD POSTGRES_PASSWORD GRAFANA_PASSWORD ADMIN_KEYS; do
  if ! grep -Eq "^[^#=]*\b$name *[=:]" .env; then
    [ -z "$(tail -c 1 .env)" ] || echo >>.env
    echo "$name=$(od -An -N20 -tx1 /dev/urandom | tr -d ' \n')" >>.env
    echo "Made $name in .env"
  fi
done
