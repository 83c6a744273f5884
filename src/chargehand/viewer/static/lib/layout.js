// Places a graph in columns, left to right, with lanes so that no edge passes behind a node.

export const NODE = { width: 188, height: 84 };
const GAP = { x: 44, y: 16 };
const LANE = 4;
const LOOP_GAP = 26;

/** Each node's column: the length of the longest path to it. Nodes have an `id` and the ids that they come `after`. */
export function depths(nodes) {
  const later = new Map(nodes.map((node) => [node.id, []]));
  const waits = new Map(nodes.map((node) => [node.id, node.after.length]));
  const depth = new Map(nodes.map((node) => [node.id, 0]));
  for (const node of nodes) for (const id of node.after) later.get(id).push(node.id);
  const ready = nodes.filter((node) => !node.after.length).map((node) => node.id);
  for (const id of ready) {
    for (const next of later.get(id)) {
      depth.set(next, Math.max(depth.get(next), depth.get(id) + 1));
      if (waits.set(next, waits.get(next) - 1).get(next) === 0) ready.push(next);
    }
  }
  return depth;
}

export function layout(nodes) {
  const depth = depths(nodes);
  const columns = [];
  const add = (column, box) => (
    (columns[column] ??= []).push(Object.assign(box, { column, above: [], below: [] })),
    box
  );
  const boxes = new Map(nodes.map((node) => [node.id, add(depth.get(node.id), { node, height: NODE.height })]));
  const lanes = new Map();
  const edges = nodes.flatMap((node) =>
    node.after.map((from) => {
      const stops = [boxes.get(from)];
      for (let column = depth.get(from) + 1; column < depth.get(node.id); column++) {
        const key = `${column} ${from}`;
        if (!lanes.has(key)) lanes.set(key, add(column, { height: LANE }));
        stops.push(lanes.get(key));
      }
      stops.push(boxes.get(node.id));
      stops.slice(1).forEach((box, index) => (box.above.push(stops[index]), stops[index].below.push(box)));
      return { from: stops[0].node, to: node, stops };
    }),
  );
  for (const column of columns) settle(column, "above");
  for (const column of [...columns].reverse()) settle(column, "below");
  for (const column of columns) settle(column, "above");
  const all = columns.flat();
  const top = Math.min(...all.map((box) => box.middle - box.height / 2));
  for (const box of all) Object.assign(box, { x: box.column * (NODE.width + GAP.x), middle: box.middle - top });
  const loops = returns(all);
  return {
    boxes: all.filter((box) => box.node),
    loops,
    edges: edges.map(({ from, to, stops }) => ({ from, to, path: path(stops) })),
    width: columns.length * (NODE.width + GAP.x) - GAP.x,
    height: Math.max(...all.map(bottom), ...loops.map((loop) => loop.y + LOOP_GAP / 2)),
  };
}

const bottom = (box) => box.middle + box.height / 2;

/** The way back of each `repeat`. It runs below all boxes of the loop's columns, and below the loops inside it. */
function returns(all) {
  const homes = new Map(all.flatMap((box) => (box.node?.tasks ?? []).map((task) => [task.id, box])));
  const repeats = all.filter((box) => box.node?.tasks.length === 1 && homes.has(box.node.tasks[0].loop?.from));
  const spans = repeats.map((last) => ({ last, first: homes.get(last.node.tasks[0].loop.from) }));
  const placed = [];
  for (const { first, last } of spans.sort((a, b) => a.last.x - a.first.x - (b.last.x - b.first.x))) {
    const [left, right] = [first.x - 14, last.x + NODE.width + 14];
    const inside = all.filter((box) => box.x >= first.x && box.x <= last.x).map(bottom);
    const crossed = placed.filter((each) => each.left <= right && each.right >= left).map((each) => each.y);
    const y = Math.max(...inside, ...crossed) + LOOP_GAP;
    const [out, into] = [bottom(last) - 18, bottom(first) - 18];
    const path = `M${right - 14} ${out}H${right}V${y}H${left}V${into}H${first.x}m-6 -4l6 4l-6 4`;
    placed.push({ task: last.node.tasks[0], left, right, y, path });
  }
  return placed;
}

/** Puts each box as near to the mean of its neighbours as the others leave room for. */
function settle(column, side) {
  const mean = (values) => values.reduce((sum, value) => sum + value, 0) / values.length;
  for (const box of column)
    box.wish = box[side].length ? mean(box[side].map((each) => each.middle)) : (box.middle ?? 0);
  column.sort((a, b) => a.wish - b.wish);
  const runs = [];
  let offset = 0;
  for (const box of column) {
    box.offset = offset + box.height / 2;
    offset += box.height + GAP.y;
    runs.push({ boxes: [box], shift: box.wish - box.offset });
    while (runs.length > 1 && runs.at(-2).shift >= runs.at(-1).shift) {
      const boxes = runs.splice(-2).flatMap((run) => run.boxes);
      runs.push({ boxes, shift: mean(boxes.map((each) => each.wish - each.offset)) });
    }
  }
  for (const { boxes, shift } of runs) for (const box of boxes) box.middle = box.offset + shift;
}

function path([first, ...rest]) {
  const steps = rest.map((box, index) => {
    const from = index ? rest[index - 1] : first;
    const bend = box.x - GAP.x / 2;
    return `C${bend} ${from.middle} ${bend} ${box.middle} ${box.x} ${box.middle}${box.node ? "" : `h${NODE.width}`}`;
  });
  return `M${first.x + NODE.width} ${first.middle}${steps.join("")}`;
}
