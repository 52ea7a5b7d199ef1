"""Records the README's example in a pseudo-terminal, and writes demo.gif beside this script.

Usage: python3 docs/images/record_demo.py target/debug/askup

It needs the packages pexpect, pyte and pillow, and the font DejaVu Sans Mono.
"""

import contextlib
import os
import sys
import tempfile
import time
from pathlib import Path

import pexpect
import pyte
from PIL import Image, ImageDraw, ImageFont

ROOT = Path(__file__).resolve().parents[2]
COLUMNS, ROWS = 112, 26
CELL_WIDTH, CELL_HEIGHT, MARGIN = 9, 18, 12
FRAME_SECONDS = 0.2
FOREGROUND, BACKGROUND = "#d8dee9", "#161a22"
# pyte names the basic colours, and gives the others in hexadecimal.
PALETTE = {"red": "#e06c75", "green": "#98c379", "brown": "#e5c07b", "blue": "#61afef", "magenta": "#c678dd"}
FONTS = {False: ImageFont.truetype("DejaVuSansMono.ttf", 15), True: ImageFont.truetype("DejaVuSansMono-Bold.ttf", 15)}


def resolve_colour(name: str, default: str) -> str:
    is_hexadecimal = len(name) == 6 and all(digit in "0123456789abcdef" for digit in name)
    return f"#{name}" if is_hexadecimal else PALETTE.get(name, default)


def render_screen(screen: pyte.Screen) -> Image.Image:
    image = Image.new("RGB", (COLUMNS * CELL_WIDTH + 2 * MARGIN, ROWS * CELL_HEIGHT + 2 * MARGIN), BACKGROUND)
    draw = ImageDraw.Draw(image)
    for row in range(ROWS):
        for column in range(COLUMNS):
            cell = screen.buffer[row][column]
            colours = resolve_colour(cell.fg, FOREGROUND), resolve_colour(cell.bg, BACKGROUND)
            foreground, background = reversed(colours) if cell.reverse else colours
            left, top = MARGIN + column * CELL_WIDTH, MARGIN + row * CELL_HEIGHT
            draw.rectangle((left, top, left + CELL_WIDTH, top + CELL_HEIGHT), fill=background)
            if cell.data.strip():
                draw.text((left, top), cell.data, font=FONTS[cell.bold], fill=foreground)
    return image


class Recorder:
    def __init__(self, terminal: pexpect.spawn) -> None:
        self.terminal = terminal
        self.screen = pyte.Screen(COLUMNS, ROWS)
        self.stream = pyte.ByteStream(self.screen)
        self.frames: list[Image.Image] = []

    def capture_frame(self) -> str:
        """Records one frame, and returns its text."""
        deadline = time.monotonic() + FRAME_SECONDS
        with contextlib.suppress(pexpect.TIMEOUT):
            while (remaining := deadline - time.monotonic()) > 0:
                output = self.terminal.read_nonblocking(1 << 16, remaining)
                # pyte has no alternate screen, so leaving it is shown as clearing the screen.
                self.stream.feed(output.replace(b"\x1b[?1049l", b"\x1b[2J\x1b[H"))
        self.frames.append(render_screen(self.screen))
        return "\n".join(self.screen.display)

    def send_keys(self, keys: str, frame_count: int) -> None:
        self.terminal.send(keys)
        for _ in range(frame_count):
            self.capture_frame()

    def approve_merges(self) -> None:
        """Marks, reviews and allows whatever waits, until the run prints its summary."""
        deadline = time.monotonic() + 90
        while "Merged into" not in (text := self.capture_frame()):
            if time.monotonic() > deadline:
                raise TimeoutError(f"the run did not end:\n{text}")
            if "Merge askup/" in text:
                for keys, frame_count in (("", 7), ("*", 3), ("a", 5), ("G", 4), ("a", 4)):
                    self.send_keys(keys, frame_count)


def main() -> None:
    with tempfile.TemporaryDirectory() as home:
        search_path = f"{Path(sys.argv[1]).resolve().parent}:{os.environ['PATH']}"
        environment = {"HOME": home, "PATH": search_path, "PS1": "$ ", "TERM": "xterm-256color", "LANG": "C.UTF-8"}
        terminal = pexpect.spawn("sh", cwd=str(ROOT), env=environment, dimensions=(ROWS, COLUMNS))
        recorder = Recorder(terminal)
        recorder.send_keys("", 1)
        recorder.send_keys("askup run examples/merge/swarm.toml", 6)
        recorder.send_keys("\r", 1)
        recorder.approve_merges()
        recorder.send_keys("", 20)
        terminal.sendline("askup shutdown; exit")
        terminal.expect(pexpect.EOF)
    first, *rest = recorder.frames
    first.save(Path(__file__).with_name("demo.gif"), save_all=True, append_images=rest, duration=200, loop=0)


if __name__ == "__main__":
    main()
