package main

import (
	"bytes"
	"context"
	"io"
	"net"
	"net/url"
	"time"
)

// startDelay returns a URL that leads to the same server, whose every answer is late by at least delay.
// Answers overlap on their way, as on a long wire.
func startDelay(ctx context.Context, serverURL string, delay time.Duration) (string, error) {
	address, err := url.Parse(serverURL)
	if err != nil {
		return "", err
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		return "", err
	}
	context.AfterFunc(ctx, func() { _ = listener.Close() })
	server := address.Host
	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go forwardLate(client, server, delay)
		}
	}()
	address.Host = listener.Addr().String()
	return address.String(), nil
}

func forwardLate(client net.Conn, address string, delay time.Duration) {
	defer client.Close()
	server, err := net.Dial("tcp", address)
	if err != nil {
		return
	}
	go func() {
		defer server.Close()
		_, _ = io.Copy(server, client)
	}()
	type packet struct {
		data []byte
		due  time.Time
	}
	underway := make(chan packet, 1024)
	go func() {
		defer close(underway)
		for buffer := make([]byte, 64<<10); ; {
			n, err := server.Read(buffer)
			if err != nil {
				return
			}
			underway <- packet{bytes.Clone(buffer[:n]), time.Now().Add(delay)}
		}
	}()
	for p := range underway {
		time.Sleep(time.Until(p.due))
		_, _ = client.Write(p.data) // a client that has gone ends the copy above
	}
}
