"""Text as astronomers have it: every row is read, or a refusal names the line."""

import gzip
import zipfile

import pytest

from photoz_torch import PhotozError
from photoz_torch.catalog import read_table, streams
from photoz_torch.catalog.columns import column_units, numbers

EXPECTED = {"id": [1237645876861272065, 2, 3], "g": [20.5, None, -21], "r": [19.25, 18, 17.5]}
CLEAN = "id,g,r\n1237645876861272065,20.5,19.25\n2,,18\n3,-21,17.5\n"
HEADER, ROWS = CLEAN.split("\n", 1)
SPACED = "1237645876861272065 20.5 19.25\n2 INDEF 18\n3 -21 17.5\n"
ALIGNED = (
    " 1237645876861272065  20.5 19.25\n"
    "                   2       18.00\n"
    "                   3 -21.0 17.50\n"
)
RULE = "-" * 80 + "\n"
BYTE_BY_BYTE = (
    f"Byte-by-byte Description of file: table1.dat table2.dat\n{RULE}"
    f"   Bytes Format Units   Label     Explanations\n{RULE}"
    "   2- 20  I19   ---     id        Identifier\n"
    "  22- 26  F5.1  mag     g         ? Green, which goes on\n"
    "                                    for another line\n"
    f"  28- 32  F5.2  mag     r         Red\n{RULE}"
)

AS_SAVED = {
    "clean": CLEAN,
    "no last newline": CLEAN.strip(),
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n") + "\x1a",
    "old mac": CLEAN.replace("\n", "\r"),
    "skyserver": "#Table1\n" + CLEAN.replace(",,", ",null,"),
    "commented header": "# from a query, run in 2020\n#" + CLEAN,
    "title": "My galaxies, second try\n\n" + CLEAN,
    "title of as many words": "My galaxies, all three, again\n" + CLEAN,
    "title with numbers": "Run 2024 01 05 at 12 30\nSeeing: 0.8\n" + CLEAN,
    "padded title": "My galaxies,,\nExported,2024,\n,,\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n\n  \n,,\n"),
    "comments": CLEAN.replace("\n2", '\n# a "remark\n2') + "# the end\n",
    "a row behind a hash": CLEAN.replace("\n2", "\n#7,20,19\n2"),
    "tabs": CLEAN.replace(",", "\t"),
    "decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "excel hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "padded": CLEAN.replace(",", " , "),
    "quoted": "".join('"' + line.replace(",", '","') + '"\n' for line in CLEAN.splitlines()),
    "quoted and padded": "".join(f'"{line}"\n'.replace(",", '", "') for line in CLEAN.split()),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "a bar in every value": CLEAN.replace("\n", ",GALAXY|RED\n").replace("GALAXY|RED", "kind", 1),
    "a semicolon in every value": CLEAN.replace("\n", ",1;2;3\n").replace("1;2;3", "kind", 1),
    "arcseconds": CLEAN.replace("\n", ',2" wide\n').replace('2" wide', "note", 1),
    "vizier": f"#RESOURCE=x\n\n{HEADER}\n ,mag,mag\n---,----,----\n{ROWS}".replace(",", "|"),
    "drawn": "+--+--+--+\n" + "".join(f"|{line}|\n" for line in CLEAN.replace(",", "|").split()),
    "topcat": "# " + CLEAN.replace(",,", ',"",').replace(",", "   ").replace("\n", "\n  "),
    "pandas with spaces": " id g r\n0 1237645876861272065 20.5 19.25\n1 2  18\n2 3 -21 17.5\n",
    "mysql": "+----+\n| id | g | r |\n+----+\n"
    + "".join(f"| {row} |\n" for row in ROWS.replace(",", " | ").split("\n")[:3])
    + "+----+\n",
    "simbad": f"#|{HEADER}\n-|--|------|------\n".replace(",", "|")
    + "".join(f"1|{row}\n" for row in ROWS.replace(",,", ",~,").replace(",", "|").split()),
    "commas in the header alone": f"# id, g, r\n{SPACED}",
    "commas in the rows alone": f"# id g r\n{ROWS}",
    "a comma after the header": f"{HEADER},\n{ROWS}",
    "idl": f"; id g r\n{SPACED}".replace("INDEF", "******"),
    "gaia": (
        "# %ECSV 1.0\n# ---\n# delimiter: ','\n# datatype:\n# - {name: id, datatype: int64}\n"
        "# - {name: g, datatype: float32}\n# - {name: r, datatype: float32}\n"
        + CLEAN.replace(",,", ",null,")
    ),
    "journal with a rule among its rows": (
        f"{BYTE_BY_BYTE}Note (1): None.\n{RULE}" + ALIGNED.replace("18.00\n", f"18.00\n{RULE}")
    ),
    "numbered columns": f"id g r\n(1) (2) (3)\n{SPACED}",
    "units beside the names": f"# id g [mag] r [mag]\n{SPACED}",
    "units row": f"{HEADER}\n,mag,mag\n{ROWS}",
    "dashes for units": f"{HEADER}\n,-,-\n{ROWS}",
    "odd units row": f"{HEADER}\n,-,counts\n{ROWS}",
    "types row": f"{HEADER}\nlong,double,double\n{ROWS}",
    "units line": f"# id g r\n# none mag mag\n{SPACED}",
    "eazy": f"# id g r\n# id F1 F2\n#\n# Made in 1999\n{SPACED}",
    "prose of as many words": f"# made for you\n# id g r\n# do not copy\n{SPACED}",
    "numbered notes": f"# 1 first note\n# 2 second note\n# id g r\n{SPACED}",
    "remarks after rows": f"# id g r\n{SPACED}".replace("18\n", "18 # is 2 too few?\n"),
    "joined files": CLEAN.replace("\n2", f"\n\ufeff{HEADER}\n2"),
    "joined files with titles": f"Galaxies\n{CLEAN}".replace("\n3", f"\nGalaxies\n{HEADER}\n3"),
    "fortran": f"id g r\n{SPACED}".replace("20.5", "2.05D+01").replace("17.5", "0.175d+2"),
    "sextractor": f"#   1 id  Number\n#   2 g  Kron-like   [mag]\n#   3 r  Red [mag]\n{SPACED}",
    "bpz": f"## File x.bpz\n## 10 templates\n# 1 id\n# 2 g\n# 3 r\n#\n{SPACED}",
    "numbered from 0": f"# Column 0: id\n# Column 1: g\n# Column 2: r\n{SPACED}",
    "ipac": (
        "\\fixlen = T\n\\ A comment\n|                 id|    g|    r|\n"
        f"|               long| real| real|\n{ALIGNED}"
    ),
    "journal": f"Title: A paper\nTable: Its data\n{'=' * 80}\n{BYTE_BY_BYTE}{ALIGNED}{RULE}",
    "rdb": f"# A comment\n{HEADER}\n19N,N,N\n{ROWS}".replace(",", "\t"),
}


