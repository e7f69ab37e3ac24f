import numpy as np
import pytest
from astropy.table import QTable
from astropy.units import nm

from photoz_torch import PhotozError
from photoz_torch.photometry.filters import Filter, filter_names, load_filter, load_filters

SDSS = [f"sdss2010-{band}" for band in "ugriz"]
WAVELENGTH = np.linspace(4000, 5500, 31)
RESPONSE = np.sin(np.linspace(0, 3, 31)).round(4)


def text(separator=" ", head="", wavelength=WAVELENGTH, response=RESPONSE, end="\n"):
    rows = (f"{x:g}{separator}{y:g}{end}" for x, y in zip(wavelength, response, strict=True))
    return head + "".join(rows)


@pytest.mark.parametrize(
    ("name", "published"),
    [
        *[("sdss2010-r", 6180), ("SDSS_R0", 6180), ("decam_i", 7800), ("hsc2017-y", 9770)],
        *[("lsst2023-u", 3700), ("euclid-h", 17700), ("acs_wfc_f814w", 8030), ("galex-nuv", 2290)],
        *[("jwst_f277w", 27600), ("wise2010-W1", 33700), ("roman_wfi_f106", 10600)],
    ],
)
def test_named_curves_lie_where_they_should(name, published):
    assert load_filter(name).centre == pytest.approx(published, rel=0.015)


@pytest.mark.slow
def test_every_listed_name_loads():
    assert len([load_filter(name) for name in filter_names()]) > 550


@pytest.mark.parametrize(
    "content",
    [
        text(),
        text(",", "wavelength,response\n"),
        text("\t", "# my filter\n\n# A  T\n", end="\r\n"),
        text(";", "Lambda;T\n"),
        text(",", "\ufeff"),
        text(" ", "Filter g, as measured in 2019\nlambda T\n") + "\n\n",
        text(wavelength=WAVELENGTH[::-1], response=RESPONSE[::-1]),
        text(response=100 * RESPONSE),
    ],
)
def test_a_curve_as_people_save_it(content, tmp_path):
    (tmp_path / "g.txt").write_text(content, encoding="utf-8")
    curve = load_filter(tmp_path / "g.txt")
    assert curve.wavelength == pytest.approx(WAVELENGTH)
    assert curve.response / curve.response.max() == pytest.approx(RESPONSE / RESPONSE.max())


@pytest.mark.parametrize("suffix", ["ecsv", "fits"])
def test_a_stated_unit_is_followed(suffix, tmp_path):
    QTable({"w": WAVELENGTH / 10 * nm, "r": RESPONSE}).write(tmp_path / f"g.{suffix}")
    assert load_filter(tmp_path / f"g.{suffix}").wavelength == pytest.approx(WAVELENGTH)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (text(wavelength=WAVELENGTH / 10), "nanometres"),
        (text(wavelength=WAVELENGTH / 1e4), "microns"),
        (text(wavelength=RESPONSE + 0.1, response=WAVELENGTH), "columns swapped"),
        (text(response=0 * RESPONSE), "responses"),
        (text(response=np.append(RESPONSE[1:], np.nan)), "gap"),
        (text(wavelength=0 * WAVELENGTH + 5000), "two or more"),
        (text(" 1 "), "two columns"),
        ("", "g.txt"),
        ("a b\nc d\n", "two columns"),
    ],
)
def test_a_bad_curve_is_refused_with_its_cause(content, cause, tmp_path):
    (tmp_path / "g.txt").write_text(content)
    with pytest.raises(PhotozError, match=cause):
        load_filter(tmp_path / "g.txt")


@pytest.mark.parametrize(
    ("filters", "bands", "cause"),
    [
        (SDSS[:4], "ugriz", "4 filters for the 5 bands"),
        (SDSS[::-1], "zirgu", "blue to red"),
        (SDSS, "guriz", "the band g has the filter sdss2010-u"),
        ([f"sdss_{band}0" for band in "ugr"], "urg", "the band r has the filter sdss_g0"),
        (["sdss2010-z", Filter("J in nm", [1200, 1500], [1, 1])], "zJ", "the unit of a curve"),
        (["sdss-g", "sdss2010-r"], "gr", "nearest names are .*sdss2010-g"),
        (["sdss2010-r"] * 2, "ri", "for i and for another band"),
        (["des_g"], "g", "nearest names are decam"),
        (3, "g", "must be a list"),
    ],
)
def test_filters_must_match_their_bands(filters, bands, cause):
    with pytest.raises(PhotozError, match=cause):
        load_filters(filters, bands)


