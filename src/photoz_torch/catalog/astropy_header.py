"""The YAML header in which astropy keeps a table's units in Parquet and HDF5 files."""

from collections.abc import Iterable


def units_in_header(lines: Iterable[str]) -> dict[str, str]:
    from astropy.table.meta import YamlParseError, get_header_from_yaml  # late: few files have one

    try:
        header = get_header_from_yaml(lines)
    except YamlParseError as error:
        raise ValueError("the header that astropy wrote is damaged") from error
    return {column["name"]: str(column.get("unit", "")) for column in header["datatype"]}
