"""A real Anvil node, and the rows that its canonical chain must give."""

import shutil
import subprocess
from contextlib import contextmanager

import httpx

from prism_dev.local.files import locked
from tests.support.stack import free_port
from tests.support.tools import FOLDER, give_up
from tests.support.waiting import wait_for

PACKAGE = "@foundry-rs/anvil@1.7.1"
ETHER = 10**18
TRANSFER_TOPIC = "ddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef"
REVERTER, TOKEN = "0x" + "ba" * 20, "0x" + "70" * 20
CODE = {
    REVERTER: "0x60006000fd",
    # Logs Transfer(caller, first word of the input) with the second word as its amount.
    TOKEN: f"0x602035600052600035337f{TRANSFER_TOPIC}60206000a300",
}


def _program():
    folder, pattern = FOLDER / "anvil", "node_modules/@foundry-rs/anvil-*/bin/anvil"
    with locked(FOLDER / "anvil.lock", 600, "Anvil is still being installed"):
        if not any(folder.glob(pattern)):
            if not shutil.which("npm"):
                give_up("Anvil needs npm")
            flags = ["--silent", "--ignore-scripts", "--no-save", "--prefix", folder]
            subprocess.run(["npm", "install", *flags, PACKAGE], check=True)
    (program,) = folder.glob(pattern)
    program.chmod(0o755)
    return program


@contextmanager
def anvil(chain_id, finality_lag=16, more=""):
    port = free_port()
    flags = f"--port {port} --chain-id {chain_id} --slots-in-an-epoch {finality_lag // 2} {more}"
    process = subprocess.Popen([_program(), "--silent", "--no-mining", *flags.split()])
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=60) as http:
            yield Anvil(http, port, chain_id)
    finally:
        process.kill()
        process.wait()


class Anvil:
    def __init__(self, http, port, chain_id):
        self._http, self.chain_id = http, chain_id
        self.http_url, self.ws_url = f"http://127.0.0.1:{port}", f"ws://127.0.0.1:{port}"
        self.wallets = wait_for(self._wallets, "Anvil")
        for address, code in CODE.items():
            self.call("anvil_setCode", address, code)
        self.call("evm_mine")  # so that no reorg takes the contracts away

    def _wallets(self):
        try:
            return self.call("eth_accounts")
        except httpx.TransportError:
            return None

    def call(self, method, *params):
        body = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
        reply = self._http.post("/", json=body).json()
        assert "error" not in reply, reply
        return reply["result"]

    @property
    def tip(self):
        return int(self.call("eth_blockNumber"), 16)

    def hash_at(self, number):
        return self.call("eth_getBlockByNumber", hex(number), False)["hash"]

    def random_call(self, random):
        sender, receiver = random.sample(self.wallets, 2)
        amount = random.choice([1, ETHER, ETHER + 1, 3 * ETHER])
        tokens = random.choice([0, amount, 2**256 - 1])
        kinds = [
            {"to": receiver, "value": hex(amount)},
            {"to": REVERTER, "value": hex(amount)},
            {"to": TOKEN, "data": f"0x{receiver[2:]:0>64}{tokens:064x}"},
            {"data": "0x00", "value": hex(amount)},
        ]
        return {"from": sender, "gas": hex(100_000)} | random.choice(kinds)

    def mine(self, calls=()):
        names = [self.call("eth_sendTransaction", call) for call in calls]
        self.call("evm_mine")
        return names

    def send(self, **call):
        """In a block of its own. Returns its receipt."""
        return self.call("eth_getTransactionReceipt", *self.mine([call]))

    def canonical_rows(self, first):
        """Worked out from the node's replies alone, with none of Prism's code."""
        rows = {name: [] for name in COLUMNS}
        accounts = {}
        for number in range(first, self.tip + 1):
            block = self.call("eth_getBlockByNumber", hex(number), True)
            time, transactions = int(block["timestamp"], 16), block["transactions"]
            link = block["hash"], block["parentHash"]
            rows["evm_blocks"].append((number, *link, time, len(transactions)))
            for tx in transactions:
                self._add_transaction(rows, number, tx)
                seen = accounts.get(tx["from"], (time,) * 5)[3]
                accounts[tx["from"]] = tx["from"], number, int(tx["nonce"], 16) + 1, seen, time
        rows["evm_accounts"] = accounts.values()
        return {name: sorted(found, key=str) for name, found in rows.items()}

    def _add_transaction(self, rows, number, tx):
        receipt = self.call("eth_getTransactionReceipt", tx["hash"])
        ok, value = receipt["status"] == "0x1", int(tx["value"], 16)
        row = number, tx["hash"], tx["from"], tx["to"], value
        rows["evm_transactions"].append((*row, tx["blockHash"], ok, int(receipt["gasUsed"], 16)))
        if not ok:
            rows["evm_failed_transactions"].append(row)
        elif value > ETHER:
            rows["evm_large_transfers"].append(row)
        for log in receipt["logs"]:
            ends = (f"0x{topic[26:]}" for topic in log["topics"][1:])
            token = int(log["data"], 16), log["address"], int(log["logIndex"], 16)
            rows["evm_token_transfers"].append((number, tx["hash"], *ends, *token))


_MOVED = "block_number, tx_hash, from_address, to_address, value"
COLUMNS = {
    "evm_blocks": "block_number, block_hash, parent_hash, timestamp, transaction_count",
    "evm_transactions": f"{_MOVED}, block_hash, status, gas_used",
    "evm_failed_transactions": _MOVED,
    "evm_large_transfers": _MOVED,
    "evm_token_transfers": f"{_MOVED}, token_address, log_index",
    "evm_accounts": "address, block_number, transaction_count, first_seen, last_seen",
}


def stored_rows(stack, chain_id):
    def plain(value):
        if hasattr(value, "timestamp"):
            return int(value.timestamp())
        return int(value) if hasattr(value, "quantize") else value

    sql = "SELECT {} FROM {} WHERE chain_id = %s"
    tables = {t: stack.query(sql.format(columns, t), chain_id) for t, columns in COLUMNS.items()}
    return {
        table: sorted((tuple(map(plain, row.values())) for row in rows), key=str)
        for table, rows in tables.items()
    }
