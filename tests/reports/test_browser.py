"""The pages in headless Chromium. Pass pytest --basetemp to keep the screenshots and PDFs."""

import html
import json
import re

import pytest

from dpbeam.reports.page import POLICY

KINDS = ["release", "evaluation"]
A4_PIXELS = 688
"""The width between the margins of a printed sheet."""
_PROBE = """<script>
addEventListener("load", () => {
  const all = [...document.querySelectorAll("main *")], spilt = [], colliding = [];
  for (const picture of document.querySelectorAll("svg[role=img]")) {
    const frame = picture.getBoundingClientRect(), level = [];
    for (const text of picture.querySelectorAll("text")) {
      const box = text.getBoundingClientRect();
      if (box.left < frame.left - 1 || box.right > frame.right + 1 ||
          box.top < frame.top - 2 || box.bottom > frame.bottom + 2) spilt.push(text.textContent);
      if (text.hasAttribute("transform")) continue;
      if (level.some(b => b.left < box.right - 1 && box.left < b.right - 1 &&
          Math.abs(b.top - box.top) < box.height / 2)) colliding.push(text.textContent);
      level.push(box);
    }
  }
  const root = document.documentElement;
  document.body.textContent = JSON.stringify({
    title: document.title,
    text: document.body.innerText,
    tags: [...new Set(all.map(e => e.localName))],
    attributes: [...new Set(all.flatMap(e => e.getAttributeNames()))],
    fetched: performance.getEntriesByType("resource").map(entry => entry.name),
    sideways: root.scrollWidth - root.clientWidth,
    fills: [...new Set([...document.querySelectorAll("figure rect:not(.hover)")]
      .filter(e => e.getBoundingClientRect().width > 1).map(e => getComputedStyle(e).fill))],
    spilt, colliding,
  });
});
</script>"""
_TAGS = (
    "h1 h2 h3 p b i bdi span code div section ul ol li table thead tbody tr th td figure "
    "figcaption svg g rect path circle text title"
)


@pytest.mark.parametrize("kind", KINDS)
def test_hostile_text_stays_text_and_stays_in_its_place(kind, pages, chromium, tmp_path):
    """The page's policy is taken off, so the escaping has to hold by itself."""
    page = (pages.folder / f"{kind}.html").read_text(encoding="utf-8")
    assert page.count(POLICY) == 1
    probed = tmp_path / "probed.html"
    page = page.replace(POLICY, "").replace("</head>", _PROBE + "</head>")
    probed.write_text(page, encoding="utf-8")
    dom = chromium(probed, "--dump-dom", f"--window-size={A4_PIXELS},900")
    seen = json.loads(html.unescape(re.search(r"<body>(.*)</body>", dom, re.DOTALL)[1]))

    assert seen["title"].lower().endswith(f"{kind} report")
    assert set(seen["tags"]) <= set(_TAGS.split())
    assert not [a for a in seen["attributes"] if re.match("on|src|href|style", a)]
    for text in (*pages.names[:4], pages.values[0], pages.values[3], "\\u202egpj.exe\\x1b[31m"):
        assert text in seen["text"]
    assert (seen["fetched"], seen["sideways"]) == ([], 0)
    assert (seen["spilt"], seen["colliding"]) == ([], [])
    assert len(seen["fills"]) == (1 if kind == "release" else 2)
    assert "rgb(28, 36, 48)" not in seen["fills"]  # the ink, which a bar without its style has


@pytest.mark.parametrize("kind", KINDS)
def test_a_page_draws_and_prints_as_it_is(kind, pages, chromium, tmp_path):
    from matplotlib.image import imread

    picture, pdf = tmp_path / f"{kind}.png", tmp_path / f"{kind}.pdf"
    options = f"--screenshot={picture}", f"--print-to-pdf={pdf}", "--no-pdf-header-footer"
    chromium(pages.folder / f"{kind}.html", *options, "--window-size=1100,3600")
    pixels = (imread(picture)[..., :3] * 255).round()
    colours = {"release": ["a9cbec", "1d6b3c"], "evaluation": ["c5cad2", "0b62b4", "a3231b"]}
    for colour in colours[kind]:
        assert (pixels == list(bytes.fromhex(colour))).all(axis=-1).sum() > 500, colour
    assert 2 <= len(re.findall(rb"/Type /Page\b", pdf.read_bytes())) <= 10
