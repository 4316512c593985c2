// One node in full. Text only ever enters the page as text nodes.
function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  for (const child of children.flat()) if (child) element.append(child);
  return element;
}

function brief(score, digits = 6) {
  return score === null ? "" : String(Number.isInteger(score) ? score : Number(score.toPrecision(digits)));
}

function linkTo(node, text = `#${node.id}`) {
  return Object.assign(make("a", "", text), { href: `#node-${node.id}` });
}

function diffOf(run, node) {
  if (run.measured) return node.diff?.trimEnd().split("\n");
  if (!node.above?.text || !node.text) return null;
  const parts = lib.diffLines(`${node.above.text}\n`, `${node.text}\n`, { timeout: 1000 });
  return parts?.flatMap(({ added, removed, value }) =>
    value.replace(/\n$/, "").split("\n").map((line) => (added ? "+" : removed ? "-" : " ") + line));
}

function showNode(run, node, element) {
  const part = (title, text, className) => text && [make("h3", "", title), make("pre", className, text)];
  const kinds = { "+": "added", "-": "removed" };
  const diff = diffOf(run, node)?.map((line) => make("span", /^(\+\+\+|---) /.test(line) ? "" : kinds[line[0]], `${line}\n`));
  const calls = (run.calls[node.step] ?? []).map(([title, prompt, reply]) =>
    make("details", "", make("summary", "", title), part("Prompt", prompt), part("Reply", reply || "(empty)")));
  const outcome = node.error ? "failed" : node.score === null ? "not scored" : `score ${brief(node.score)}`;
  const page = make(
    "div", "",
    make("h2", "", linkTo(node, `${node.id === run.best ? "★ " : ""}#${node.id}`), ` · ${outcome}`),
    make("p", "quiet",
      node.above ? ["From ", linkTo(node.above)] : "The root",
      node.remark && ` · ${node.remark}`,
      node.branch && [" · ", make("code", "", node.branch)]),
    part("Error", node.error, "error"),
    part(run.titles.state, node.text),
    part(run.titles.feedback, node.feedback),
    part("Figures", node.figures),
    diff && part(`Changes from #${node.above?.id}`, diff, "diff"),
    part("Output", node.output),
    part(`The critic's opinion: ${node.reward} out of 1`, node.reflection),
    calls.length > 0 && [make("h3", "", node.id ? "Prompts and replies" : "Calls that belong to no later node"), ...calls],
  );
  element.replaceChildren(page);
  element.scrollTop = 0;
}