@pytest.fixture(params=[1 << 23, 7], autouse=True)
def in_blocks_of_any_size(request, monkeypatch):
    monkeypatch.setattr(streams, "BLOCK", request.param)


@pytest.fixture
def saved(tmp_path):
    def save(content, name="a.txt"):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path / name

    return save


@pytest.mark.parametrize("form", AS_SAVED)
def test_text_as_people_save_it(form, saved):
    path = saved(AS_SAVED[form])
    assert read_table(path, ["ID", "G", "R"]).to_pydict() == EXPECTED
    assert read_table(path).select(list(EXPECTED)).to_pydict() == EXPECTED


def test_a_cds_table_is_read_with_its_readme(saved):
    saved(f"J/X/1/2  A paper by Sánchez\n{'=' * 80}\n{BYTE_BY_BYTE}".encode("latin-1"), "ReadMe")
    table = read_table(saved(gzip.compress(ALIGNED.encode()), "table2.dat.gz"))
    assert table.to_pydict() == EXPECTED and column_units(table)["g"] == "mag"


def test_sextractors_vectors_and_units(saved):
    table = read_table(saved("# 1 NUMBER\n# 2 FLUX_APER Flux [uJy]\n# 4 X\n1 2.5 3.5 4 5\n"))
    assert table.column_names == ["NUMBER", "FLUX_APER", "FLUX_APER_1", "X", "X_1"]
    assert column_units(table)["FLUX_APER_1"] == "uJy"


