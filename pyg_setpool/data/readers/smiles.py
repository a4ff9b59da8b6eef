"""Molecules from SMILES. RDKit parses them, and ogb encodes their atoms and bonds."""

import re
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from pyg_setpool.data.io.extras import require
from pyg_setpool.data.io.ogb import import_ogb
from pyg_setpool.data.readers.raw import RawGraphs, sizes_to_ptr

_TOKENS = re.compile(r"(\[[^\]\s]+\]|Br|Cl|[BCNOPSFIbcnops*]|[-=#$:/\\.()%\d])+")


class Molecule(NamedTuple):
    """Arrays are kept as bytes, which take a tenth of the memory."""

    canonical_smiles: str
    atoms: bytes  # uint8 [atoms, 9]
    edges: bytes  # uint16 [bonds, 2]
    bonds: bytes  # uint8 [bonds, 3]


def looks_like_smiles(text: str) -> bool:
    """A test that needs no RDKit. Ring numbers come in pairs, unlike those of names such as c1."""
    first = text.split()[0] if text.split() else ""
    if not (first[:1].isalpha() or first.startswith("[")) or not _TOKENS.fullmatch(first):
        return False
    digits = re.findall(r"\d", re.sub(r"\[.*?\]", "", first))
    return all(digits.count(digit) % 2 == 0 for digit in digits)


def split_name(text: str) -> tuple[str, str]:
    """Returns the SMILES with any CXSMILES block, and the name that follows it."""
    match = re.fullmatch(r"(\S*(?: \|.*\|)?) ?(.*)", text)
    return (match[1], match[2]) if match else (text, "")


def read_smiles(texts: Iterable[str]) -> list[Molecule | None]:
    """Returns None for each that RDKit rejects."""
    chem, base = (require(f"rdkit.{name}", "chem", "Reading SMILES") for name in ("Chem", "rdBase"))
    features = import_ogb("utils.features", "chem")

    def read(text: str) -> Molecule | None:
        smiles, name = split_name(text)
        if name and not name.isdecimal() and _parses(chem, smiles + name):
            return None  # a stray space, after which RDKit would take the rest for a name
        if not smiles or (molecule := chem.MolFromSmiles(smiles)) is None:
            return None
        bonds = list(molecule.GetBonds())
        try:
            atom_codes = [features.atom_to_feature_vector(atom) for atom in molecule.GetAtoms()]
            bond_codes = [features.bond_to_feature_vector(bond) for bond in bonds]
        except ValueError:  # ogb has no code for this kind of bond
            return None
        edges = [(bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()) for bond in bonds]
        for atom in molecule.GetAtoms():
            atom.SetAtomMapNum(0)  # which does not make it another molecule
        return Molecule(
            chem.MolToSmiles(molecule),
            np.array(atom_codes, np.uint8).tobytes(),
            np.array(edges, np.uint16).tobytes(),
            np.array(bond_codes, np.uint8).tobytes(),
        )

    with base.BlockLogs():
        return list(map(read, texts))


def _parses(chem: Any, text: str) -> bool:
    return chem.MolFromSmiles(text.replace(" ", "")) is not None


def from_molecules(molecules: list[Molecule | None]) -> RawGraphs:
    """None becomes a graph without nodes."""
    keys, atoms, edges, bonds = zip(*(one or ("", b"", b"", b"") for one in molecules), strict=True)
    ptr = sizes_to_ptr([len(codes) // 9 for codes in atoms])
    starts = ptr[:-1].astype(np.int32).repeat([len(codes) // 3 for codes in bonds])
    return RawGraphs(
        ptr,
        np.frombuffer(b"".join(edges), np.uint16).reshape(-1, 2) + starts[:, None],
        atoms=np.frombuffer(b"".join(atoms), np.uint8).reshape(-1, 9),
        bonds=np.frombuffer(b"".join(bonds), np.uint8).reshape(-1, 3),
        keys=list(keys),
    )


def scaffolds(texts: Iterable[str]) -> list[str]:
    """Returns Bemis-Murcko scaffolds, without stereochemistry. Acyclic molecules share one."""
    murcko = require("rdkit.Chem.Scaffolds.MurckoScaffold", "chem", "--groups scaffold")
    with require("rdkit.rdBase", "chem", "--groups scaffold").BlockLogs():
        return [(text and murcko.MurckoScaffoldSmiles(text)) or "acyclic" for text in texts]
