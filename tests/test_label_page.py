"""The page to label on, in a real browser."""

import io
import shutil
from base64 import b64decode

import pytest
from PIL import Image
from selenium import webdriver
from selenium.webdriver.common.keys import Keys
from selenium.webdriver.support.wait import WebDriverWait

import augenc
from augenc.data.relabelling import read_labels
from helpers import numbered_frames, small_config, write_video

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not shutil.which("chromedriver"), reason="needs chromium-driver")]

MARKUP, FORMULA = '<img src=x onerror="document.title=1">', '=1+1, "ü"'


@pytest.fixture
def browser(tmp_path):
    options = webdriver.ChromeOptions()
    for flag in ("--headless", "--no-sandbox", "--disable-gpu", "--disable-background-networking"):
        options.add_argument(flag)
    options.add_experimental_option("prefs", {"download.default_directory": str(tmp_path / "downloads")})
    with webdriver.Chrome(options, webdriver.ChromeService(shutil.which("chromedriver"))) as driver:
        yield driver


def press(browser, *keys):
    webdriver.ActionChains(browser).send_keys(*keys).perform()


def saved(browser, file):
    browser.find_element("id", "save").click()
    WebDriverWait(browser, 20).until(lambda _: file.exists())
    return {path: label for (path, _), label in read_labels(file).items()}


def test_labelling_with_the_keyboard_through_a_reload_and_correcting(browser, tmp_path):
    for number in range(8):  # no browser plays this codec
        write_video(tmp_path / "clips" / f'{number}"<!--<script>,.avi', numbered_frames(30)[number:], codec="mpeg4")
    run = augenc.pretrain(small_config(tmp_path / "clips"), tmp_path / "run")
    paths = [row["path"] for row in augenc.suggest(run, 5, page=tmp_path / "a.html")]
    browser.get((tmp_path / "a.html").as_uri())
    picture = browser.find_element("id", "picture")
    assert picture.get_property("naturalWidth") and browser.find_element("id", "where").text == paths[0]
    assert Image.open(io.BytesIO(b64decode(picture.get_property("src").partition(",")[2]))).n_frames > 20
    press(browser, "+", MARKUP, Keys.ENTER, "+", "typo", Keys.ENTER, Keys.BACKSPACE, "+", FORMULA, Keys.ENTER, " ")
    browser.refresh()
    assert browser.find_element("id", "count").text == "3 of 5"
    press(browser, "2", "2", Keys.BACKSPACE, "1")
    assert [each.text for each in browser.find_elements("css selector", "#classes button")] == [
        "1" + MARKUP,
        "2" + FORMULA,
    ]
    labels = saved(browser, first := tmp_path / "downloads" / "a-labels.csv")
    assert labels == {paths[0]: MARKUP, paths[1]: FORMULA, paths[3]: FORMULA, paths[4]: MARKUP}

    rows = augenc.audit(run, labels=first, page=tmp_path / "b.html")
    browser.get((tmp_path / "b.html").as_uri())
    press(browser, Keys.ENTER, "=")
    corrected = saved(browser, tmp_path / "downloads" / "b-labels.csv")
    assert corrected == {rows[0]["path"]: rows[0]["guess"], rows[1]["path"]: rows[1]["label"]}
    assert browser.title.startswith("Check the labels") and not browser.get_log("browser")


@pytest.mark.parametrize(
    ("target", "known", "keys", "wanted"),
    [
        ("number", ["1.5", "9"], [Keys.ENTER, "many", Keys.ENTER, *[Keys.BACKSPACE] * 4, "-2,5", Keys.ENTER], "-2,5"),
        ("tags", ["sea;sky", "sea;sky;sun"], [Keys.ENTER, "1", "+", "fog", Keys.ENTER, Keys.ENTER], None),
    ],
)
def test_a_number_is_typed_and_tags_are_switched(browser, target, known, keys, wanted, tmp_path):
    for number in range(6):
        write_video(tmp_path / "clips" / f"{number}.avi", numbered_frames(30)[number:], codec="mpeg4")
    (tmp_path / "known.csv").write_text(f"path,label\nclips/0.avi,{known[0]}\nclips/5.avi,{known[1]}\n")
    run = augenc.pretrain(small_config(tmp_path / "clips"), tmp_path / "run", {"data.target": target})
    first, second = augenc.suggest(run, 2, labels=tmp_path / "known.csv", page=tmp_path / "a.html")
    browser.get((tmp_path / "a.html").as_uri())
    press(browser, *keys)
    wanted = wanted or second["guess"].removeprefix("sea;") + ";fog"
    labels = saved(browser, tmp_path / "downloads" / "a-labels.csv")
    assert labels == {first["path"]: first["guess"], second["path"]: wanted} and not browser.get_log("browser")
