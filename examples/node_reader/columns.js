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

// Each takes its children from the stack.
const lists = (lengths, take) => split(take(1)[0], lengths);
const BRANCHES = {
  10: lists,
  11: (lengths, take) => lists(lengths, take).map(TUPLE),
  12: (lengths, take) => lists(lengths, take).map(SET),
  13: (lengths, take) => lists(lengths, take).map(FROZENSET),
  14: (lengths, take) => split(zip(take(2)), lengths).map(mapping),
  15: (names, take) => zip(take(names.length)).map((row) => Object.fromEntries(zip([names, row]))),
  16: (width, take) => zip(take(width)).map(TUPLE),
  17: (names, take) => zip(take(names.length)).map(TUPLE),
  18: (choices, take) => merge(take(new Set(choices).size), choices),
};
// These push nothing. They help Python to rebuild a model: which fields were set, which items
// hold a record's JSON data, the `maxlen` of deques, and how the record's JSON encodes bytes.
const NOTES = [19, 20, 21, 22];

export function decodeItems(raw) {
  if (raw[0] !== 0x81) return decodeRows(raw);
  return unpack(raw).get("runs").flatMap(([, , run]) => decodeRun(run));
}

function decodeRun(run) {
  const stack = [];
  const take = (count) => stack.splice(-count);
  for (const [tag, stored] of unpack(run)) {
    const data = revive(stored);
    if (tag < LEAVES.length) stack.push(LEAVES[tag](data));
    else if (!NOTES.includes(tag)) stack.push(BRANCHES[tag](data, take));
  }
  return stack[0];
}

const zip = (columns) => columns[0].map((_, at) => columns.map((column) => column[at]));

function split(members, lengths) {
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