def test_a_line_of_units_is_used(saved):
    assert column_units(read_table(saved("id,g\n,[nJy]\n1,2.5\n"))) == {"id": "", "g": "nJy"}


def test_either_of_eazys_headers_serves(saved):
    assert read_table(saved(AS_SAVED["eazy"]), ["F2"])[0].to_pylist() == EXPECTED["r"]


def test_bytes_matter_only_in_a_column_that_is_read(saved):
    text = "# catálogo\nid,g,r,año\n1,20,19,x\n2,21,20,é\n".encode("latin-1")
    assert read_table(saved(text), ["g"])[0].to_pylist() == [20, 21]
    with pytest.raises(PhotozError, match=r"line 4 .* not UTF-8 in the column 'a.o'"):
        read_table(saved(text))


@pytest.mark.parametrize(
    "head", ["", "#L:id;F:g;F:r\n", "A title\na b c\n", "too few\n", "id 3.6 4.5\n"]
)
def test_names_can_be_stated(head, saved):
    assert read_table(saved(head + SPACED), names=["id", "g", "r"]).to_pydict() == EXPECTED
    with pytest.raises(PhotozError, match="2 names are stated, but the rows have 3"):
        read_table(saved(head + SPACED), names="id,g")


@pytest.mark.parametrize("row", ["A,,,x", "A,NA,NA,double", "Deg 1,--,--,", "A,,,x\n# in mag"])
def test_a_first_row_of_gaps_is_no_header_and_no_line_of_units(row, saved):
    content, expected = f"{row}\n2,1,2,x\n3,4,5,y\n", [row.split(",")[0], "2", "3"]
    assert read_table(saved(f"id,g,r,kind\n{content}"))["id"].to_pylist() == expected


def test_stated_names_drop_no_row_in_silence(saved, caplog):
    with pytest.raises(PhotozError, match=r"line 1 .* has 2 values"):
        read_table(saved("1 20\n2 21 19 18 17\n3 21 19 18 17\n"), names=list("abcde"))
    assert len(read_table(saved("A,<22.1,<23.0,20.1\nB,1,2,3\n"), names=list("abcd"))) == 2
    assert len(read_table(saved("a,,\nb,1,2\n"), names=list("abc"))) == 2
    assert len(read_table(saved("a,b\nc,d\n"), names=list("xy"))) == 2
    assert len(read_table(saved("#1 20 19\n2 21 19\n"), names=list("abc"))) == 1
    assert len(read_table(saved("A sat sat\nB 21 19\n"), names=list("abc"))) == 1
    assert (
        "behind a # are left out" in caplog.text and "line 1 is taken for a header" in caplog.text
    )


def test_a_row_of_separators_is_reported_and_one_of_dashes_is_kept(saved, caplog):
    assert read_table(saved("g,r\n1,2\n,\n---,---\n3,4\n"))["g"].to_pylist() == [1, None, 3]
    assert "rows without any value are left out: 1, the first on line 3" in caplog.text


@pytest.mark.parametrize(
    ("content", "names"),
    [
        ("# my galaxy sample\n# name u g\na 1 2\n", "name u g"),
        ("# 1. Made by me\n# 2. Cut at r<21\n# name u g\na 1 2\n", "name u g"),
        ("name,ra,dec\nNGC 1,12 00 01,+01 02 03\n", "name ra dec"),
        ("Table 1\nname,field\nNGC 1,a\n", "name field"),
        ("id,name,type,3.6,4.5,z\n1,a,b,20,21,0.5\n", "id name type 3.6 4.5 z"),
        ("#id,u,g\n#1,20,21\n", "id u g"),
        ("# id u g\n# magnitudes not nanomaggies\n1 2 3\n", "id u g"),
        ("g\n1.5\n", "g"),
    ],
)
def test_the_header_is_found_without_being_told_any_column(content, names, saved):
    table = read_table(saved(content))
    assert column_units(table) == dict.fromkeys(names.split(), "") and len(table) == 1


