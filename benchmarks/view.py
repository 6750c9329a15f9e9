"""Write the page of every corpus model, open it in Chromium, and compare both with their limits.

Usage: MXINSPECT_CORPUS=FOLDER python -m benchmarks.view [--match TEXT]
"""

import argparse
import shutil
import sys
import time
from pathlib import Path

from playwright.sync_api import Browser, sync_playwright

from benchmarks.measure import MXINSPECT, WORK, measure
from tests.pages.conftest import LAPTOP, OFFLINE_FLAGS
from tests.support import CORPUS, MANIFEST

LIMITS = {"write s": 10, "size MB": 5, "respond s": 2}


def list_models(corpus: Path) -> dict[str, list[object]]:
    """Return the arguments that name each model."""
    models: dict[str, list[object]] = {}
    for entry in MANIFEST:
        if entry["kind"] == "symbol":
            params = ["--params", corpus / entry["params"]] if entry.get("params") else []
            models[entry["path"]] = [corpus / entry["path"], *params]
    others = [*corpus.glob("wild/*/"), *corpus.glob("gluon/*.params")]
    return models | {str(path.relative_to(corpus)): [path] for path in sorted(others)}


def open_and_select(browser: Browser, path: Path) -> tuple[float, int, list[str]]:
    """Return the seconds until a key has selected a box, the boxes at first, and any errors."""
    page, errors = browser.new_page(viewport=LAPTOP, offline=True), []
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("console", lambda message: errors.append(message.text))
    start = time.perf_counter()
    page.goto(path.resolve().as_uri())
    page.keyboard.press("ArrowDown")
    page.wait_for_selector(".box[aria-selected=true]")
    page.evaluate("new Promise(drawn => requestAnimationFrame(() => setTimeout(drawn)))")
    seconds, boxes = time.perf_counter() - start, page.locator(".box").count()
    page.click("#open-all")
    page.close()
    return seconds, boxes, errors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--match", default="", help="only the models with this in their path")
    options = parser.parse_args()
    if not (CORPUS and (program := shutil.which("chromium"))):
        sys.exit("This needs MXINSPECT_CORPUS, and chromium on the PATH.")

    path, failed = WORK / "view.html", []
    print(*(f"{heading:>9}" for heading in (*LIMITS, "boxes")), "model")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=OFFLINE_FLAGS)
        for name, model in list_models(CORPUS).items():
            if options.match not in name:
                continue
            written = measure([*MXINSPECT, "view", *model, "-o", path]).seconds
            responded, boxes, errors = open_and_select(browser, path)
            figures = written, path.stat().st_size / 1e6, responded
            print(
                *(f"{figure:9.2f}" for figure in figures), f"{boxes:9}", name, *errors, flush=True
            )
            if errors or any(x > limit for x, limit in zip(figures, LIMITS.values(), strict=True)):
                failed.append(name)
    print(*(f"{limit:9}" for limit in LIMITS.values()), f"{'':9} the limits")
    if failed:
        sys.exit(f"Over a limit, or with errors: {', '.join(failed)}")


if __name__ == "__main__":
    main()
