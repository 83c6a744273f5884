"""Shows a download or a conversion on stderr: a bar on a terminal, and a line for each tenth elsewhere."""

import sys

_WIDTH = 20


class ProgressBar:
    def __init__(self, name: str) -> None:
        self._name = name
        self._terminal = sys.stderr.isatty()
        self._stage = ""
        self._step = -1

    def show(self, stage: str, done: int, total: int) -> None:
        if stage != self._stage:
            self.close()
        share = done / total if total else 0.0
        step = int(share * (1000 if self._terminal else 10))
        if (stage, step) == (self._stage, self._step):
            return
        self._stage, self._step = stage, step
        bar = f" [{'#' * int(share * _WIDTH):-<{_WIDTH}}]" if self._terminal else ""
        size = f"{total / 1e9:.1f} GB" if total >= 1e9 else f"{total / 1e6:.0f} MB"
        line = f"{stage} {self._name}" + (f"{bar} {int(share * 100)}% of {size}" if total else "")
        sys.stderr.write(f"\r{line}\x1b[K" if self._terminal else f"{line}\n")
        sys.stderr.flush()

    def close(self) -> None:
        if self._terminal and self._stage:
            sys.stderr.write("\n")
        self._stage = ""
