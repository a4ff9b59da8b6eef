"""A MkDocs hook that lists the pools of ``pyg_setpool.nn.POOLS`` wherever the manual needs them.

Each page in ``docs/pools/`` lists its pools as metadata, under their names in that table. A pool
has a summary, and a label that is the heading of its section.
"""

from pathlib import Path
from typing import Any

from markdown.extensions.toc import slugify
from mkdocs.utils.meta import get_data

from pyg_setpool.nn import POOLS

DOCS = Path(__file__).parent.parent


def pool_sections() -> dict[str, dict[str, str]]:
    """Returns the path, anchor and metadata of each pool's section, in the order of the table."""
    sections = {}
    for path in DOCS.glob("pools/*.md"):
        _, metadata = get_data(path.read_text("utf-8"))
        for name, pool in metadata["pools"].items():
            anchor = slugify(pool["label"], "-")
            sections[name] = pool | {"path": f"pools/{path.name}", "anchor": anchor}
    return {name: sections[name] for name in POOLS if name in sections}


def overview_table() -> str:
    rows = [
        "| Pool | Name | Summarises a set by | [Streams](guides/large-sets.md) |",
        "|---" * 4 + "|",
    ]
    for name, pool in pool_sections().items():
        streams = "yes" if hasattr(POOLS[name], "init_state") else ""
        link = f"[{pool['label']}]({pool['path']}#{pool['anchor']})"
        rows.append(f"| {link} | `{name}` | {pool['summary']} | {streams} |")
    return "\n".join(rows)


def on_config(config: Any) -> None:
    (section,) = [section for section in config["nav"] if "Pools" in section]
    section["Pools"] = list(dict.fromkeys(pool["path"] for pool in pool_sections().values()))


def on_page_markdown(markdown: str, **_: object) -> str:
    classes = "\n\n".join(f"::: pyg_setpool.{pool.__name__}" for pool in POOLS.values())
    markdown = markdown.replace("<!-- pool classes -->", classes)
    return markdown.replace("<!-- pool table -->", overview_table())
