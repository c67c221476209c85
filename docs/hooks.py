"""Hooks for MkDocs, which add the Markdown files at the top of the repository to the site."""

from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parents[1]


def on_files(files, config):
    for name in ("README.md", "CHANGELOG.md", "CONTRIBUTING.md"):
        files.append(File.generated(config, name, content=(ROOT / name).read_text("utf-8")))
    return files


def on_page_markdown(markdown, **_):
    """In the site all pages are in one folder, so their links must not enter or leave docs/."""
    return markdown.replace("](docs/", "](").replace("](../", "](")
