"""The commands and their options. Each imports what it needs when it runs, so that `--help` is quick."""

import sys
from pathlib import Path
from typing import Any, BinaryIO

import click
from click.core import ParameterSource

from entityspec import __version__
from entityspec.cli import terminal
from entityspec.cli.failures import Commands
from entityspec.cli.parameters import (
    COUNT,
    PATH,
    SEED,
    LocalPath,
    dataset_argument,
    env_arguments,
    env_options_option,
    find_local_modules,
    json_option,
    minari_root_option,
    parse_options,
    parse_policies,
    parse_positions,
    policy_option,
    salvage_option,
)

keep_option = click.option(
    "--keep",
    "keep_keywords",
    multiple=True,
    metavar="NAME",
    help="Store this keyword of the env although it could be a secret, as most text could. Repeatable.",
)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.version_option(__version__, prog_name="entityspec")
@click.option("--traceback", is_flag=True, help="Show where an error came from.")
def main(traceback: bool) -> None:
    """Check reinforcement-learning envs, train and judge their policies, and record and inspect their episodes."""


@main.command()
@click.argument("folder", type=PATH, required=False)
@click.option("--episodes", "-n", type=COUNT, default=200, help="How many to play.")
def demo(folder: Path | None, episodes: int) -> None:
    """Play MultiSnake, record it and check the recording.

    The recording is kept only if you give a FOLDER.
    """
    from entityspec.cli.demo import run

    run(folder, episodes)


@main.command()
@env_arguments
@click.argument("folder", type=PATH)
@click.option("--episodes", "-n", type=COUNT, default=100, help="How many the run has.")
@click.option("--seed", type=SEED, help="Decides the episodes, whatever the workers.  [default: from --run]")
@policy_option(default="random", help="random, scripted, module:function, or a folder that train wrote.")
@click.option("--max-steps", type=COUNT, help="Truncate episodes at this length.")
@click.option("--workers", "-j", type=COUNT, help="Processes; with --ray, the CPUs of a local Ray.  [default: 1]")
@click.option(
    "--ray", "on_ray", is_flag=True, help="Play in Ray tasks, on the cluster at $RAY_ADDRESS or else locally."
)
@click.option("--run", help="Names the run. Repeating it adds only what is missing.  [default: random]")
@click.option("--infos/--no-infos", default=True, help="Whether to store infos.")
@keep_option
@json_option
def record(env_id: str, **options: Any) -> None:
    """Play episodes of any Gymnasium env into FOLDER.

    ENV_ID is MultiSnake-v0, CartPole-v1, or module:Name-v0 for an env that your module registers.
    """
    from entityspec.cli.record import run

    run(env_id, **options)


@main.command("eval")
@env_arguments
@click.argument("policies", nargs=-1, required=True, metavar="POLICY...", callback=parse_policies)
@click.option("--episodes", "-n", type=COUNT, default=100, help="For each policy; in a game, each side and opponent.")
@click.option("--seed", type=SEED, default=0, help="Of the first episode. The others count up from it.")
@click.option(
    "--opponent",
    "opponents",
    multiple=True,
    metavar="POLICY",
    callback=parse_policies,
    help="Play against this, and not against each other. Repeatable.  [default for one POLICY: random]",
)
@click.option("--deterministic", is_flag=True, help="Let trained policies take their likeliest actions.")
@click.option("--max-steps", type=COUNT, help="Truncate episodes at this length.")
@click.option("--record", "folder", type=PATH, help="Record the episodes into this folder.")
@keep_option
@json_option
def eval_(env_id: str, **options: Any) -> None:
    """Compare policies on the same seeds, or in a game against each other.

    POLICY is random, scripted, module:function, or a folder that train wrote. PLAYER=POLICY plays only that side.
    """
    from entityspec.cli.evaluate import run

    run(env_id, **options)


