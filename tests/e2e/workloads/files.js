// Node's thread pool, streams, module loader, watcher and child processes. Starts with tree/.
"use strict";
const { execFileSync } = require("child_process");
const { createHash } = require("crypto");
const { once } = require("events");
const fs = require("fs");
const { pipeline } = require("stream/promises");
const zlib = require("zlib");

const digest = (bytes) => createHash("sha256").update(bytes).digest("hex");

async function main() {
  await fs.promises.cp("tree", "copy", { recursive: true });
  for (const directory of ["copy/d0", "copy/d1", "copy/d2"]) {
    const names = (await fs.promises.readdir(directory)).sort();
    const contents = await Promise.all(names.map((n) => fs.promises.readFile(`${directory}/${n}`)));
    console.log(names, contents.map(digest));
  }

  await pipeline(fs.createReadStream("tree/large"), zlib.createGzip(), fs.createWriteStream("gz"));
  console.log(digest(zlib.gunzipSync(fs.readFileSync("gz"))));

  await Promise.all([...Array(200).keys()].map((n) => fs.promises.appendFile("log", `${n}\n`)));
  console.log(fs.readFileSync("log", "utf8").split("\n").sort().join());

  fs.mkdirSync("modules/answer", { recursive: true });
  fs.writeFileSync("modules/answer/index.js", "module.exports = [42, __filename];");
  fs.symlinkSync("modules", "alias");
  console.log(require(`${process.cwd()}/alias/answer`));

  const shared = fs.openSync("turns", "w");
  fs.writeSync(shared, "parent\n");
  execFileSync("echo", ["child"], { stdio: ["ignore", shared, "inherit"] });
  fs.writeSync(shared, "parent again\n");
  console.log(fs.readFileSync("turns", "utf8"));

  const watcher = fs.watch("tree/empty");
  execFileSync("mkdir", ["tree/empty/news"]);
  console.log(await once(watcher, "change", { signal: AbortSignal.timeout(60_000) }));
  watcher.close();

  await fs.promises.rm("copy/d1", { recursive: true });
  console.log(fs.readdirSync("copy").sort(), fs.realpathSync.native("tree/link"));
}

main();
