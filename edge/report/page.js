"use strict";
// Names come from a model, so they only ever become text nodes.
const $ = (selector) => document.querySelector(selector);
const bundle = JSON.parse($("#facts").textContent);
const programs = [bundle, ...bundle.other_programs];
const [WIDTH, LEFT, RIGHT] = [1200, 84, 1170];

const count = (n) => Math.round(n).toLocaleString("en");
const type = (tensor) => `${tensor.dtype} ${tensor.shape.join("×") || "scalar"}`;
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const micros = (cycles) => cycles / bundle.clock_mhz;
const duration = (us) => (us >= 1000 ? `${+(us / 1000).toPrecision(3)} ms` : `${+us.toPrecision(3)} µs`);

function filled(element, attributes, children) {
  for (const [key, value] of Object.entries(attributes)) element.setAttribute(key, value);
  for (const child of children) element.append(child);
  return element;
}
const html = (tag, attributes = {}, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes = {}, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const label = (x, y, anchor, text) => svg("text", { x, y, "text-anchor": anchor }, text);
const chart = (height, name, parts) =>
  filled(svg("svg"), { viewBox: `0 0 ${WIDTH} ${height}`, role: "img", "aria-label": name }, parts);
const box = (kind, x, y, width, height, tip) =>
  svg("rect", { class: kind, x, y, width: Math.max(width, 1), height: Math.max(height, 1), "data-tip": tip });

function ticks(limit, least = 0) {
  const power = 10 ** Math.floor(Math.log10(limit / 8));
  const step = Math.max(least, [1, 2, 5, 10].map((n) => n * power).find((n) => limit / n <= 8));
  return limit > 0 ? Array.from({ length: Math.floor(limit / step) + 1 }, (_, n) => n * step) : [];
}

function memoryMap(program, arena, memory) {
  const [top, bottom, steps] = [26, 330, Math.max(program.steps.length, 1)];
  const x = (step) => LEFT + ((RIGHT - LEFT) * step) / steps;
  const y = (bytes) => bottom - ((bottom - top) * bytes) / arena.bytes;
  const boxes = program.allocations
    .filter((each) => each.memory === memory)
    .sort((a, b) => b.size - a.size) // an output inside its input stays on top
    .map(({ name, kind, offset, size, first, last }) => {
      const tip = `${name}\n${kind}, ${count(size)} bytes at ${count(offset)}\nsteps ${first} to ${last}`;
      return box(kind, x(first), y(offset + size), x(last + 1) - x(first), y(offset) - y(offset + size), tip);
    });
  const peak = x(program.peak_step + 0.5);
  return chart(bottom + 36, `Arena in ${arena.memory}`, [
    label(LEFT - 8, 12, "end", "bytes"),
    label(RIGHT, 12, "end", `${arena.memory}: ${count(arena.bytes)} bytes`),
    ...ticks(arena.bytes, 1).flatMap((bytes) => [
      svg("line", { x1: LEFT, x2: RIGHT, y1: y(bytes), y2: y(bytes) }),
      label(LEFT - 8, y(bytes) + 4, "end", count(bytes)),
    ]),
    ...ticks(steps - 1, 1).map((step) => label(x(step + 0.5), bottom + 16, "middle", step)),
    label(LEFT - 8, bottom + 16, "end", "step"),
    ...boxes,
    svg("line", { class: "mark", x1: peak, x2: peak, y1: top - 8, y2: bottom }),
    label(peak, 12, "middle", "peak"),
  ]);
}

function timeline(program) {
  const lanes = [...new Set(["cpu", ...program.steps.map((step) => step.processor)])];
  const total = micros(program.steps.reduce((end, step) => Math.max(end, step.planned_start + step.planned_cycles), 0));
  const x = (us) => LEFT + ((RIGHT - LEFT) * us) / (total || 1);
  const boxes = program.steps.map((step, number) => {
    const [start, end] = [step.planned_start, step.planned_start + step.planned_cycles].map(micros);
    const tip = `${number}: ${step.name}\n${step.kernel}, ${duration(end - start)}\n${step.reason}`;
    return box(step.kind, x(start), 6 + 36 * lanes.indexOf(step.processor), x(end) - x(start), 30, tip);
  });
  return chart(36 * lanes.length + 28, "Timeline", [
    ...lanes.map((lane, n) => label(LEFT - 8, 25 + 36 * n, "end", lane.toUpperCase())),
    ...ticks(total).map((us) => label(x(us), 36 * lanes.length + 18, "middle", duration(us))),
    ...boxes,
  ]);
}

function layerTable(program) {
  const columns = [
    ["#", (_, number) => number],
    ["Step", (step) => step.name],
    ["Kernel", (step) => (["compute", "sync"].includes(step.kind) ? step.kernel : step.kind)],
    ["On", (step) => step.processor + (step.split ? `, threads by ${step.split}` : "")],
    ["Output", (step) => step.outputs.map(type).join(", ")],
    ["Ring rows", (step) => step.outputs[0]?.ring_rows ?? 0],
    ["Calls", (step) => step.calls],
    ["MACs", (step) => step.macs],
    ["Modelled cycles", (step) => step.planned_cycles],
    ["Why there", (step) => step.reason],
  ].filter(([, value]) => program.steps.some((step, number) => value(step, number) !== ""));
  const style = (value) => ({ class: typeof value === "number" ? "number" : "" });
  const rows = program.steps.map((step, number) => {
    const values = columns.map(([, value]) => value(step, number));
    const cells = values.map((value, column) =>
      html("td", style(value), typeof value === "string" ? value : value || !column ? count(value) : ""),
    );
    cells[1]?.setAttribute("data-tip", [...new Set([step.name, ...step.nodes])].join("\n"));
    return { values, element: html("tr", {}, ...cells) };
  });
  const compare = new Intl.Collator("en", { numeric: true }).compare;
  const heads = columns.map(([name], column) => {
    const head = html("th", style(rows[0].values[column]), html("button", {}, name));
    head.onclick = () => {
      const rising = head.ariaSort ? head.ariaSort === "descending" : !column || !head.className;
      for (const other of heads) other.removeAttribute("aria-sort");
      head.setAttribute("aria-sort", rising ? "ascending" : "descending");
      rows.sort((a, b) => (rising ? 1 : -1) * compare(a.values[column], b.values[column]));
      filled($("tbody"), {}, rows.map((row) => row.element));
    };
    return head;
  });
  $("thead").replaceChildren(html("tr", {}, ...heads));
  $("tbody").replaceChildren();
  heads[0]?.click();
}

function show(program) {
  const figures = {
    "RAM, bytes": count(bundle.ram_bytes),
    "Stack, bytes": count(bundle.stack_bytes),
    "Weights, bytes": count(bundle.weight_bytes),
    "Code, bytes": count(bundle.code_bytes),
    "MACs": count(sum(program.steps.map((step) => step.macs))),
    "Threads": count(program.threads),
  };
  $("#figures").replaceChildren(
    ...Object.entries(figures).map(([name, value]) => html("div", {}, html("dt", {}, name), html("dd", {}, value))),
  );
  $("#ports").replaceChildren(
    ...["input", "output", "state"].flatMap((role) =>
      program[`${role}s`].map((port) => html("li", {}, `${role} `, html("b", {}, port.name), `: ${type(port)}`)),
    ),
  );
  $("#peak").textContent =
    `The arena peaks at ${count(program.peak_bytes)} bytes, and its lower bound is ` +
    `${count(program.lower_bound_bytes)}. Where boxes overlap, an output reuses the bytes of its input.` +
    (bundle.gpu_bytes ? ` The GPU's buffers take another ${count(bundle.gpu_bytes)} bytes.` : "");
  $("#memories").replaceChildren(...bundle.arenas.map((arena, n) => (arena.bytes ? memoryMap(program, arena, n) : "")));
  $("#timeline").replaceChildren(timeline(program));
  layerTable(program);
}

document.onpointermove = ({ target, clientX, clientY }) => {
  const tip = $("#tip");
  tip.textContent = target.dataset?.tip ?? "";
  tip.hidden = !tip.textContent;
  tip.style.left = "0";
  tip.style.top = `${Math.min(clientY + 14, innerHeight - tip.offsetHeight)}px`;
  tip.style.left = `${Math.min(clientX + 14, innerWidth - tip.offsetWidth - 20)}px`;
};

document.title = $("h1").textContent = `Bundle ${bundle.id} for ${bundle.target}`;
$("#chooser").hidden = programs.length === 1;
$("select").append(...programs.map((program, n) => html("option", {}, `${n + 1}: ${program.inputs.map(type).join(", ")}`)));
$("select").onchange = () => show(programs[$("select").selectedIndex]);
show(bundle);
