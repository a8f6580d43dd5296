// go-amqp as a party: see clients/party.py.
package main

import (
	"context"
	"encoding/json"
	"os"

	"github.com/Azure/go-amqp"
)

type errand struct {
	Do, Link, Address, Start, Body, Outcome string
	Number                                  int32
	ReplyTo                                 *string `json:"reply_to"`
	Correlation                             any
}

type party struct {
	session   *amqp.Session
	receivers map[string]*amqp.Receiver
}

var forever = context.Background()

func (p party) attach(next errand) fields {
	options := amqp.ReceiverOptions{Name: next.Link, DynamicAddress: next.Address == ""}
	if next.Start != "" {
		options.Filters = []amqp.LinkFilter{amqp.NewLinkFilter("mq:from", 0, next.Start)}
	}
	receiver := must(p.session.NewReceiver(forever, next.Address, &options))
	p.receivers[next.Link] = receiver
	return fields{"address": receiver.Address()}
}

func (p party) send(next errand) fields {
	message := amqp.NewMessage([]byte(next.Body))
	message.ApplicationProperties = fields{"number": next.Number}
	message.Properties = &amqp.MessageProperties{ReplyTo: next.ReplyTo, CorrelationID: next.Correlation}
	sender := must(p.session.NewSender(forever, next.Address, nil))
	receipt := must(sender.SendWithReceipt(forever, message, nil))
	state := must(receipt.Wait(forever))
	check(sender.Close(forever))
	_, accepted := state.(*amqp.StateAccepted)
	return fields{"accepted": accepted}
}

func (p party) receive(next errand) fields {
	receiver := p.receivers[next.Link]
	message := must(receiver.Receive(forever, nil))
	switch next.Outcome {
	case "accept":
		check(receiver.AcceptMessage(forever, message))
	case "release":
		check(receiver.ReleaseMessage(forever, message))
	case "fail":
		check(receiver.ModifyMessage(forever, message, &amqp.ModifyMessageOptions{DeliveryFailed: true}))
	case "reject":
		check(receiver.RejectMessage(forever, message, nil))
	}
	answer := fields{
		"body":   string(message.GetData()),
		"number": message.ApplicationProperties["number"],
		"offset": message.Annotations["x-opt-offset"],
	}
	if properties := message.Properties; properties != nil {
		answer["reply_to"], answer["correlation"] = properties.ReplyTo, properties.CorrelationID
	}
	if message.Header != nil {
		answer["count"] = message.Header.DeliveryCount
	}
	return answer
}

func (p party) detach(next errand) fields {
	check(p.receivers[next.Link].Close(forever))
	return fields{}
}

func runParty(address string) {
	connection := must(amqp.Dial(forever, "amqp://"+address, nil))
	p := party{must(connection.NewSession(forever, nil)), map[string]*amqp.Receiver{}}
	actions := map[string]func(errand) fields{
		"attach": p.attach, "send": p.send, "receive": p.receive, "detach": p.detach,
	}
	for input := json.NewDecoder(os.Stdin); input.More(); {
		var next errand
		check(input.Decode(&next))
		check(json.NewEncoder(os.Stdout).Encode(actions[next.Do](next)))
	}
	check(connection.Close())
}
