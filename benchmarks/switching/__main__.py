"""python -m benchmarks.switching COMMAND. docs/pest.md and docs/scipy.md have the results."""

from pathlib import Path

import click

from benchmarks.switching import overhead, public, rounds, scipy_docs


@click.group()
def main() -> None:
    pass


@main.command("public", help=public.__doc__)
@click.argument("folders", nargs=-1, required=True, type=click.Path(exists=True, file_okay=False, path_type=Path))
def check_public(folders: tuple[Path, ...]) -> None:
    public.survey(list(folders))


main.command("rounds", help=rounds.__doc__)(rounds.compare)
main.command("overhead", help=overhead.__doc__)(overhead.measure)
main.command("scipy", help=scipy_docs.__doc__)(scipy_docs.compare)

if __name__ == "__main__":
    main()
