import numpy as np
import pytest

from onnx2mcu.errors import InputError

CLEAN = "1.5,-2,1234.25\n0.125,5,6\n"
VALUES = [[1.5, -2, 1234.25], [0.125, 5, 6]]


@pytest.fixture
def read(tmp_path, load, port):
    def run(content, *ports, **options):
        path = tmp_path / "data.csv"
        path.write_bytes(content if isinstance(content, bytes) else content.encode())
        dataset, columns = load(path, *(ports or [port(shape=(1, 3))]), **options)
        return dataset, *(column[:, 0].tolist() for column in columns)

    return run


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.rstrip(),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "   "),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", ",,\n"),
        CLEAN.replace("-", "\N{MINUS SIGN}"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        f"größe,b,c\n{CLEAN}".encode("cp1252"),
        f"# a,b,c\n{CLEAN}",
        f"0,1,2\n{CLEAN}",
        f"Bench run 7\nRate,100\n\nx,y,z\nm,m,m\n{CLEAN}\nEnd of report\n",
        "a,b,c\n\n1.5,-2,1234.25\n,,\na,b,c\n0.125,5,6\n",
        "sep=;\n1,5;-2;1.234,25\n0,125;5;6\n",
        '"1,5",-2,"1234,25"\n"0,125",5,6\n',
        '1.5,-2,"1,234.25"\n1.25e-1,+5,6.\n',
        ",a,b,c\n0,1.5,-2,1234.25\n1,0.125,5,6\n",
        "timestamp,a,b,c\n1700,1.5,-2,1234.25\n1701,0.125,5,6\n",
        "date,a,b,c\n2024-01-02,1.5,-2,1234.25\n2024-01-03,0.125,5,6\nTotal,1.625,3,1240.25\n",
    ],
)
def test_a_messy_file_reads_like_a_clean_one(content, read):
    dataset, values = read(content)
    assert values == VALUES and dataset.labels is None


@pytest.mark.parametrize(
    "content",
    [
        "Label,a,b,c\n1,1.5,-2,1234.25\n0,0.125,5,6\n",
        "a,b,c,y\n1.5,-2,1234.25,1.0\n0.125,5,6,0.0\n",
        "1.5,-2,1234.25,walk\n0.125,5,6,run\n",
    ],
)
def test_a_label_column(content, read):
    dataset, values = read(content)
    assert values == VALUES and dataset.labels.tolist() == [1, 0]


def test_several_inputs_take_columns_by_order_or_by_name(read, port):
    _, pair, single = read(CLEAN, port("p", (1, 2)), port("q", (1, 1)))
    assert np.hstack([pair, single]).tolist() == VALUES
    _, c, a = read(f"a,b,c\n{CLEAN}", port("c", (1, 1)), port("a", (1, 1)))
    assert (a, c) == ([[1.5], [0.125]], [[1234.25], [6]])


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (f"1,oops,3\n{CLEAN}", "line 1, column 2: 'oops' is not a number"),
        (f"#DIV/0!,2,3\n{CLEAN}", "line 1, column 1"),
        (f"{CLEAN}1,NaN,3\n", "line 3, column 2: 'NaN'"),
        (f"{CLEAN}1,,3\n", "line 3, column 2: there is no value"),
        (f"{CLEAN}1,2\n", "line 3, column 3: there is no value"),
        (f"{CLEAN}1,2,3,4\n", "line 3 has more values"),
        (f"{CLEAN}lost,the,link\n{CLEAN}", "line 3, column 1"),
        ("1,5;2;3\n1.5;2;3\n", "line 2, column 1.*decimal mark ','"),
        ("1,234\t2\t3\n", "'1,234' may mark decimals or thousands"),
        ("1,2,3,4\n5,6,7,8\n", "4 columns of numbers, but input 'x' takes 3"),
        ("a,b,label\n1,2,0\n", "2 columns of numbers"),
        (",a,b\n0,1,2\n1,3,4\n", "2 columns of numbers"),
        ("a,b,c\n", "no numbers"),
        (CLEAN.encode("utf-16-le"), "encoded as UTF-8"),
    ],
)
def test_doubtful_rows_are_refused_by_line(content, words, read):
    with pytest.raises(InputError, match=words):
        read(content)


def test_a_notice_gives_the_order_in_which_named_columns_are_taken(read):
    (notice,) = read(f"z,y,x\n{CLEAN}")[0].notices
    assert notice.endswith("in the file's order: 'z', 'y', 'x'.")
    assert read(CLEAN)[0].notices == ()


def lines(rows):
    return "".join(",".join(map(str, row)) + "\n" for row in rows)


READINGS = np.random.default_rng(0).uniform(0, 1, (30, 6)).round(3)


@pytest.mark.parametrize(
    ("header", "rows"),
    [
        (range(400, 460, 10), READINGS),
        (range(400, 460, 10), (READINGS * 1023).astype(int)),
        ([410, 435, 460, 485, 510, 560], (READINGS * 1023).astype(int)),
        ([3999.6, 3997.7, 3995.8, 3993.9, 3992.0, 3990.1], READINGS),
        ([1, 2, 3], READINGS[:2, :3]),
        ([940, 660], READINGS[:, :2]),
        ([101, 307, 205], READINGS[:, :3]),
        ([0, 1, 2], (READINGS[:, :3] * 9).astype(int)),
    ],
)
def test_a_row_that_may_be_a_header_is_refused_and_the_advice_works(header, rows, read, port):
    x, content = port(shape=(1, len(header))), lines([header, *rows])
    with pytest.raises(InputError, match=r"line 1: .* may be a header or a sample"):
        read(content, x)
    dataset, values = read(f"#{content}", x)
    assert np.allclose(values, rows) and dataset.column_names == tuple(map(str, header))
    assert np.allclose(read(content, x, column_names=dataset.column_names)[1], rows)
    assert np.allclose(read(lines(["abcdef"[: len(header)]]) + content, x)[1], [header, *rows])


@pytest.mark.parametrize("header", ["0,1,2,species", "400,410,420,label", "400,410,420,Class"])
def test_numbers_beside_a_name_are_a_header(header, read):
    dataset, values = read(f"{header}\n1.5,-2,1234.25,walk\n0.125,5,6,run\n")
    assert values == VALUES and dataset.classes == ("run", "walk")


def test_ordinary_first_rows_stay_samples(read, port):
    random = np.random.default_rng(1)
    for width in [1, 2, 3, 4, 5, 12] * 5:
        noise = random.normal(0, 1, (20, width))
        for rows in (noise.round(2), (noise + 10 * np.arange(width)).round(1)):
            assert np.allclose(read(lines(rows), port(shape=(1, width)))[1], rows)


@pytest.mark.parametrize(
    "content",
    [
        "c,a,b\n1234.25,1.5,-2\n6,0.125,5\n",
        "C ; extra; A; B\n1234,25;7;1,5;-2\n6;8;0,125;5\n",
        f"a,renamed,c\n{CLEAN}",
        CLEAN,
    ],
)
def test_known_columns_are_found_by_name(content, read):
    assert read(content, column_names=["a", "b", "c"])[1] == VALUES


def test_known_columns_that_moved_and_changed_are_refused(read):
    with pytest.raises(InputError, match=r"'c' where the calibration data had 'a'.*lacks 'b'"):
        read(f"c,a,renamed\n{CLEAN}", column_names=["a", "b", "c"])