def test_a_format_can_be_stated(saved):
    latex = "\\begin{tabular}{cc}\ng & r \\\\\n20.5 & 19 \\\\\n\\end{tabular}\n"
    assert read_table(saved(latex), format="latex").to_pydict() == {"g": [20.5], "r": [19]}
    with pytest.raises(PhotozError, match=r"the format must be one of .*ipac"):
        read_table(saved(latex), format="excel")


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ('name,g\n"#1",\n"two\nlines",1\nc,3\n', ["#1", "two\nlines", "c"]),
        ("name,g\n#1,20\n#2,21\n", ["#1", "#2"]),
        ("name,g\n#N/A,20\nb,21\n", ["#N/A", "b"]),
        ("kind,g\ntotal,20\npsf,21\ntotal,22\npsf,23\n", ["total", "psf", "total", "psf"]),
    ],
)
def test_rows_that_look_like_other_lines(content, expected, saved):
    assert read_table(saved(content))[0].to_pylist() == expected


REFUSED = {
    "too few names": ("g,r\n1,2,3\n4,5,6\n", "line 1 .* 2 names, but the rows have 3"),
    "a short row": ("g,r,i\n1,2,3\n\n4,5,6\n7,8\n", "line 5 .'7,8'. has 2"),
    "a short first row": ("g r i\n1 2\n4 5 6\n7 8 9\n", "line 2 .* has 2"),
    "a footer": (f"{CLEAN}(3 rows)\n", "line 5 "),
    "a padded footer": (f"{CLEAN}Source: a survey,,\n", "line 5 .* is a note"),
    "a summary": (f"{CLEAN}Average,-0.25,18.25\n", "line 5 .* summary"),
    "a summary under names": ("name,g,r\na,1,2\nb,3,4\nTOTAL:,4,6\n", "line 4 .* summary"),
    "ditto marks": ('g,r,note\n1,2,a\n3,4,"\n5,6,b\n7,8,"\n9,9,c\n', "line 3 .* ditto"),
    "ditto marks in a row": ('g r note\n1 2 a\n3 4 "\n5 6 "\n', "line 3 .* ditto"),
    "sextractor joined in another order": (
        "# 1 g\n# 2 r\n1 2\n# 1 r\n# 2 g\n3 4\n",
        "line 4 .* another order",
    ),
    "journals joined": (AS_SAVED["journal"] * 2, "line 17 "),
    "psql": (" g | r\n----+----\n 1 | 2\n 3 | 4\n(2 rows)\n", "line 5 .* there are 2 columns"),
    "an open quote": ('g,r,name\n1,2,a\n3,4,"b\n', "line 3 .* never closed"),
    "a name or a comment": ("name,g,r\na,1,2\n#b,3,4\n", "line 3 .* may be a comment"),
    "joined in another order": ("# g r\n1 2\n# r g\n3 4\n", "line 3 .* another order"),
    "two headers that disagree": ("# g r\n# r g\n1 2\n", "line 2 .* different columns"),
    "a broken journal row": (AS_SAVED["journal"].replace("18.00", "18.x0"), "line 14 "),
    "a shifted ipac row": (AS_SAVED["ipac"].replace(" 18.00", "118.00"), "line 6 .* overruns"),
    "a short rdb row": (AS_SAVED["rdb"].replace("\t18", ""), "line 5 "),
    "no header": ("1,2\n3,4\n", "no header.*--names"),
    "nothing": ("", "empty"),
    "names twice": ("g,g,r\n1,2,3\n", "several columns"),
    "utf-16": (CLEAN.encode("utf-16"), "UTF-16"),
    "utf-16 without a mark": (CLEAN.encode("utf-16-le"), "UTF-16"),
    "an old workbook": (b"\xd0\xcf\x11\xe0\xa1\xb1", "workbook"),
    "an error page": ("<html><head><title>Busy</title></head>\n", "HTML page"),
    "an error in json": ('{"error": "busy"}', "JSON"),
    "a picture": (b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR", "binary file"),
    "broken parquet": (b"PAR1 and no more", "cannot be read"),
    "cut short": (gzip.compress(CLEAN.encode())[:-9], "cannot be read"),
    "one endless line": (b"a" * (2 << 20), "longer than the limit"),
}


@pytest.mark.parametrize("form", REFUSED)
def test_ambiguous_or_broken_files_name_the_cause(form, saved):
    content, message = REFUSED[form]
    with pytest.raises(PhotozError, match=f"a.txt: .*{message}"):
        read_table(saved(content), ["g", "r"])


@pytest.mark.parametrize(("member", "what"), [("xl/workbook.xml", "workbook"), ("a.csv", "zip")])
def test_archives_are_called_by_their_names(member, what, tmp_path):
    with zipfile.ZipFile(tmp_path / "a", "w") as archive:
        archive.writestr(member, CLEAN)
    with pytest.raises(PhotozError, match=what):
        read_table(tmp_path / "a")


def test_a_word_among_numbers_is_named():
    with pytest.raises(PhotozError, match="'g' holds 'bright'"):
        numbers({"g": ["1.5", "bright"]}, "g")
    with pytest.raises(PhotozError, match="separate thousands, as in 1,234"):
        numbers({"g": ["1,234", "987"]}, "g")


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1", "2", "18446744073709551615"], [1, 2, 2**64 - 1]),
        (["1", "2", "2.5"], [1, 2, 2.5]),
        (["1", "null", "3"], [1, None, 3]),
        (["1.50", "NA", "-99.0"], [1.5, None, -99]),
        (["20.10", "21.25", "99.0"], [20.1, 21.25, 99]),
        (["0.100", "0.25", "1e-05"], [0.1, 0.25, 1e-5]),
        (["22,342", "21,66"], [22.342, 21.66]),
        *(
            (codes, codes)
            for codes in (
                ["1", "2", "007"],
                ["1", "123456789012345678901"],
                ["1.10", "1.1", "2.0", "3"],
                ["1e5", "2E10", "4"],
                ["NA", "1", "2"],
                ["1,234", "987"],
            )
        ),
    ],
)
def test_a_column_is_typed_by_all_of_its_rows(cells, expected, saved):
    content = "n;x\n" + "".join(f"1;{cell}\n" for cell in cells)
    assert read_table(saved(content))["x"].to_pylist() == expected


