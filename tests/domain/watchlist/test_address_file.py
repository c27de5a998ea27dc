"""Files of addresses, as people save them."""

import io
from pathlib import Path

import pytest

from prism_core.errors import PrismError
from prism_dev.simulator.build import address
from prism_domain.watchlist.address_file import read as reading
from prism_domain.watchlist.address_file import rows
from prism_domain.watchlist.address_file.preview import preview_of
from prism_domain.watchlist.address_file.read import Choices, addresses_in, read_addresses
from prism_domain.watchlist.wallets import read_label, read_wallet
from tests.support.key_shapes import HEX_KEY, SECRETS, pieces_of

ANN, BOB = address("ann"), address("bob")
MIXED = "0x5aAeb6053F3E94C9b9A09f33669435E7Ef1BeAed"
SAFE, TOKEN = MIXED.lower(), "0x" + "70" * 20
LABELLED = {ANN: "Ann, of Köln", SAFE: "=1+1"}


def read(tmp_path, text, **choices):
    (path := tmp_path / "wallets.csv").write_bytes(text.encode() if isinstance(text, str) else text)
    return read_addresses(path, Choices(**choices)).wallets


@pytest.mark.parametrize(
    "text",
    [
        f"{ANN}\n{MIXED}",
        f"\ufeffaddress\r\n {ANN} \r\n\r\n{MIXED}\r\n{SAFE}\r\n{ANN}\r\n",
        f"# deposits\r{ANN},\r,\r{MIXED},\r",
        f'"{ANN}";""\n"{MIXED.upper()}";""\n',
        f"Deposit wallets\n{ANN}\n# old, and unused\n#\n{MIXED}\n",
        f"address,balance\n{ANN},5\n# padded,\naddress,balance\n{MIXED},6\n",
        f'"HolderAddress","Balance","PendingBalanceUpdate"\n"{ANN}","1,5","No"\n"{SAFE}","5","No"',
        f'order,address\n"#1001",{ANN}\n#1002,{SAFE}\n',
        f"Account,Token Account,Quantity\n{ANN},{BOB},5\n{SAFE},,6\n",
        f"Konto;Passwort\n{ANN};hunter2\n{SAFE};hunter3\n",
        f"secretKey,publicKey\n{BOB},{ANN}\n,{SAFE}\n",
        *(f"key,{title}\n{BOB},{ANN}\n,{SAFE}\n" for title in ("public", "pub")),
        *(
            f"# {header}\n{ANN},hunter2\n{SAFE},hunter3\n"
            for header in (
                "account,password",
                "evm address, password",
                "Adresse,Passwort",
                "Dirección,Clave privada",
                "account, pin",
            )
        ),
        f"Deposit wallets\naddress\n{ANN}\n########\n#2026\n{SAFE}\n",
        f"address\n{ANN},hunter2\n{SAFE}\n",
    ],
)
def test_a_list_without_labels(tmp_path, text):
    assert read(tmp_path, text) == {ANN: None, SAFE: None}


