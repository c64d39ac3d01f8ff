package httpapi

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"golang.org/x/time/rate"
)

const (
	receiveTimeout = time.Minute
	drainTimeout   = writeTimeout + 5*time.Second
	// answerTimeout is how long a client may take over each chunk of an answer, if nobody waits for its memory.
	answerTimeout = time.Minute
	// sendBufferBytes keeps the kernel from taking megabytes at once, behind which a slow client would look stalled.
	sendBufferBytes = 128 << 10
)

// Serve answers on listener until ctx ends. Then it closes the listener, and returns once the requests under way
// have been answered, so the handler's stores must stay open until it has.
func Serve(ctx context.Context, listener net.Listener, handler http.Handler, logger *slog.Logger) error {
	server := &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: 10 * time.Second,
		ReadTimeout:       receiveTimeout,
		WriteTimeout:      receiveTimeout + 2*writeTimeout,
		IdleTimeout:       2 * time.Minute,
		MaxHeaderBytes:    64 << 10,
		ConnState:         limitSendBuffer,
		ErrorLog:          log.New(&serverLog{log: logger, handshakes: rate.Sometimes{Interval: 10 * time.Second}}, "", 0),
	}
	defer server.Close()
	stopped := make(chan error, 1)
	go func() { stopped <- server.Serve(listener) }()
	select {
	case err := <-stopped:
		return fmt.Errorf("serve HTTP: %w", err)
	case <-ctx.Done():
	}
	drain, cancel := context.WithTimeout(context.WithoutCancel(ctx), drainTimeout)
	defer cancel()
	if err := server.Shutdown(drain); err != nil {
		return fmt.Errorf("finish the open HTTP requests within %s: %w", drainTimeout, err)
	}
	if err := <-stopped; !errors.Is(err, http.ErrServerClosed) {
		return fmt.Errorf("serve HTTP: %w", err)
	}
	return nil
}

func limitSendBuffer(conn net.Conn, state http.ConnState) {
	if state != http.StateNew {
		return
	}
	if secured, ok := conn.(*tls.Conn); ok {
		conn = secured.NetConn()
	}
	if socket, ok := conn.(*net.TCPConn); ok {
		_ = socket.SetWriteBuffer(sendBufferBytes) // a connection that is already closed needs none
	}
}

// allowAnswer renews the deadline for writing, which the server counts from the start of the request.
func allowAnswer(w http.ResponseWriter) {
	_ = http.NewResponseController(w).SetWriteDeadline(time.Now().Add(answerTimeout)) // every real connection has deadlines
}

// serverLog passes net/http's errors to the log. Anyone can fail a handshake, so those lines are rate-limited.
type serverLog struct {
	log        *slog.Logger
	handshakes rate.Sometimes
}

func (l *serverLog) Write(line []byte) (int, error) {
	text := strings.TrimSpace(string(line))
	if strings.HasPrefix(text, "http: TLS handshake error") {
		l.handshakes.Do(func() { l.log.Warn(text) })
	} else {
		l.log.Error(text)
	}
	return len(line), nil
}
