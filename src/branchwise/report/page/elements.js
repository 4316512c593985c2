// Builds the page's DOM elements. A run's text enters the page only as text nodes.
const $ = (id) => document.getElementById(id);

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  for (const child of children.flat(Infinity)) if (child) element.append(typeof child === "string" ? printable(child) : child);
  return element;
}

// Control characters are escaped, since some of them reorder the visible text. So is a byte that is
// not UTF-8, which has come as a lone surrogate.
function printable(text) {
  const spelt = (control) => `\\u${control.charCodeAt(0).toString(16).padStart(4, "0")}`.replace(/udc(?=[89a-f])/, "x");
  return text.replaceAll("\r\n", "\n").replace(/\x1b\[[0-?]*[ -/]*[@-~]/g, "")
    .replace(/[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]/gu, spelt);
}

// Agrees with `number` in `report/format.py`: so many digits, or all those of a longer whole part.
function shortNumber(score, digits = 6) {
  if (score === null) return "";
  const size = Math.abs(score), [exact, power] = size.toExponential(100).split("e");
  if (size < 1e16) digits = Math.max(digits, Number(power) + 1);
  // Python rounds a half to the even digit.
  const isHalfAboveEven = /^[02468]50*$/.test(exact.replace(".", "").slice(digits - 1));
  const rounded = Number(isHalfAboveEven ? `${exact.slice(0, digits + 1)}e${power}` : size.toPrecision(digits));
  const isPlain = !rounded || (rounded >= 1e-4 && size < 1e16);
  return (score < 0 ? "-" : "") + (isPlain ? String(rounded) : rounded.toExponential().replace(/(?<=[+-])\d$/, "0$&"));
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

function heading(title, ...tools) {
  return make("div", "heading", make("h3", "", title), tools);
}

function buttonOf(className, text, onclick) {
  return Object.assign(make("button", className, text), { type: "button", onclick });
}

// Makes the first elements of a list or a text, and a button that adds `step` more at each press.
function paged(items, first, step, noun, elementsOf) {
  let shown = first;
  const next = () => Math.min(step, items.length - shown), left = () => items.length - shown;
  const label = () => `Show ${counted(next(), noun)}${next() < left() ? ` of ${left().toLocaleString("en")}` : ""}`;
  const button = left() > 0 && buttonOf("more", label(), () => {
    button.before(...make("div", "", elementsOf(items.slice(shown, (shown += next())))).childNodes);
    if (left()) button.textContent = label();
    else button.remove();
  });
  return [...elementsOf(items.slice(0, first)), button];
}

// Hides the end of a long text, and returns the button that shows it. A short text gets none.
function clamp(pre, lines) {
  const WIDTH = 70, height = pre.textContent.split("\n").reduce((sum, line) => sum + (Math.ceil(line.length / WIDTH) || 1), 0);
  if (height <= 1.5 * lines) return [];
  pre.classList.add("clamped");
  pre.style.setProperty("--lines", lines);
  const button = buttonOf("more", "Show all", () => (button.textContent = pre.classList.toggle("clamped") ? "Show all" : "Show less"));
  return [button];
}

// Gives a card the page's whole width, and all the height that it needs.
function expandButton(card) {
  const label = () => (card.classList.contains("expanded") ? "Shrink" : "Expand");
  const button = buttonOf("tool expand", label(), () => {
    card.classList.toggle("expanded");
    button.textContent = label();
    card.scrollIntoView();
  });
  return button;
}
