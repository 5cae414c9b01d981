"""`entityspec train`."""

import signal
import time
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any

import click
import numpy as np
from attrs import evolve

from entityspec import collect, nn, open_dataset
from entityspec.cli import run_folder, terminal, train_plan
from entityspec.cli.parameters import parse_policy
from entityspec.cli.run_folder import BEST, PLAN, Plan, Row, folder_of
from entityspec.env.driver import Driver
from entityspec.env.makers import vector_env_of
from entityspec.env.policies import GivenPolicy
from entityspec.env.vector.base import BaseVectorEnv
from entityspec.errors import needs_extra
from entityspec.nn.cloning import Cloning
from entityspec.nn.opponents import SELF, Learning
from entityspec.nn.optimizer import State
from entityspec.nn.ppo import PPO
from entityspec.nn.processes import gathered, launched, process_count, process_rank
from entityspec.spec.spec import Spec

_PLOT_COLUMNS, _PLOT_ROWS = 60, 10
_SECONDS_BETWEEN_SAVES = 5
_EVALUATIONS = 10  # at most, in a run of PPO
_EVALUATION_SHARE = 0.2  # of the run's steps so far. Once evaluations have taken more, the next one waits.
_EVALUATION_SEED, _LEARNER = 2**31, "the learner"  # far from the seeds of `entityspec eval`, which stay unseen
_OF_VECTOR_ENVS = ("workers", "padded", "autoreset_mode")

Network = Callable[..., nn.EntityPolicy]  # from a spec, and a player if each has its own
Evaluate = Callable[[Row, Sequence[Row]], Row]  # from the newest row and the earlier ones, to its scores if any are due


