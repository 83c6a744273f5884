// Tells whether a click was aimed at the button that it hit. Slots keep most things still, but a card can still grow.

const OWN_ACTION_MS = 1500;
const MOST_KEPT = 2000;
let vacated = [];
let actedOn = null;
let address = null;

const buttons = () =>
  new Map([...document.querySelectorAll("[data-target]")].map((each) => [each, each.getBoundingClientRect()]));

/** Called before each drawing. The function that it returns is called after, to note where buttons have left. */
export function watchButtons() {
  const before = buttons();
  return () => {
    if (address !== location.hash) return (address = location.hash), forgetAim();
    const after = buttons();
    for (const [button, box] of before) {
      const now = after.get(button);
      if ((now?.x === box.x && now.y === box.y) || box.bottom < 0 || box.top > innerHeight) continue;
      const { target } = button.dataset;
      vacated.push({ box, target, until: !now && target === actedOn ? performance.now() + OWN_ACTION_MS : Infinity });
    }
    vacated = vacated.slice(-MOST_KEPT);
  };
}

/** Forgets where buttons were. After a click or a scroll, the person has seen the page as it is. */
export function forgetAim() {
  vacated = [];
}

/** False where the click is on a spot that another target's button has had since the person last did anything. */
export function aimed({ currentTarget, clientX: x, clientY: y, detail }) {
  const own = currentTarget.dataset.target;
  const stale = ({ box, target, until }) =>
    target !== own && performance.now() < until && x >= box.left && x <= box.right && y >= box.top && y <= box.bottom;
  // A key has a `detail` of 0, and goes to the button with the focus, wherever that has moved.
  if (detail > 0 && vacated.some(stale)) return false;
  actedOn = own;
  return true;
}
