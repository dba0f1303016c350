"use strict";
const form = document.getElementById("filters");
const rows = [...document.querySelectorAll("#matrix tbody tr")].map((element) => ({
  element,
  text: element.textContent.toLowerCase(),
  outcomes: [...element.querySelectorAll("[data-outcome]")].map((cell) => cell.dataset.outcome),
  failures: [],
}));
for (const failure of document.querySelectorAll(".failure")) {
  rows[failure.dataset.row].failures.push(failure);
  failure.addEventListener("toggle", () => build(failure));
}

function build(failure) {
  const template = failure?.querySelector("template");
  template?.replaceWith(template.content);
}

// With no outcome ticked, all are shown. A failure is hidden with its row.
function filter() {
  const words = form.elements.search.value.toLowerCase().split(/\s+/);
  const outcomes = [...form.querySelectorAll("[name=outcome]:checked")].map((box) => box.value);
  const differing = form.elements.differing?.checked;
  let shown = 0;
  for (const row of rows) {
    const matches =
      words.every((word) => row.text.includes(word)) &&
      (!outcomes.length || row.outcomes.some((outcome) => outcomes.includes(outcome))) &&
      (!differing || "differs" in row.element.dataset);
    for (const element of [row.element, ...row.failures]) element.hidden = !matches;
    shown += matches;
  }
  form.elements.shown.value = `${shown} of ${rows.length} tests`;
}

// Browsers do not all open the folds around a link's target.
function reveal(hash) {
  build(document.getElementById(hash.match(/failure-\d+/)?.[0]));
  const target = document.getElementById(hash.slice(1));
  if (target?.hidden) {
    form.reset();
    filter();
  }
  for (let fold = target?.closest("details"); fold; fold = fold.parentElement.closest("details")) {
    fold.open = true;
  }
  const block = target?.matches("details") ? "start" : "center";
  requestAnimationFrame(() => target?.scrollIntoView({ block }));
}

form.hidden = false;
form.addEventListener("input", filter);
form.addEventListener("submit", (event) => event.preventDefault());
document.addEventListener("click", (event) => {
  const link = event.target.closest("a[href^='#']");
  if (link) reveal(link.getAttribute("href"));
});
addEventListener("hashchange", () => reveal(location.hash));
filter();
reveal(location.hash);
