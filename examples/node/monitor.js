// Publish a simulated plant's samples, and follow its estimates.
//
//     peterka run
//     npm install --prefix examples/node
//     node examples/node/monitor.js [SAMPLES_ENDPOINT ESTIMATES_ENDPOINT]

import { decode, encode } from "@msgpack/msgpack";
import { Subscriber, XPublisher } from "zeromq";

const STREAM = "node.example";
const SAMPLES = 1000;
const SCORED = 500;
const PERIOD = 1e-4; // seconds
const [samplesAt = "tcp://127.0.0.1:5710", estimatesAt = "tcp://127.0.0.1:5711"] = process.argv.slice(2);

const patience = { receiveTimeout: 10_000, linger: 0 };
const samples = new XPublisher({ ...patience, noDrop: true });
const estimates = new Subscriber(patience);

// ZeroMQ drops what is sent before a subscription has arrived, so wait for both directions.
async function connect() {
  estimates.subscribe(`estimate/${STREAM}/`, `event/${STREAM}/`, "status/");
  estimates.connect(estimatesAt);
  samples.connect(samplesAt);
  while (String((await estimates.receive())[0]) !== "status/");
  estimates.unsubscribe("status/");
  await samples.receive();
}

async function nextEstimate() {
  for await (const [topic, payload] of estimates) {
    const message = decode(payload);
    if (String(topic).startsWith("estimate/")) return message;
    if (message.kind === "refused") throw new Error(`refused: ${message.reason}`);
    if (message.kind) console.log(`${message.kind}: ${message.reason}`);
  }
}

async function main() {
  await connect();
  const start = Date.now() / 1000;
  let y = 0;
  let squares = 0;
  let inside = 0;
  for (let k = 0; k < SAMPLES; k++) {
    const u = Math.random() < 0.5 ? -1 : 1;
    await samples.send([STREAM, encode({ t: start + k * PERIOD, u, y })]);
    const { pred, lo, hi } = await nextEstimate(); // of the next y; null while the model cannot say
    y = 0.8 * y + 0.5 * u + 0.2 * (Math.random() + Math.random() + Math.random() - 1.5); // the plant
    if (k >= SAMPLES - SCORED) {
      squares += (y - pred[0]) ** 2;
      inside += lo[0] <= y && y <= hi[0];
    }
  }
  console.log(`RMS prediction error ${Math.sqrt(squares / SCORED).toFixed(4)}; the noise alone gives 0.1`);
  console.log(`The 95% interval held ${((100 * inside) / SCORED).toFixed(1)}% of the samples`);
}

try {
  await main();
} catch (error) {
  console.error(error.code === "EAGAIN" ? "no reply: is `peterka run` running?" : error.message);
  process.exitCode = 1;
} finally {
  samples.close();
  estimates.close();
}
