"use strict";

// An element's data-shows lists keys. Pointing at it lights those on its card that are one of the keys (data-is),
// or that stand for several of them (data-needs). A click holds the light, which is also how a finger points.
let held = null;

const keysOf = (list) => list.trim().split(" ");
const sourceOf = (target) => target?.closest?.("[data-shows]") ?? null;

function light(source) {
  for (const element of document.querySelectorAll(".lit, .pointed")) element.classList.remove("lit", "pointed");
  if (!source) return;
  const card = source.closest("[data-card]");
  const keys = keysOf(source.dataset.shows);
  source.classList.add("lit");
  for (const element of card.querySelectorAll("[data-is], [data-needs]")) {
    if (keysOf(element.dataset.is ?? element.dataset.needs).every((key) => keys.includes(key))) {
      element.classList.add("lit");
      element.closest("svg")?.classList.add("pointed");
    }
  }
}

document.addEventListener("pointerover", (event) => light(sourceOf(event.target) ?? held));
document.addEventListener("focusin", (event) => light(sourceOf(event.target) ?? held));
document.addEventListener("click", (event) => {
  const source = sourceOf(event.target);
  held = source === held ? null : source;
  light(held);
});