@pytest.mark.parametrize(
    "text",
    [
        f'{ANN},"Ann, of Köln"\n{MIXED},=1+1\n',
        f"\ufeffAddress;Label\r\n{ANN};Ann, of Köln\r\n;\r\n{MIXED};=1+1\r\n",
        f"sep=;\nWallets of 2026;\n\nName;Wallet\nAnn, of Köln;{ANN}\n=1+1;{MIXED}\n",
        f"id\taddress\tchain\tlabel\n1\t{ANN}\tsolana\tAnn, of Köln\n2\t{MIXED}\t\t=1+1\n",
        f"Customer name;Wallet address;Created\nAnn, of Köln;{ANN};2026-01-02\n=1+1;{SAFE};\n",
        f"token name;token;display_name;address\nC;{TOKEN};Ann, of Köln;{ANN}\n;;=1+1;{SAFE}",
        f"Address;Private Name Tag;Private Note\n{ANN};Ann, of Köln;\n{SAFE};=1+1;\n",
        f"Wallets of 2026;\n# made by hand; do not edit\n{ANN};Ann, of Köln\n{SAFE};=1+1\n",
        f"Report;\nMade;2026-01-02\n\nName;Address\nAnn, of Köln;{ANN}\n=1+1;{SAFE}\n",
        f"#address;label\n{ANN};Ann, of Köln\n{SAFE};=1+1\n",
        f"# address;label\n{ANN};Ann, of Köln\n{SAFE};=1+1\n",
        f"Wallet;Key;Note\nmain;{ANN};Ann, of Köln\n;{SAFE};=1+1\n",
        *(
            f"{above}\n{ANN};Ann, of Köln\n{SAFE};=1+1\n"
            for above in (
                "# Wallets; exported Monday",
                "#exported by Bob; Monday",
                "Wallets",
                "Wallets\nAddress;Name",
                "# Hot wallet; sorted by name\nAddress;Name",
                "user.address;user.name",
                "0x address;name",
                "0xAddress;name",
            )
        ),
        f"Name;Email address;Payout\nAnn, of Köln;;{ANN}\n=1+1;a@b.example;{SAFE}\n",
        f"Name;Address;ETH wallet\nAnn, of Köln;;{ANN}\n=1+1;1 Main St;{SAFE}\n",
        f"Ann, of Köln\t{ANN}\n=1+1\t{SAFE}\n",
        f'{ANN},old\n{MIXED}, =1+1\n{ANN}, "Ann, of Köln"\n{ANN}\n',
    ],
)
def test_a_table_with_labels(tmp_path, text):
    assert read(tmp_path, text) == LABELLED


