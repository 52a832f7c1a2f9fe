"""`trtmc run` on a terminal."""

import fcntl
import os
import select
import signal
import termios
from contextlib import contextmanager

from support.checkpoints import EOS
from support.cli import TIMEOUT, message, native

CTRL_C, CTRL_D = b"\x03", b"\x04"
ENDLESS = ("--min-new-tokens=400000", "--threads=1")


class Terminal:
    def __init__(self, master, process):
        self.master, self.process = master, process

    def press(self, keys):
        while keys:
            keys = keys[os.write(self.master, keys) :]

    def read(self):
        assert select.select([self.master], [], [], TIMEOUT)[0]
        return os.read(self.master, 4096)

    def until_prompt(self):
        screen = b""
        while not screen.endswith(b"\n> "):
            screen += self.read()
        return screen.removesuffix(b"\n> ").decode(errors="replace")

    def say(self, line):
        self.press(line.encode() + b"\n")
        return self.until_prompt()

    def leave(self, key):
        self.press(key)
        return self.process.wait(TIMEOUT)


@contextmanager
def terminal(program, *words):
    master, slave = os.openpty()
    modes = termios.tcgetattr(slave)
    modes[1] &= ~termios.OPOST  # the screen shows exactly what the program wrote
    modes[3] &= ~termios.ECHO
    termios.tcsetattr(slave, termios.TCSANOW, modes)

    def take_control():
        os.setsid()
        fcntl.ioctl(0, termios.TIOCSCTTY, 0)
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    files = dict.fromkeys(("stdin", "stdout", "stderr"), slave)
    with program.start("run", *words, preexec_fn=take_control, **files) as process:
        os.close(slave)
        try:
            yield Terminal(master, process)
        finally:
            process.kill()
            os.close(master)


def line(text):
    return text.removesuffix("\n") + "\n"


def test_each_answer_follows_from_the_whole_conversation(program, chat):
    system = {"role": "system", "content": "Be"}
    with terminal(program, chat.bundle, "--max-new-tokens=6", "--system=Be") as screen:
        assert "Ctrl-D leaves" in screen.until_prompt()
        turns = [system]
        for question in ("Hi", "Žižkov?"):
            turns.append({"role": "user", "content": question})
            _, text = chat.answer(chat.chat_ids(turns), 6)
            assert screen.say(question) == line(text)
            turns.append({"role": "assistant", "content": text})
        _, alone = chat.answer(chat.chat_ids([system, turns[3]]), 6)
        assert alone != text
        screen.say("/clear")
        assert screen.say("Žižkov?") == line(alone)
        assert screen.leave(CTRL_D) == 0


def test_without_a_template_each_line_is_continued_on_its_own(plain):
    with terminal(native, plain.bundle, "--max-new-tokens=6", "--min-new-tokens=6") as screen:
        assert "no chat template" in screen.until_prompt()
        for start in ("Once", "Twice"):
            _, text = plain.answer(plain.tokenizer.encode(start), 6, suppress_tokens=[EOS])
            assert screen.say(start) == line(text)


def test_ctrl_c_stops_an_answer_and_at_the_prompt_leaves(program, plain):
    with terminal(program, plain.bundle, *ENDLESS) as screen:
        screen.until_prompt()
        for _ in range(2):
            screen.press(b"Once\n")
            assert screen.read()  # it streams: the answer is far from its end
            screen.press(CTRL_C)
            assert "trtmc:" not in screen.until_prompt()
        assert screen.leave(CTRL_C) == 130
        assert screen.read() == b"\ntrtmc: interrupted\n"


def test_a_full_context_is_explained_and_the_chat_goes_on(chat):
    with terminal(native, chat.bundle) as screen:
        screen.until_prompt()
        first = screen.say("Hi")
        assert "context of 128 tokens is full; /clear starts a new conversation" in first
        refusal = screen.say("More")
        assert "at most 128 tokens" in refusal
        assert "/clear" in refusal
        screen.say("/clear")
        assert screen.say("Hi") == first


def test_a_line_that_the_terminal_cut_or_that_is_not_utf8_is_not_answered(plain):
    with terminal(native, plain.bundle) as screen:
        screen.until_prompt()
        assert screen.say("a" * 5000).startswith("trtmc: the terminal cut this line")
        screen.press("crème\n".encode("latin-1"))
        assert screen.until_prompt().startswith("trtmc: this line is not UTF-8")


def test_flags_that_do_not_suit_a_chat_are_refused_before_it_starts(plain):
    master, slave = os.openpty()
    with os.fdopen(master, "rb"), os.fdopen(slave, "rb") as keyboard:
        assert "--json" in message(native("run", plain.bundle, "--json", stdin=keyboard), 2)
        result = native("run", plain.bundle, "--system=Be", stdin=keyboard)
        assert "needs a chat template" in message(result, 2)
