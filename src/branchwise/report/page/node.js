// Shows the details of the selected node.
function programDiff(node) {
  if (!node.above?.text || !node.text || isCut(node.text) || isCut(node.above.text)) return null;
  const parts = lib.diffLines(`${node.above.text}\n`, `${node.text}\n`, { timeout: 1000 });
  return parts?.flatMap(({ added, removed, value }) =>
    value.replace(/\n$/, "").split("\n").map((line) => `${added ? "+" : removed ? "-" : " "}${line}\n`)).join("");
}

function changesOf(run, node) {
  const ROOM = 120, ownDiff = run.measured ? node.diff : programDiff(node);
  const patch = (node.id === run.best && $("best-change")?.patch) || node.patch;
  const own = () => ownDiff && [heading(`Changes from #${node.above?.id}`), diffView(ownDiff, ROOM)];
  if (!patch) return own();

  const title = "The whole change, from #0", command = `git diff-tree -p --binary ${run.nodes[0].commit} ${node.commit}`;
  const whole = () => [
    heading(title, patchButtons(patch, title, `node-${node.id}.patch`)),
    flawOfPatch(patch) && make("p", "quiet", "While the repository has the commit, ", make("code", "", command), " prints the exact patch."),
    diffView(patch, ROOM),
  ];
  if (!ownDiff || (node.depth === 1 && node.also === undefined)) return whole();
  return node.error ? [own(), folded("The whole change", whole)] : [whole(), folded("This step's own change", own)];
}

function figuresOf(run, node, kind, title) {
  const root = run.nodes[0], before = node !== root && root[kind];
  const percent = (share) => share.toLocaleString("en", { style: "percent", signDisplay: "exceptZero", maximumFractionDigits: 1 });
  // Only a case is known to have the score's direction.
  const judged = (value, old) => (kind !== "cases" || value === old ? "" : value > old === run.maximize ? " better" : " worse");
  const change = (value, old) => (old ? percent((value - old) / Math.abs(old)) + judged(value, old) : "");
  const row = ([name, value]) => (before ? [name, shortNumber(before.get(name) ?? null), shortNumber(value), change(value, before.get(name))] : [name, shortNumber(value)]);
  return node[kind] && tableOf(before ? [title, "#0", `#${node.id}`, "Change"] : [title, `#${node.id}`], [...node[kind]].map(row));
}

function titleOf(run, node) {
  return make("h2", "", linkTo(node, `${node.id === run.best ? "★ " : ""}#${node.id}`), ` · ${outcomeOf(node)}`);
}

function originOf(run, node) {
  const parents = parentsOf(run, node).map((parent) => linkTo(parent));
  return make("p", "quiet",
    parents.length ? [parents.length > 1 ? "Merges " : "From ", joined(parents, " and ")] : "The root",
    node.remark && ` · ${node.remark}`,
    node.branch && [" · ", run.gone?.includes(node.branch) ? "its branch has been deleted" : make("code", "", node.branch)]);
}

// The calls that contain `query` start expanded.
function showNode(run, node, query) {
  const rest = () => make("p", "quiet", "This is cut. ", make("code", "", `branchwise show ${run.reference} --node ${node.id}`), " has all that was stored.");

  function part(title, text, { className, tool, isWhole } = {}) {
    const pre = text && make("pre", className, text);
    return text && [heading(title, tool), pre, isWhole ? [] : clamp(pre, 12), isCut(text) && rest()];
  }

  const copy = !run.measured && node.text && !isCut(node.text) && copyButton(node.text, run.titles.state);
  const isOutputNew = node.output && !(run.measured && node.feedback?.includes(node.output));
  $("node").replaceChildren(make(
    "div", "",
    make("div", "heading", titleOf(run, node), expandButton($("node"))),
    node.figures && make("p", "figures", node.figures),
    originOf(run, node),
    node.breaks && make("p", "warning", "It breaks a bound, so it cannot be the best."),
    part("Error", node.error ?? node.failure, { className: "error", isWhole: true }),
    part(run.titles.state, node.text, { tool: copy }),
    part(run.titles.feedback, node.feedback),
    changesOf(run, node),
    figuresOf(run, node, "metrics", "Metric"),
    figuresOf(run, node, "cases", "Case"),
    isOutputNew && part("Output", node.output),
    part(`The critic's opinion: ${node.reward} out of 1`, node.reflection),
    conversationView(run, node, part, query),
  ));
  $("node").scrollTop = 0;
}
