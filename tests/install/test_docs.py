"""The links in the project's Markdown, and the paths of pages in any file, lead somewhere."""

import re
from collections import Counter

from harness import ROOT, run

DOCS = ROOT / "docs"
FILES = [ROOT / name for name in run("git", "-C", ROOT, "ls-files", "-z").stdout.split("\0")[:-1]]
PAGES = [file for file in FILES if file.suffix == ".md"]


def prose_of(page):
    return re.sub(r"^ *```.*?^ *```$", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors_of(page):
    """As GitHub makes them of headings. A heading that repeats gets a number."""
    counts = Counter(
        re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-")
        for heading in re.findall(r"^#+ (.+)", prose_of(page), re.MULTILINE)
    )
    return {f"{name}-{i}" if i else name for name, count in counts.items() for i in range(count)}


def links_of(page):
    """The relative targets of its links and images."""
    text = re.sub(r"`[^`\n]*`", "", prose_of(page))
    return [link for link in re.findall(r"\]\(([^)\s]+)", text) if not re.match(r"\w+:", link)]


def resolves(link, folder, page=None):
    """Whether PATH[#ANCHOR] exists from `folder`. An empty path is `page`."""
    path, _, anchor = link.partition("#")
    target = folder / path if path else page
    return target.exists() and (not anchor or anchor in anchors_of(target))


def test_every_link_resolves():
    links = [(page, link) for page in PAGES for link in links_of(page)]
    assert links
    broken = [f"{page}: {link}" for page, link in links if not resolves(link, page.parent, page)]
    assert not broken, "\n".join(broken)


def test_every_page_that_a_file_names_exists():
    pattern = r"(?<![\w/.-])docs/[\w/.#-]*\w"
    names = [
        (file, name)
        for file in FILES
        if file.is_file()
        for name in re.findall(pattern, file.read_text(errors="replace"))
    ]
    assert names
    broken = [f"{file}: {name}" for file, name in names if not resolves(name, ROOT)]
    assert not broken, "\n".join(broken)


def test_the_index_lists_every_page():
    index = DOCS / "README.md"
    listed = {DOCS / link for link in links_of(index)}
    assert listed == {page for page in PAGES if DOCS in page.parents} - {index}
