"""What `prism up` prints once it is ready."""

from prism_dev.local.ports import local_url
from prism_runtime.settings import Settings


def banner(settings: Settings, note: str, own_kafka: bool) -> str:
    api = local_url(settings.api_host, settings.api_port)
    kept = [f"Tables   {_kept(settings, 'RETENTION_DAYS', 'RETENTION_SLOTS', 'RETENTION_GB')}"]
    if own_kafka:
        kept += [f"Topics   each {_kept(settings, 'KAFKA_RETENTION_DAYS', 'KAFKA_RETENTION_GB')}"]
    lines = (
        f"Web      {api}/",
        f"API      {api}/api/stats",
        f"Docs     {api}/docs",
        f"Metrics  {local_url(settings.metrics_host, settings.metrics_port)}/metrics",
        f"Data     {settings.prism_home}",
        *kept,
    )
    return (
        f"\nPrism is ready.{note}\n"
        + "".join(f"  {line}\n" for line in lines)
        + "`prism env` prints how to reach Kafka and PostgreSQL. Ctrl-C stops everything.\n"
    )


def _kept(settings: Settings, *names: str) -> str:
    values = {name: getattr(settings, name.lower()) for name in names}
    limits = " or ".join(f"{name}={value:.12g}" for name, value in values.items() if value)
    return f"drop old data at {limits} (0 lifts a limit)" if limits else "keep everything"
