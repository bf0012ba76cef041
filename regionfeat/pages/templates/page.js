"use strict";

// An element's data-shows lists keys. Pointing at it lights those on its card that are one of the keys (data-is),
// or that stand for several of them (data-needs). A click holds the light, which is also how a finger points.
const held = new Map(); // by card
let pointed = null;

const keysOf = (list) => list.trim().split(" ");
const sourceOf = (event) => event.target.closest?.("[data-shows]") ?? null;
const cardOf = (source) => source.closest("[data-card]");

function light(card, source) {
  for (const element of card.querySelectorAll(".lit, .pointed")) element.classList.remove("lit", "pointed");
  if (!source) return;
  const keys = keysOf(source.dataset.shows);
  source.classList.add("lit");
  for (const element of card.querySelectorAll("[data-is], [data-needs]")) {
    if (keysOf(element.dataset.is ?? element.dataset.needs).every((key) => keys.includes(key))) {
      element.classList.add("lit");
      element.closest("svg")?.classList.add("pointed");
    }
  }
}

// The mouse crosses other things on its way to the photo, so only the keyboard may light past what is held.
function point(source, byKeyboard = false) {
  if (pointed) light(cardOf(pointed), held.get(cardOf(pointed)));
  pointed = source;
  if (source && (byKeyboard || !held.has(cardOf(source)))) light(cardOf(source), source);
}

function hold(source, mayRelease) {
  const card = cardOf(source);
  if (mayRelease && held.get(card) === source) held.delete(card);
  else held.set(card, source);
  light(card, held.get(card));
}

document.addEventListener("pointermove", (event) => {
  if (event.pointerType !== "touch" && sourceOf(event) !== pointed) point(sourceOf(event));
});
document.addEventListener("focusin", (event) => {
  if (event.target.matches(":focus-visible")) point(sourceOf(event), true);
});
document.addEventListener("click", (event) => {
  if (sourceOf(event)) hold(sourceOf(event), event.detail < 2); // a double click holds too
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") {
    held.clear();
    for (const card of document.querySelectorAll("[data-card]")) light(card, null);
  } else if (["Enter", " "].includes(event.key) && sourceOf(event)) {
    event.preventDefault();
    hold(sourceOf(event), true);
  }
});
