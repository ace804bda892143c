"""Find the Atari games that are no pure envs: those whose saved states lack something.

Two games take turns on one emulator, each beside a plain emulator of its own. Prints the games
that differ, and fails unless `jw.make` refuses them all.
"""

import argparse
import sys

import ale_py.roms
import numpy as np

from jaxwrap.suites.ale import IMPURE_GAMES
from jaxwrap.suites.emulator import Emulator, rom_of, switched_on


class Lane:
    """One game, played both ways. Finished games start again."""

    def __init__(self, rom: str, shared: Emulator, seed: int):
        self.rom, self.shared, self.random, self.action = (
            rom,
            shared,
            np.random.default_rng(seed),
            0,
        )
        self.begin()

    def begin(self) -> None:
        self.plain, self.saved = switched_on(self.rom), self.shared.start.saved
        self.actions = self.plain.getMinimalActionSet()

    def agrees_for_a_frame(self) -> bool:
        if self.random.random() < 0.25:  # held for a few frames, as an agent's are
            self.action = int(self.random.integers(len(self.actions)))
        ours, plain = self.shared.play(self.saved.tobytes(), [self.action], 0), self.plain
        theirs = plain.act(self.actions[self.action]), plain.game_over(), plain.lives()
        self.saved = ours.saved
        if ours.game_over:
            self.begin()
        same_screen = np.array_equal(ours.screen, plain.getScreenRGB())
        return same_screen and (ours.reward, ours.game_over, ours.lives) == theirs


def first_difference(game: str, frames: int = 1500, seed: int = 0) -> int | None:
    """The frame in which either game first differs from its plain emulator's."""
    rom = rom_of(game)
    shared = Emulator(rom)
    ahead, behind = (Lane(rom, shared, 2 * seed + index) for index in range(2))
    # Out of step, so that what one leaves on the screen is wrong for the other.
    for _ in range(101):
        ahead.agrees_for_a_frame()
    for frame in range(frames):
        if not (behind.agrees_for_a_frame() and ahead.agrees_for_a_frame()):
            return frame
    return None


def all_games() -> list[str]:
    paths = {rom: ale_py.roms.get_rom_path(rom) for rom in ale_py.roms.get_all_rom_ids()}
    roms = [rom for rom, path in paths.items() if ale_py.ALEInterface.isSupportedROM(str(path))]
    return sorted(rom.title().replace("_", "") for rom in roms)


def main(games: list[str], frames: int, seed: int) -> None:
    games, impure = games or all_games(), set()
    for game in games:
        if (frame := first_difference(game, frames, seed)) is not None:
            impure.add(game)
            print(f"{game} differs in frame {frame}", flush=True)
    print(f"{len(games) - len(impure)} of {len(games)} games are exact")
    if accepted := sorted(impure - IMPURE_GAMES):
        sys.exit(f"add {accepted} to IMPURE_GAMES")


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m benchmarks.atari_sweep", description=__doc__)
    parser.add_argument("games", nargs="*", metavar="GAME", help="by default, all")
    parser.add_argument("--frames", type=int, default=1500)
    parser.add_argument("--seed", type=int, default=0)
    main(**vars(parser.parse_args()))
