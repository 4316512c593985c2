// Shows a diff file by file. Only the lines in view are made into elements, so it may be large.
const FILE_NOTE = /^(old mode|new mode|new file mode|deleted file mode) (\d+)$|^(Binary files|GIT binary patch)/;

// Reads git's diffs, with or without their lines `diff --git`. A program's diff has only lines.
function filesIn(diff) {
  const lines = diff.replace(/\n$/, "").split("\n"), files = [], hasHeaders = diff.startsWith("diff --git ");
  const begin = () => files[files.push({ name: "", notes: new Map(), lines: [] }) - 1];
  const nameIn = (path) => path.replace(/\t$/, "").replace(/^("?)[ab]\//, "$1");
  let file = null;
  for (let place = 0; place < lines.length; place++) {
    const line = lines[place], [, kind, mode, binary] = line.match(FILE_NOTE) ?? [];
    if (line.startsWith("diff --git ")) {
      const paths = line.slice("diff --git ".length);
      file = Object.assign(begin(), { name: nameIn(paths.slice((paths.length + 1) / 2)) });
    } else if (kind || binary) {
      if (!file || (!hasHeaders && (file.name || (kind !== "new mode" && !binary)))) file = begin();
      file.notes.set(kind ?? "binary", mode);
      file.name ||= nameIn(line.match(/ (?!\/dev)("?[ab]\/.*?)(?: and | differ$)/)?.[1] ?? "");
    } else if (line.startsWith("--- ") && lines[place + 1]?.startsWith("+++ ") && lines[place + 2]?.startsWith("@@ ")) {
      const paths = [line, lines[++place]].map((each) => each.slice(4));
      if (!file || (!hasHeaders && file.name)) file = begin();
      file.name = nameIn(paths.findLast((path) => path !== "/dev/null"));
    } else if (!line.startsWith("index ") && !file?.notes.has("binary")) (file ??= begin()).lines.push(line);
  }
  return files;
}

const isEdit = (line) => line[0] === "+" || line[0] === "-";
const endsInCrlf = (file) => file.lines.some(isEdit) && file.lines.filter(isEdit).every((line) => line.endsWith("\r"));

function fileHeading(file) {
  const { notes, lines } = file, KINDS = { 100755: "executable", 120000: "symbolic link", 160000: "submodule" };
  const count = (sign) => lines.filter((line) => line[0] === sign).length.toLocaleString("en");
  const facts = [
    notes.has("new file mode") && "new",
    notes.has("deleted file mode") && "deleted",
    KINDS[notes.get("new file mode")],
    notes.has("old mode") && `mode ${notes.get("old mode")} → ${notes.get("new mode")}`,
    notes.has("binary") ? "binary" : !lines.length && !notes.has("old mode") && "empty",
    endsInCrlf(file) && "CRLF",
    lines.length > 0 && `+${count("+")} −${count("-")}`,
  ];
  return make("div", "file", make("b", "", file.name || "Name not stored"), " ", make("span", "quiet", facts.filter(Boolean).join(" · ")));
}

// Groups each long run of unchanged lines in a list of its own, apart from those next to an edit.
function withFolds(lines) {
  const CONTEXT = 3, MIN_FOLD = 4, rows = [];
  for (let start = 0, end = 0; start < lines.length; start = end) {
    while (lines[end]?.[0] === " ") end++;
    const from = start && start + CONTEXT, to = end < lines.length ? end - CONTEXT : end;
    if (end === start) end++;
    if (to - from >= MIN_FOLD) rows.push(...lines.slice(start, from), lines.slice(from, to), ...lines.slice(to, end));
    else rows.push(...lines.slice(start, end));
  }
  return rows;
}

function fileView(file, rows, first) {
  const STEP = 1000, hidesCr = endsInCrlf(file), KINDS = { "+": "added", "-": "removed", " ": "" };
  const spelt = (text) => text.replace(/\r$/, hidesCr ? "" : "␍").replaceAll("\x1b", "\\u001b");
  const lineOfDiff = (line) => make("span", KINDS[line[0]] ?? "quiet", paged(spelt(line), STEP, 50 * STEP, "more character", (text) => [text]));
  const rowOf = (row) => (Array.isArray(row) ? paged(row, 0, STEP, "unchanged line", (lines) => lines.map(lineOfDiff)) : lineOfDiff(row));
  const body = rows.length > 0 && make("pre", "", paged(rows, first, STEP, "more line", (some) => some.map(rowOf)));
  return [(file.name || file.notes.size > 0) && fileHeading(file), body];
}

// About `room` lines are shown at first. Short files are whole, and the long ones share the rest.
// A very long one, which is seldom written by hand, gets only a few.
function diffView(diff, room) {
  const FILES = 12, MIN_LINES = 8, MAX_READ = 1000;
  const isEdited = (file) => !file.notes.has("new file mode") && !file.notes.has("deleted file mode");
  const files = filesIn(diff).sort((a, b) => isEdited(b) - isEdited(a));

  function views(some) {
    const rows = some.map((file) => withFolds(file.lines));
    const shownOf = (each, share) => (each.length > MAX_READ ? MIN_LINES : Math.min(each.length, share));
    const total = (share) => rows.reduce((sum, each) => sum + shownOf(each, share), 0);
    let share = room;
    while (share > MIN_LINES && total(share) > room) share--;
    return some.map((file, place) => fileView(file, rows[place], shownOf(rows[place], share)));
  }

  return make("div", "diff", paged(files, FILES, 100, "more file", views));
}