@pytest.mark.parametrize(
    ("text", "error"),
    [
        (f"address\n{ANN}\n\n{BOB[:-3]}0OI\n", "line 4: '.*0OI' is neither"),
        (f"{ANN[:30]}\n{BOB}\n", "line 1: .* is neither"),
        (f"{ANN[:8]}...{ANN[-8:]}\n{BOB}\n", "line 1: .* is neither"),
        (f'{ANN},"two\nlines"\n{SAFE[:-1]},short\n', "line 3: .* is neither"),
        (f"{ANN},{BOB}\n", "line 1: it holds more than one address"),
        (f"{ANN},{'x' * 201}\n", "line 1: a label has at most 200"),
        (f'{ANN},"open\n{BOB},x\n', "line 1: unexpected end"),
        (f"{ANN}\n".encode("utf-16"), "not UTF-8"),
        ("address,label\n", "no address"),
        ("wallet password,address\nhunter2,0x12\n", "line 2: '0x12' is neither"),
        ("Holder address,PendingBalanceUpdate\n0x12,No\n", "line 2: '0x12' is neither"),
        (f"Address,Label\n,Dora\n{ANN},Ed\n", "line 2: it has no address in column 1"),
        (f"Address,Label\nlater,Dora\n{ANN},Ed\n", "line 2: 'later' is neither"),
        (f"address\nlater\n{ANN}\n", "line 2: 'later' is neither"),
        (f"Konto,Kunde\nfolgt,Dora\n{ANN},Ed\n", "line 2: 'folgt' is neither"),
        (f"Name,Payout\nAlice,no wallet\nBob,{ANN}\n", "line 2: 'no wallet' is neither"),
        (f"Name,Payout\nAlice,old wallet\nBob,{ANN}\n", "line 2: 'old wallet' is neither"),
        (f"Name,Deposit address\nAlice,wallet\nBob,{ANN}\n", "line 2: 'wallet' is neither"),
        (f"Deposit address\nfehlt\n{ANN}\n", "line 2: 'fehlt' is neither"),
        (f"Deposit wallets\nfehlt\n{ANN}\n", "line 2: 'fehlt' is neither"),
        (f"Konto\nfehlt\n{ANN}\n", "line 2: 'fehlt' is neither"),
        (f"Alice,missing\nBob,{ANN}\n", "line 1: 'missing' is neither"),
        (f"Alice,no wallet\nBob,{ANN}\n", "line 1: 'no wallet' is neither"),
        (f"EtzFkiKscXHK5ZXC,Alice\n{ANN},Bob\n", "line 1: 'EtzFkiKscXHK5ZXC' is neither"),
        (f"mywallet.eth,Dora\n{ANN},Ed\n", "line 1: 'mywallet.eth' is neither"),
        (f"address,label\n{ANN},x\n########,\n{BOB},y\n", "line 3: "),
        (f"order,address\n#1001,{ANN}\n#1002\n", "line 3: it has no address in column 2"),
        (f"# 1001,\n# 1002,{ANN}\n", "line 1: it has no address in column 2"),
        (f"{ANN}\n#0xb2b2b2\n", "line 2: .* no comment"),
        (f"{ANN}\n# EtzFkiKscXHK5ZXC\n", "line 2: .* no comment"),
        (f"{ANN},till\n# cold wallets, do not touch\n", "line 2: .* no comment"),
        (f"key,public\n{BOB},n/a\n", "line 2: its header says that it holds a secret"),
        (f"key,Adresse\n{BOB},{ANN}\n", "line 2: it holds more than one address"),
        (f"Address,Referrer\n,{ANN}\n", "line 2: it has no address in column 1.*--column"),
        (f"Address,Old wallet\n,{ANN}\n{BOB},{SAFE}\n", "line 3: .*--column"),
        (f",Dora\n{ANN},Ed\n", "line 1: it has no address"),
        (f"Dora,\nEd,{ANN}\n", "line 1: it has no address"),
        (f"dora.eth,Dora\n{ANN},Ed\n", "line 1: 'dora.eth' is neither"),
        (f"1.23E+47\n{ANN}\n", "line 1: .* is neither"),
        (f"#N/A\n{ANN}\n", "line 1: it has a spreadsheet's error"),
        (f"{ANN},a\n#REF!,\n", "line 2: it has a spreadsheet's error"),
        (f"{ANN}\n#WAARDE!\n", "line 2: "),
        (f"{ANN},#VALUE!\n", "line 1: it has a spreadsheet's error"),
        (f"order,address\n#1,{ANN}\n#2,\n", "line 3: it has no address in column 2"),
        (f"{ANN}\n# {BOB}\n", "line 2: a line with an address or a separator is no comment"),
        (f"# {BOB}\n{ANN}\n", "line 1: a line with an address"),
        (f"token_address,address\n{TOKEN},\n{TOKEN},{SAFE}\n", "line 2: it has no address"),
        (f"from,to\n{SAFE},{TOKEN}\n", "line 2: .*column 1 .'from'. and column 2 .*--column"),
        (f"evm address,sol address\n{SAFE},\n{TOKEN},{ANN}\n", "line 3: .*--column"),
        (f"address\n{ANN},{BOB}\n", "line 2: it holds more than one address"),
        (f"private key\n{ANN}\n", "line 2: its header says that it holds a secret"),
        (f"{SAFE}\n{MIXED[:-1]}e\n", "line 2: .* wrong checksum.* lower case"),
        (f"nochain:{SAFE}\n", "line 1: .* prefix 'nochain'"),
        (f"address,chainId\neth:{SAFE},100\n", "line 2: its address is not one of the chain"),
        (f"address,name,chain\n{SAFE},a,Foo\n{SAFE},b,Bar\n", "line 3: .* the chain 'Bar'"),
    ],
)
def test_a_bad_line_is_named(tmp_path, text, error):
    with pytest.raises(PrismError, match=error):
        read(tmp_path, text)


def test_a_header_with_no_known_title_is_quoted():
    (note,) = addresses_in(f"Alice,fehlt\nBob,{ANN}\n", Choices()).notes
    assert note.startswith("Line 1 ") and "'Alice', 'fehlt'" in note
    assert not addresses_in(f"Name,Payout\nBob,{ANN}\n", Choices()).notes


