"""Parses XML in the encoding that it declares, and refuses entities."""

from __future__ import annotations

import re
from pathlib import Path
from typing import Any

from lxml import etree

from ..disk import read_bytes
from ..peek import start_of


def parse_xml(file: Path) -> Any:
    """Return the root element. Nothing outside the file is ever loaded."""
    parser = etree.XMLParser(resolve_entities=False, no_network=True, remove_comments=True, remove_pis=True)
    expected = f"{file}: expected well-formed XML without entity declarations, in UTF-8 or the encoding it declares"
    try:
        root = etree.fromstring(read_bytes(file, "XML").lstrip(), parser)
    except etree.XMLSyntaxError as error:
        raise ValueError(f"{expected}; found this: {error.msg}.") from None
    if (declarations := root.getroottree().docinfo.internalDTD) is not None and declarations.entities():
        raise ValueError(f"{expected}; found the entity {declarations.entities()[0].name!r:.60}.")
    return root


def tag_of(node: Any) -> str:
    """Return an element's name in lower case, without its namespace."""
    return str(node.tag).rpartition("}")[2].lower()


def root_tag(file: Path) -> str:
    """Return the name of the root element in lower case, without parsing the file."""
    match = re.search(r"<(?:\w+:)?([A-Za-z_][\w.-]*)", re.sub(r"(?s)<!--.*?(-->|$)", "", start_of(file)))
    return match[1].lower() if match else ""
