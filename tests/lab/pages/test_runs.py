import re
import shutil
from pathlib import Path

import pytest
from click.testing import CliRunner
from PIL import Image, ImageDraw

from gophernet.cli import main
from gophernet.experiments.runs import Run, find_run

from ..driving import MARKUP, ask, table
from .acting import PHONE, copied, drag, expect, press

FORMATS = Path(__file__).parents[2] / "formats"


def test_fishing_has_a_form_and_digits_a_pad(visit, lab, tmp_path):
    fishing, digits = (
        ask(lab, "data/train", {"data": name, "reading": {}, "recipe": {"preset": "default"}})["id"]
        for name in ("fishing", "digits")
    )
    page = visit(f"#runs?run={fishing}&cells=Strong,Warm,Warm,Rainy")
    answer = page.locator(".verdict output")
    expect(answer).to_have_text("yes")
    for column, value in ("Wind", "Weak"), ("Air", "Cool"):
        page.get_by_label(column, exact=True).select_option(value)
    expect(answer).to_have_text("no")
    assert copied(page, "Copy link").endswith(f"#runs?run={fishing}")  # the form holds the training file's cells
    page.locator(f"[data-run={digits}]").click()
    drag(page, ".sheet", (0.3, 0.2), (0.7, 0.2), (0.45, 0.8))
    expect(answer).to_have_text("7")
    assert page.get_by_label("What the network sees").evaluate("canvas => [canvas.width, canvas.height]") == [8, 8]
    ImageDraw.Draw(picture := Image.new("L", (200, 200), 255)).ellipse((60, 30, 140, 170), outline=0, width=14)
    picture.save(tmp_path / "zero.jpg")
    page.locator(".pad input").set_input_files(tmp_path / "zero.jpg")
    expect(answer).to_have_text("0")
    page.locator(".pad input").set_input_files({"name": "zero.png", "mimeType": "image/png", "buffer": b"no picture"})
    expect(page.locator(".answer")).to_contain_text("This picture")
    drop_files(page, tmp_path / "zero.jpg")
    expect(page.locator(".thumbnails b")).to_have_text(["0"])


def command(*arguments):
    result = CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.stdout


def drop_files(page, *paths):
    page.locator(".files input[type=file]").set_input_files(paths)


def downloaded(page):
    with page.expect_download() as download:
        press(page, "Download all as CSV")
    return download.value.suggested_filename, Path(download.value.path()).read_bytes()


def predicted(*arguments):
    command("predict", *arguments, "-o", "answers.csv")
    return Path("answers.csv").read_bytes()


@pytest.fixture(scope="module")
def kinds(out):
    """A classifier, one of whose classes a spreadsheet would run as a formula."""
    (path := out.parent / "kinds.csv").write_bytes(table().replace(b'"""quoted"", </td>"', b"=1+1"))
    command("train", path, "--target=kind", "--preset=default", "--epochs=60", f"--out={out}")
    return find_run("kinds", out)


@pytest.fixture(scope="module")
def flats(out):
    """A regression on a file with decimal commas."""
    rows = [
        f"{['02139', '10001'][at % 2]};{at % 24:02}:30;{at + 1},5;{at % 9 + 1}.250;{10 * at + 2}.000,5 €"
        for at in range(60)
    ]
    (path := out.parent / "flats.csv").write_text("\n".join(["postcode;time;area;count;price", *rows]), "utf-8")
    command("train", path, "--target=price", "--preset=default", "--epochs=60", f"--out={out}")
    return find_run("flats", out)