@main.command()
@dataset_argument
@click.option("--against", type=LocalPath(exists=True), metavar="FOLDER", help="Rank what differs from this dataset.")
@click.option(
    "--fail-above",
    type=click.FloatRange(0, 1, max_open=True),
    metavar="DISTANCE",
    help="With --against, exit with 1 if anything clearly moved further, such as 0.1.",
)
@salvage_option
@json_option
def inspect(folder: Path, against: str | None, fail_above: float | None, salvage: bool, as_json: bool) -> None:
    """Summarise a dataset: returns, features, actions and infos. Or compare it with another."""
    if against is None and fail_above is not None:
        raise click.UsageError("--fail-above needs a dataset to compare with (give --against FOLDER)")
    from entityspec import open_dataset
    from entityspec.cli.summary import summarise, summarise_drift
    from entityspec.cli.summary_text import print_drift, print_summary

    data = open_dataset(folder, salvage=salvage)
    if against is None:
        with terminal.progress_bar("Steps", data.total_steps, keep=False) as progress:
            facts = summarise(data, progress)
        return terminal.json(facts) if as_json else print_summary(data, facts)
    with terminal.progress_bar("Comparing", None, keep=False):
        drift = data.drift(open_dataset(against, salvage=salvage))
    terminal.json(summarise_drift(drift)) if as_json else print_drift(drift)
    if fail_above is not None and (moved := drift.moved(fail_above)):
        raise click.ClickException(f"moved by more than {fail_above}: {', '.join(shift.name for shift in moved)}")
    return None


@main.command()
@dataset_argument
@click.option("--sealed", is_flag=True, help="Fail on a file that was not closed, or was cut short.")
@json_option
def verify(folder: Path, sealed: bool, as_json: bool) -> None:
    """Check every byte of a dataset. Exits with 1 on damage."""
    from entityspec import verify_dataset

    with terminal.progress_bar("Verifying", None, keep=False):
        report = verify_dataset(folder)
    ok = report.ok and not (sealed and report.unsealed)
    counts = {name: getattr(report, name) for name in ("files", "episodes", "incomplete", "duplicates", "steps")}
    if as_json:
        damage = [{"path": str(each.path), "offset": each.offset, "problem": each.problem} for each in report.damage]
        terminal.json({"ok": ok, **counts, "unsealed": list(map(str, report.unsealed)), "damage": damage})
        sys.exit(0 if ok else 1)
    rows = [(name, f"{count:,}") for name, count in counts.items()] + terminal.unsealed_rows(report.unsealed)
    terminal.table(None, rows + [("damage", str(each)) for each in report.damage])
    if not report.ok:
        raise click.ClickException(f"{folder} is damaged (inspect, view and export read the rest with --salvage)")
    if not ok:
        raise click.ClickException(f"{folder} has files that are not sealed")
    terminal.lines("No damage.")


@main.command()
@dataset_argument
@click.option("--parquet", type=PATH, metavar="OUT", help="Write Parquet tables into the new folder OUT.")
@click.option("--minari", metavar="ID", help="Write the Minari dataset ID, such as snake-v0.")
@minari_root_option
@click.option("--infos/--no-infos", default=True, help="Whether to export infos.")
@click.option("--complete", is_flag=True, help="Leave out episodes that were cut short.")
@salvage_option
@json_option
def export(
    folder: Path,
    parquet: Path | None,
    minari: str | None,
    minari_root: Path | None,
    infos: bool,
    complete: bool,
    salvage: bool,
    as_json: bool,
) -> None:
    """Convert a dataset to Parquet or to Minari."""
    if (parquet is None) == (minari is None):
        raise click.UsageError("give either --parquet OUT or --minari ID")
    from entityspec import open_dataset

    data = open_dataset(folder, salvage=salvage)
    data = data[data.complete] if complete else data
    with terminal.progress_bar("Steps", data.total_steps) as progress:
        if parquet is not None:
            from entityspec.export.parquet import export_parquet

            result = export_parquet(data, parquet, infos=infos, progress=progress)
        else:
            from entityspec.export.minari import export_minari

            result = export_minari(data, str(minari), root=minari_root, infos=infos, progress=progress)
    if as_json:
        terminal.json(result._asdict() | {"path": str(result.path)})
        return
    terminal.lines(f"Wrote {terminal.episodes_and_steps(result.episodes, result.steps)} to {result.path}")
    for note in result.notes:
        terminal.lines(f"Note: {note}")


