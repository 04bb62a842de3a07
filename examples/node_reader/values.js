// The items of a batch, as JavaScript values.

import { addExtension, isNativeAccelerationEnabled, Unpackr } from "msgpackr";

// Without its native part, msgpackr drops U+FEFF from the start of a long string.
if (!isNativeAccelerationEnabled) throw new Error("install msgpackr's optional dependencies too");

/** A value that JavaScript has no exact type for, such as `Typed { type: "decimal", value }`. */
export class Typed {
  constructor(type, value) {
    Object.assign(this, { type, value });
  }
}

class Extension extends Typed {}

const [TAG, UUID, TIMESTAMP] = [1, 4, 0xff];
for (const type of [TAG, 2, 3, UUID, 5, 6, 7, 8, 9, 10, TIMESTAMP]) {
  addExtension({ type, unpack: (data) => new Extension(type, Buffer.from(data)) });
}
const msgpack = new Unpackr({ mapsAsObjects: false, useRecords: false, int64AsType: "bigint" });

export const CONTAINERS = [
  (members) => Object.freeze(members),
  (members) => new Set(members),
  (members) => new Set(members),
  (members) => new Map(members.flatMap((key, at) => (at % 2 ? [] : [[key, members[at + 1]]]))),
];

const SCALARS = {
  2: (bytes) => BigInt.asIntN(8 * bytes.length, BigInt(`0x${bytes.toString("hex")}`)),
  3: (text) => new Typed("decimal", text),
  5: (text) => new Typed("date", text),
  6: (text) => new Typed("datetime", text),
  7: ([wall, fold, zone]) => new Typed("zoned datetime", { wall, fold, zone }),
  8: ([wall, fold, zone]) => new Typed("time", { wall, fold, zone }),
  9: ([days, seconds, microseconds]) => new Typed("timedelta", { days, seconds, microseconds }),
  10: withSurrogates,
};

/** The items of an array in format 1. */
export function decodeRows(raw) {
  return msgpack.unpack(raw).map(revive);
}

export function unpack(raw) {
  return msgpack.unpack(raw);
}

export function revive(value) {
  if (typeof value === "bigint") return Number.isSafeInteger(Number(value)) ? Number(value) : value;
  if (value instanceof Map) return Object.fromEntries([...value].map(([k, v]) => [k, revive(v)]));
  if (Array.isArray(value)) {
    const [first] = value;
    const tagged = first instanceof Extension && first.type === TAG;
    return tagged ? CONTAINERS[first.value[0]](value.slice(1).map(revive)) : value.map(revive);
  }
  if (!(value instanceof Extension)) return value;
  if (value.type === TIMESTAMP) return utcText(value.value);
  if (value.type === UUID) return new Typed("uuid", uuidText(value.value));
  return SCALARS[value.type](revive(msgpack.unpack(value.value)));
}

export function uuidText(bytes) {
  return bytes.toString("hex").replace(/^(.{8})(.{4})(.{4})(.{4})/, "$1-$2-$3-$4-");
}

/** A msgpack timestamp of 4, 8 or 12 bytes, as text: a Date would lose the microseconds. */
function utcText(data) {
  let [seconds, nanoseconds] = [data.readUInt32BE(), 0];
  if (data.length === 8) [seconds, nanoseconds] = [data.readBigUInt64BE() % 2n ** 34n, seconds >>> 2];
  if (data.length === 12) [seconds, nanoseconds] = [data.readBigInt64BE(4), seconds];
  const whole = new Date(Number(seconds) * 1000).toISOString().slice(0, 19);
  return `${whole}.${String(nanoseconds / 1000).padStart(6, "0")}Z`;
}

function withSurrogates(bytes) {
  const surrogate = (part) => 0xd000 | ((part[1] & 0x3f) << 6) | (part[2] & 0x3f);
  return bytes
    .toString("latin1")
    .split(/(\xed[\xa0-\xbf][\x80-\xbf])/)
    .map((part) => Buffer.from(part, "latin1"))
    .map((part, at) => (at % 2 ? String.fromCharCode(surrogate(part)) : part.toString()))
    .join("");
}