def run(out: Path, given: Collection[str], **options: Any) -> None:
    """`given` has the names of the options that were on the command line."""
    import torch  # after `entityspec.nn`, which names the extra to install if it is absent

    began, asked, env_options = time.perf_counter(), train_plan.asked_plan(options), options["env_options"]
    stored = Plan.read(out) if options["resume"] else None
    train_plan.check_applies(stored or asked, given)
    if stored:
        plan = train_plan.resumed_plan(stored, asked, given)
        env_options = train_plan.resumed_env_options(stored, env_options)
    elif out.exists() and any(each.suffix != ".partial" for each in out.iterdir()):
        remedy = (
            "--resume goes on with its run" if (out / PLAN).exists() else f"--start {out} begins with a policy there"
        )
        raise click.UsageError(f"{out} is not empty (name a new folder; {remedy})")
    elif not (asked.env_id or asked.clone):
        raise click.UsageError(f"{out} has no run to resume (give ENV_ID before it, to begin one)")
    else:
        plan = train_plan.new_plan(asked, given)
    state = run_folder.read_state(out) if stored else None
    with launched(options["device"]) as device, ExitStack() as stack:
        plan = evolve(plan, seed=gathered(plan.seed)[0])
        if len(set(gathered(state is None))) > 1:
            raise click.UsageError(f"some processes do not see the run in {out} (give a folder that all of them share)")
        torch.manual_seed(plan.seed)
        torch.set_num_threads(options["threads"])
        network = partial(_network, plan, out if state else Path(plan.start) if plan.start else None, device)
        trainer: PPO | Cloning
        if plan.clone:
            spec = _driver(stack, plan.env_id, 1, env_options).spec if plan.env_id else None
            trainer, evaluate = _cloning(plan, spec, network, state)
        else:
            driver = _driver(stack, str(plan.env_id), -(-plan.envs // process_count()), env_options)
            trainer, evaluate = _ppo(plan, driver, env_options, network, state)
        if process_rank():  # the first process evaluates and writes for all
            for _ in trainer:
                pass
            return
        plan = plan if stored else train_plan.with_env_options(plan, env_options, options["keep_keywords"])
        rows = _train(trainer, evaluate, plan, out, is_new=not stored)
    _report(plan, out, rows, time.perf_counter() - began, options["as_json"])


def _driver(stack: ExitStack, env_id: str, count: int, options: Mapping[str, object]) -> Driver:
    envs = stack.enter_context(closing(vector_env_of(env_id, count, options)))
    if not isinstance(envs.unwrapped, BaseVectorEnv):
        raise click.UsageError(f"{env_id} has no spec to build a policy from (give an env of entityspec.register)")
    return Driver(envs)


def _network(plan: Plan, start: Path | None, device: str, spec: Spec, player: str = "") -> nn.EntityPolicy:
    if not start:
        return nn.EntityPolicy(spec, **plan.network).to(device)
    return nn.EntityPolicy.load(own if (own := folder_of(start, player)).is_dir() else start, spec).to(device)


def _ppo(
    plan: Plan, driver: Driver, env_options: Mapping[str, object], network: Network, state: State | None
) -> tuple[PPO, Evaluate]:
    opponents, is_game = _opponents(plan.opponents), len(driver.players or ()) > 1
    if not is_game and (plan.separate or plan.eval_opponents):
        raise click.UsageError(f"--separate and --eval-opponent need several players, and {plan.env_id} has one")
    players = [name for name in driver.players or () if not (isinstance(opponents, Mapping) and name in opponents)]
    learning: Learning = (
        {name: network(driver.spec, name) for name in players} if plan.separate else network(driver.spec)
    )
    ppo = PPO(learning, driver, plan.steps, nn.PPOSettings(**plan.settings), opponents, plan.seed, state)
    if not plan.eval_episodes or process_rank():
        return ppo, lambda row, rows: {}
    rivals = _rivals(plan, driver, learning) if is_game else None
    options = {name: value for name, value in env_options.items() if name not in _OF_VECTOR_ENVS}
    play = partial(collect.evaluate, str(plan.env_id), {_LEARNER: learning}, opponents=rivals, env_options=options)
    play(1, max_steps=1)  # so that a mistake costs no training
    # No episode of the training can have been longer, and some games never end.
    longest = -(-plan.steps // (driver.size * process_count()))

    def evaluate(row: Row, rows: Sequence[Row]) -> Row:
        earlier = [each for each in rows if "score" in each]
        since = row["steps"] - (earlier[-1]["steps"] if earlier else 0)
        is_dear = sum(each["score_steps"] for each in earlier) > _EVALUATION_SHARE * row["steps"]
        if row["steps"] < ppo.total and (since < ppo.total / _EVALUATIONS or is_dear):
            return {}
        result = play(plan.eval_episodes, seed=_EVALUATION_SEED, max_steps=longest)
        score, by_rival = result[_LEARNER], {name: result.score(_LEARNER, opponent=name) for name in rivals or ()}
        scores = {"score": score.mean, "score_error": score.error, "score_truncated": score.truncated}
        scores |= {f"score/{name}": each.mean for name, each in by_rival.items()}
        scores |= {
            f"wins/{name}": each.wins / (each.wins + each.draws + each.losses) for name, each in by_rival.items()
        }
        return scores | {"score_steps": result.steps}

    return ppo, evaluate


def _opponents(given: Sequence[str]) -> list[str] | dict[str, str]:
    """Each is POLICY, or else each is PLAYER=POLICY."""
    policies = [each if each == SELF else parse_policy(each) for each in given]
    by_player = {player: policy for each in policies if isinstance(each, dict) for player, policy in each.items()}
    if by_player and len(by_player) < len(given):
        raise click.UsageError("give each opponent as POLICY, or each as PLAYER=POLICY with a player of its own")
    return by_player or list(given)


def _rivals(plan: Plan, driver: Driver, learning: Learning) -> dict[str, GivenPolicy]:
    """Whom a game is scored against, by name: by default its fixed opponents, or else the script or random play."""
    given = plan.eval_opponents or [each for each in plan.opponents if each != SELF]
    if isinstance(fixed := _opponents(given), dict):
        return {" ".join(given): fixed}
    games: Any = driver.envs.unwrapped
    usual = "scripted" if all(games.call("has_wrapper_attr", "scripted_policy")) else "random"
    return {name: learning if name == SELF else name for name in fixed or [usual]}


def _cloning(plan: Plan, spec: Spec | None, network: Network, state: State | None) -> tuple[Cloning, Evaluate]:
    data = open_dataset(str(plan.clone), spec=spec)
    if data.entity_spec is None:
        raise click.UsageError(f"{plan.clone} has no spec to build a policy from (give a recording of an EntityEnv)")
    learnt, held_out = data.split(1 - plan.hold_out, plan.hold_out)
    learnt, held_out = (learnt, held_out) if learnt.total_steps else (data, learnt)
    policy = network(data.entity_spec)
    cloning = Cloning(policy, learnt, plan.epochs, seed=plan.seed, state=state, **plan.settings)

    def evaluate(row: Row, rows: Sequence[Row]) -> Row:
        scores = nn.score_actions(policy, held_out) if held_out.total_steps else {}
        columns = {f"{measure}/{name}": value for name, each in scores.items() for measure, value in each.items()}
        return {"score": sum(each.get("log_likelihood", 0) for each in scores.values()), **columns} if columns else {}

    return cloning, evaluate


def _train(trainer: PPO | Cloning, evaluate: Evaluate, plan: Plan, out: Path, is_new: bool) -> list[Row]:
    """The run is saved as it goes and however it ends, so that stopping it loses little or nothing."""
    measure = "mean_loss" if plan.clone else "mean_return"
    rows, next_save = run_folder.read_log(out, trainer.steps), time.monotonic() + _SECONDS_BETWEEN_SAVES

    def save() -> float:
        """Returns when the next save is due, which is later if saving is slow."""
        began = time.monotonic()
        run_folder.save_policies(out, trainer.policies)
        run_folder.write_log(out, ["steps", measure, "count"], rows)
        run_folder.write_state(out, trainer.state())
        return time.monotonic() + max(_SECONDS_BETWEEN_SAVES, 50 * (time.monotonic() - began))

    with (
        _board(plan, out, trainer.steps) as show,
        terminal.progress_bar("Steps", trainer.total) as advance,
        _stoppable(),
    ):
        out.mkdir(parents=True, exist_ok=True)  # so that a folder which cannot be made costs no training
        plan.write(out)
        try:
            for update in trainer:
                row: Row = {"steps": update.steps, "count": len(update.returns) + bool(plan.clone), **update.metrics}
                if update.metrics or not plan.clone:
                    rows.append(row := row | ({measure: float(np.mean(update.returns))} if update.returns else {}))
                    row |= evaluate(row, rows)
                    show(row)
                if "score" in row and _best(rows) is row:
                    run_folder.save_policies(out / BEST, trainer.policies)
                if "score" in row or time.monotonic() >= next_save:
                    next_save = save()
                advance(min(update.steps, trainer.total))
        except BaseException:
            if trainer.steps:
                save()
                kept = f"The policy so far is in {out}, and --resume goes on from it."
                click.echo(f"Stopped after {terminal.counted(trainer.steps, 'step')}. {kept}", err=True)
            elif is_new:  # the folder stays empty, and the command can be repeated
                (out / PLAN).unlink()
            raise
        save()
    return rows


def _best(rows: Sequence[Row]) -> Row | None:
    """The row with the highest score. Of equal ones it is the latest."""
    return max((row for row in reversed(rows) if "score" in row), key=lambda row: row["score"], default=None)


@contextmanager
def _stoppable() -> Iterator[None]:
    """Schedulers and `torchrun` stop a process by SIGTERM, which would otherwise leave it no time to save."""
    usual = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, usual)


@contextmanager
def _board(plan: Plan, out: Path, steps: int) -> Iterator[Callable[[Row], None]]:
    """Gives a function that writes a row for TensorBoard, if the plan asks for that."""
    if not plan.tensorboard:
        yield lambda row: None
        return
    with needs_extra("tensorboard"):
        from torch.utils.tensorboard import SummaryWriter
    with ExitStack() as stack:
        # It is opened at the first row, so that a run which fails at once leaves nothing behind.
        writer: Any = cache(lambda: stack.enter_context(SummaryWriter(out / "tensorboard", purge_step=steps + 1)))

        def show(row: Row) -> None:
            for name in row.keys() - {"steps"}:
                writer().add_scalar(name, row[name], row["steps"])

        yield show


def _report(plan: Plan, out: Path, rows: list[Row], seconds: float, as_json: bool) -> None:
    measure, steps, best = "loss" if plan.clone else "return", int(rows[-1]["steps"] if rows else 0), _best(rows)
    scored = [row for row in rows if "score" in row]
    means = _curve(rows, f"mean_{measure}")
    last = next((mean for mean in reversed(means) if mean is not None), None)
    if as_json:
        facts = {"path": str(out), "seed": plan.seed, "steps": steps, f"last_{measure}": last, "seconds": seconds}
        terminal.json(facts | {"last_evaluation": scored[-1] if scored else None, "best_evaluation": best})
        return
    ending = "No episode ended" if last is None else f"Last mean {measure} {terminal.number(last)}"
    # In a game the players' returns may always add up to the same, so it is the score that tells.
    rivals = ", ".join(name.removeprefix("score/") for row in rows[-1:] for name in row if name.startswith("score/"))
    if rivals:
        terminal.lines(f"Mean return against {rivals}\n{plot(_curve(rows, 'score'), f'{steps:,} steps')}")
        ending = f"Last mean return against {rivals} {terminal.number(scored[-1]['score'])}"
    elif last is not None:
        terminal.lines(f"Mean {measure}\n{plot(means, f'{steps:,} steps')}")
    if plan.clone and scored:
        pairs = [name.partition("/") for name in scored[-1] if "/" in name]
        cells = [
            (name, what.replace("_", " "), terminal.number(scored[-1][f"{what}/{name}"])) for what, _, name in pairs
        ]
        terminal.table(("Action", "On held-out episodes", ""), cells)
    terminal.lines(f"Trained for {steps:,} steps in {seconds:.0f} s, and saved {out}. {ending}, seed {plan.seed}.")
    if best:
        terminal.lines(f"The best score was {terminal.number(best['score'])}, and that policy is in {out / BEST}.")


def _curve(rows: list[Row], name: str) -> list[float | None]:
    """The mean of a column in each part of the run, or None where it has no value."""
    means: list[float | None] = []
    for part in np.array_split(range(len(rows)), max(min(len(rows), _PLOT_COLUMNS), 1)):
        pairs = [(row[name], row["count"] or 1) for number in part if name in (row := rows[number])]
        means.append(float(np.average([each for each, _ in pairs], weights=[n for _, n in pairs])) if pairs else None)
    return means


def plot(values: Sequence[float | None], end: str) -> str:
    """A line chart in plain text, stretched to its full width. None leaves a gap, and `end` labels the last value."""
    known = [value for value in values if value is not None]
    low, high = min(known), max(known)
    cells = [[" "] * _PLOT_COLUMNS for _ in range(_PLOT_ROWS)]
    for column in range(_PLOT_COLUMNS):
        if (value := values[column * len(values) // _PLOT_COLUMNS]) is not None:
            cells[round((high - value) / (high - low or 1) * (_PLOT_ROWS - 1))][column] = "*"
    labels = [terminal.number(high), *[""] * (_PLOT_ROWS - 2), terminal.number(low) * (low < high)]
    lines = [f"{label:>10} |{''.join(row)}".rstrip() for label, row in zip(labels, cells, strict=True)]
    return "\n".join([*lines, f"{'':10} +{'-' * _PLOT_COLUMNS}", f"{'0':>12}{end:>{_PLOT_COLUMNS}}"])
