#!/bin/sh
# The image applies POSTGRES_PASSWORD only to a new volume, so an older one would keep its own.
set -eu
if [ -s "$PGDATA/PG_VERSION" ]; then
  quoted=$(sed "s/'/''/g" <<END
$POSTGRES_PASSWORD
END
  )
  gosu postgres postgres --single -c exit_on_error=on postgres >/dev/null <<END
ALTER ROLE prism PASSWORD '$quoted'
END
fi
exec docker-entrypoint.sh "$@"
