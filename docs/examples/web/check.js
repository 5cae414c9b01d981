// Checks entityspec.js against the test cases in some folders: node check.js FOLDER...
// For an exported policy it also runs the graph, which needs `npm install`.

import { deepStrictEqual, ok, strictEqual } from "node:assert";
import { readFileSync } from "node:fs";
import { join } from "node:path";

import { Bot, Encoder } from "./entityspec.js";

const GRAPH_TOLERANCE = 2e-3;

function checkNumbers(place, found, expected, tolerances = [0]) {
  strictEqual(found.length, expected.length, `${place} has ${found.length} elements: expected ${expected.length}`);
  expected.map(Number).forEach((value, n) => {
    const allowed = tolerances[n % tolerances.length] * Math.max(1, Math.abs(value));
    ok(Math.abs(Number(found[n]) - value) <= allowed, `${place}[${n}] = ${found[n]}: expected ${value}`);
  });
}

for (const folder of process.argv.slice(2)) {
  const read = name => JSON.parse(readFileSync(join(folder, name), "utf8"));
  const manifest = read("manifest.json"),
    { digest, tolerances, cases } = read("cases.json");
  strictEqual(digest, manifest.digest, `the test cases in ${folder} are those of another spec`);
  const encoder = new Encoder(manifest),
    bot = manifest.graph && (await Bot.load(await import("onnxruntime-web"), name => readFileSync(join(folder, name))));
  for (const [number, { observation, ids, arrays, flat, actions, decisions, graph }] of cases.entries()) {
    const place = `${folder}, case ${number}:`,
      found = encoder.encode(observation, ids);
    deepStrictEqual(Object.keys(found).sort(), Object.keys(arrays).sort());
    for (const [key, { shape, data }] of Object.entries(arrays)) {
      deepStrictEqual(found[key].shape, shape);
      checkNumbers(`${place} ${key}`, found[key].data, data, tolerances[key]);
    }
    if (flat) checkNumbers(`${place} flat`, encoder.flatten(arrays), flat);
    if (actions) strictEqual(JSON.stringify(encoder.decode(actions, found, ids)), JSON.stringify(decisions));
    const results = graph && (await bot.run(found, graph.inputs));
    for (const [name, values] of Object.entries(graph?.outputs ?? {})) {
      checkNumbers(`${place} ${name}`, results[name].data, values, [
        results[name].type === "int64" ? 0 : GRAPH_TOLERANCE,
      ]);
    }
  }
  console.log(`${folder}: ${cases.length} cases pass`);
}
