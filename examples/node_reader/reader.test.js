// FIXTURES is the folder tests/fixtures.

import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { readFile } from "node:fs/promises";
import { test } from "node:test";
import { decodeLines } from "./lines.js";
import { batches, parseTicket } from "./reader.js";
import { Typed } from "./values.js";

const fixtures = process.env.FIXTURES ?? "../../tests/fixtures";
const root = `${fixtures}/v1`;
const keys = { sample: Buffer.from([...Array(32).keys()]) };
const get = (key) => readFile(`${root}/store/${key}`);
const saved = (name, folder = root) => JSON.parse(readFileSync(`${folder}/tickets/${name}.json`));

async function read(ticket, fetch = get, withKeys = ticket.encryption && keys) {
  const all = [];
  for await (const batch of batches(parseTicket(JSON.stringify(ticket)), fetch, withKeys)) {
    all.push(batch);
  }
  return ticket.kind === "items" ? all.flat() : Buffer.concat(all);
}

const everyType = [
  ...[null, true, -(2n ** 63n), 2n ** 64n - 1n, 2n ** 64n, -(2n ** 70n), 1.5, -0, Infinity],
  ...["箱", "\ud800", Buffer.from([0, 255]), [1, [2]], [1, [2]], new Set([1]), new Set(["a"])],
  { a: 1 },
  new Map([[1, "a"], [[2, 3], null]]),
  new Typed("decimal", "1.50"),
  new Typed("decimal", "1E+3"),
  new Typed("uuid", "12345678-1234-5678-1234-567812345678"),
  new Typed("date", "2027-01-03"),
  new Typed("time", { wall: "14:00:00.000001", fold: 0, zone: null }),
  new Typed("time", { wall: "14:00:00", fold: 0, zone: [0, null] }),
  new Typed("timedelta", { days: -1, seconds: 2, microseconds: 3 }),
  new Typed("datetime", "2027-01-03T14:00:00"),
  new Typed("datetime", "2027-01-03T14:00:00.123456Z"),
  new Typed("datetime", "0001-01-01T00:00:00.000000Z"),
  new Typed("zoned datetime", { wall: "2027-10-31T02:30:00", fold: 1, zone: "Europe/Paris" }),
  new Typed("zoned datetime", { wall: "2027-01-03T14:00:00", fold: 0, zone: [198e8, "IST"] }),
];
const expected = {
  ...JSON.parse(readFileSync(`${root}/expected.json`)),
  types: { items: everyType },
  "keyed-types": { items: everyType },
};

for (const name of readdirSync(`${root}/tickets`).map((file) => file.replace(".json", ""))) {
  test(`reads ${name}`, async () => {
    const { items, text, base64 } = expected[name];
    const wanted = items ?? (text ? Buffer.from(text) : Buffer.from(base64, "base64"));
    assert.deepEqual(await read(saved(name)), wanted);
  });
}

const eight = (make) => [...Array(8).keys()].map(make);
const decimal = (n) => (n % 2 ? new Typed("decimal", `${n}`) : null);
const pairs = eight((n) => [`箱-${n}`, n]);
const patches = eight((n) => ({ price: decimal(n), name: n % 2 ? "" : "a" }));
const inColumns = {
  columns: [
    ...everyType.flatMap((value) => eight(() => value)),
    ...eight(() => new Typed("time", { wall: "14:00:00", fold: 0, zone: null })),
    ...eight((n) => ({ wall: `2027-07-01T12:0${n}:00`, fold: 0, zone: "Europe/Paris" })).map(
      (value) => new Typed("zoned datetime", value),
    ),
    ...eight((n) => ({
      id: new Typed("uuid", `00000000-0000-0000-0000-00000000000${n}`),
      price: decimal(n),
    })),
    ...eight((n) => ({
      day: new Typed("date", `2027-01-0${n + 1}`),
      tags: Array((n + 1) % 3).fill(Buffer.from("a")),
      more: { [n + 1]: [n + 1] },
    })),
    ...pairs,
    ...patches,
  ],
  tuples: [...eight((n) => [n, new Typed("decimal", `${n}`)]), ...patches],
  "encrypted-columns": [...patches, ...pairs],
};

const stocks = eight((n) => ({ qty: n, is_empty: n === 0 }));
const events = eight((n) => ({ type: n % 2 ? "Put" : "Delete", theKey: `箱-${n}` }));
const inJsonLines = {
  "json-lines": expected.blobs.items,
  "json-numbers": [
    ...[2 ** 53 - 1, 2n ** 53n + 1n, -(2n ** 70n), 0.1, 1e300],
    ...[[Infinity, -Infinity], { NaN: NaN }],
  ],
  "json-text": ["two\nlines\u2028", '\ufeff"NaN" \\', "12345678901234567890", "📦"],
  "json-models": stocks,
  "encrypted-json-structs": events,
};
const asRecords = {
  aliases: stocks,
  tags: events,
  "json-mode": eight(() => ({ zone: "Europe/Paris" })),
  deques: eight((n) => ({ seen: [n, 9] })),
  encoding: eight((n) => ({ body: Buffer.from([n, 255]) })),
  encodings: eight((n) => [{ body: Buffer.from([n, 255]) }, Buffer.from("plain")]),
};
const folders = { columns: inColumns, "json-lines": inJsonLines, records: asRecords };

for (const [folder, payloads] of Object.entries(folders)) {
  for (const [name, items] of Object.entries(payloads)) {
    test(`reads ${name}`, async () => {
      const fetch = (key) => readFile(`${fixtures}/${folder}/store/${key}`);
      assert.deepEqual(await read(saved(name, `${fixtures}/${folder}`), fetch), items);
    });
  }
}

test("refuses a line that is not one whole value", () => {
  for (const text of ["1,2\n", "1 NaN\n", "[1,\n2]\n", "\n", "1\n2"]) {
    assert.throws(() => decodeLines(Buffer.from(text)));
  }
});

test("refuses an altered blob", async () => {
  const altered = async (key) => (await get(key)).fill(0, 20, 24);
  await assert.rejects(read(saved("blobs"), altered), /blob 000000 is corrupt/);
});

test("refuses tickets that are altered or too new", async () => {
  for (const [name, change, fault] of [
    ["blobs", { claimcheck: 2 }, /format 1/],
    ["blobs", { codec: "brotli" }, /codec/],
    ["blobs", { requires: ["signature"] }, /feature/],
    ["blobs", { folder: "../elsewhere" }, /folder/],
    ["blobs", { count: 24 }, /add up/],
    ["page-of-index", { first_batch: 12 }, /not the ticket's/],
    ["encrypted-index", { span: 4 }, /altered/],
  ]) {
    await assert.rejects(read({ ...saved(name), ...change }), fault);
  }
});

test("refuses a wrong key, and a plain payload when it has keys", async () => {
  const wrong = { sample: Buffer.alloc(32) };
  await assert.rejects(read(saved("encrypted-inline"), get, wrong), /not the writer's/);
  await assert.rejects(read(saved("inline"), get, keys), /refuses plain/);
});