@pytest.mark.parametrize(
    ("filters", "bands"),
    [
        ("sdss2010-g, sdss2010-r", "gr"),
        (["panstarrs-r", "sdss2010-r"], ["r", "r_sdss"]),
        (["bessell-R", "hsc2017-i", "bessell-I"], ["R", "i", "I"]),
        (["hsc2017-i", "acs_wfc_f814w"], "iI"),
        (["sdss2010-r"] * 2, ["r_2001", "r_2005"]),
        (["decam_z", "decam_Y", "Euclid-Y"], ["z", "Y", "Y_E"]),
    ],
)
def test_bands_may_be_named_freely(filters, bands):
    assert len(load_filters(filters, bands)) == len(bands)


def test_the_command_lists_them(photoz):
    assert "lsst2023-{g,i,r,u,y,z}" in photoz("filters")
    assert "decam_Y" in photoz("filters", "DES")
    assert "hsc" in photoz.fails("filters", "hsc-gg")


@pytest.mark.parametrize(
    ("head", "angstroms"),
    [
        ("# Wavelength(nm) Throughput\n", 10),
        ("wavelength_nm T\n", 10),
        ("# Wavelengths are in nanometers\n", 10),
        ("# lambda [micron]  response\n", 1e4),
        ("# units: um\n", 1e4),
        ("# Wavelength (in air) [nm]\n", 10),
        ("# 1 wavelength nm 2 throughput\n", 10),
        ("# lambda(m) T\n", 1e10),
        ("# Original units: nm; converted to Angstroms\n", 1),
        ("# converted from wavelength in nm to Angstrom\n", 1),
        ("# wavelength steps of 0.5 nm\n# Detector: 0.5 um thick\n", 1),
        ("# originally per energy, converted to photons\n# NISP detector 0\n", 1),
        ("# photon counter (not energy counter)\n", 1),
        ("# Dark Energy Camera, central wavelength in nm: 475\n", 1),
    ],
)
def test_a_unit_in_the_header_is_followed(head, angstroms, tmp_path):
    (tmp_path / "g.txt").write_text(text(head=head, wavelength=WAVELENGTH / angstroms))
    curve = load_filter(tmp_path / "g.txt")
    assert curve.wavelength == pytest.approx(WAVELENGTH)
    assert curve.response / curve.response.max() == pytest.approx(RESPONSE / RESPONSE.max())


def svo_file(detector):
    rows = "".join("<TR><TD>" + row for row in text("</TD><TD>", end="</TD></TR>\n").splitlines())
    return f"""<?xml version="1.0"?><VOTABLE version="1.1"><RESOURCE><TABLE>
        <PARAM name="DetectorType" value="{detector}" datatype="char" arraysize="*"/>
        <FIELD name="Wavelength" unit="Angstrom" datatype="double"/>
        <FIELD name="Transmission" datatype="double"/><DATA><TABLEDATA>
        {rows}</TABLEDATA></DATA></TABLE></RESOURCE></VOTABLE>"""


@pytest.mark.parametrize(
    ("content", "power"),
    [
        (text(head="# my_filter\n# energy\n# a comment\n"), -1),
        (text(head="# my_filter\n# photon\n"), 0),
        (text(head="# response per unit energy\n"), -1),
        (text(head="# Response type: energy\n"), -1),
        (svo_file(0), -1),
        (svo_file(1), 0),
    ],
    ids=["energy", "photon", "per energy", "type", "SVO, energy", "SVO, photon"],
)
def test_a_response_per_energy_becomes_one_per_photon(content, power, tmp_path):
    (tmp_path / "g.txt").write_text(content)
    found, expected = load_filter(tmp_path / "g.txt").response, RESPONSE * WAVELENGTH**power
    assert found / found.max() == pytest.approx(expected / expected.max())
