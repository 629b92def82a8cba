"""The program: `ckptinspect`, or `python -m ckptinspect`."""

import gc


def main() -> None:
    # Imports and listings make many objects and no garbage. The usual threshold spends a third of the time on them.
    gc.set_threshold(500_000, 50, 100)
    from ckptinspect.cli import main as command_line

    command_line.main()


if __name__ == "__main__":
    main()
