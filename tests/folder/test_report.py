import json
from html.parser import HTMLParser

import pytest

from support.c import build_and_run
from support.models import compiled, small_cnn

HOSTILE = '</title><script>alert(1)</script> */ #error ??/ "\\\n${X} \x1b[2J'


class Page(HTMLParser):
    def __init__(self, folder):
        super().__init__()
        self.tags, self.text = [], ""
        self.feed((folder / "report.html").read_text("utf-8"))

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        assert not {"src", "href"} & dict(attributes).keys()

    def handle_data(self, data):
        self.text += data


def test_the_report_shows_each_layer_and_buffer_and_the_chips_limits(tmp_path):
    out = compiled(small_cnn(tmp_path), quantize="int8", target="esp32c3", optimize="ram")
    manifest, page = json.loads((out / "net.json").read_text()), Page(out)
    assert page.tags.count("rect") == len(manifest["buffers"])
    assert all(layer["name"] in page.text for layer in manifest["layers"])
    for words in (f"{manifest['arena_bytes']:,}", "321,296", "1,048,576", "SQNR"):
        assert words in page.text


def test_text_from_the_model_stays_text(tmp_path):
    out = compiled(small_cnn(tmp_path, name=HOSTILE))
    page = Page(out)
    assert "script" not in page.tags and "<script>alert(1)</script>" in page.text
    assert "alert" not in (out / "CMakeLists.txt").read_text()
    main = '#include "net.h"\nint main(void) { return net_invoke(); }\n'
    assert build_and_run(out, main).returncode == 0


@pytest.mark.parametrize(
    ("options", "warning"),
    [
        ({"target": "esp32"}, "Try --quantize int8, --arena psram"),
        ({"target": "esp32", "arena": "psram"}, None),
        ({"target": "portable"}, None),
    ],
)
def test_a_model_that_will_not_fit_draws_a_warning_with_remedies(tmp_path, options, warning):
    out = compiled(small_cnn(tmp_path, side=160), **options)
    notices = json.loads((out / "net.json").read_text())["notices"]
    assert [warning in notice and "won't fit" in notice for notice in notices] == [True] * bool(
        warning
    )
