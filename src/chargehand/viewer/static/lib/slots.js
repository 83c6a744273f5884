// Keeps the things that a person can act on where they are. What arrives goes to the end, and what leaves keeps its
// space, so that the click meant for one request does not land on another.

import { h } from "./dom.js";

const MOST_EMPTY = 100;
const lists = new Map();
const answered = new Set();

/** Removes the empty slots. Called when the person asks for that, or is not looking at the page. */
export function forgetSlots() {
  lists.clear();
  answered.clear();
}

/** Lets every slot that is filled take its own height again, as it must when the window's width has changed. */
export function forgetHeights() {
  for (const slot of [...lists.values()].flat()) if (!slot.empty) Object.assign(slot, { height: 0, formHeight: null });
}

/** Marks items that the person answered on this page, whose slots can therefore close without a stray click. */
export function markAnswered(...keys) {
  for (const key of keys) answered.add(key);
}

export const hasEmptySlots = () => [...lists.values()].some((list) => list.some((slot) => slot.empty));

/** The slots of the list `name` as they were last drawn. */
export const slotsOf = (name) => lists.get(name) ?? [];

/** A slot for each entry of the map `items`, in the order of arrival, and an `empty` one for each that has left. */
export function placed(name, items) {
  let list = slotsOf(name);
  const known = new Set(list.map((slot) => slot.key));
  for (const slot of list) {
    slot.empty = !items.has(slot.key);
    if (!slot.empty) slot.item = items.get(slot.key);
  }
  while (list.at(-1)?.empty && answered.delete(list.at(-1).key)) lists.delete(list.pop().key);
  if (list.filter((slot) => slot.empty).length > MOST_EMPTY) {
    for (const slot of list) if (slot.empty) lists.delete(slot.key);
    list = list.filter((slot) => !slot.empty);
  }
  for (const [key, item] of items) if (!known.has(key)) list.push({ key, item, height: 0 });
  lists.set(name, list);
  return list;
}

/** The properties of the element that fills a slot. */
export const filling = (slot) => ({
  key: slot.key,
  after: (element) => (slot.height = element.getBoundingClientRect().height),
});

export const emptySlot = (slot, words) =>
  h(".settled", { key: `empty ${slot.key}`, style: { height: `${slot.height}px` } }, words);