def test_the_user_chooses_columns_by_title_or_number(tmp_path):
    text = f"from,to,customer,seed\n{TOKEN},{SAFE},Ann,x\n"
    assert read(tmp_path, text, column="TO") == {SAFE: None}
    assert read(tmp_path, text, column="1", label_column="customer") == {TOKEN: "Ann"}
    assert read(tmp_path, f"{TOKEN},{SAFE},Ann", column="2") == {SAFE: "Ann"}
    assert read(tmp_path, f"{TOKEN},{SAFE}", column="1") == {TOKEN: None}
    with pytest.raises(PrismError, match=r"'payee' is not .* column 2 \('to'\)"):
        read(tmp_path, text, column="payee")
    with pytest.raises(PrismError, match="holds secrets"):
        read(tmp_path, text, column="to", label_column="4")


def test_an_entry_is_on_the_chain_that_its_row_names():
    text = (
        f"address,name,chainId\n{SAFE},a,1\n{SAFE},b,100\nmatic:{MIXED},c,\n{SAFE},d,Arbitrum One\n"
        f"eip155:10:{SAFE},e,10\n{TOKEN},f,ERC20\n{ANN},g,mainnet-beta\n"
    )
    file = addresses_in(text, Choices())
    chains = {1: "a", 100: "b", 137: "c", 42161: "d", 10: "e"}
    assert file.wallets == {f"{n}:{SAFE}": name for n, name in chains.items()} | {
        TOKEN: "f",
        ANN: "g",
    }
    assert file.notes == [
        "Line 7 has a chain's name that Prism does not know, which counts as no chain"
    ]


def test_a_checksum_is_that_of_eip_55_or_of_rootstock():
    rootstock = (
        "0x5aaEB6053f3e94c9b9a09f33669435E7ef1bEAeD",
        "0x5aAeb6053F3e94c9b9A09F33669435E7EF1BEaEd",
    )
    assert {read_wallet(text) for text in (MIXED, SAFE, MIXED.upper(), *rootstock)} == {SAFE}
    assert read_wallet(MIXED.swapcase(), checksum=False) == SAFE
    with pytest.raises(ValueError, match="wrong checksum"):
        read_wallet(MIXED.swapcase())


LAYOUTS = [
    *(f"address,{title}\n{{a}},{{k}}" for title in ("privateKey", "key", "note", "name")),
    "secretKey,publicKey\n{k},{a}",
    'note;address\n"{k}";{a}',
    "{a},{k}",
    "{k},{a}",
    '{a},"{k}"',
    "7\t{a}\tkey: {k}",
]


@pytest.mark.parametrize("secret", SECRETS.values(), ids=SECRETS)
def test_a_secret_beside_an_address_is_neither_kept_nor_shown(secret):
    for layout in LAYOUTS:
        file = addresses_in(layout.format(a=SAFE, k=secret), Choices())
        assert file.wallets == {SAFE: None}, layout
        shown = preview_of(file.wallets, None, file).model_dump_json()
        assert not pieces_of(secret, shown), layout
    assert "left out" in addresses_in(f"address,note\n{SAFE},{secret}", Choices()).notes[0]


@pytest.mark.parametrize("secret", SECRETS.values(), ids=SECRETS)
def test_a_secret_in_place_of_an_address_or_a_label_is_refused_and_not_repeated(secret):
    texts = "{k}", "{k}\n{a}", "{a}\n{k}", "address,label\n{k},x", "{a},x\n{k},y", "{a} {k}"
    attempts = [(read_wallet, secret), (read_label, secret), (read_label, f"key={secret}")]
    attempts += [(lambda t: addresses_in(t, Choices()), t.format(a=SAFE, k=secret)) for t in texts]
    for attempt, text in attempts:
        with pytest.raises(ValueError, match=r"private key|characters") as refused:
            attempt(text)
        assert not pieces_of(secret, str(refused.value))