def test_a_table_gets_counts_notes_and_the_commands_own_file(visit, kinds, flats, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rows = ["id,size,colour," + MARKUP[0], "@a,10,red,5", "007,large,red,5", "c,30,green,5", *["d,30,red,5"] * 30]
    Path("new.csv").write_text("\n".join(rows))
    page = visit(f"#runs?run={kinds.id}")
    drop_files(page, "new.csv")
    answered = page.locator(".answered")
    expect(answered).to_contain_text("33 answers for new.csv")
    expect(answered.locator(".notes")).to_contain_text("Row 2: size 'large' is not a number")
    expect(answered.locator(".notes")).to_contain_text("Row 3: colour 'green' was not seen in training")
    assert answered.locator("tr").nth(1).locator("td").all_inner_texts()[:3] == ["1", "@a", MARKUP[0]]
    name, content = downloaded(page)
    assert (name, content) == ("new-answers.csv", predicted(kinds.path, "--file=new.csv"))
    assert b"1,'@a," in content and b"2,007," in content
    expect(answered.locator(".bars div").first).to_have_text("=1+1" + str(content.count(b",'=1+1,")))

    Path("notes.pdf").write_bytes(b"%PDF-1.4")
    for file, words in {
        "notes.pdf": "notes.pdf is a PDF",
        FORMATS / "v3/photos/red/0.png": "0.png is a picture, and this run reads a table",
        FORMATS / "v2_awkward/moments.csv": "moments.csv lacks size",
    }.items():
        drop_files(page, file)
        expect(answered).to_have_text(re.compile(f"^{words}"))
    drop_files(page, "new.csv")
    expect(answered).to_contain_text("33 answers")
    page.locator(f"[data-run={flats.id}]").click()
    expect(page.locator(".trial h2")).to_contain_text("flats")
    expect(answered).to_be_empty()


def test_late_answers_never_stand_beside_another_file(visit, kinds, tmp_path):
    for name, rows in ("first.csv", 20), ("second.csv", 30):
        (tmp_path / name).write_bytes(table(rows))
    page, held = visit(f"#runs?run={kinds.id}"), []
    page.route("**/api/runs/files", lambda route: held.append(route), times=1)
    with page.expect_request("**/api/runs/files"):
        drop_files(page, tmp_path / "first.csv")
    drop_files(page, tmp_path / "second.csv")
    expect(page.locator(".answered")).to_contain_text("30 answers for second.csv")
    held[0].continue_()
    assert downloaded(page)[1].count(b"\n") == 31


def test_a_workbook_has_a_menu_of_sheets(visit, kinds, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.importorskip("xlsxwriter").Workbook("book.xlsx") as book:
        for name, count in ("March", 3), ("April", 4):
            sheet = book.add_worksheet(name)
            for at, row in enumerate([["size", "colour", MARKUP[0]], *[[10 * count, "red", 5]] * count]):
                sheet.write_row(at, 0, row)
    page = visit(f"#runs?run={kinds.id}")
    drop_files(page, "book.xlsx")
    expect(page.locator(".answered")).to_contain_text("book.xlsx has several tables")
    for name, count in ("March", 3), ("April", 4):
        page.get_by_label("Sheet", exact=True).select_option(name)
        expect(page.locator(".answered")).to_contain_text(f"{count} answers")
    assert downloaded(page)[1] == predicted(kinds.path, "--file=book.xlsx", "--sheet=April")


def test_pictures_get_thumbnails_and_a_bad_one_a_note(visit, lab, out, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run = Run.read(Path(shutil.copy(next(FORMATS.glob("v3/out/photos-*")), out)))
    for colour in "red", "green":
        shutil.copy(FORMATS / f"v3/photos/{colour}/0.png", f"={colour}.png")
    Path("bad.png").write_bytes(b"no picture")
    page = visit(f"#runs?run={run.id}", **PHONE)
    drop_files(page, "=red.png", "bad.png", "=green.png")
    expect(page.locator(".thumbnails b")).to_have_text(["red", "green"])
    expect(page.locator(".notes")).to_contain_text("No answer: bad.png is not a picture")
    assert page.locator(".thumbnails img").first.evaluate("image => image.decode().then(() => image.naturalWidth)")
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert downloaded(page)[1] == predicted(run.path, "=red.png", "=green.png")
    drop_files(page, FORMATS / "v3/notes.csv")
    expect(page.locator(".answered")).to_have_text(re.compile("^notes.csv is no picture, and this run reads pictures"))


def test_the_form_speaks_as_the_training_file_did(visit, flats, tmp_path):
    page = visit(f"#runs?run={flats.id}")
    expect(page.locator(f"[data-run={flats.id}] b")).to_have_text("flats → price")
    expect(page.get_by_label("postcode", exact=True).locator("option")).to_have_text(["02139", "10001"])
    expect(page.get_by_label("time", exact=True)).to_have_value(re.compile(r"^\d\d:30$"))
    expect(page.locator(".question .fields")).to_contain_text(re.compile("a time of day.*trained on 1.250 to 9.250"))
    expect(page.locator(".score-card")).to_contain_text(re.compile(r"Always the mean€\d+\s\d{3}"))
    page.get_by_label("postcode", exact=True).select_option("02139")
    page.get_by_label("time", exact=True).fill("8:30 pm")
    for area, count, query in ("1,5", "2.250", "1.5,2250"), ("1,500", "2250", "1.5,2250"), ("20", "3.000", "20,3000"):
        page.get_by_label("area", exact=True).fill(area)
        page.get_by_label("count", exact=True).fill(count)
        said = re.search("Prediction: (.*)", command("predict", flats.path, f"--query=2139,20:30,{query}"))[1]
        expect(page.locator(".answer:not(.stale) output")).to_have_text("€" + said.replace(".", ","))
    expect(page.locator(".answer")).to_contain_text("count '3.000' is read as 3000")
    (tmp_path / "many.csv").write_text("postcode;time;area;count\n" + "1,234;8:30;99,5;2.250\n" * 1200)
    drop_files(page, tmp_path / "many.csv")
    expect(page.locator(".answered")).to_contain_text(
        re.compile(r"1\s200 answers.*postcode '1,234'.*\(\d,5 to \d+,5\)")
    )


def test_a_folder_too_many_tables_and_another_encoding_get_a_remedy(visit, kinds, tmp_path):
    page = visit(f"#runs?run={kinds.id}")
    (zone := page.locator(".files .drop")).scroll_into_view_if_needed()
    box, browser = zone.bounding_box(), page.context.new_cdp_session(page)
    dragged = {"items": [], "files": [str(FORMATS)], "dragOperationsMask": 1}
    for kind in "dragEnter", "dragOver", "drop":
        browser.send("Input.dispatchDragEvent", {"type": kind, "x": box["x"] + 20, "y": box["y"] + 20, "data": dragged})
    expect(page.locator(".files")).to_contain_text("formats is a folder")
    drop_files(page, *({"name": f"{at}.csv", "mimeType": "text/csv", "buffer": table(2)} for at in range(21)))
    expect(page.locator(".answered")).to_contain_text("20 tables at once")
    (path := tmp_path / "old.csv").write_text(f"id,size,colour,{MARKUP[0]}\nЖук,10,red,5\n", "cp1251")
    drop_files(page, path)
    page.get_by_label("Encoding", exact=True).fill("cp1251")
    page.keyboard.press("Enter")
    expect(page.locator(".answered table")).to_contain_text("Жук")
