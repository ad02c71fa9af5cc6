import html
import json
import os
import re
import shutil
import subprocess
import threading
import warnings
from dataclasses import replace
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import numpy as np
import pytest
import samples

import bayesglm as bg
from bayesglm.report import render
from bayesglm.report.findings import findings

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
MARKUP = "</title><img src=/leak><script>document.title=1</script>"
# The report runs no script, so a page around it does the measuring, in a frame as wide as a phone.
FRAME = """<iframe src="report.html" style="width: 360px; border: 0"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, root = page.documentElement, script = page.createElement("script");
  script.textContent = "window.ran = true";
  page.head.append(script);
  script.remove();
  document.querySelector("pre").textContent = JSON.stringify({
    title: page.title, text: page.body.innerText, scripts: page.scripts.length, ran: !!frames[0].ran,
    overflow: root.scrollWidth - root.clientWidth, styled: getComputedStyle(page.body).maxWidth != "none",
    images: [...page.images].map(image => [image.naturalWidth, image.alt]),
  });
};
</script>"""


@pytest.fixture(scope="module")
def posterior():
    return samples.model("normal", priors={"x": bg.priors.Normal(0, 7)}).sample(400, seed=1)


def words(page):
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", page.partition("<body>")[2])).split())


def plots(page):
    return re.findall(r'<figure class="(\w+)"', page)


def faults(result):
    return " ".join(finding.text for finding in findings(result) if finding.grade == "poor")


def test_a_fits_page(tmp_path):
    data = samples.small_table()
    data.loc[3, "x"] = np.nan
    with pytest.warns(bg.BayesGLMWarning, match="missing"):
        fit = bg.GLM("z ~ x", data).fit()
    with warnings.catch_warnings(action="error"):
        fit.report(tmp_path / "fit.html")
    page = (tmp_path / "fit.html").read_text("utf-8")
    slope = np.polyfit(data["x"].drop(3), data["z"].drop(3), 1)[0]
    for part in ("z ~ x", "normal family", "11 rows", "1 of 12 rows", "flat on log sigma", f"x {slope:.5g} "):
        assert part in words(page)
    assert plots(page) == ["forest", "effect", "predictive", "residuals"]
    assert all(target.startswith(("data:", "#")) for target in re.findall(r'(?:src|href)="([^"]*)', page))


def test_a_posteriors_page(posterior):
    page = render(posterior)
    assert "x Normal(mu=0, sigma=7)" in words(page) and "The chains agree" in words(page)
    assert plots(page) == ["forest", *["effect"] * 3, "predictive", "residuals", "trace", "energy"]
    assert "a look" not in words(page)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rhat": 1.2}, "chains disagree"),
        ({"divergences": 7}, "diverged in 7"),
        ({"ess": 31.0}, "as few as 31"),
        ({"rhat": np.nan}, "too few"),
    ],
)
def test_a_poor_run_is_called_poor(posterior, change, message):
    assert message in faults(replace(posterior, diagnostics=replace(posterior.diagnostics, **change)))


@pytest.mark.parametrize("family", samples.FAMILIES)
def test_the_right_model_raises_no_alarm(family):
    for seed in range(3):
        assert faults(samples.model(family, seed=seed).fit()) == ""


@pytest.mark.parametrize("rate", [0.003, 1.0])
def test_neither_rare_events_nor_a_few_large_rows_raise_one(rate):
    for seed in range(5):
        rng = np.random.default_rng(seed)
        exposure = rng.lognormal(0, 0.3, 4000) if rate < 1 else np.r_[np.full(3, 1e5), np.full(60, 10.0)]
        data = {"y": rng.poisson(rate * exposure), "t": exposure, "g": np.resize(list("abc"), len(exposure))}
        assert faults(bg.GLM("y ~ g", data, "poisson", priors="weak", exposure="t").fit()) == ""


def test_the_wrong_model_does():
    spread = samples.model("poisson", data=samples.simulate("negative_binomial", n=500))
    assert re.search(
        "over-dispersed.*negative_binomial.*Zeros make up.*zero_inflated_poisson", faults(spread.approximate(seed=1))
    )
    assert "too narrow" not in faults(spread.fit(se="robust"))
    assert re.search("2 diagnostics need a look.*over-dispersed", words(render(spread.fit())))
    tight = samples.simulate("poisson").eval("y = y.clip(2, 4)", engine="python")
    assert "too wide" in faults(samples.model("poisson", data=tight).fit())