@main.command("import")
@click.argument("folder", type=PATH)
@click.option("--parquet", type=PATH, metavar="IN", help="Read the Parquet tables in the folder IN.")
@click.option("--spec", type=click.File("rb"), help="The spec's JSON, for tables that do not carry their own.")
@click.option("--skip-bad", is_flag=True, help="Leave out the episodes in the tables that have problems.")
@click.option("--minari", metavar="ID", help="Read the local Minari dataset ID, such as snake-v0.")
@minari_root_option
@click.option("--infos/--no-infos", default=True, help="Whether to import infos.")
@json_option
def import_(
    folder: Path,
    parquet: Path | None,
    spec: BinaryIO | None,
    skip_bad: bool,
    minari: str | None,
    minari_root: Path | None,
    infos: bool,
    as_json: bool,
) -> None:
    """Add the episodes of Parquet tables, or of a Minari dataset, to FOLDER."""
    if (parquet is None) == (minari is None) or (minari and (spec or skip_bad)):
        raise click.UsageError("give either --parquet IN or --minari ID; --spec and --skip-bad go with the first")
    if parquet is not None:
        from entityspec import Spec
        from entityspec.export.parquet import import_parquet

        given = None if spec is None else Spec.from_json(spec.read())
        data = import_parquet(parquet, folder, entity_spec=given, skip_bad=skip_bad, infos=infos)
        episodes, steps, summary = len(data), data.total_steps, "{path} now has {size}"
    else:
        from entityspec.export.from_minari import import_minari, open_minari

        source = open_minari(str(minari), minari_root)
        episodes, steps = int(source.total_episodes), int(source.total_steps)
        summary = "Wrote {size} to {path}"
        with terminal.progress_bar("Steps", steps) as progress:
            import_minari(source, folder, infos=infos, progress=progress)
    if as_json:
        terminal.json({"path": str(folder), "episodes": episodes, "steps": steps})
    else:
        terminal.lines(summary.format(path=folder, size=terminal.episodes_and_steps(episodes, steps)))


@main.command()
@dataset_argument
@click.option("--out", type=PATH, help="The page to write.  [default: FOLDER's name and .html, here]")
@click.option("--episodes", "-n", type=COUNT, default=50, help="The most to include, or the most games.")
@click.option("--pick", metavar="N,N", callback=parse_positions, help="Include these episodes, by position.")
@click.option("--megabytes", type=click.FloatRange(0, 400, min_open=True), default=20, help="The page's largest size.")
@click.option("--position", metavar="X,Y", help="Two features, or one vector, that place an entity.")
@click.option("--color", metavar="FEATURE", help="The category that colours an entity at first.")
@click.option("--open", "launch", is_flag=True, help="Open the page in a browser.")
@salvage_option
def view(folder: Path, out: Path | None, launch: bool, salvage: bool, **choices: Any) -> None:
    """Write one web page that replays episodes."""
    from entityspec import open_dataset
    from entityspec.cli.viewer import write_page

    data = open_dataset(folder, salvage=salvage)
    out = out or Path(f"{folder.resolve().name}.html")
    typed = f"./{folder}" if str(folder).startswith("-") else str(folder)
    included = write_page(data, out, arguments=[typed, *["--salvage"] * salvage, *["--open"] * launch], **choices)
    terminal.lines(f"Wrote {out} ({terminal.size(out.stat().st_size)}). {included}")
    if launch:
        click.launch(out.resolve().as_uri())


@main.command()
@env_arguments
@click.option("--episodes", "-n", type=COUNT, default=100, help="How many to generate.")
@click.option("--max-steps", type=COUNT, default=200, help="The most steps in each.")
@click.option("--seed", type=SEED, help="Fixes the search.  [default: random]")
@policy_option(default="random", help="Gives most actions. It is named as for record.")
@click.option("--invariant", metavar="MODULE:FUNCTION", help="Called with the env and each observation.")
@click.option("--view-rule", metavar="MODULE:FUNCTION", help="Called with a game, each player and its view.")
@click.option("--skip", multiple=True, metavar="CHECK", help="Leave out a check. Repeatable.")
@json_option
def check(env_id: str, **options: Any) -> None:
    """Search for an episode that breaks an env, and shrink it."""
    from entityspec.cli.check import run

    run(env_id, **options)


@main.command()
@env_arguments
@click.option("--seed", type=SEED, help="Of the episode.  [default: random]")
@policy_option(help="Suggests actions.  [default: scripted if the env has one, or else random]")
@click.option("--player", help="Your side in a game for several players.  [default: the first]")
@policy_option("--others", help="The other players' policy.  [default: scripted, or else random]")
@click.option("--record", "folder", type=PATH, help="Record the episode into this folder.")
@click.option("--infos/--no-infos", default=True, help="Whether to record infos.")
def play(env_id: str, **options: Any) -> None:
    """Play an episode yourself, by picking actions."""
    from entityspec.cli.play import run

    run(env_id, **options)


