import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.FieldNamingPolicy;
import com.google.gson.Gson;
import com.google.gson.GsonBuilder;
import com.hivemq.client.mqtt.MqttClient;
import com.hivemq.client.mqtt.MqttClientBuilder;
import com.hivemq.client.mqtt.MqttGlobalPublishFilter;
import com.hivemq.client.mqtt.datatypes.MqttQos;
import com.hivemq.client.mqtt.mqtt3.Mqtt3AsyncClient;
import com.hivemq.client.mqtt.mqtt3.message.publish.Mqtt3Publish;
import com.hivemq.client.mqtt.mqtt5.Mqtt5AsyncClient;
import com.hivemq.client.mqtt.mqtt5.datatypes.Mqtt5UserProperties;
import com.hivemq.client.mqtt.mqtt5.message.publish.Mqtt5Publish;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.util.List;
import java.util.Map;

/** The HiveMQ client as a device: see clients/device.py. It has an API for each version of MQTT. */
public final class HiveMq {
  private static final Gson JSON =
      new GsonBuilder().setFieldNamingPolicy(FieldNamingPolicy.LOWER_CASE_WITH_UNDERSCORES).create();
  private static final PrintStream OUT = new PrintStream(System.out, true, UTF_8);

  record Connection(
      String host, int port, int version, String id, boolean durable, int aliases, Message will) {}

  record Filter(String filter, int qos) {}

  static final class Message {
    final String event = "message";
    String topic, payload, contentType, responseTopic, correlationData;
    int qos;
    boolean retain;
    Long expiry;
    List<List<String>> userProperties;
  }

  /** Each call returns once the broker has answered. */
  interface Device {
    /** Returns whether a session was present. */
    boolean connect(Connection to);

    void publish(Message message);

    /** Returns the code in the SUBACK. */
    int subscribe(String filter, MqttQos qos);

    void unsubscribe(String filter);

    void disconnect();
  }

  public static void main(String[] arguments) throws IOException {
    Thread.setDefaultUncaughtExceptionHandler(
        (thread, error) -> {
          error.printStackTrace();
          System.exit(1);
        });
    var to = JSON.fromJson(arguments[0], Connection.class);
    MqttClientBuilder builder =
        MqttClient.builder().identifier(to.id).serverHost(to.host).serverPort(to.port);
    Device device =
        to.version == 5
            ? new V5(builder.useMqttVersion5().buildAsync())
            : new V3(builder.useMqttVersion3().buildAsync());
    report(Map.of("event", "connected", "session_present", device.connect(to)));

    var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    for (String line; (line = input.readLine()) != null; ) {
      report(obey(device, line));
    }
    device.disconnect();
    System.exit(0);
  }

  private static Map<String, ?> obey(Device device, String line) {
    var named = JSON.fromJson(line, Filter.class);
    switch ((String) JSON.fromJson(line, Map.class).get("do")) {
      case "subscribe" -> {
        int granted = device.subscribe(named.filter, MqttQos.fromCode(named.qos));
        return Map.of("event", "done", "granted", granted);
      }
      case "unsubscribe" -> device.unsubscribe(named.filter);
      default -> device.publish(JSON.fromJson(line, Message.class));
    }
    return Map.of("event", "done");
  }

  private static void report(Object event) {
    OUT.println(JSON.toJson(event));
  }

  private static Message message(Object topic, byte[] payload, MqttQos qos, boolean retain) {
    var message = new Message();
    message.topic = topic.toString();
    message.payload = new String(payload, UTF_8);
    message.qos = qos.getCode();
    message.retain = retain;
    return message;
  }

  record V3(Mqtt3AsyncClient client) implements Device {
    public boolean connect(Connection to) {
      client.publishes(
          MqttGlobalPublishFilter.ALL,
          p -> report(message(p.getTopic(), p.getPayloadAsBytes(), p.getQos(), p.isRetain())));
      var will = to.will == null ? null : toPublish(to.will);
      var connect = client.connectWith().cleanSession(!to.durable).willPublish(will);
      return connect.send().join().isSessionPresent();
    }

    private static Mqtt3Publish toPublish(Message message) {
      return Mqtt3Publish.builder()
          .topic(message.topic)
          .payload(message.payload.getBytes(UTF_8))
          .qos(MqttQos.fromCode(message.qos))
          .retain(message.retain)
          .build();
    }

    public void publish(Message message) {
      client.publish(toPublish(message)).join();
    }

    public int subscribe(String filter, MqttQos qos) {
      var ack = client.subscribeWith().topicFilter(filter).qos(qos).send().join();
      return ack.getReturnCodes().get(0).getCode();
    }

    public void unsubscribe(String filter) {
      client.unsubscribeWith().topicFilter(filter).send().join();
    }

    public void disconnect() {
      client.disconnect().join();
    }
  }

  record V5(Mqtt5AsyncClient client) implements Device {
    public boolean connect(Connection to) {
      client.publishes(MqttGlobalPublishFilter.ALL, publish -> report(toMessage(publish)));
      return client
          .connectWith()
          .cleanStart(!to.durable)
          .sessionExpiryInterval(to.durable ? 3600 : 0)
          .willPublish(to.will == null ? null : toPublish(to.will))
          .restrictions()
          .topicAliasMaximum(to.aliases)
          .applyRestrictions()
          .send()
          .join()
          .isSessionPresent();
    }

    private static Message toMessage(Mqtt5Publish p) {
      var message = message(p.getTopic(), p.getPayloadAsBytes(), p.getQos(), p.isRetain());
      p.getContentType().ifPresent(type -> message.contentType = type.toString());
      p.getResponseTopic().ifPresent(topic -> message.responseTopic = topic.toString());
      p.getCorrelationData().ifPresent(data -> message.correlationData = UTF_8.decode(data).toString());
      p.getMessageExpiryInterval().ifPresent(seconds -> message.expiry = seconds);
      message.userProperties =
          p.getUserProperties().asList().stream()
              .map(pair -> List.of(pair.getName().toString(), pair.getValue().toString()))
              .toList();
      return message;
    }

    private static Mqtt5Publish toPublish(Message message) {
      var pairs = Mqtt5UserProperties.builder();
      message.userProperties.forEach(pair -> pairs.add(pair.get(0), pair.get(1)));
      var data = message.correlationData;
      var publish =
          Mqtt5Publish.builder()
              .topic(message.topic)
              .payload(message.payload.getBytes(UTF_8))
              .qos(MqttQos.fromCode(message.qos))
              .retain(message.retain)
              .contentType(message.contentType)
              .responseTopic(message.responseTopic)
              .correlationData(data == null ? null : data.getBytes(UTF_8))
              .userProperties(pairs.build());
      return (message.expiry == null ? publish : publish.messageExpiryInterval(message.expiry)).build();
    }

    public void publish(Message message) {
      var error = client.publish(toPublish(message)).join().getError();
      if (error.isPresent()) {
        throw new IllegalStateException(error.get());
      }
    }

    public int subscribe(String filter, MqttQos qos) {
      var ack = client.subscribeWith().topicFilter(filter).qos(qos).send().join();
      return ack.getReasonCodes().get(0).getCode();
    }

    public void unsubscribe(String filter) {
      client.unsubscribeWith().topicFilter(filter).send().join();
    }

    public void disconnect() {
      client.disconnect().join();
    }
  }
}
