"""Which setting of a Yellowstone server's config.json lies behind a refusal, which names none."""

from prism_core.pb.geyser_pb2 import SubscribeRequest

FOR_STATUSES = (
    "set grpc.filter_limits.transactions_status.max to at least 1 in the server's config.json"
)

_FILTERS = ("slots", "transactions", "transactions_status", "blocks", "blocks_meta")


def remedy(details: str, request: SubscribeRequest) -> str | None:
    asked = [name for name in _FILTERS if getattr(request, name)]
    if "from_slot is not supported" in details:
        change = "grpc.replay_stored_slots to 150"
    elif "`include_transactions` is not allowed" in details:
        change = "grpc.filter_limits.blocks.include_transactions to true"
    elif "`any` is not allowed" in details and request.blocks:
        change = "grpc.filter_limits.blocks.account_include_any to true"
    elif "`any` is not allowed" in details:
        names = (f"grpc.filter_limits.{name}.any" for name in asked if "transactions" in name)
        change = f"{' and '.join(names)} to true"
    elif "Max amount of filters" in details:
        names = (f"grpc.filter_limits.{name}.max" for name in asked)
        change = f"each of {', '.join(names)} to at least 1"
    else:
        return None
    return f"set {change} in the server's config.json"
