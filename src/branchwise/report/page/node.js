// Shows the details of the selected node.
function programDiff(node) {
  if (!node.above?.text || !node.text || isCut(node.text) || isCut(node.above.text)) return null;
  const parts = lib.diffLines(`${node.above.text}\n`, `${node.text}\n`, { timeout: 1000 });
  return parts?.flatMap(({ added, removed, value }) =>
    value.replace(/\n$/, "").split("\n").map((line) => `${added ? "+" : removed ? "-" : " "}${line}\n`)).join("");
}

function figuresOf(run, node, kind, title) {
  const root = run.nodes[0], before = node !== root && root[kind];
  const change = (value, old) => (old ? ((value - old) / Math.abs(old)).toLocaleString("en", { style: "percent", signDisplay: "exceptZero", maximumFractionDigits: 1 }) : "");
  const row = ([name, value]) => (before ? [name, shortNumber(before.get(name) ?? null), shortNumber(value), change(value, before.get(name))] : [name, shortNumber(value)]);
  return node[kind] && tableOf(before ? [title, "#0", `#${node.id}`, "Change"] : [title, `#${node.id}`], [...node[kind]].map(row));
}

function titleOf(run, node) {
  return make("h2", "", linkTo(node, `${node.id === run.best ? "★ " : ""}#${node.id}`), ` · ${outcomeOf(node)}`);
}

// The calls that contain `query` start expanded.
function showNode(run, node, query) {
  const rest = () => make("p", "quiet", "This is cut. ", make("code", "", `branchwise show ${run.reference} --node ${node.id}`), " has all that was stored.");
  const part = (title, text, className) => text && [heading(title), preformatted(text, className), isCut(text) && rest()];
  const copyable = (title, text, className) =>
    text && (isCut(text) ? part(title, text, className) : [heading(title, copyButton(text, title)), preformatted(text, className)]);

  function changes() {
    const own = () => copyable(`Changes from #${node.above?.id}`, run.measured ? node.diff : programDiff(node), "diff");
    const exact = node.id === run.best && $("best-change") && JSON.parse($("best-change").dataset.text);
    const whole = (exact && exact.length < 200_000 && exact) || node.patch;
    if (!whole || node.error) return own();
    const isFirstStep = node.depth === 1 && node.also === undefined;
    return [copyable("The whole change, from #0", whole, "diff"), !isFirstStep && node.diff && folded("This step's own change", own)];
  }

  function conversation() {
    const calls = callsOf(run, node), usesTools = calls.some((call) => call.tools);
    const turns = calls.map((call, place) => {
      const summary = [call.tools && make("b", "", `${call.tools} `), make("span", call.tools && "quiet", call.title)];
      const told = calls[place - 1]?.tools ? "What the tools answered" : "Prompt";
      return folded(summary, () => [part(told, call.prompt), part("Reply", call.reply || "(empty)")], Boolean(query) && callHolds(call, query));
    });
    const title = !node.id ? "Calls that belong to no later node" : usesTools ? "The agent's conversation" : "Prompts and replies";
    return calls.length > 0 && [heading(title), turns];
  }

  const parents = parentsOf(run, node).map((parent) => linkTo(parent));
  $("node").replaceChildren(make(
    "div", "",
    titleOf(run, node),
    make("p", "quiet",
      parents.length ? [parents.length > 1 ? "Merges " : "From ", joined(parents, " and ")] : "The root",
      node.remark && ` · ${node.remark}`,
      node.branch && [" · ", make("code", "", node.branch)]),
    node.breaks && make("p", "warning", "It breaks a bound, so it cannot be the best."),
    part("Error", node.error, "error"),
    (run.measured ? part : copyable)(run.titles.state, node.text),
    part(run.titles.feedback, node.feedback),
    changes(),
    node.figures && make("p", "quiet", node.figures),
    figuresOf(run, node, "metrics", "Metric"),
    figuresOf(run, node, "cases", "Case"),
    part("Output", node.output),
    part(`The critic's opinion: ${node.reward} out of 1`, node.reflection),
    conversation(),
  ));
  $("node").scrollTop = 0;
}