@main.command()
@click.argument("names", nargs=-1, required=True, metavar="[ENV_ID] OUT", callback=find_local_modules)
@env_options_option
@click.option("--steps", type=COUNT, default=200_000, help="How many to play, in all envs together.")
@click.option("--envs", type=COUNT, default=128, help="How many games to play at once.")
@click.option(
    "--opponent",
    "opponents",
    multiple=True,
    metavar="[PLAYER=]POLICY",
    help="A policy that does not learn, or self. Each game draws one. Repeatable.  [default: self]",
)
@click.option("--separate", is_flag=True, help="Give each player a policy of its own.")
@click.option("--eval-episodes", type=click.IntRange(min=0), default=64, help="Of each evaluation; 0 for none.")
@click.option(
    "--eval-opponent",
    "eval_opponents",
    multiple=True,
    metavar="[PLAYER=]POLICY",
    help="Whom to score a game against. Repeatable.  [default: the opponents, or scripted, or random]",
)
@click.option("--clone", type=LocalPath(exists=True), metavar="FOLDER", help="Learn this dataset's actions instead.")
@click.option("--epochs", type=COUNT, default=4, help="Passes over the dataset, with --clone.")
@click.option(
    "--hold-out", type=click.FloatRange(0, 1, max_open=True), default=0.1, help="The share that --clone is scored on."
)
@click.option("--start", type=LocalPath(exists=True), metavar="FOLDER", help="Begin with this policy and its settings.")
@click.option("--resume", is_flag=True, help="Go on with the run in OUT, if there is one.")
@click.option("--seed", type=click.IntRange(0, 2**63), help="Decides the run.  [default: random]")
@click.option(
    "--set",
    "settings",
    multiple=True,
    metavar="NAME=VALUE",
    callback=parse_options,
    help="An option of EntityPolicy or PPOSettings, such as layers=2 or gamma=0.99. Repeatable.",
)
@click.option("--tensorboard", is_flag=True, help="Write the log for TensorBoard too.")
@click.option("--device", default="cpu", help="PyTorch's name for it, such as cuda.")
@click.option("--threads", type=COUNT, default=1, help="PyTorch's. Only a large network gains from more.")
@keep_option
@json_option
@click.pass_context
def train(context: click.Context, /, names: tuple[str, ...], **options: Any) -> None:
    """Train a policy for an EntityEnv, and save it in the folder OUT.

    It learns by PPO, or with --clone from a recording, which needs no ENV_ID. --policy OUT then plays it in record,
    play and check.
    """
    if len(names) > 2 or not (names[1:] or options["clone"] or options["resume"]):
        raise click.UsageError("give ENV_ID and OUT (only --clone and --resume can do without ENV_ID)")
    given = {name for name in options if context.get_parameter_source(name) is ParameterSource.COMMANDLINE}
    from entityspec.cli.train import run

    env_id, out = names[0] if names[1:] else None, PATH.convert(names[-1], None, context)
    run(out, given | ({"env_id"} if env_id else set()), env_id=env_id, **options)


@main.command()
@env_arguments
@click.argument("out", type=PATH)
@click.option("--cases", type=COUNT, default=32, help="How many test cases to generate.")
@click.option("--seed", type=SEED, default=0, help="Decides the test cases.")
def manifest(env_id: str, **options: Any) -> None:
    """Write an env's encoding as data into the folder OUT, with test cases for a port to another language.

    In place of ENV_ID, a .json file may hold a spec.
    """
    from entityspec.cli.manifest import run

    run(env_id, **options)


@main.command("export-policy")
@click.argument("checkpoint", type=PATH)
@click.argument("out", type=PATH)
@click.option("--env", "env_id", callback=find_local_modules, help="Export for this env's spec, if it has grown.")
@env_options_option
@click.option("--observer", metavar="FILE|MODULE:NAME", help="An Observer or its JSON, to decide from a game's state.")
@click.option("--cases", type=COUNT, default=32, help="How many test cases to store.")
def export_policy(**options: Any) -> None:
    """Write the policy in the folder CHECKPOINT into the folder OUT as ONNX, to play without PyTorch."""
    if options["env_options"] and not options["env_id"]:
        raise click.UsageError("-o is for the env (give --env too)")
    from entityspec.cli.export_policy import run

    run(**options)
