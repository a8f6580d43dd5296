import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.Gson;
import com.google.gson.annotations.SerializedName;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.time.Duration;
import java.util.ArrayList;
import java.util.Collection;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.Optional;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.Future;
import org.apache.kafka.clients.admin.Admin;
import org.apache.kafka.clients.admin.AlterConfigOp;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.consumer.ConsumerRebalanceListener;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.consumer.OffsetAndMetadata;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** Kafka's Java client behind the line protocol of clients/application.py. */
public final class KafkaClients {
  record Item(String key, String value, String unit) {}

  record Command(
      @SerializedName("do") String action,
      String topic,
      String target,
      String group,
      String name,
      String value,
      int partitions,
      int count,
      boolean commit,
      boolean committed,
      List<Item> records) {}

  private static final Gson GSON = new Gson();
  private static final Duration POLL = Duration.ofMillis(100);

  private final BufferedReader input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
  private final String address;
  private final String protocol;

  private KafkaClients(String address, String protocol) {
    this.address = address;
    this.protocol = protocol;
  }

  public static void main(String[] arguments) throws Exception {
    new KafkaClients(arguments[0], arguments[1]).serve();
  }

  private void serve() throws Exception {
    for (String line; (line = input.readLine()) != null; ) {
      var command = GSON.fromJson(line, Command.class);
      Map<String, ?> answer = Map.of();
      switch (command.action) {
        case "produce" -> produce(command);
        case "relay" -> relay(command);
        case "consume" -> consume(command);
        default -> answer = administer(command);
      }
      report("done", answer);
    }
  }

  private static void report(String event, Map<String, ?> fields) {
    var line = new HashMap<String, Object>(fields);
    line.put("event", event);
    System.out.println(GSON.toJson(line));
  }

  private Map<String, Object> config(Map<String, ?> more) {
    var config = new HashMap<String, Object>(more);
    config.put("bootstrap.servers", address);
    config.put("enable.metrics.push", false);
    return config;
  }

  private KafkaProducer<String, String> producer(Map<String, ?> more) {
    return new KafkaProducer<>(config(more), new StringSerializer(), new StringSerializer());
  }

  private KafkaConsumer<String, String> member(String group, Map<String, ?> more) {
    var config = config(more);
    config.put("group.id", group);
    config.put("group.protocol", protocol);
    config.put("auto.offset.reset", "earliest");
    return new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer());
  }

  private void produce(Command command) throws Exception {
    try (var producer = producer(Map.of())) {
      var sent = new ArrayList<Future<?>>();
      for (var item : command.records) {
        var record = new ProducerRecord<>(command.topic, item.key, item.value);
        record.headers().add("unit", item.unit.getBytes(UTF_8));
        sent.add(producer.send(record));
      }
      for (var each : sent) {
        each.get();
      }
    }
  }

  private Map<String, ?> administer(Command command) throws Exception {
    var topic = command.topic;
    try (var admin = Admin.create(config(Map.of()))) {
      switch (command.action) {
        case "create" -> {
          var created = new NewTopic(topic, Optional.of(command.partitions), Optional.empty());
          admin.createTopics(List.of(created)).all().get();
        }
        case "grow" -> {
          var grown = NewPartitions.increaseTo(command.partitions);
          admin.createPartitions(Map.of(topic, grown)).all().get();
        }
        case "configure" -> {
          var entry = new ConfigEntry(command.name, command.value);
          var change = new AlterConfigOp(entry, AlterConfigOp.OpType.SET);
          admin.incrementalAlterConfigs(Map.of(resource(topic), List.of(change))).all().get();
        }
        case "describe" -> {
          var described = admin.describeTopics(List.of(topic)).allTopicNames().get().get(topic);
          var configs = admin.describeConfigs(List.of(resource(topic))).all().get();
          var value = configs.get(resource(topic)).get(command.name).value();
          return Map.of("partitions", described.partitions().size(), "value", value);
        }
        case "delete" -> admin.deleteTopics(List.of(topic)).all().get();
        case "list" -> {
          return Map.of("topics", List.copyOf(admin.listTopics().names().get()));
        }
        default -> throw new IllegalArgumentException(command.action);
      }
      return Map.of();
    }
  }

  private static ConfigResource resource(String topic) {
    return new ConfigResource(ConfigResource.Type.TOPIC, topic);
  }

  private void relay(Command command) {
    try (var producer = producer(Map.of("transactional.id", command.group));
        var consumer = member(command.group, Map.of("enable.auto.commit", false))) {
      producer.initTransactions();
      consumer.subscribe(List.of(command.topic));
      producer.beginTransaction();
      var offsets = new HashMap<TopicPartition, OffsetAndMetadata>();
      for (int left = command.count; left > 0; ) {
        for (var read : consumer.poll(POLL)) {
          if (left-- > 0) {
            producer.send(
                new ProducerRecord<>(command.target, null, read.key(), read.value(), read.headers()));
            offsets.put(new TopicPartition(read.topic(), 0), new OffsetAndMetadata(read.offset() + 1));
          }
        }
      }
      producer.flush();
      producer.sendOffsetsToTransaction(offsets, consumer.groupMetadata());
      if (command.commit) {
        producer.commitTransaction();
      } else {
        producer.abortTransaction();
      }
    }
  }

  private void consume(Command command) {
    var ended = CompletableFuture.runAsync(() -> input.lines().forEach(line -> {}));
    Map<String, ?> more = command.committed ? Map.of("isolation.level", "read_committed") : Map.of();
    try (var consumer = member(command.group, more)) {
      consumer.subscribe(List.of(command.topic), new Listener());
      while (!ended.isDone()) {
        for (var read : consumer.poll(POLL)) {
          var unit = new String(read.headers().lastHeader("unit").value(), UTF_8);
          report("record", Map.of("key", read.key(), "value", read.value(), "unit", unit));
        }
      }
    }
  }

  private static final class Listener implements ConsumerRebalanceListener {
    @Override
    public void onPartitionsAssigned(Collection<TopicPartition> partitions) {
      report("assigned", numbers(partitions));
    }

    @Override
    public void onPartitionsRevoked(Collection<TopicPartition> partitions) {
      report("revoked", numbers(partitions));
    }

    private static Map<String, ?> numbers(Collection<TopicPartition> partitions) {
      return Map.of("partitions", partitions.stream().map(TopicPartition::partition).toList());
    }
  }
}
