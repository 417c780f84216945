"""Target files, as a user writes them."""

import pytest

import edge
from edge import targets
from edge.device import firmware
from edge.errors import EdgeError
from edge.sim import VirtualBoard

BOARD = 'extends = "cortex-m7"\ndescription = "Mön"\nclock_mhz = 480\n[simulation]\npipeline = "m4"\n'


def test_a_file_saved_on_windows_extends_a_target_key_by_key(tmp_path):
    (path := tmp_path / "mine.toml").write_text(BOARD, "utf-8-sig", newline="\r\n")
    mine = targets.load(path)
    assert (mine.name, mine.description, mine.clock_mhz, mine.cpu) == ("mine", "Mön", 480, "cortex-m7")
    assert (mine.simulation.pipeline, mine.simulation.board) == ("m4", "mps2-an500")


@pytest.mark.parametrize(
    ("contents", "cause"),
    [
        (BOARD.encode("utf-16"), "UTF-8"),
        (BOARD.replace("clock_mhz", "clock").encode(), "unknown field `clock`"),
        (BOARD.replace("480", "0").encode(), "clock_mhz"),
        (b'extends = "cortex-m8"', "Did you mean"),
        (b'extends = "mine.toml"', "extends itself"),
        (b'extends = "rpi4"\nfloat_abi = "soft"', "Cortex-M"),
    ],
)
def test_a_bad_file_is_refused_with_its_cause(contents, cause, tmp_path):
    (path := tmp_path / "mine.toml").write_bytes(contents)
    with pytest.raises(EdgeError, match=cause):
        targets.load(path)


def test_soft_float_gives_up_the_fpu_and_helium(tmp_path):
    (path := tmp_path / "mine.toml").write_text('extends = "cortex-m55"\nfloat_abi = "soft"')
    assert targets.load(path).features == ("dsp",)


def test_firmware_follows_the_headers_that_a_port_includes(tmp_path):
    sources = [*targets.load("mps2-an386").firmware.sources, "mine.c"]
    (path := tmp_path / "mine.toml").write_text(f'extends = "mps2-an386"\nfirmware.sources = {sources}')
    (tmp_path / "mine.c").write_text(
        '#include "board.h"\n#include "mine.h"\n__attribute__((used, section(".label"))) const char mine[] = WORDS;\n'
    )
    for words in ("first words", "second words"):
        (tmp_path / "mine.h").write_text(f'#define WORDS "{words}"\n')
        assert words.encode() in firmware.image(firmware.build(targets.load(path)))


def test_a_bundle_for_a_port_of_ones_own_is_the_same_from_any_folder(tmp_path, digits):
    sources, bundles = [*targets.load("mps2-an386").firmware.sources, "mine.c"], []
    for folder in tmp_path / "here", tmp_path / "elsewhere":
        folder.mkdir()
        (folder / "mine.toml").write_text(f'extends = "mps2-an386"\nfirmware.sources = {sources}')
        (folder / "mine.c").write_text('#include "board.h"\n')
        bundles.append(edge.build(digits, folder / "mine.toml"))
    assert bundles[0].id == bundles[1].id
    with VirtualBoard(bundles[0].target) as board:
        assert board.target.name == "mps2-an386"
