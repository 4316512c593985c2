// Lets the reader copy or download a text. What the page does not hold exactly is never offered.
const NOT_TEXT = /[\0\ud800-\udfff]/u;

// Says why a text would be mistaken for the real one, if it would.
function flawOf(text) {
  if (text.includes(MASK)) return "A secret is masked in this, so it cannot be copied.";
  return isCut(text) && "This is cut, so it cannot be copied.";
}

function flawOfPatch(patch) {
  return flawOf(patch) || (!patch.startsWith("diff --git ") && "This was not stored exactly, so it cannot be copied.");
}

function copyButton(text, what) {
  const flaw = flawOf(text) || (NOT_TEXT.test(text) && "This is not plain text, so it cannot be copied.");
  if (flaw) return make("span", "quiet", flaw);
  const button = buttonOf("copy", "Copy", async () => {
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
  });
  return Object.assign(button, { title: `Copy: ${what}` });
}

// A byte that is not UTF-8 has come as a lone surrogate, from Python's `surrogateescape`.
function downloadButton(text, name) {
  const button = buttonOf("tool", "Download", () => {
    const parts = text.split(/([\udc80-\udcff])/u).map((part, place) => (place % 2 ? Uint8Array.of(part.charCodeAt(0) - 0xdc00) : part));
    const href = URL.createObjectURL(new Blob(parts, { type: "application/octet-stream" }));
    Object.assign(make("a"), { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  });
  return Object.assign(button, { title: `Save ${name}, for git apply` });
}

// Pasting can change carriage returns and other encodings, so such a patch is only downloaded.
function patchButtons(patch, what, name) {
  const flaw = flawOfPatch(patch), survivesPasting = !NOT_TEXT.test(patch) && !patch.includes("\r");
  return flaw ? make("span", "quiet", flaw) : [survivesPasting && copyButton(patch, what), downloadButton(patch, name)];
}

// Completes the elements that the server has marked with their exact text, in `data-text`.
function addCopyButtons(part) {
  for (const element of part.querySelectorAll("[data-text]")) {
    const { text, title } = element.dataset, whole = JSON.parse(text);
    if (element.tagName === "CODE") {
      element.after(copyButton(whole, title));
    } else if (element.className === "diff") {
      const tools = [patchButtons(whole, title, "change.patch"), expandButton(element.closest(".card"))];
      element.replaceWith(heading(title, tools), Object.assign(diffView(whole, 40), { id: element.id, patch: whole }));
    } else {
      const remark = isCut(element.textContent) && !flawOf(whole) && make("span", "quiet", "Shortened here; the copy is whole.");
      element.before(heading(title, remark, copyButton(whole, title)));
      element.after(...clamp(element, 24));
    }
  }
}
