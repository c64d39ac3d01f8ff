package httpapi

import (
	"context"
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

// serverLog takes net/http's complaints. Any stranger can fail a handshake, so those are thinned out.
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
