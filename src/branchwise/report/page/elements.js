// Builds the page's DOM elements. A run's text enters the page only as text nodes.
const $ = (id) => document.getElementById(id);

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  for (const child of children.flat(3)) if (child) element.append(typeof child === "string" ? printable(child) : child);
  return element;
}

// Control characters are escaped, since some of them reorder the visible text.
function printable(text) {
  const spelt = (control) => `\\u${control.charCodeAt(0).toString(16).padStart(4, "0")}`;
  return text.replaceAll("\r\n", "\n").replace(/\x1b\[[0-?]*[ -/]*[@-~]/g, "")
    .replace(/[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]/gu, spelt);
}

function shortNumber(score, digits = 6) {
  return score === null ? "" : String(Number.isInteger(score) ? score : Number(score.toPrecision(digits)));
}

function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

function linkTo(node, text = `#${node.id}`) {
  return Object.assign(make("a", "", text), { href: `#node-${node.id}` });
}

function joined(items, separator) {
  return items.flatMap((item, place) => (place ? [separator, item] : [item]));
}

function outcomeOf(node) {
  return node.error ? "failed" : node.score === null ? "not scored" : `score ${shortNumber(node.score)}`;
}

function lineOf(node) {
  return make("li", "", linkTo(node), ` · ${outcomeOf(node)}`, node.label && make("span", "quiet", ` · ${node.label}`));
}

function tableOf(headings, rows) {
  const row = (tag, cells) => make("tr", "", cells.map((cell) => make(tag, "", cell)));
  const table = make("table", "", row("th", headings), rows.map((cells) => row("td", cells)));
  return Object.assign(make("div", "wide", table), { tabIndex: 0 });
}

// Makes a collapsible section, whose content is built when it is first opened.
function folded(summary, content, open = false) {
  const details = make("details", "", make("summary", "", summary));
  const fill = () => details.childElementCount === 1 && details.append(make("div", "", content()));
  details.addEventListener("toggle", fill);
  if (open) fill();
  return Object.assign(details, { open });
}

function isCut(text) {
  return /\n\[\.\.\. \d+ characters left out \.\.\.\]\n/.test(text);
}

// Text with a masked secret cannot be copied, since it would be mistaken for the real text.
function copyButton(text, what) {
  if (text.includes(MASK)) return make("span", "quiet", "A secret is masked in this, so it cannot be copied.");
  const button = Object.assign(make("button", "copy", "Copy"), { type: "button", title: `Copy: ${what}` });
  button.onclick = async () => {
    // An event's clipboard needs no permission and no secure address.
    const fill = (event) => {
      event.clipboardData.setData("text/plain", text);
      event.preventDefault();
    };
    document.addEventListener("copy", fill);
    let done = document.execCommand("copy");
    document.removeEventListener("copy", fill);
    done ||= await navigator.clipboard?.writeText(text).then(() => true, () => false);
    button.textContent = done ? "Copied" : "Not copied";
    setTimeout(() => (button.textContent = "Copy"), 3000);
  };
  return button;
}

function diffLines(diff) {
  const kinds = { "+": "added", "-": "removed", "@": "quiet", d: "quiet", i: "quiet" };
  const kindOf = (line) => (/^(\+\+\+|---) (a\/|b\/|"|\/dev\/null)/.test(line) ? "file" : kinds[line[0]]);
  return diff.replace(/\n$/, "").split("\n").map((line) => make("span", kindOf(line), `${line}\n`));
}

function heading(title, ...tools) {
  return make("div", "heading", make("h3", "", title), tools);
}

function preformatted(text, className) {
  return Object.assign(make("pre", className, className === "diff" ? diffLines(text) : text), { tabIndex: 0 });
}
