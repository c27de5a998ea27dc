"""Every kind of fault. Each sets data moving, strikes, and takes its cause away again."""

import math
import re
from functools import partial

from tests.chaos.decoders import add_decoder, lock_decoder
from tests.chaos.dropping import drop_payment
from tests.chaos.losses import cut_power, go_back_in_time, kill_providers, lose_kafka, lose_tail
from tests.chaos.rules import GUEST
from tests.chaos.stalls import freeze_kafka, freeze_service, late_finality
from tests.chaos.world import MODES

STREAMS = ("grpc", "websocket")


def kill_service(service, world, random):
    victim = random.choice(world.ready(service))
    world.load(random)
    world.end(service, victim, kill=True)
    if service == "ingest":
        world.mode = random.choice([mode for mode in MODES if mode != world.mode])
    if service == "refractor":
        world.change_rules()
    world.start(service)


def kill_server(name, world, random):
    server = getattr(world, name)
    world.load(random)
    server.kill()
    world.flow(3)
    server.start()


def scale_up_and_down(service, world, random):
    if service == "refractor":
        world.ready(service)  # so that it has announced its own
        world.change_rules()  # the two then differ, and either may be the one that stays
    world.start(service)
    world.ready(service)
    world.load(random)
    world.end(service, random.choice(world.running[service]), kill=False)


def change_mode(world, random):
    world.ready("ingest")
    world.load(random)
    world.providers = 1
    world.restart_ingest(random.choice([mode for mode in MODES if mode != world.mode]))


def second_ingest(world, random):
    modes = [world.mode, random.choice(MODES)]
    world.mode = modes[1]
    second = world.start("ingest")
    both = world.ready("ingest")
    published = re.compile(r'indexer_tx_received_total{chain="solana"} [1-9]')
    world.wait(lambda: published.search(second.http.get("/metrics").text), "both to publish")
    world.load(random)
    loser = random.randrange(2)
    world.end("ingest", both[loser], kill=random.random() < 0.5)
    world.mode = modes[1 - loser]


def disconnect(world, random):
    world.follow_by(*STREAMS)
    world.load(random)
    world.node.disconnect()


def drop_blocks(world, random):
    world.follow_by(*STREAMS)
    world.node.faults.drop_slots.update(world.upcoming(2))
    world.load(random)


def null_blocks(world, random):
    world.follow_by("websocket")
    world.node.faults.null_blocks.update(world.upcoming(2))
    world.load(random)


def damage_grpc_slot(switch, blocks, world, random):
    """The node takes a slot off the list when it has sent it damaged."""
    if (world.mode, world.grpc_blocks) != ("grpc", blocks):
        world.restart_ingest("grpc", GRPC_BLOCKS=blocks)
    world.follow_by("grpc")
    armed, slots = getattr(world.node.faults, switch), world.upcoming(200)
    armed.update(slots)
    world.load(random)
    world.wait(lambda: len(armed) < len(slots), "the damaged slot to be sent")
    armed.clear()


def rate_limit(world, random):
    faults = world.node.faults
    world.follow_by(*MODES)
    faults.drop_slots.update(world.upcoming(2))  # so that a stream needs the RPC too
    faults.retry_after, faults.rate_limit_next = random.choice([None, 0.2, 1]), 3
    world.load(random)
    world.wait(lambda: not faults.rate_limit_next, "the requests that get 429")


def rpc_down(world, random):
    node = world.node
    world.follow_by(*MODES)
    node.faults.drop_slots.update(world.upcoming(2))
    node.faults.rpc_down = True
    world.load(random)
    last = node.requests[-1]
    world.wait(lambda: node.requests[-1] is not last, "a request that gets 503")
    node.faults.rpc_down = False


def refuse_from_slot(world, random):
    """Only an ingest with no RPC endpoint repairs with from_slot."""
    node = world.node
    world.catch_up(node.tip)
    world.providers = 1
    world.restart_ingest("grpc", RPC_HTTP_ENDPOINT="")
    world.follow_by("grpc")
    node.faults.from_slot = random.choice(["out_of_range", "unsupported", "ahead"])
    dropped, tip = world.upcoming(2), node.tip
    node.faults.drop_slots.update(dropped)
    world.load(random)

    def asked():
        calls = [request for method, request in node.requests if method == "Subscribe"]
        return any(call.from_slot > tip for call in calls)

    world.wait(asked, "a request with from_slot")
    node.faults.drop_slots.clear()  # a replay would leave them out as well
    node.faults.from_slot = "serve"
    world.catch_up(dropped[-1])
    world.restart_ingest("grpc")


def orphan(replaced, world, random):
    """On a slot that the chain then fills with another block, or that it skips."""
    node = world.node
    world.follow_by(*STREAMS)
    while node.chain.has_block(node.tip + 1) != replaced:
        world.flow(1)
    world.announce_orphan(node.tip + 1)
    world.load(random)


