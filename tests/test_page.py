"""The page of --html, in Chromium."""

import json
import re
import shlex
import shutil

import pytest
from playwright.sync_api import sync_playwright

import dry
import program
from program import ROOT, dryfit

pytestmark = pytest.mark.slow

JOB = "--model meta-llama/Llama-3.1-8B --gpu rtx4090 --lora_r 16 --max_length 4096"
JOB += " --batch_size 2 --bf16"
MARKUP = "</script><img src=x onerror=document.title='ran'><!--"
UNITS = {"B": 1, "KiB": 2**10, "MiB": 2**20, "GiB": 2**30, "TiB": 2**40}


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))


@pytest.fixture
def show(browser, tmp_path):
    """Opens the page of a command, or the one that is there. It must neither fail nor fetch."""
    path, problems = tmp_path / "report.html", []

    def opened(line=None, **screen):
        if line:
            command, *words = shlex.split(line)
            done = dryfit(command, "--html", path, *words)
            assert done.returncode in (0, 1), done.stderr
        page = browser.new_page(offline=True, **screen)
        page.on("pageerror", lambda error: problems.append(error))
        page.on("console", lambda message: problems.append(message.text))
        page.on("request", lambda asked: asked.url == path.as_uri() or problems.append(asked.url))
        page.goto(path.as_uri())
        return page

    yield opened
    for context in browser.contexts:
        context.close()
    assert problems == []


def bytes_in(size):
    number, unit = size.split()
    return float(number) * UNITS[unit]


def sizes(rows):
    return [bytes_in(text) for text in rows.locator(".size").all_inner_texts()]


def test_the_chart_has_the_capacity_the_phases_and_the_failure(show):
    page = show(f"plan {JOB}")
    assert page.inner_text("h1").startswith("Does not fit")
    labels = page.locator(".chart text").all_text_contents()
    assert {"RTX 4090: 23.5 GiB", "runs out here", "forward", "backward", "step 2"} <= set(labels)
    height = float(page.get_attribute("circle.failure", "cy"))
    assert height == pytest.approx(float(page.get_attribute("line.capacity", "y1")), abs=6)


def test_the_peak_is_that_of_the_report(show):
    rows = show(f"plan {JOB}").locator(".tree > details > summary")
    shown = dict(zip(rows.locator(".name").all_inner_texts(), sizes(rows), strict=True))
    planned = program.plan(JOB)
    for name in ("activations", "weights", "logits"):
        assert shown[name] == pytest.approx(program.share(planned, name)["bytes"], rel=0.01)


def test_pointing_names_the_tensors_of_that_moment(show):
    page = show(f"plan {JOB}")
    page.hover("circle.failure", force=True)
    assert re.search(r"(?s)runs out here: forward.*\[2, 4096, 14336\]", page.inner_text(".tip"))
    page.mouse.move(0, 0)
    assert not page.is_visible(".tip")


def test_a_category_opens_to_modules_and_tensors_that_sum_to_it(show):
    branch = show(f"plan {JOB}").locator(".tree")
    for _ in ("category", "module"):
        branch = branch.locator("> details").first
        branch.locator("> summary").click()
        children = branch.locator("> details > summary, > div.row")
        children.first.wait_for()
        assert sum(sizes(children)) == pytest.approx(
            sizes(branch.locator("> summary"))[0], rel=0.01
        )
    assert "bf16 [2, 32, 4096, 128]" in children.first.inner_text()


@pytest.mark.parametrize("command", ["plan", "fit"])
def test_a_fix_is_shown_before_and_after(show, command):
    page = show(f"{command} {JOB}")
    fixes = program.report("fit", JOB)["fixes"]
    assert page.locator(".fix").count() == len(fixes)
    before, after = sizes(page.locator(".fix").first)
    assert before > 70 * 2**30
    assert after == pytest.approx(fixes[0]["peak"]["range_bytes"][1], rel=0.01)
    page.locator(".fix button").first.click()
    assert (page.locator("circle.failure").count(), page.locator(".before").count()) == (0, 1)
    page.get_by_text("Show the job as it is").click()
    assert page.locator("circle.failure").count() == 1


@pytest.mark.parametrize(
    "line",
    [
        "plan --model gpt2",
        "plan --model google/gemma-2b --gpu tpu-v3-8 --framework keras",
        "plan --model meta-llama/Llama-3.1-8B --gpu gaudi2 --lora_r 8",
        "fit --model gpt2 --gpu h100 --gradient_checkpointing",
        "fit --model gpt2 --gpu t4 --maximize batch",
        "fit --model meta-llama/Llama-3.1-70B --gpu t4",
        f"explain {ROOT}/examples/oom.log --model meta-llama/Llama-3.1-8B",
    ],
)
def test_every_kind_of_report_fits_a_phone(show, line):
    page = show(line, viewport={"width": 360, "height": 740})
    assert page.locator(".chart polygon").count() > 2
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    assert not re.search("undefined|NaN|null", page.inner_html("main"))


def test_dark_and_light_follow_the_system(show):
    def brightness(scheme):
        page = show("plan --model gpt2", color_scheme=scheme)
        return int(
            re.search(r"\d+", page.evaluate("getComputedStyle(document.body).background"))[0]
        )

    assert brightness("dark") < 50 < 200 < brightness("light")


def test_a_log_alone_has_its_ledger(show):
    page = show(f"explain {ROOT}/examples/oom.log")
    assert "live tensors" in page.inner_text("main")
    assert page.locator(".chart").count() == 0


def test_snapshots_are_drawn_by_line(show, corpus):
    for path in sorted(corpus.glob("snapshots/*.pickle")):
        peak = json.loads(dryfit("explain", path, "--json").stdout)["peak"]["requested_bytes"]
        rows = show(f"explain {path}").locator(".tree > details > summary")
        assert sum(sizes(rows)) == pytest.approx(peak, rel=0.01), path.name


def test_names_from_files_stay_text(show, tmp_path):
    recipe = {"model_name_or_path": "gpt2", "per_device_train_batch_size": 64, MARKUP: 1}
    (tmp_path / "<b>.json").write_text(json.dumps(recipe))
    page = show(f"fit --gpu t4 --recipe '{tmp_path}/<b>.json'")
    assert MARKUP[:20] in page.inner_text("main")
    assert page.locator("img, b").count() == 0


def test_a_dry_run_has_its_lines_and_each_gpu(show, tmp_path):
    command = dry.script(tmp_path, dry.SETUP, "other = torch.ones(8, device=1)\n", dry.FOREVER)
    dry.report(tmp_path, "--gpu 2xt4 --html report.html", command)
    page = show()
    assert page.inner_text("h1").startswith("Fits")
    assert "Run on the virtual GPU" in page.inner_text("main")
    assert "train.py:3" in page.inner_text("main")
    assert "Memory over the step on GPU 0" in page.inner_text("main")
    page.locator(".fix", has_text="GPU 1: fits").locator("button").click()
    assert "Memory over the step on GPU 1" in page.inner_text("main")
