// Says whether the page follows a run in progress. Without its server, it cannot know if that goes on.
function showContact(run, fault) {
  const UNKNOWN = "Status unknown", isUnknown = run.isRunning && Boolean(fault);
  const heading = $("verdict").querySelector("h1"), headline = (heading.dataset.sent ??= heading.textContent);
  const setText = (element, text) => element.textContent === text || (element.textContent = text);
  setText($("contact"), fault);
  setText(heading, isUnknown ? UNKNOWN : headline);
  document.title = isUnknown ? run.title.replace(headline, UNKNOWN) : run.title;
  $("following").hidden = !run.isRunning || isUnknown;
  $("steps").hidden = isUnknown;
}

// Long-polls the server for updates, and passes each to `onUpdate`.
async function follow(run, onUpdate) {
  let seen = run.live;
  const pause = (seconds) => new Promise((resume) => setTimeout(resume, 1000 * seconds));
  const GONE = "This page has lost its server, and no longer follows the run. Run `branchwise show --web` again, and open its new address.";

  async function ask() {
    try {
      const answer = await fetch(`news${location.search}&seen=${seen}`);
      if (answer.ok) return await answer.json();
      return { fault: answer.status === 503 ? await answer.text() : GONE };
    } catch {
      return { fault: GONE };
    }
  }

  showContact(run, "");
  for (;;) {
    // A browser gives one server six connections, which hidden tabs must not use up.
    while (document.hidden) await new Promise((resume) => document.addEventListener("visibilitychange", resume, { once: true }));
    const news = await ask(), fault = news.fault ?? "";
    // A click is lost if its target is replaced or moved between the press and the release.
    while (document.querySelector(":active")) await pause(0.05);
    if (news.reload) return location.reload();
    if (!fault) {
      seen = news.seen;
      onUpdate(news);
    }
    showContact(run, fault);
    await pause(fault ? 3 : 0.25);
  }
}
