// The graph shows one scope at a time, so its size on screen does not grow with the plan.

const MOST_BOXES = 48;
const BOX = { width: 190, height: 38, across: 206, down: 66 };

function newGroup(name) {
  return { name, children: [], scopes: new Map(), tasks: [] };
}

function scopeTree(section) {
  const root = newGroup(section.title);
  section.tasks.forEach((task, number) => {
    let group = root;
    group.tasks.push(number);
    for (const name of task.scope.split("/").filter(Boolean)) {
      if (!group.scopes.has(name)) {
        group.scopes.set(name, newGroup(name));
        group.children.push(group.scopes.get(name));
      }
      group = group.scopes.get(name);
      group.tasks.push(number);
    }
    group.children.push({ name: task.name, tasks: [number] });
  });
  return root;
}

// A scope with too many children is shown as runs of them.
function boxesOf(group) {
  let size = 1;
  while (group.children.length > size * MOST_BOXES) size *= MOST_BOXES;
  if (size === 1) return group.children;
  const runs = [];
  for (let start = 0; start < group.children.length; start += size) {
    const children = group.children.slice(start, start + size);
    const first = (group.first ?? 0) + start;
    const name = `${first + 1} to ${first + children.length}`;
    runs.push({ name, first, children, tasks: children.flatMap((child) => child.tasks) });
  }
  return runs;
}

// Boxes are in program order. Scopes that interleave have edges that lead back, which set no row.
function layOut(boxes, edges) {
  const sources = boxes.map(() => []);
  for (const [from, to] of edges) if (from < to) sources[to].push(from);
  const rows = [];
  const places = [];
  boxes.forEach((_, box) => {
    const row = Math.max(-1, ...sources[box].map((from) => places[from].row)) + 1;
    places.push({ row, column: (rows[row] ??= []).push(box) - 1 });
  });
  const widest = Math.max(1, ...rows.map((row) => row.length));
  for (const place of places) {
    place.x = (place.column + (widest - rows[place.row].length) / 2) * BOX.across + 100;
    place.y = place.row * BOX.down + 10;
  }
  return { places, width: widest * BOX.across + 200, height: rows.length * BOX.down };
}

function addShape(parent, tag, attributes, text) {
  const shape = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) shape.setAttribute(name, value);
  if (text !== undefined) shape.textContent = text.length > 29 ? `${text.slice(0, 28)}…` : text;
  return parent.appendChild(shape);
}

function edgesBetween(section, boxes) {
  const owners = new Map(boxes.flatMap((box, at) => box.tasks.map((task) => [task, at])));
  const edges = new Map();
  for (const ends of section.edges) {
    const [from, to] = ends.map((task) => owners.get(task));
    if (from !== undefined && to !== undefined && from !== to) edges.set(`${from} ${to}`, [from, to]);
  }
  return [...edges.values()];
}

function drawEdge(svg, from, to) {
  const [x, y] = [from.x + BOX.width / 2, from.y + BOX.height];
  const [endX, endY] = [to.x + BOX.width / 2, to.y];
  // One that skips a row swings out, so as not to hide behind the boxes in between.
  const swing = to.row === from.row + 1 ? 0 : 150 + 8 * Math.min(Math.abs(to.row - from.row), 12);
  const curve = `M${x} ${y}C${x + swing} ${y + 16} ${endX + swing} ${endY - 16} ${endX} ${endY}`;
  addShape(svg, "path", { d: `${curve}m-4 -6l4 6l4 -6` });
}

function drawBox(svg, section, box, { x, y }) {
  const shape = addShape(svg, "g", { class: box.children ? "group" : "task" });
  const tasks = box.tasks.map((number) => section.tasks[number]);
  const counts = new Map();
  for (const task of tasks) counts.set(task.engine, (counts.get(task.engine) ?? 0) + 1);
  let left = x;
  for (const [engine, count] of counts) {
    const width = (BOX.width * count) / tasks.length;
    addShape(shape, "rect", { x: left, y, width, height: BOX.height, fill: colourOf(engine) });
    left += width;
  }
  addShape(shape, "rect", { x, y, width: BOX.width, height: BOX.height, class: "outline" });
  const note = box.children ? `${tasks.length} instruction${tasks.length > 1 ? "s" : ""}` : tasks[0].kind;
  addShape(shape, "text", { x: x + BOX.width / 2, y: y + 16 }, box.name);
  addShape(shape, "text", { x: x + BOX.width / 2, y: y + 31, opacity: 0.65 }, note);
  shape.onmousemove = (event) => showTip(event, box.children ? box.name : describe(tasks[0]));
  shape.onmouseleave = (event) => showTip(event, "");
  return shape;
}

function drawGraph(section, path) {
  // A scope that holds nothing but another is passed through.
  for (let last; (last = path.at(-1)).children.length === 1 && last.children[0].children; ) {
    path = [...path, last.children[0]];
  }
  byId("path").replaceChildren(
    ...path.flatMap((group, depth) => {
      const button = Object.assign(document.createElement("button"), { textContent: group.name });
      button.onclick = () => drawGraph(section, path.slice(0, depth + 1));
      return depth ? ["›", button] : [button];
    }),
  );
  const boxes = boxesOf(path.at(-1));
  const edges = edgesBetween(section, boxes);
  const { places, width, height } = layOut(boxes, edges);
  const svg = byId("graph");
  svg.replaceChildren();
  svg.setAttribute("width", width);
  svg.setAttribute("height", height);
  for (const [from, to] of edges) drawEdge(svg, places[from], places[to]);
  boxes.forEach((box, at) => {
    const shape = drawBox(svg, section, box, places[at]);
    if (box.children) shape.onclick = () => drawGraph(section, [...path, box]);
  });
  byId("frame").scrollTo((width - byId("frame").clientWidth) / 2, 0);
  byId("tip").hidden = true;
}
