// MQTT.js as a device: see ../device.py.
const readline = require("node:readline");
const mqtt = require("mqtt");

const PACKET_ID_NOT_FOUND = 0x92;

const to = JSON.parse(process.argv[2]);
const report = (event, fields) => console.log(JSON.stringify({ event, ...fields }));
const withoutNulls = (fields) =>
  Object.fromEntries(Object.entries(fields).filter(([, value]) => value !== null));

const client = mqtt.connect(`${to.websocket ? "ws" : "mqtt"}://${to.host}:${to.port}`, {
  protocolVersion: to.version,
  clientId: to.id,
  clean: !to.durable,
  will: to.will ?? undefined,
  autoAssignTopicAlias: to.aliases > 0,
  properties: withoutNulls({
    sessionExpiryInterval: to.durable ? 3600 : null,
    topicAliasMaximum: to.aliases || null,
  }),
});
client.on("connect", (ack) => report("connected", { session_present: ack.sessionPresent }));
client.on("error", (error) => console.error(error.message));
client.on("message", (topic, payload, { qos, retain, properties = {} }) =>
  report("message", {
    topic,
    payload: payload.toString(),
    qos,
    retain,
    content_type: properties.contentType,
    response_topic: properties.responseTopic,
    correlation_data: properties.correlationData?.toString(),
    expiry: properties.messageExpiryInterval,
    user_properties: Object.entries(properties.userProperties ?? {}).flatMap(([name, values]) =>
      [values].flat().map((value) => [name, value]),
    ),
    identifiers: [properties.subscriptionIdentifier ?? []].flat(),
  }),
);

const commands = {
  async publish({ topic, payload, qos, retain, user_properties: pairs, ...message }) {
    const byName = {};
    pairs.forEach(([name, value]) => (byName[name] ??= []).push(value));
    const properties = withoutNulls({
      contentType: message.content_type,
      responseTopic: message.response_topic,
      correlationData: message.correlation_data && Buffer.from(message.correlation_data),
      messageExpiryInterval: message.expiry,
      userProperties: pairs.length ? byName : null,
    });
    await client.publishAsync(topic, payload, { qos, retain, properties }).catch((error) => {
      // A PUBREL that is sent again, because its PUBCOMP was lost, finds the id released. MQTT 5
      // (3.7.2.1) calls that no error during recovery, but this library reports it as one.
      if (qos !== 2 || error.code !== PACKET_ID_NOT_FOUND) throw error;
    });
  },
  async subscribe({ filter, qos, identifier }) {
    const properties = withoutNulls({ subscriptionIdentifier: identifier });
    const [granted] = await client.subscribeAsync(filter, { qos, properties });
    return { granted: granted.qos };
  },
  async unsubscribe({ filter }) {
    await client.unsubscribeAsync(filter);
  },
};

readline
  .createInterface({ input: process.stdin })
  .on("line", async (line) => {
    const command = JSON.parse(line);
    report("done", await commands[command.do](command));
  })
  .on("close", () => client.end());
