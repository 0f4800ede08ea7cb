"""Drive JupyterLab in Chromium, as a learner does."""

import json
import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import sync_playwright

FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic"]
SETTINGS = {
    # Draw every cell, not only those on the screen, and fetch no news.
    "notebook-extension/tracker": {"windowingMode": "none"},
    "apputils-extension/notification": {"fetchNews": "false", "checkForUpdates": False},
}
ERRORS = (
    '[data-mime-type="application/vnd.jupyter.stderr"], '
    '[data-mime-type="application/vnd.jupyter.error"], .jupyter-widgets-error-widget'
)


def find_chromium():
    names = [os.environ.get("CHROMIUM", "chromium"), "chromium-browser", "google-chrome", "chrome"]
    return next(filter(None, map(shutil.which, names)), None)


@contextmanager
def jupyter_lab(folder, python=sys.executable):
    """Serve `folder` on loopback with private settings. Yields a `Lab`."""
    with tempfile.TemporaryDirectory() as scratch, sync_playwright() as playwright:
        home, token = Path(scratch), secrets.token_hex()
        for name, values in SETTINGS.items():
            path = home / "settings" / "@jupyterlab" / f"{name}.jupyterlab-settings"
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(values))
        private = {
            "JUPYTERLAB_SETTINGS_DIR": "settings",
            "JUPYTERLAB_WORKSPACES_DIR": "workspaces",
            "JUPYTER_RUNTIME_DIR": "runtime",
            "JUPYTER_DATA_DIR": "data",
        }
        env = os.environ | {name: str(home / part) for name, part in private.items()}
        env.pop("MPLBACKEND", None)
        command = [python, "-m", "jupyterlab", "--no-browser", "--ip=127.0.0.1", "--port=0"]
        command += [
            "--allow-root",
            "--expose-app-in-browser",
            "--LabApp.extension_manager=readonly",
        ]
        trust = [Path(python).with_name("jupyter-trust"), *Path(folder).glob("*.ipynb")]
        subprocess.run(trust, env=env, check=True, capture_output=True)
        with (home / "log").open("w") as log:
            server = subprocess.Popen(
                command, cwd=folder, env=env | {"JUPYTER_TOKEN": token}, stdout=log, stderr=log
            )
        try:
            url = _wait_for_address(server, home)
            browser = playwright.chromium.launch(executable_path=find_chromium(), args=FLAGS)
            yield Lab(browser, url, token, server.pid)
        finally:
            server.terminate()
            server.wait(60)


def _wait_for_address(server, home):
    for _ in range(1200):
        assert server.poll() is None, (home / "log").read_text()
        for file in home.glob("runtime/jpserver-*.json"):
            if (content := file.read_text()).rstrip().endswith("}"):
                return json.loads(content)["url"]
        time.sleep(0.1)
    raise TimeoutError((home / "log").read_text())


class Lab:
    def __init__(self, browser, url, token, pid):
        self.browser, self.url, self.token, self.pid = browser, url, token, pid

    @contextmanager
    def notebook(self, name, width=1280, height=900):
        """Open a notebook, and shut its kernel down afterwards. Yields a `Notebook`."""
        page = self.browser.new_page(viewport={"width": width, "height": height})
        page.set_default_timeout(120_000)
        page.goto(f"{self.url}lab/tree/{name}?reset&token={self.token}")
        notebook = Notebook(page)
        page.wait_for_function(f"() => {notebook.KERNEL}?.connectionStatus === 'connected'")
        try:
            yield notebook
        finally:
            page.evaluate("() => jupyterapp.serviceManager.sessions.shutdownAll()")
            page.close()


class Notebook:
    KERNEL = "window.jupyterapp?.shell.currentWidget?.sessionContext?.session?.kernel"

    def __init__(self, page):
        self.page = page

    def command(self, name, **arguments):
        script = "async ([name, args]) => { await jupyterapp.commands.execute(name, args) }"
        self.page.evaluate(script, [name, arguments])

    def run_all(self):
        self.command("notebook:run-all-cells")
        self.settle()

    def settle(self):
        """Wait until the kernel has dealt with all that was sent, and the page has drawn it."""
        reply = f"{self.KERNEL}.requestExecute({{code: '', silent: true}}).done"
        for _ in range(2):
            self.page.wait_for_timeout(150)
            self.page.evaluate(f"async () => {{ await {reply} }}")

    def theme(self, name):
        self.command("apputils:change-theme", theme=f"JupyterLab {name}")
        self.page.wait_for_selector(f'[data-jp-theme-name="JupyterLab {name}"]', state="attached")
        self.page.wait_for_selector("#jupyterlab-splash", state="detached")

    def widgets(self):
        """The outermost widgets, in order."""
        return self.page.locator(".jp-OutputArea-output > .jupyter-widgets").all()

    def errors(self):
        """Tracebacks and standard error in cells, and what widget callbacks sent to the log."""
        logged = self.page.locator(".jp-LogConsoleStatusItem").all_inner_texts()
        found = self.page.locator(ERRORS).all_inner_texts()
        return found + [
            f"{count} log entries" for count in logged if count.strip() not in ("", "0")
        ]


def _slide(control):
    handle = control.locator(".noUi-handle").first
    now, top = (float(handle.get_attribute(f"aria-value{end}")) for end in ("now", "max"))
    handle.focus()
    handle.press("ArrowRight" if now < top else "ArrowLeft")


def _choose(control):
    select = control.locator("select")
    index, count = select.evaluate("e => [e.selectedIndex, e.options.length]")
    select.select_option(index=(index + 1) % count)


def _type(control):
    field = control.locator("input, textarea").first
    value = field.input_value()
    field.fill(str(float(value) + 1) if field.get_attribute("type") == "number" else "A" + value)
    field.press("Enter")


def _play(control):
    control.locator("button").first.click()
    control.page.wait_for_timeout(700)
    control.locator("button").first.click()


MOVES = {
    ".widget-slider": _slide,
    ".widget-dropdown, .widget-select": _choose,
    ".widget-text, .widget-textarea": _type,
    ".widget-checkbox": lambda control: control.locator("input").click(),
    ".widget-toggle-buttons": lambda control: control.locator(
        "button:not(.mod-active)"
    ).first.click(),
    ".widget-radio": lambda control: control.locator("input:not(:checked)").first.click(),
    "button.widget-button": lambda control: control.click(),
    ".widget-play": _play,
}


def dead_controls(notebook, widget):
    """Move each of a widget's controls, and name those that leave its pictures as they were."""

    def pictures():
        shown = widget.locator(".widget-html-content, .widget-image, .widget-output")
        return shown.evaluate_all("all => all.map(e => e.outerHTML)")

    dead = []
    for selector, move in MOVES.items():
        for control in widget.locator(selector).all():
            if not control.is_visible() or control.evaluate(
                "e => e.matches(':disabled, :has(select:disabled)')"
            ):
                continue
            for _ in range(3):  # neighbouring settings may look alike
                before = pictures()
                move(control)
                notebook.settle()
                if pictures() != before:
                    break
            else:
                dead.append(f"{selector}: {control.inner_text()[:40]}")
    return dead
