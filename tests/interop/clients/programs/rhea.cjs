// rhea as a party: see ../party.py.
const { on, once } = require("node:events");
const readline = require("node:readline");
const rhea = require("rhea");

const [host, port] = process.argv[2].split(":");
const connection = rhea.connect({ host, port: Number(port), reconnect: false });
const receivers = new Map();

const outcomes = {
  accept: (delivery) => delivery.accept(),
  release: (delivery) => delivery.release(),
  fail: (delivery) => delivery.modified({ delivery_failed: true }),
  reject: (delivery) => delivery.reject(),
  keep: () => {},
};

const commands = {
  async attach({ link, address, start }) {
    const source = address ? { address } : { dynamic: true };
    if (start) source.filter = { "mq:from": rhea.types.wrap_described(start, "mq:from") };
    const receiver = connection.open_receiver({ name: link, source, autoaccept: false });
    receivers.set(link, { receiver, messages: on(receiver, "message") });
    await once(receiver, "receiver_open");
    return { address: receiver.source.address };
  },

  async send({ address, body, number, reply_to, correlation }) {
    const sender = connection.open_sender(address);
    await once(sender, "sendable");
    const delivery = sender.send({
      body: rhea.message.data_section(Buffer.from(body)),
      application_properties: { number: rhea.types.wrap_int(number) },
      reply_to: reply_to ?? undefined,
      correlation_id: correlation ?? undefined,
    });
    const accepted = await Promise.race([
      once(sender, "accepted").then(() => true),
      once(sender, "rejected").then(() => false),
    ]);
    sender.close();
    await once(sender, "sender_close");
    return { accepted: accepted && delivery.remote_settled };
  },

  async receive({ link, outcome }) {
    const [{ message, delivery }] = (await receivers.get(link).messages.next()).value;
    outcomes[outcome](delivery);
    return {
      body: message.body.content.toString(),
      number: message.application_properties?.number,
      reply_to: message.reply_to,
      correlation: message.correlation_id,
      count: message.delivery_count,
      offset: message.message_annotations?.["x-opt-offset"],
    };
  },

  async detach({ link }) {
    const { receiver } = receivers.get(link);
    receiver.close();
    await once(receiver, "receiver_close");
    return {};
  },
};

(async () => {
  for await (const line of readline.createInterface({ input: process.stdin })) {
    const command = JSON.parse(line);
    console.log(JSON.stringify(await commands[command.do](command)));
  }
  connection.close();
})();
