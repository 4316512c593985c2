// Shows a node's calls in order: each tool with its answer, and each experiment after its call.
// The rows are those of `report/conversations.py`.
function turnsIn(rows) {
  const turns = new Map();
  for (const row of rows) {
    const turn = turns.get(row.turn), use = turn?.uses[row.place];
    if ("id" in row) turns.set(row.id, { ...row, uses: [] });
    else if (turn) turn.uses[row.place] = { ...use, ...row, prompt: use?.prompt ?? row.prompt };
  }
  return [...turns.values()];
}

function turnView(turn, textPart, query) {
  const nameOf = (use) => make("span", use.failed && "error", use.failed && "✕ ", use.tool, use.title && ` ${use.title}`, use.failed && " (failed)");
  const holds = (row) => Boolean(query) && callHolds(row, query), uses = turn.uses.filter(Boolean);
  const part = (title, text) => textPart(title, text, { isWhole: Boolean(query) && text.toLowerCase().includes(query) });
  const useView = (use) => make(
    "div", use.failed ? "use failed" : "use",
    part(`It calls ${use.tool}`, use.prompt),
    "failed" in use ? part(use.failed ? "Its error" : "Its answer", use.reply || "(empty)") : make("p", "quiet", "No answer is stored."),
  );
  const summary = uses.length ? [make("b", "", joined(uses.map(nameOf), ", ")), make("span", "quiet", ` ${turn.title}`)] : turn.title;
  const content = () => [part("Prompt", turn.prompt), part("Reply", turn.reply || (uses.length ? "" : "(empty)")), uses.map(useView)];
  return folded(summary, content, [turn, ...uses].some(holds));
}

// What an agent leaves unmeasured is measured after its end, as number -1, and it gets no verdict.
function experimentView(node, verdict, isSelected) {
  const fate = verdict ? (verdict.kept === node.id ? "kept" : "undone") : node.experiment.measured < 0 && "measured at the end";
  const from = node.score !== null && node.above.score !== null && `, from ${shortNumber(node.above.score)}`;
  const view = make(
    "p", `experiment ${fate === "kept" ? "kept" : node.error ? "failed" : ""}`,
    linkTo(node), ` · ${outcomeOf(node)}`, from, fate && [" · ", make("b", "", fate)], isSelected && " · shown here",
    make("span", "quiet", node.label),
  );
  if (isSelected) view.setAttribute("aria-current", "true");
  return view;
}

// Its `update` adds what a live run has added, and leaves alone what the reader has opened.
function conversationView(run, node, textPart, query) {
  const title = make("h3"), view = make("div", "", title), shown = new Map();

  function update() {
    const rows = callsOf(run, node), turns = turnsIn(rows);
    const verdicts = new Map(rows.map((row) => [row.measured, row]));
    const experiments = node.experiment ? run.nodes.filter((each) => each.experiment && each.step === node.step) : [];
    const items = [
      ...experiments.map((each) => {
        const verdict = verdicts.get(each.experiment.measured);
        return { key: each, order: each.experiment.after, version: verdict, make: () => experimentView(each, verdict, each === node) };
      }),
      ...turns.map((turn) => ({ key: turn.id, order: turn.id, version: turn.uses.map((use) => use.reply.length).join(), make: () => turnView(turn, textPart, query) })),
    ].sort((a, b) => a.order - b.order);
    let previous = title;
    for (const item of items) {
      const old = shown.get(item.key);
      if (!old || old.version !== item.version) {
        item.element = item.make();
        if (old?.element.open) item.element.open = true;
        old?.element.remove();
        previous.after(item.element);
        shown.set(item.key, item);
      }
      previous = shown.get(item.key).element;
    }
    const isAgent = experiments.length || turns.some((turn) => turn.uses.length);
    title.textContent = !node.id ? "Calls that belong to no later node" : isAgent ? "The agent's conversation" : "Prompts and replies";
    view.hidden = !items.length;
  }

  update();
  return Object.assign(view, { id: "conversation", update });
}
