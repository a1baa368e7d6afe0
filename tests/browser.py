"""Headless Chromium, driven over its DevTools pipe. It opens no port, and can resolve no name."""

import base64
import fcntl
import json
import os
import select
import shutil
import subprocess
import time

NAMES = ["chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome"]
FLAGS = """
    --headless --remote-debugging-pipe --disable-gpu --disable-quic --no-first-run --disable-sync
    --disable-background-networking --disable-component-update --disable-extensions --disable-default-apps
    --disable-dev-shm-usage --hide-scrollbars
""".split()
PATIENCE_SECONDS = 120
KEY_CODES = {"Tab": 9, "Enter": 13, "Escape": 27, "End": 35, "Home": 36}
KEY_CODES.update(ArrowLeft=37, ArrowUp=38, ArrowRight=39, ArrowDown=40)
SHIFT = 8


def find_chromium():
    setting = os.environ.get("VRAMWHY_TEST_CHROMIUM")
    for name in [setting] if setting else NAMES:
        if path := shutil.which(name):
            return path
    raise RuntimeError(
        f"The page's tests need Chromium, and found none of: {setting or ', '.join(NAMES)}. "
        "Install it (apt-get install chromium), or set VRAMWHY_TEST_CHROMIUM to its path."
    )


class Browser:
    """One tab. `problems` has each console message and error, and each request for more than the page."""

    def __init__(self, profile):
        (their_input, self.input), (self.output, their_output) = os.pipe(), os.pipe()

        def connect():
            # Chromium wants descriptors 3 and 4. A pipe may already have one, so both are moved away first.
            ends = [fcntl.fcntl(end, fcntl.F_DUPFD_CLOEXEC, 10) for end in (their_input, their_output)]
            os.dup2(ends[0], 3)
            os.dup2(ends[1], 4)

        command = [
            find_chromium(),
            *FLAGS,
            "--host-resolver-rules=MAP * ~NOTFOUND",
            f"--user-data-dir={profile}",
        ]
        # Chromium does not start as root with its sandbox on.
        command += ["--no-sandbox"] if os.geteuid() == 0 else []
        self.log = profile / "chromium.log"
        with self.log.open("w") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            self.process = subprocess.Popen(
                [*command, "about:blank"], preexec_fn=connect, close_fds=False, **streams
            )
        os.close(their_input)
        os.close(their_output)
        self.unread, self.last_id, self.session, self.address, self.problems = b"", 0, {}, None, []
        self.has_loaded = False
        while not (
            tabs := [it for it in self.send("Target.getTargets")["targetInfos"] if it["type"] == "page"]
        ):
            time.sleep(0.05)
        self.session = self.send("Target.attachToTarget", targetId=tabs[0]["targetId"], flatten=True)
        for domain in "Page", "Runtime", "Log", "Network":
            self.send(f"{domain}.enable")
        self.send("Emulation.setFocusEmulationEnabled", enabled=True)

    def receive(self):
        while b"\0" not in self.unread:
            assert select.select([self.output], [], [], PATIENCE_SECONDS)[0], "Chromium does not answer"
            news = os.read(self.output, 1 << 20)
            assert news, f"Chromium has ended:\n{self.log.read_text()}"
            self.unread += news
        text, _, self.unread = self.unread.partition(b"\0")
        message = json.loads(text)
        method, details = message.get("method"), message.get("params")
        self.has_loaded |= method == "Page.loadEventFired"
        if method in ("Runtime.consoleAPICalled", "Runtime.exceptionThrown", "Log.entryAdded"):
            self.problems.append(details)
        if method == "Network.requestWillBeSent":
            url = details["request"]["url"]
            # The page's icon and modules are `data:` URLs, which are part of the file.
            if url != self.address and not url.startswith("data:"):
                self.problems.append(details["request"])
        return message

    def send(self, method, **params):
        self.last_id += 1
        request = {"id": self.last_id, "method": method, "params": params, **self.session}
        os.write(self.input, json.dumps(request).encode() + b"\0")
        while (message := self.receive()).get("id") != self.last_id:
            pass
        assert "error" not in message, message
        return message["result"]

    def open(self, path, theme="light", size=(1280, 900)):
        self.send("Emulation.setEmulatedMedia", features=[{"name": "prefers-color-scheme", "value": theme}])
        self.send(
            "Emulation.setDeviceMetricsOverride",
            width=size[0],
            height=size[1],
            deviceScaleFactor=1,
            mobile=False,
        )
        self.address, self.has_loaded = path.as_uri(), False
        self.send("Page.navigate", url=self.address)
        while not self.has_loaded:
            self.receive()
        self.until("document.getElementById('lane').ariaBusy === 'false'")

    def evaluate(self, expression):
        answer = self.send("Runtime.evaluate", expression=expression, returnByValue=True, awaitPromise=True)
        assert "exceptionDetails" not in answer, answer
        return answer["result"].get("value")

    def until(self, condition):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not self.evaluate(condition):
            assert not self.problems and time.monotonic() < deadline, (condition, self.problems)
            time.sleep(0.02)

    def each(self, selector, expression):
        """The value of `expression` for each element that matches, as `it`."""
        return self.evaluate(
            f"[...document.querySelectorAll({json.dumps(selector)})].map((it) => {expression})"
        )

    def texts(self, selector):
        return self.each(selector, "it.textContent")

    def text(self, selector):
        (only,) = self.texts(selector)
        return only

    def box(self, selector, text=""):
        """Scrolls to the first match that has `text`, and gives its place on the screen."""
        return self.evaluate(f"""{{
            const all = [...document.querySelectorAll({json.dumps(selector)})];
            const found = all.find((it) => it.textContent.includes({json.dumps(text)}));
            found.scrollIntoView({{ block: "center" }});
            found.getBoundingClientRect().toJSON();
        }}""")

    def mouse(self, kind, box, across=0.5, down=0.5, **more):
        x, y = box["x"] + across * box["width"], box["y"] + down * box["height"]
        self.send("Input.dispatchMouseEvent", type=kind, x=x, y=y, **more)

    def hover(self, selector, text=""):
        self.mouse("mouseMoved", self.box(selector, text))

    def drag(self, selector, start, end, text="", down=0.5):
        box = self.box(selector, text)
        for kind, across in ("mousePressed", start), ("mouseMoved", end), ("mouseReleased", end):
            self.mouse(kind, box, across, down, button="left", clickCount=1)

    def click(self, selector, text="", down=0.5):
        self.drag(selector, 0.5, 0.5, text, down)

    def press(self, *keys, modifiers=0):
        for key in keys:
            text = "\r" if key == "Enter" else key if len(key) == 1 else ""
            event = {"key": key, "modifiers": modifiers, "windowsVirtualKeyCode": KEY_CODES.get(key, 0)}
            self.send("Input.dispatchKeyEvent", type="keyDown", text=text, **event)
            self.send("Input.dispatchKeyEvent", type="keyUp", **event)

    def tab_to(self, selector):
        for _ in range(60):
            self.press("Tab")
            if self.evaluate(f"document.activeElement.matches({json.dumps(selector)})"):
                return
        raise AssertionError(f"the Tab key does not reach {selector}")

    def screenshot(self, path):
        path.write_bytes(base64.b64decode(self.send("Page.captureScreenshot")["data"]))

    def close(self):
        """Chromium ends when its pipe does."""
        os.close(self.input)
        try:
            self.process.wait(PATIENCE_SECONDS)
        finally:
            self.process.kill()
            os.close(self.output)
