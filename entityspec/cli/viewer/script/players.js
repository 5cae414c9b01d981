// The players of one game, and finding the same moment of it in each one's episode. A moment is a step of the game.

const inOrder = [...content.episodes].sort((a, b) => a.number - b.number);
const selections = new Map(); // by episode; each view has its own, as one id may mean another entity to another player

function players() {
  const { game } = factsOf(state.episode),
    byName = (a, b) => a.player.localeCompare(b.player, "en", { numeric: true });
  return game ? inOrder.filter(each => each.game === game).sort(byName) : [];
}

// For a recording that does not say how long its steps are: the game's steps in each step of a player, and the game's
// end. Null unless the players seem to take turns.
function estimateTurns() {
  const all = players(),
    [first, last] = extent(all.map(each => each.firstStep));
  if (episode.hasSpans || all.length < 2) return null;
  const [shortest, longest] = extent(all.map(each => each.length));
  const startInTurn = last - first === all.length - 1 && new Set(all.map(each => each.firstStep)).size === all.length;
  if (startInTurn && (longest - shortest <= 1 || !episode.endsWithGame)) {
    const end = Math.max(...all.map(each => each.firstStep + (each.length - 1) * (last + 1))) + 1;
    return { span: last + 1, end };
  }
  if (!episode.endsWithGame || new Set(all.map(each => each.firstStep + each.length)).size === 1) return null;
  const end = all.reduce((total, each) => total + each.length, last);
  return { span: (end - episode.firstStep) / episode.length, end };
}

// The moment of each state of the episode.
function timeline() {
  return episode.cached("timeline", () => {
    const estimate = estimateTurns(),
      moments = [episode.firstStep];
    for (const time of range(episode.shown)) moments.push(moments[time] + (estimate?.span ?? episode.spans.at(time)));
    if (estimate && episode.shown === episode.length) {
      moments[episode.shown] = episode.endsWithGame ? estimate.end : Math.min(moments.at(-1), estimate.end);
    }
    return { moments, isEstimate: Boolean(estimate) };
  });
}

// The moment is held until the step changes, so going round all players comes back to where it began.
function switchPlayer(other) {
  selections.set(state.episode, { entity: state.entity, id: state.id, row: state.row });
  const isLoaded = episode.number === state.episode;
  const moment = heldMoment ?? (isLoaded ? timeline().moments[state.step] : factsOf(state.episode).firstStep);
  update({ episode: other.number, ...(selections.get(other.number) ?? NO_SELECTION) }, moment);
}

// Goes to the latest that this player had seen by that moment, and says so if that is not the moment itself.
function goToMoment(moment) {
  const { moments, isEstimate } = timeline(),
    latest = moments.findLastIndex(each => each <= moment);
  state.step = Math.max(0, latest);
  if (latest < 0) return `There is no view of ${episode.player} at that moment, so this is its first.`;
  if (latest === episode.shown && latest < episode.length && moments[latest] < moment) {
    return `This page has no view of ${episode.player} at that moment, so this is the nearest.`;
  }
  if (isEstimate) return "The recording does not say when each turn came, so this moment is an estimate.";
  if (moments[latest] === moment) return "";
  return `At game step ${moment}, this was the latest view of ${episode.player}, from game step ${moments[latest]}.`;
}