def reorg(world, random):
    """A fork of the EVM chain is stored, and gives way during this fault or one of the next."""
    evm, depth = world.evm, random.randint(2, 4)
    evm.leave_fork()
    evm.fork(depth)
    evm.rest, top = math.inf, evm.truth.orphans[evm.tip].hash
    sql = "SELECT 1 FROM evm_blocks WHERE block_hash = %s"
    world.wait(lambda: world.stack.query(sql, top), "the fork to be stored")
    evm.rest = random.randrange(6)
    world.load(random)


def backfill(world, random):
    """Over final blocks that are stored under older rules. The next fault may strike their way."""
    if len(world.given_rules) == 1:
        kill_service("refractor", world, random)
    world.ready("refractor")
    world.versions.read()
    version, running = max(world.versions.announced), []
    for truth in world.truths if random.random() < 0.5 else [world.truth]:
        layout = truth.layout
        sql = f"""SELECT {layout.height} AS height FROM {layout.manifests}
            WHERE rules_version < %s AND {layout.height} <= %s ORDER BY 1 DESC LIMIT 8"""
        older = world.wait(
            lambda sql=sql, truth=truth: world.stack.query(sql, version, truth.finalized()),
            "a final block with older rules",
        )
        heights = [row["height"] for row in older if truth.blocks[row["height"]].hash]
        flags = f"--from={min(heights)}", f"--to={max(heights)}", f"--chain-id={layout.chain_id}"
        running.append(world.stack.start("backfill", *flags, **world.node.env("poll")))
        world.backfills.append((truth, heights, version))
    world.load(random)
    for command in running:
        world.finish(command)


def add_wallet(world, random):
    """With its past, whose worker is killed. The next faults may strike its way too."""
    world.await_guest()
    world.guest_from = max(world.node.tip - random.randrange(10, 40), min(world.truth.blocks))
    world.finish(world.stack.start("watch", "add", GUEST, f"--from={world.guest_from}"))
    kill_service("history", world, random)


def remove_wallet(world, random):
    if not world.guest_from:
        add_wallet(world, random)
    world.await_guest()
    world.load(random)
    world.finish(world.stack.start("watch", "remove", GUEST))
    world.guest_from = None


def spoil_receiver(answer, world, random):
    """It recovers while requests hang, or wait to be tried again."""
    receiver, before = world.receiver, len(world.receiver.requests)
    receiver.answer = answer
    world.load(random)
    world.wait(lambda: len(receiver.requests) > before + 2, "requests that do not succeed")
    receiver.answer = 204


def restart_receiver(world, random):
    world.load(random)
    world.receiver.__exit__()
    world.flow(5)
    world.receiver.__enter__()


FAULTS = {
    "SIGKILL of ingest": partial(kill_service, "ingest"),
    "SIGKILL of the refractor": partial(kill_service, "refractor"),
    "SIGKILL of the writer": partial(kill_service, "writer"),
    "SIGKILL of the notifier": partial(kill_service, "notifier"),
    "SIGKILL of the reconciler": partial(kill_service, "reconciler"),
    "SIGKILL of the API": partial(kill_service, "api"),
    "SIGKILL of Kafka": partial(kill_server, "kafka"),
    "SIGKILL of PostgreSQL": partial(kill_server, "postgres"),
    "refractors up and down": partial(scale_up_and_down, "refractor"),
    "writers up and down": partial(scale_up_and_down, "writer"),
    "notifiers up and down": partial(scale_up_and_down, "notifier"),
    "reconcilers up and down": partial(scale_up_and_down, "reconciler"),
    "receiver fails": partial(spoil_receiver, 503),
    "receiver hangs": partial(spoil_receiver, "hang"),
    "receiver restarts": restart_receiver,
    "change of stream mode": change_mode,
    "second ingest": second_ingest,
    "disconnect": disconnect,
    "dropped blocks": drop_blocks,
    "null blocks": null_blocks,
    "cut in mid-slot": partial(damage_grpc_slot, "cut_mid_slot", False),
    "short slot": partial(damage_grpc_slot, "short_slots", False),
    "short block": partial(damage_grpc_slot, "short_slots", True),
    "429": rate_limit,
    "RPC down": rpc_down,
    "refused from_slot": refuse_from_slot,
    "orphan, replaced": partial(orphan, True),
    "orphan, skipped": partial(orphan, False),
    "providers killed in turn": kill_providers,
    "dropped payment": drop_payment,
    "lost tail of the topics": lose_tail,
    "loss of Kafka": lose_kafka,
    "database back in time": go_back_in_time,
    "power cut": cut_power,
    "frozen Kafka": freeze_kafka,
    "frozen notifier": partial(freeze_service, ["notifier"]),
    "frozen service": partial(
        freeze_service, ["ingest", "refractor", "writer", "history", "reconciler"]
    ),
    "late finality": late_finality,
    "decoder added, with history": add_decoder,
    "decoder's table locked": lock_decoder,
    "EVM reorg": reorg,
    "backfill under new rules": backfill,
    "wallet added, with history": add_wallet,
    "wallet removed": remove_wallet,
}
