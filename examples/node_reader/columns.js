// A batch of items, whether it is stored in rows or in columns.

import { CONTAINERS, decodeRows, revive, Typed, unpack, uuidText } from "./values.js";

const [TUPLE, SET, FROZENSET, DICT] = CONTAINERS;
const DAY = 86_400_000_000n;
const typed = (type) => (values) => values.map((value) => new Typed(type, value));

const LEAVES = [
  (array) => decodeRows(array),
  (values) => values,
  (values) => values,
  typed("decimal"),
  (values) => typed("uuid")(values.map(uuidText)),
  typed("date"),
  (walls) => typed("time")(walls.map((wall) => ({ wall, fold: 0, zone: null }))),
  typed("datetime"),
  ([zone, walls]) => walls.map((wall) => zoned(wall, zone)),
  (ticks) => typed("timedelta")(ticks.map((tick) => duration(BigInt(tick)))),
];

export function decodeItems(raw) {
  if (raw[0] !== 0x81) return decodeRows(raw);
  return unpack(raw).get("runs").flatMap(([, , run]) => decodeRun(run));
}

function decodeRun(run) {
  const stack = [];
  for (const [tag, stored] of unpack(run)) {
    const data = revive(stored);
    if (tag < 10) stack.push(LEAVES[tag](data));
    else if (tag < 14) stack.push(cut(stack.pop(), data).map([(list) => list, TUPLE, SET, FROZENSET][tag - 10]));
    else if (tag === 14) stack.push(cut(zip(stack.splice(-2)), data).map(mapping));
    else if (tag === 15) stack.push(zip(stack.splice(-data.length)).map((row) => Object.fromEntries(zip([data, row]))));
    else if (tag < 18) stack.push(zip(stack.splice(-(data.length ?? data))).map(TUPLE));
    else if (tag === 18) stack.push(merge(stack.splice(-new Set(data).size), data));
    else if (tag !== 19) throw new Error("claimcheck: unknown column"); // 19 only says which fields were set
  }
  return stack[0];
}

const zip = (columns) => columns[0].map((_, at) => columns.map((column) => column[at]));

function cut(members, lengths) {
  let end = 0;
  return lengths.map((length) => members.slice(end, (end += length)));
}

function merge(columns, choices) {
  const next = columns.map(() => 0);
  return choices.map((choice) => columns[choice][next[choice]++]);
}

function mapping(pairs) {
  const plain = pairs.every(([key]) => typeof key === "string" && key.isWellFormed());
  return plain ? Object.fromEntries(pairs) : DICT(pairs.flat());
}

/** `wall` is the wall clock, written as if it were in UTC. */
function zoned(wall, zone) {
  if (zone[0] === 0 && zone[1] === null) return new Typed("datetime", wall);
  return new Typed("zoned datetime", { wall: wall.replace(/(\.000000)?Z$/, ""), fold: 0, zone });
}

function duration(ticks) {
  const rest = ((ticks % DAY) + DAY) % DAY;
  const [days, seconds, microseconds] = [(ticks - rest) / DAY, rest / 1_000_000n, rest % 1_000_000n].map(Number);
  return { days, seconds, microseconds };
}
