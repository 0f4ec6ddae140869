import os
import re
import shutil
import subprocess
import sys
from urllib.error import HTTPError
from urllib.request import urlopen

import pytest
from selenium import webdriver
from selenium.webdriver.support.wait import WebDriverWait

from hybridqnn.training.monitors.board import FIRST_SCREEN

FLAGS = (
    "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
    "--disable-component-update --disable-sync --window-size=1600,900"
)
# Most tabs are built of shadow trees, which an ordinary selector does not enter.
FIND = """
const find = root => [...root.querySelectorAll("*")].flatMap(each => [
    ...(each.matches(arguments[0]) ? [each] : []), ...(each.shadowRoot ? find(each.shadowRoot) : [])
]);
return find(document).map(each => ({
    text: each.textContent.trim(), box: each.getBoundingClientRect().toJSON(), width: each.naturalWidth
}));
"""


@pytest.fixture
def browser():
    binary, driver = shutil.which("chromium"), shutil.which("chromedriver")
    if not (binary and driver):
        (pytest.fail if os.environ.get("CI") == "true" else pytest.skip)("needs chromium and chromedriver")
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    for flag in FLAGS.split():
        options.add_argument(flag)
    if hasattr(os, "geteuid") and os.geteuid() == 0:
        options.add_argument("--no-sandbox")
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        yield browser


@pytest.fixture
def address(command):
    """That of a TensorBoard with one short run, under strong noise."""
    line = command(
        "fit -c {}/digits.yaml --data.name=iris --model.n_qubits=2 --model.n_inputs=4 --model.noise=0.99 "
        "--trainer.max_epochs=2"
    )
    arguments = [*line.partition("| tensorboard ")[2].split(), "--host=127.0.0.1", "--port=0"]
    with subprocess.Popen(
        [sys.executable, "-m", "tensorboard.main", *arguments, "--load_fast=false"],
        stderr=subprocess.PIPE,
        text=True,
    ) as server:
        try:
            yield next(found[0] for line in server.stderr if (found := re.search(r"http://127\S+", line)))
        finally:
            server.terminate()


def test_a_noisy_run_is_explained_in_the_browser(browser, address):
    def wait_for(selector, ready):
        def found(_):
            elements = browser.execute_script(FIND, selector)
            return elements if ready(elements) else None

        return WebDriverWait(browser, 60, 0.2).until(found, f"{selector} did not appear")

    def texts(elements):
        return [each["text"] for each in elements]

    def has_the_run(_):
        with urlopen(address + "data/plugin/hparams/experiment?request={}") as reply:
            return b"n_qubits" in reply.read()

    WebDriverWait(browser, 60, 0.2, [HTTPError]).until(has_the_run)
    browser.get(address)
    assert texts(wait_for("card-view tb-truncated-path", bool))[0] == "gradient_variance/by_layer"

    browser.get(address + FIRST_SCREEN)
    for picture in wait_for("image-card img", lambda found: sum(each["width"] > 0 for each in found) == 2):
        assert picture["box"]["bottom"] <= browser.execute_script("return innerHeight")
        assert (
            picture["box"]["width"] >= picture["width"]
        )  # a picture that is shrunk loses strokes of its text
    titles = wait_for("card-view tb-truncated-path", lambda found: len(found) >= 4)
    assert texts(titles) == ["gradient_variance/by_layer", "qfim/spectrum", "val/accuracy", "val/loss"]

    browser.execute_script("location.hash = 'text'")
    wait_for("pre", lambda found: any("Plateau, and noise is the reason" in text for text in texts(found)))

    browser.execute_script("location.hash = 'hparams'")
    columns = {"noise", "n_qubits", "val/accuracy", "gradient_variance/log10_over_weights"}
    wait_for("vaadin-grid-cell-content", lambda found: columns <= set(texts(found)))
