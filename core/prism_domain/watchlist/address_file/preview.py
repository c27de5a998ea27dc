"""What a change of the watch list has been taken to mean, for its user to check."""

from itertools import islice

from pydantic import BaseModel, Field

from prism_core.family import family_of_address
from prism_core.key_material import servable
from prism_domain.watchlist.address_file.read import AddressFile
from prism_domain.watchlist.wallets import Wallets, placed

FIRST_ROWS = 5


class ChosenColumn(BaseModel):
    number: int = Field(description="Counted from 1")
    title: str | None


class ChosenColumns(BaseModel):
    header_line: int | None
    address: ChosenColumn
    label: ChosenColumn | None
    chain: ChosenColumn | None


class PreviewRow(BaseModel):
    address: str
    chain_id: int | None = Field(description="0 for Solana; null for every EVM chain")
    label: str | None


class Preview(BaseModel):
    columns: ChosenColumns | None = Field(description="Of the file, if there is one")
    rows: list[PreviewRow] = Field(description=f"The first {FIRST_ROWS}")
    notes: list[str] = Field(description="What the file holds that is not taken as it stands")


def preview_of(wallets: Wallets, chain_id: int | None, file: AddressFile | None) -> Preview:
    rows = []
    for wallet, label in islice(wallets.items(), FIRST_ROWS):
        chain, address = placed(wallet, chain_id)
        chain = chain or family_of_address(address).only_chain
        rows.append(PreviewRow(address=address, chain_id=chain, label=label))
    return Preview(columns=file and _columns(file), rows=rows, notes=file.notes if file else [])


def _columns(file: AddressFile) -> ChosenColumns:
    columns, header = file.columns, file.columns.header

    def chosen(column: int) -> ChosenColumn:
        title = servable(header.cell(column)) if header else None
        return ChosenColumn(number=column + 1, title=title[:60] if title else None)

    labelled = header or any(file.wallets.values())
    return ChosenColumns(
        header_line=header.line if header else None,
        address=chosen(columns.address),
        label=chosen(columns.label) if labelled and columns.label is not None else None,
        chain=None if columns.chain is None else chosen(columns.chain),
    )
