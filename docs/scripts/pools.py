"""A MkDocs hook that lists the pools of ``pyg_setpool.nn.POOLS`` wherever the manual needs them.

Each pool's page in ``docs/pools/`` gives its name in that table, a label and a summary as metadata.
"""

from pathlib import Path
from typing import Any

from mkdocs.utils.meta import get_data

from pyg_setpool.nn import POOLS

DOCS = Path(__file__).parent.parent


def pool_pages() -> dict[str, dict[str, str]]:
    """Returns the path and metadata of each pool's page, in the order of the table."""
    pages = {}
    for path in DOCS.glob("pools/*.md"):
        _, metadata = get_data(path.read_text("utf-8"))
        pages[metadata["pool"]] = metadata | {"path": f"pools/{path.name}"}
    return {name: pages[name] for name in POOLS if name in pages}


def overview_table() -> str:
    rows = [
        "| Pool | Name | Summarises a set by | [Streams](guides/streaming.md) |",
        "|---" * 4 + "|",
    ]
    for name, page in pool_pages().items():
        streams = "yes" if hasattr(POOLS[name], "init_state") else ""
        link = f"[{page['label']}]({page['path']})"
        rows.append(f"| {link} | `{name}` | {page['summary']} | {streams} |")
    return "\n".join(rows)


def on_config(config: Any) -> None:
    (section,) = [section for section in config["nav"] if "Pools" in section]
    section["Pools"] = [page["path"] for page in pool_pages().values()]


def on_page_markdown(markdown: str, **_: object) -> str:
    classes = "\n\n".join(f"::: pyg_setpool.{pool.__name__}" for pool in POOLS.values())
    markdown = markdown.replace("<!-- pool classes -->", classes)
    return markdown.replace("<!-- pool table -->", overview_table())