@pytest.mark.parametrize("password", ["hunter2", "hunter2secret"])
def test_a_password_on_a_line_of_its_own_is_not_repeated(password):
    for text in (f"password,{password}\naddress,{SAFE}", f"address,{SAFE}\npassword,{password}"):
        with pytest.raises(ValueError, match=r"line \d: .*secret") as refused:
            addresses_in(text, Choices())
        assert password not in str(refused.value)


def test_a_seed_phrase_that_commas_have_split_gives_no_label():
    words = SECRETS["12 words"].replace(" ", ",")
    assert addresses_in(f"{SAFE},{words}", Choices()).wallets == {SAFE: None}


@pytest.mark.parametrize(
    "label",
    [
        f"refund to {ANN} or {MIXED}",
        "paid the rent for the month and sent the rest back home again",
        "cs_live_a1" + "B2c3D4e5" * 7,
        "order 550e8400-e29b-41d4-a716-446655440000 of 2026-01-02 10:15:00",
        f"https://shop.example/orders/{HEX_KEY[:32]}?from=",
        "Acme Global Trading Ltd client deposit wallet North America East Coast retail branch",
        "Office Rent Jan Feb Mar Apr May Jun Jul Aug Sep Oct Nov Dec",
        "Konto von Hans Meier aus Bonn für Miete Strom Wasser Gas Januar bis März",
        "Cuenta para pagos del cliente Juan Carlos Pérez García desde Madrid hasta marzo",
        "Conto della ditta Rossi Mario con sede Milano via Roma fondo cassa mensile",
        "Rekening van het bedrijf voor alle klanten uit Utrecht met een vast contract",
        "Dompet utama untuk bayar gaji karyawan kantor cabang Jakarta bulan Januari tahun ini",
        "上海分公司客户充值钱包 二零二六年一月至十二月 请勿转出",
        "customer-deposit-wallet-North-America-00014",
        "refund to So11111111111111111111111111111111111111112",
        "a" * 200,
        "w" * 88,
    ],
)
def test_a_long_label_is_no_secret(label):
    assert read_label(label) == label


class Endless(io.RawIOBase):
    def __init__(self, piece):
        self.piece, self.given = piece * 8192, 0

    def readable(self):
        return True

    def readinto(self, buffer):
        assert self.given < 4 << 20, "it read on"
        start = self.given % len(self.piece)
        size = min(len(buffer), len(self.piece) - start)
        buffer[:size] = self.piece[start : start + size]
        self.given += size
        return size


@pytest.mark.parametrize(
    ("piece", "error"),
    [
        (b"a", "line 1: it is longer than"),
        (b",", "line 1: it is longer than"),
        (b'"\n",', "line 1: it is longer than"),
        (b"word\n", "no address in its first 100 rows"),
        *((idle, "blank lines and comments") for idle in (b"\n", b",,,\n", b"#\n", b'"",""\n')),
    ],
)
def test_input_that_is_no_list_is_read_no_further(piece, error, monkeypatch):
    monkeypatch.setattr(rows, "MAX_IDLE", 1000)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BufferedReader(Endless(piece))))
    with pytest.raises(PrismError, match=error):
        read_addresses(Path("-"), Choices())


def test_a_file_past_the_limit_is_refused_there(tmp_path, monkeypatch):
    monkeypatch.setattr(reading, "MAX_WATCHED", 2)
    text = f"address\n{ANN}\n{BOB}\n"
    assert len(read(tmp_path, text)) == 2
    with pytest.raises(PrismError, match="line 4: it has more rows than the watch list's limit"):
        read(tmp_path, f"{text}{SAFE}\nnever read\n")

    monkeypatch.setattr(rows, "MAX_WATCHED", 2)
    assert len(read(tmp_path, text)) == 2
    with pytest.raises(PrismError, match="csv: it has more rows"):  # before any is looked at
        read(tmp_path, f"0x12\n{text}{SAFE}\n")
