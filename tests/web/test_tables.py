"""Decoders and their tables on the page, with rows that the writer's own code stored."""

import pytest
from playwright.sync_api import expect

from prism_core import topics
from prism_core.raw import pack
from prism_decode.chunks import Origin
from prism_decode.refract import Refractor
from prism_dev.simulator.build import PAYER, Call, transaction
from prism_dev.simulator.chain import SeededChain
from prism_dev.simulator.evm import market as contract
from prism_dev.simulator.solana import market as program
from prism_domain.decoders.proving import settle
from prism_domain.decoders.store import write_decoded
from prism_domain.watchlist.control import ControlLog
from prism_domain.watchlist.rule_rows import copy_rules
from prism_nodes.solana_json import read_block
from tests.support import evm_blocks as evm
from tests.support.admin_page import HOSTILE, admin_api, answer, press, sound, told, unfold, visit
from tests.support.browser import figure, panel
from tests.support.decoders import market_idl
from tests.support.serving import get
from tests.support.storing import begin, finalize, through

DROP = """([name, text]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([text], name));
  document.querySelector(".dropzone").dispatchEvent(new DragEvent("drop", { dataTransfer }));
}"""


@pytest.fixture(scope="module")
def served(shared_stack):
    with admin_api(shared_stack) as opened:
        yield opened


@pytest.fixture
def http(served):
    return served[1]


@pytest.fixture
def write(shared_stack, served):
    store = served[0]

    def write(*blocks):
        copy_rules(store.connection, shared_stack.settings)
        (control := ControlLog(shared_stack.settings)).read()
        refractor = Refractor(lambda _: control.in_force(), decoders=True)
        chunks = [chunk for raw in blocks for chunk in pack(raw.header, raw.transactions)]
        made = [r for c in chunks for r in refractor.feed(c.SerializeToString(), Origin("", 0, 0))]
        users = topics.DECODED.kind
        write_decoded(store, [record for topic, record in made if topic.kind == users])
        through(shared_stack, store, [each for each in made if each[0].kind != users])
        settle(store.connection)

    return write


def raw(block):
    return read_block(block.to_json(), block.slot)


def test_an_idl_is_previewed_added_browsed_and_dropped(page, served, http, write):
    visit(page, http, "tables")
    page.get_by_label("IDL or ABI").wait_for()
    page.evaluate(DROP, ["My Market.idl.json", "{broken"])
    told(page, "It is not valid JSON")
    page.evaluate(DROP, ["market.json", program.IDL_FILE.read_text()])
    told(page, "market will have 4 tables")
    page.get_by_label("Indexes").fill("trader, amount")
    expect(page.get_by_role("button", name="Add market")).to_have_count(0)
    page.keyboard.press("Enter")
    told(page, "trader text indexed")
    assert get(http, "/api/decoders")["data"] == []
    sound(page, "preview")
    press(page, "Add market")
    told(page, "market is at edition 1")

    chain = SeededChain(1, 150, 1000, skip_rate=0)
    blocks = [chain.block(slot) for slot in (1001, 1002)]
    begin(served[0], 1001, 1001)
    write(*map(raw, blocks))
    panel(page, "Decoders").get_by_role("link", name="market").press("Enter")
    expect(panel(page, "Its tables")).to_contain_text("from slot 1,001 through slot 1,002")
    page.get_by_role("link", name="evt_order_filled").press("Enter")
    rows = panel(page, "Rows")
    expect(rows).to_contain_text("Complete from slot 1,001 through slot 1,002")
    expect(rows).not_to_contain_text("Finalized")

    cancel = bytes(market_idl()["instructions"][1]["discriminator"])
    cut = transaction(Call(program.PROGRAM, (PAYER,), cancel))
    cut.meta.log_messages.append("Log truncated")
    stray = transaction(Call(program.PROGRAM, (PAYER,), b"nothing!"))
    blocks.append(chain.block(1003))
    blocks[-1].transactions.extend([cut, stray])
    finalize(served[0], 1002, blocks[1].blockhash)
    write(raw(blocks[-1]))
    expect(rows).to_contain_text("cut short the logs of")
    expect(rows).to_contain_text("matches nothing for 1 of the calls")
    page.get_by_label("Finality").select_option("true")
    expect(rows.locator("tbody tr").first).to_contain_text("Finalized")
    path = "/api/decoded/market/evt_order_filled"
    trader = get(http, path, finalized=True)["data"][0]["trader"]
    page.get_by_label("trader").fill(trader)
    page.keyboard.press("Enter")
    page.reload()
    found = get(http, path, finalized=True, trader=trader, limit=15)["data"]
    expect(rows.locator("[data-label=trader]")).to_have_text([trader] * len(found))
    sound(page, "rows")
    page.get_by_label("amount").fill("many")
    page.keyboard.press("Enter")
    expect(rows).to_contain_text("column.amount: ")
    expect(rows.locator("tbody tr")).to_have_count(0)

    page.get_by_role("link", name="Its decoder").press("Enter")
    expect(panel(page, "Its tables")).to_contain_text("1 short")
    served[0].connection.execute("UPDATE decoders SET problem = %s", [HOSTILE])
    expect(figure(page, "State")).to_contain_text(HOSTILE)
    unfold(page, "Give it a newer file")
    page.get_by_label("Only").fill("OrderFilled")
    page.get_by_label("History from", exact=True).fill("900")
    page.get_by_label("Or choose or drop a file").set_input_files(program.IDL_FILE)
    told(page, "Its edition 2 will fill 1 table.")
    press(page, "Update market")
    expect(panel(page, "Its tables")).to_contain_text("No longer filled")
    expect(figure(page, "History")).to_contain_text("from slot 900")
    sound(page, "decoder")

    press(page, "Remove…")
    answer(page, "Remove")
    expect(figure(page, "State")).to_have_text("Removed")
    press(page, "Drop its tables…")
    expect(page.get_by_role("dialog")).to_contain_text("deletes its 4 tables")
    answer(page, "Drop")
    expect(page.locator("main")).to_contain_text("There is no such decoder")


def test_an_abis_table_is_browsed_by_chain_and_its_strings_stay_text(page, http, write):
    visit(page, http, "tables")
    page.get_by_label("IDL or ABI").fill(contract.ABI_FILE.read_text())
    page.get_by_label("Name").fill("sales")
    page.keyboard.press("Enter")
    press(page, "Add sales")
    told(page, "sales is at edition 1")

    item = HOSTILE.encode().ljust(160, b"\0")
    words = [2**256 - 1, 0, 128, 160 + len(item), len(HOSTILE.encode())]
    data = "0x" + "".join(f"{word:064x}" for word in words) + item.hex() + "0" * 64
    log = evm.transfer(evm.SHOP, 0)
    log |= {"topics": [contract._TOPIC, *log["topics"][1:]], "data": data}
    write(evm.block(1, 10, [evm.sent("sale", evm.COIN, logs=[log])]), evm.block(8453, 20))
    visit(page, http, "tables/sales/evt_item_sold?chain=1")
    rows = panel(page, "Rows")
    rows.locator("[data-label=item] summary").press("Enter")
    for text in (HOSTILE, str(2**256 - 1), "Ethereum. Complete from block 10 through block 10"):
        expect(rows).to_contain_text(text)
    sound(page, "evm-rows")
    page.get_by_label("Chain").select_option(label="Base")
    expect(rows).to_contain_text("Complete from block 20 through block 20")
    expect(rows).to_contain_text("No rows found in that range")
