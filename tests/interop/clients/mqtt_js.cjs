// MQTT.js as a command: `node mqtt_js.cjs URL PROTOCOL_LEVEL FROM TO`.
// Publishes on TO each message that comes on FROM, at its QoS. Prints "ready" once it has
// subscribed, and disconnects when its input ends.
const mqtt = require("mqtt");

const [url, level, from, to] = process.argv.slice(2);

function fail(why) {
  console.error(why);
  process.exit(1);
}

async function main() {
  // A reconnect would hide a connection that the broker dropped.
  const client = await mqtt.connectAsync(url, { protocolVersion: Number(level), reconnectPeriod: 0 });
  client.on("error", fail);
  client.on("close", () => client.disconnecting || fail("the broker closed the connection"));
  client.on("message", (_topic, payload, { qos }) => client.publish(to, payload, { qos }));
  await client.subscribeAsync(from, { qos: 2 });
  console.log("ready");
  process.stdin.on("end", () => client.end()).resume();
}

main().catch(fail);
