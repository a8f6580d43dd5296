import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.Gson;
import com.google.gson.annotations.SerializedName;
import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.io.PrintStream;
import java.util.HashMap;
import java.util.Map;
import org.apache.qpid.protonj2.client.Client;
import org.apache.qpid.protonj2.client.Connection;
import org.apache.qpid.protonj2.client.Delivery;
import org.apache.qpid.protonj2.client.Message;
import org.apache.qpid.protonj2.client.Receiver;
import org.apache.qpid.protonj2.client.ReceiverOptions;
import org.apache.qpid.protonj2.client.Sender;
import org.apache.qpid.protonj2.types.Symbol;

/** ProtonJ2 as a party: see clients/party.py. */
public final class ProtonJ2 {
  private static final Gson JSON = new Gson();
  private static final Map<String, Receiver> RECEIVERS = new HashMap<>();

  record Command(
      @SerializedName("do") String action,
      String link,
      String address,
      String start,
      String body,
      int number,
      @SerializedName("reply_to") String replyTo,
      String correlation,
      String outcome) {}

  public static void main(String[] arguments) throws Exception {
    String[] address = arguments[0].split(":");
    var input = new BufferedReader(new InputStreamReader(System.in, UTF_8));
    var output = new PrintStream(System.out, true, UTF_8);
    try (Client client = Client.create();
        Connection connection = client.connect(address[0], Integer.parseInt(address[1]))) {
      for (String line; (line = input.readLine()) != null; ) {
        Command command = JSON.fromJson(line, Command.class);
        output.println(JSON.toJson(carryOut(command, connection)));
      }
    }
  }

  private static Map<String, ?> carryOut(Command command, Connection connection) throws Exception {
    return switch (command.action) {
      case "attach" -> attach(command, connection);
      case "send" -> send(command, connection);
      case "receive" -> receive(command);
      default -> {
        RECEIVERS.remove(command.link).close();
        yield Map.of();
      }
    };
  }

  private static Map<String, ?> attach(Command command, Connection connection) throws Exception {
    var options = new ReceiverOptions().linkName(command.link).autoAccept(false);
    if (command.start != null) {
      options.sourceOptions().addFilter("mq:from", Symbol.valueOf("mq:from"), command.start);
    }
    Receiver receiver =
        command.address == null
            ? connection.openDynamicReceiver(options)
            : connection.openReceiver(command.address, options);
    RECEIVERS.put(command.link, receiver.openFuture().get());
    return Map.of("address", receiver.address());
  }

  private static Map<String, ?> send(Command command, Connection connection) throws Exception {
    Message<byte[]> message = Message.create(command.body.getBytes(UTF_8));
    message.property("number", command.number);
    message.replyTo(command.replyTo).correlationId(command.correlation);
    try (Sender sender = connection.openSender(command.address)) {
      return Map.of("accepted", sender.send(message).awaitSettlement().remoteState().isAccepted());
    }
  }

  private static Map<String, ?> receive(Command command) throws Exception {
    Delivery delivery = RECEIVERS.get(command.link).receive();
    Message<byte[]> message = delivery.message();
    switch (command.outcome) {
      case "accept" -> delivery.accept();
      case "release" -> delivery.release();
      case "fail" -> delivery.modified(true, false);
      case "reject" -> delivery.reject("amqp:invalid-field", "the test rejects it");
      default -> {}
    }
    var answer = new HashMap<String, Object>();
    answer.put("body", new String(message.body(), UTF_8));
    answer.put("number", message.property("number"));
    answer.put("reply_to", message.replyTo());
    answer.put("correlation", message.correlationId());
    answer.put("count", message.deliveryCount());
    answer.put("offset", message.annotation("x-opt-offset"));
    return answer;
  }
}
