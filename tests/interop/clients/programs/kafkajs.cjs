// KafkaJS behind the line protocol of clients/application.py.

const { once } = require("node:events");
const readline = require("node:readline");
const { ConfigResourceTypes, Kafka } = require("kafkajs");

// Its log would go to standard output.
const logCreator = () => (entry) => console.error(JSON.stringify(entry.log));
const kafka = new Kafka({ brokers: [process.argv[2]], logCreator });
const input = readline.createInterface({ input: process.stdin });
const endOfInput = once(input, "close");

function report(event, fields) {
  console.log(JSON.stringify({ event, ...fields }));
}

async function using(client, work) {
  await client.connect();
  const result = await work(client);
  await client.disconnect();
  return result;
}

const administer = (work) => using(kafka.admin(), work);

const commands = {
  async produce({ topic, records }) {
    const messages = records.map(({ key, value, unit }) => ({ key, value, headers: { unit } }));
    await using(kafka.producer(), (producer) => producer.send({ topic, messages }));
  },

  async create({ topic, partitions }) {
    const topics = [{ topic, numPartitions: partitions }];
    await administer((admin) => admin.createTopics({ topics }));
  },

  async grow({ topic, partitions }) {
    const topicPartitions = [{ topic, count: partitions }];
    await administer((admin) => admin.createPartitions({ topicPartitions }));
  },

  async configure({ topic, name, value }) {
    const resource = { type: ConfigResourceTypes.TOPIC, name: topic };
    const resources = [{ ...resource, configEntries: [{ name, value }] }];
    await administer((admin) => admin.alterConfigs({ resources }));
  },

  describe: ({ topic, name }) =>
    administer(async (admin) => {
      const { topics } = await admin.fetchTopicMetadata({ topics: [topic] });
      const { resources } = await admin.describeConfigs({
        resources: [{ type: ConfigResourceTypes.TOPIC, name: topic }],
      });
      const entry = resources[0].configEntries.find((each) => each.configName === name);
      return { partitions: topics[0].partitions.length, value: entry.configValue };
    }),

  async delete({ topic }) {
    await administer((admin) => admin.deleteTopics({ topics: [topic] }));
  },

  list: () => administer(async (admin) => ({ topics: await admin.listTopics() })),

  async relay({ group, topic, target, count, commit }) {
    const config = { transactionalId: group, idempotent: true, maxInFlightRequests: 1 };
    await using(kafka.producer(config), (producer) =>
      using(kafka.consumer({ groupId: group }), async (consumer) => {
        await consumer.subscribe({ topic, fromBeginning: true });
        const read = [];
        await new Promise((enough) => {
          const eachMessage = async ({ message }) => read.push(message) === count && enough();
          consumer.run({ autoCommit: false, eachMessage });
        });
        const transaction = await producer.transaction();
        const messages = read.slice(0, count);
        await transaction.send({ topic: target, messages });
        const partitions = [{ partition: 0, offset: `${Number(messages.at(-1).offset) + 1}` }];
        await transaction.sendOffsets({ consumerGroupId: group, topics: [{ topic, partitions }] });
        await (commit ? transaction.commit() : transaction.abort());
      }),
    );
  },

  // Its default is `read_committed`.
  consume: ({ group, topic }) =>
    using(kafka.consumer({ groupId: group }), async (consumer) => {
      let partitions = [];
      consumer.on(consumer.events.GROUP_JOIN, ({ payload }) => {
        report("revoked", { partitions });
        partitions = payload.memberAssignment[topic] ?? [];
        report("assigned", { partitions });
      });
      await consumer.subscribe({ topic, fromBeginning: true });
      await consumer.run({
        eachMessage: async ({ message: { key, value, headers } }) =>
          report("record", { key: `${key}`, value: `${value}`, unit: `${headers.unit}` }),
      });
      await endOfInput;
    }),
};

(async () => {
  for await (const line of input) {
    const command = JSON.parse(line);
    report("done", await commands[command.do](command));
  }
})();
