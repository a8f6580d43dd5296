// The Go clients. Those of Kafka are behind the line protocol of clients/application.py.
package main

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"os"
	"sync"
)

type record struct {
	Key, Value, Unit string
}

type command struct {
	Do, Topic, Target, Group, Name, Value string
	Partitions                            int32
	Count                                 int
	Commit, Committed                     bool
	Records                               []record
}

type fields = map[string]any

// Each method panics if its library reports an error.
type library interface {
	produce(command)
	administer(command) fields
	relay(command)
	consume(context.Context, command)
}

var output sync.Mutex

func report(event string, details fields) {
	line := fields{"event": event}
	for name, value := range details {
		line[name] = value
	}
	output.Lock()
	defer output.Unlock()
	check(json.NewEncoder(os.Stdout).Encode(line))
}

func reportRecord(key, value, unit []byte) {
	report("record", fields{"key": string(key), "value": string(value), "unit": string(unit)})
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func endOfInput() context.Context {
	ctx, cancel := context.WithCancel(context.Background())
	go func() {
		defer cancel()
		must(io.Copy(io.Discard, os.Stdin))
	}()
	return ctx
}

func main() {
	name, address := os.Args[1], os.Args[2]
	if name == "go-amqp" {
		runParty(address)
		return
	}
	client, known := map[string]library{"franz-go": franz{address}, "sarama": ibm{address}}[name]
	if !known {
		panic(fmt.Sprintf("no library is called %q", name))
	}
	for input := json.NewDecoder(os.Stdin); input.More(); {
		var next command
		check(input.Decode(&next))
		var answer fields
		switch next.Do {
		case "produce":
			client.produce(next)
		case "relay":
			client.relay(next)
		case "consume":
			client.consume(endOfInput(), next)
		default:
			answer = client.administer(next)
		}
		report("done", answer)
	}
}
