"""MkDocs hooks. They add the README, CONTRIBUTING.md and the examples to the site, so that each link is
written once, as it works in the repository."""

import os
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parent.parent
EXAMPLES = sorted(folder for folder in ROOT.glob("examples/*") if any(folder.rglob("*.py")))
# The pages from outside docs/, by their place in the site.
OUTSIDE = {
    "index.md": ROOT / "README.md",
    "contributing.md": ROOT / "CONTRIBUTING.md",
    **{f"examples/{folder.name}.md": folder / "README.md" for folder in EXAMPLES},
}
RELATIVE_LINK = re.compile(r"(?<=\]\()[\w./-]+(?=[#)])")


def on_files(files, config):
    for name, source in OUTSIDE.items():
        text = example_page(source.parent) if source.parent in EXAMPLES else source.read_text("utf-8")
        files.append(File.generated(config, name, content=text))


def on_page_markdown(markdown, page, config, files):
    name = page.file.src_uri
    folder = OUTSIDE.get(name, ROOT / "docs" / name).parent
    return RELATIVE_LINK.sub(
        lambda link: os.path.relpath(place_in_site((folder / link[0]).resolve()), Path(name).parent), markdown
    )


def place_in_site(target):
    """A path that the site lacks stays outside it, where MkDocs reports it."""
    for name, source in OUTSIDE.items():
        in_example = source.parent in EXAMPLES and target.is_relative_to(source.parent)
        if target == source or (in_example and target.exists()):
            return name
    return os.path.relpath(target, ROOT / "docs")


def example_page(folder):
    readme = folder / "README.md"
    parts = [readme.read_text("utf-8") if readme.exists() else f"# {folder.name}"]
    for file in sorted([*folder.rglob("*.py"), *folder.rglob("*.java")], reverse=True):
        name = file.relative_to(folder)
        if name.parts[0] != "target":
            parts.append(f'````{file.suffix[1:]} title="{name}"\n{file.read_text("utf-8")}````')
    return "\n\n".join(parts)
