import re
import shlex
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from elftools.elf.elffile import ELFFile

import edge
from edge import targets
from edge.device.protocol import Status
from edge.errors import EdgeError
from edge.export import export
from edge.sim import qemu
from edge.toolchain import programs, zig

WARNINGS = "-Wall -Wextra -Werror -Wl,--fatal-warnings"
PROGRAMS = Path(__file__).with_name("exported")


def shell(script, folder, *tools):
    if missing := [tool for tool in tools if not shutil.which(tool)]:
        pytest.skip(f"needs {missing}")
    done = subprocess.run(
        ["sh", "-ec", script], cwd=folder, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=300
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout + done.stderr


def arm(name):
    return pytest.param(name, marks=pytest.mark.slow)


def readme_commands(folder):
    commands = re.search(r"```sh\n(.*)```", (folder / "README.md").read_text(), re.S)[1]
    return commands.replace(" -Iinclude", f" {WARNINGS} -Iinclude")


def run_application(source, target, folder, *exports, language="c"):
    """Builds it against the exported libraries, as a user would for that target, and gives what it prints."""
    inputs = [f"-I. -I{name}/include" for name in exports] + [f"-x {language} {source} -x none -o application"]
    inputs = " ".join([WARNINGS, *inputs, *(f"{name}/lib{name}.a" for name in exports)])
    if target == "host":
        return shell(f"gcc {inputs} -pthread; ./application", folder, "gcc", "g++")
    if (board := targets.load(target)).os == "linux":
        zig_cc, emulator = (
            shlex.join(map(str, words)) for words in ([zig.ZIG, "cc", *programs.flags(board)], qemu.user_mode(board))
        )
        return shell(f"{zig_cc} {inputs.replace(WARNINGS, '')}; {emulator} ./application", folder)
    start = f"{exports[0]}/example/qemu_start.c -T {exports[0]}/example/qemu.ld -nostartfiles --specs=rdimon.specs"
    script = f"arm-none-eabi-gcc -mcpu=cortex-m4 -mfloat-abi=hard -fno-exceptions {inputs} {start}; "
    return shell(
        script + "qemu-system-arm -M mps2-an386 -nographic -semihosting -kernel application",
        folder,
        "arm-none-eabi-gcc",
    )


def c_array(data):
    return "{" + ",".join(map(str, bytes(data))) + "}"


@pytest.mark.parametrize("name", ["host", "cortex-m4", arm("cortex-m7"), arm("mps3-an547")])
def test_the_commands_of_the_readme_work(name, plans, linked, tmp_path):
    plan = plans.add(np.arange(32).reshape(8, 1, 4))
    plan.inputs = {'*/ "é??/\n%s\\': plan.inputs["x"]}
    plan.outputs = {"a/b": plan.outputs["y"], "a:b": plan.outputs["y"]}
    assert export(linked(name, plan), tmp_path, "2 fast") == "model_2_fast"
    said = shell(readme_commands(tmp_path), tmp_path, "cc" if name == "host" else "arm-none-eabi-gcc")
    assert "a/b: 0 1 2 3 4 5 6 7 8 9\na:b: 0 1" in said.replace("\r", "")


@pytest.mark.slow
@pytest.mark.parametrize("target", ["cortex-m4", "cortex-m7", "cortex-m55"])
def test_a_soft_bundle_runs_with_the_fpu_off(target, digits, tmp_path):
    options = {"image": "image", "mean": 0, "std": 255, "precision": "int8", "calibration": digits.parent / "samples"}
    export(edge.build(digits, target, float_abi="soft", **options), tmp_path)
    start = tmp_path / "example/qemu_start.c"
    text, removed = re.subn(r".*0xE000ED88.*", "", start.read_text())
    start.write_text(text)
    said = shell(readme_commands(tmp_path), tmp_path, "arm-none-eabi-gcc")
    with edge.Session(edge.build(digits, "host", **options)) as session:
        expected = session.run({"image": np.zeros((28, 28, 1), "uint8")})["probabilities"][0]
    assert removed == 1 and np.float32(said.split()[1:]) == pytest.approx(expected, rel=1e-5)


def test_firmware_without_the_fpu_is_told_that_the_model_needs_it(plans, linked, tmp_path):
    """That is how Zephyr builds by default."""
    export(linked("cortex-m4", plans.scale(3)), tmp_path)
    script = "! arm-none-eabi-gcc -mcpu=cortex-m4 -Iinclude -c src/model_edge.c"
    assert "CONFIG_FPU=y" in shell(script, tmp_path, "arm-none-eabi-gcc")


@pytest.mark.parametrize("target", ["host", "cortex-m4", arm("rpi4"), arm("cortex-a7")])
def test_an_image_bundle_takes_part_of_a_cameras_frame(target, onnx_text, tmp_path):
    """The frame is BGR, its rows are an odd number of bytes apart, and the picture starts inside it."""
    random, mean, std = np.random.default_rng(0), [120, 110, 100], [60, 50, 40]
    frame, weights = random.integers(256, size=(9, 11, 3), dtype="uint8"), random.normal(size=(2, 3, 3, 3))
    model = onnx_text("g (float[1,3,5,7] x) => (float[1,2,3,5] y) { y = Conv(x, w) }", w=np.float32(weights))
    export(edge.build(model, target, image="x", mean=mean, std=std, pixel_order="bgr"), tmp_path / "camera", "camera")
    (tmp_path / "frame.h").write_text(
        f"enum {{ STRIDE = 33, CORNER = 2 * 33 + 3 }};\nstatic const uint8_t frame[] = {c_array(frame)};\n"
    )
    said = run_application(PROGRAMS / "camera.c", target, tmp_path, "camera")
    picture = (frame[2:7, 1:8, ::-1] - mean) / std
    windows = np.lib.stride_tricks.sliding_window_view([picture, picture[::-1]], (3, 3), (1, 2))
    assert np.float32(said.split()) == pytest.approx(np.einsum("nyxcij,ocij->noyx", windows, weights).ravel(), abs=1e-4)


@pytest.mark.parametrize("target", ["host", "cortex-m4"])
def test_the_manuals_code_runs_a_model_and_updates_it(target, onnx_text, tmp_path):
    def version(factor, scale, count=8, body="y = Mul(x, factor)"):
        text = f"""kws (int8[{count}] features) => (int8[{count}] scores) {{
            x = DequantizeLinear(features, half, zero) {body} scores = QuantizeLinear(y, scale, zero) }}"""
        numbers = {"half": 0.5, "scale": scale, "factor": factor, "wide": np.eye(8, 128), "narrow": np.eye(128, 8)}
        constants = {name: np.array(value, "float32") for name, value in numbers.items()}
        return edge.build(onnx_text(text, zero=np.array(3, "int8"), **constants), target, threads=1)

    export(version(2, 0.25), tmp_path / "kws", "kws")
    second, third, longer = (bytes(each.data) for each in (version(3, 0.5), version(5, 2), version(2, 1, count=9)))
    hungry = bytes(version(2, 1, body="w = MatMul(x, wide) r = Relu(w) y = MatMul(r, narrow)").data)
    story = [  # the first feature is 4
        (second + b"forged", Status.NOT_TRUSTED, 8),
        (second + b"signed", Status.OK, 12),
        (longer + b"signed", Status.INCOMPATIBLE, 12),
        (hungry + b"signed", Status.TOO_LITTLE_RAM, 12),
        (third[:-99] + b"signed", Status.TRUNCATED, 12),
        (third + b"signed", Status.OK, 20),
    ]
    uploads = ",\n".join(f"{{(const uint8_t[]){c_array(data)}, {len(data)}}}" for data, *_ in story)
    (tmp_path / "uploads.h").write_text(
        f"static struct {{ const uint8_t *data; size_t size; }} uploads[] = {{{uploads}}};"
    )
    manual = (Path(__file__).parents[2] / "docs/c-api.md").read_text()
    (tmp_path / "manual.h").write_text("".join(re.findall(r"```c\n(.*?)```", manual, re.S)))
    said = run_application(PROGRAMS / "field.c", target, tmp_path, "kws")
    assert said.splitlines() == [f"{status} {score}" for _, status, score in story]


@pytest.fixture
def two_models(plans, linked, tmp_path):
    def make(target):
        export(linked(target, plans.scale(3, threads=1)), tmp_path / "first", "first")
        export(linked(target, plans.counter()), tmp_path / "second", "second")
        shutil.copy(PROGRAMS / "two_models.c", tmp_path / "main.c")
        return tmp_path

    return make


@pytest.mark.parametrize("language", ["c", "c++"])
@pytest.mark.parametrize("target", ["host", "cortex-m4"])
def test_two_models_share_an_arena(target, language, two_models):
    assert "19 37" in run_application("main.c", target, two_models(target), "first", "second", language=language)


@pytest.mark.slow
@pytest.mark.parametrize("zephyr", [False, True])
def test_cmake_builds_both_from_source(zephyr, two_models):
    """Zephyr's three functions, and its linking of whole archives, are stood in for: this tests only our side."""
    folder = two_models("host")
    assert "name: first_edge\n" in (folder / "first/zephyr/module.yml").read_text()  # in YAML, `yes` is no string
    stand_ins = """
macro(zephyr_library_named name)
  set(current ${name})
  add_library(${name} STATIC)
  target_link_libraries(${name} PUBLIC zephyr_interface)
endmacro()
function(zephyr_library_sources)
  target_sources(${current} PRIVATE ${ARGN})
endfunction()
function(zephyr_include_directories folder)
  target_include_directories(zephyr_interface INTERFACE ${CMAKE_CURRENT_SOURCE_DIR}/${folder})
endfunction()
add_library(zephyr_interface INTERFACE)
"""
    whole = "-Wl,--whole-archive first_edge second_edge edge_runner -Wl,--no-whole-archive pthread dl"
    (folder / "CMakeLists.txt").write_text(
        f"cmake_minimum_required(VERSION 3.16)\nproject(app C)\n{stand_ins * zephyr}"
        "add_compile_options(-Wall -Wextra -Werror)\n"
        "add_subdirectory(first)\nadd_subdirectory(second)\nadd_executable(both main.c)\n"
        f"target_link_libraries(both {whole if zephyr else 'first_edge second_edge'})\n"
    )
    assert "19 37" in shell("cmake -B build && cmake --build build && build/both", folder, "cmake", "make", "gcc")


@pytest.mark.slow
def test_gcc_builds_a_bare_metal_model_from_source(two_models):
    script = f"arm-none-eabi-gcc -mcpu=cortex-m4 -mfloat-abi=hard -std=c99 -O2 {WARNINGS} main.c first/src/*.c "
    script += "second/src/second*.c -Ifirst/include -Isecond/include "
    script += "first/example/qemu_start.c -T first/example/qemu.ld "
    script += "-nostartfiles --specs=rdimon.specs; qemu-system-arm -M mps2-an386 -nographic -semihosting -kernel a.out"
    assert "19 37" in shell(script, two_models("cortex-m4"), "arm-none-eabi-gcc")


def test_the_updater_links_alone(plans, linked, tmp_path):
    export(linked("cortex-m4", plans.scale(3)), tmp_path)
    script = "arm-none-eabi-gcc -mcpu=cortex-m4 -mfloat-abi=hard -nostdlib "
    script += "-Wl,--gc-sections,-e,edge_update_commit libmodel.a"
    symbols = shell(f"{script} -o updater; arm-none-eabi-nm updater", tmp_path, "arm-none-eabi-gcc")
    assert "edge_check" in symbols and not re.search("edge_run|agent|model_bundle| U ", symbols)


@pytest.mark.parametrize("target", ["cortex-m4", arm("cortex-m55"), arm("virt-a53")])
def test_a_bare_metal_library_needs_no_libc_and_aligns_its_bundle_as_code(target, plans, linked, tmp_path):
    bundle = linked(target, plans.scale(3))
    export(bundle, tmp_path)
    zig.run("ld.lld", "-e", "model_open", "--whole-archive", tmp_path / "libmodel.a", "-o", tmp_path / "all")
    with (tmp_path / "all").open("rb") as file:
        elf = ELFFile(file)
        (symbol,) = elf.get_section_by_name(".symtab").get_symbol_by_name("model_bundle")
        text = elf.get_section(symbol["st_shndx"])
        assert text.name == ".text" and text.data()[symbol["st_value"] - text["sh_addr"] :].startswith(bundle.data)
    assert symbol["st_value"] % (4096 if target == "virt-a53" else 64) == 0


def test_export_overwrites_only_its_own_files(plans, linked, tmp_path):
    bundle = linked("host", plans.scale(3))
    (tmp_path / "README.md").write_text("mine")
    with pytest.raises(EdgeError, match="overwrite"):
        export(bundle, tmp_path)
    assert list(tmp_path.iterdir()) == [tmp_path / "README.md"]
    for each in (bundle, linked("host", plans.scale(4))):
        export(each, tmp_path / "out")
    assert (tmp_path / "out/model.edge").read_bytes() == each.data