def test_a_result_without_rows(tmp_path):
    samples.model("ordinal").approximate(seed=1).save(tmp_path / "model.nc")
    page = render(bg.load(tmp_path / "model.nc"))
    assert plots(page) == ["forest"]
    assert all(part in words(page) for part in ("k-hat", "cutpoints[0|1]", "rows are not at hand"))


def test_a_dask_frame():
    frame = pytest.importorskip("dask.dataframe").from_pandas(samples.simulate("poisson"), npartitions=2)
    page = render(bg.GLM("y ~ x", frame, "poisson").fit())
    assert plots(page) == ["forest"] and "200 rows" in words(page)


def test_a_plot_with_no_meaning_gives_its_reason():
    page = render(bg.GLM("z ~ 1", samples.small_table(), priors="weak").sample_prior(seed=1))
    assert plots(page) == ["forest", "predictive"]
    assert all(part in words(page) for part in ("from the prior alone", "no residuals"))


def test_effects_that_are_left_out_are_named():
    page = render(samples.model("bernoulli", terms="x + u + g + w + m").fit())
    assert plots(page).count("effect") == 4 and "The effects of 'm' are not shown" in words(page)


def test_a_missing_folder_is_refused(posterior, tmp_path):
    with pytest.raises(bg.BayesGLMError, match="cannot write"):
        posterior.report(tmp_path / "absent" / "page.html")


def open_in_chromium(folder):
    """What FRAME measures, and the paths that the browser asked for."""
    asked = []

    class Handler(SimpleHTTPRequestHandler):
        def log_message(self, *_):
            asked.append(self.path)

    (folder / "frame.html").write_text(FRAME)
    flags = ["--headless", "--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking"]
    flags += ["--disable-component-update", "--disable-sync", f"--user-data-dir={folder / 'profile'}", "--dump-dom"]
    flags += ["--no-sandbox"] * (hasattr(os, "geteuid") and os.geteuid() == 0)
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(Handler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            address = f"http://127.0.0.1:{server.server_port}/frame.html"
            dom = subprocess.run([CHROMIUM, *flags, address], capture_output=True, check=True, timeout=180).stdout
        finally:
            server.shutdown()
    return json.loads(html.unescape(re.search("<pre>(.*?)</pre>", dom.decode())[1])), set(asked)


@pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium on the PATH")
def test_in_a_browser_the_page_fits_a_phone_and_names_stay_text(tmp_path):
    data = samples.simulate("ordinal").rename(columns={"x": MARKUP})
    data["g"] = data["g"].map({"p": '" onerror="1', "q": "<b>&amp;", "r": "a_level_with_no_spaces_" * 4})
    data["y"] = data["y"].map(dict(enumerate(labels := ["<i>low", "</pre>", "&lt;", "high"])))
    formula = f"y ~ `{MARKUP}` + g"
    bg.GLM(formula, data, "ordinal", priors="weak", levels={"y": labels}).fit().report(tmp_path / "report.html")
    seen, asked = open_in_chromium(tmp_path)
    assert asked - {"/favicon.ico"} == {"/frame.html", "/report.html"}
    assert seen["title"] == formula
    assert all(text in seen["text"] for text in (formula, "g[T.<b>&amp;]", "<i>low|</pre>"))
    assert (seen["scripts"], seen["ran"], seen["overflow"], seen["styled"]) == (0, False, 0, True)
    assert len(seen["images"]) == 5 and all(width > 1000 and "plot" in alt for width, alt in seen["images"])


def test_another_note_does_not_hide_the_scatter_and_no_zeros_are_no_finding():
    rng = np.random.default_rng(0)
    tight = {"y": 45 + rng.binomial(10, 0.5, 200), "g": np.arange(200) % 5}
    found = " ".join(finding.text for finding in findings(bg.GLM("y ~ 1 + (1 | g)", tight, "poisson").fit()))
    assert re.search("under 20 levels.*scatters less", found)
    assert "Zeros" not in found


@pytest.mark.parametrize("share", [0, 0.3])
def test_a_posterior_notes_extra_zeros(share):
    rng = np.random.default_rng(0)
    data = {"y": rng.poisson(4, 400) * (rng.random(400) >= share)}
    notes = " ".join(bg.GLM("y ~ 1", data, "poisson").approximate(seed=1).notes)
    assert bool(re.search(f"{(data['y'] == 0).sum()} responses are zero.*zero_inflated_poisson", notes)) == bool(share)
