"""Small IDLs, and transactions that call their programs, in every encoding."""

import json
from base64 import b64encode

from prism_core.pb.pipeline_pb2 import ENCODING_SOLANA_GEYSER, ENCODING_SOLANA_JSON
from prism_decode.idl.read import read_idl
from prism_decode.solana.read_geyser import read_geyser
from prism_decode.solana.read_json import read_json


def named(**fields):
    return [{"name": name, "type": spelled} for name, spelled in fields.items()]


def defined(name, *arguments):
    """An argument that is a number is a constant."""
    generics = [
        {"kind": "const", "value": str(a)} if isinstance(a, int) else {"kind": "type", "type": a}
        for a in arguments
    ]
    return {"defined": {"name": name, "generics": generics}}


def define(name, body, *generics, **more):
    """A list is a struct's fields, and anything else the whole body."""
    body = {"kind": "struct", "fields": body} if isinstance(body, list) else body
    generics = [{"kind": "type", "name": generic} for generic in generics]
    return {"name": name, "generics": generics, "type": body} | more


def alias(spelled):
    return {"kind": "type", "alias": spelled}


def enum(**variants):
    return {"kind": "enum", "variants": [{"name": n, "fields": f} for n, f in variants.items()]}


def with_args(*types, **args):
    """An IDL of one instruction, whose discriminator is the byte 1."""
    call = {"name": "go", "discriminator": [1], "accounts": [], "args": named(**args)}
    return {"instructions": [call], "types": list(types)}


def reading(document, body):
    return read_idl(document).calls.read(b"\x01" + body)[1]


def sample_accounts(sample, program):
    """Anchor's decoder gives the program for an absent account. Only Jupiter has optional ones."""
    optional = "destinationTokenAccount", "platformFeeAccount", "token2022Program"
    return {
        name: None if name in optional and key == program else key
        for name, key in sample.get("accounts", {}).items()
    }


def data_line(*slices):
    return "Program data: " + " ".join(b64encode(part).decode() for part in slices)


def scan_every_encoding(scanner, transaction):
    """What gRPC, json, base64 and jsonParsed must agree on, for a simulated transaction."""
    entries = [transaction.to_json("json"), transaction.to_json("base64"), _parsed(transaction)]
    update = transaction.to_update(100, 0)
    found = scanner.scan(read_geyser(update), update, ENCODING_SOLANA_GEYSER)
    for payload in (json.dumps(entry).encode() for entry in entries):
        assert scanner.scan(read_json(payload), payload, ENCODING_SOLANA_JSON) == found
    return found


def _parsed(transaction):
    """As a node writes jsonParsed for programs that it does not know."""
    entry = transaction.to_json("json")
    message, meta = entry["transaction"]["message"], entry["meta"]
    loaded = meta.pop("loadedAddresses")
    keys = message["accountKeys"] + loaded["writable"] + loaded["readonly"]
    message["accountKeys"] = [{"pubkey": key} for key in keys]
    for group in message, *(meta["innerInstructions"] or ()):
        for call in group["instructions"]:
            call["programId"] = keys[call.pop("programIdIndex")]
            call["accounts"] = [keys[index] for index in call["accounts"]]
    return entry