@pytest.mark.parametrize(
    "row",
    [
        "NGC 12            17.95  16.95",
        "M 31       19.90  17.95       ",
        "UGC 21     19.90         16.95",
    ],
)
@pytest.mark.parametrize(("above", "name"), [(0, ""), (1, "G1"), (3000, "G1"), (3000, "77")])
def test_a_blank_in_a_name_never_fills_a_gap(row, above, name, tmp_path):
    rows = ["name       u      g      r", *[f"{name}         19.90  17.95  16.95"] * above, row]
    (tmp_path / "a.txt").write_text("\n".join(rows) + "\n")
    with pytest.raises(PhotozError, match=f"line {above + 2}"):
        read_table(tmp_path / "a.txt")


@pytest.mark.parametrize(
    "content",
    [
        'g,w\n19.95,"1,234"\n17.5,"2,500"\n18.25,45\n',
        'g,w\n19.95,"1,234"\n',
        "g;w\n19,95;1.234\n17,5;45\n",
        "g;r;w\n19,951;18,125;1.234\n17,125;16,250;12\n",
        "g\tw\n19.95\t12,345\n",
    ],
)
def test_thousands_are_never_taken_for_a_fraction(content, tmp_path):
    (tmp_path / "a.csv").write_text(content)
    with pytest.raises(PhotozError, match="separate thousands"):
        numbers(read_table(tmp_path / "a.csv"), "w")


def test_three_decimals_behind_the_files_own_mark_are_a_fraction(tmp_path):
    (tmp_path / "a.csv").write_text("g;w\n19,95;1,234\n17,5;45\n")
    assert numbers(read_table(tmp_path / "a.csv"), "w").tolist() == [1.234, 45]


@pytest.mark.parametrize(
    "last",
    [
        "G9  -99  nan  16.95",
        "M31  19.90  17.95  16.95",
        "J12+34 19.90  17.95  16.95",
        "M 1 2 16.95",
    ],
)
def test_a_whole_row_that_is_out_of_line_is_read(last, tmp_path):
    rows = ["name  u  g  r", *["J123456.7+123456  19.901234  17.951234  16.95"] * 3000, last]
    (tmp_path / "a.txt").write_text("\n".join(rows) + "\n")
    assert numbers(read_table(tmp_path / "a.txt"), "r").tolist() == [16.95] * 3001
