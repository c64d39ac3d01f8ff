package binlog

import (
	"context"
	"errors"
	"fmt"
	"net"

	"github.com/go-mysql-org/go-mysql/client"
	mysqldriver "github.com/go-sql-driver/mysql"
)

// The library's client knows nothing of a DSN. It sends the password in clear text if it is asked to, and encrypts it with
// any key that the server offers.

var errPinnedKey = errors.New("serverPubKey cannot protect the password on this connection; use TLS")

// isExposed reports whether the network can see the login. Otherwise the driver also gives the password to a server that asks.
func (l *Log) isExposed() bool { return l.tls == nil && l.config.Net != "unix" }

func (l *Log) logIn(ctx context.Context, socket net.Conn) (_ *client.Conn, err error) {
	if l.isExposed() && l.config.ServerPubKey != "" {
		return nil, errPinnedKey
	}
	if l.isExposed() && l.config.Passwd != "" && !l.config.AllowCleartextPasswords {
		socket = passwordGuard{socket, l.config.Passwd}
	}
	defer func() {
		if cause := recover(); cause != nil { // the library trusts the length of each message
			err = fmt.Errorf("the server does not keep to MySQL's protocol: %v", cause)
		}
	}()
	dialed := func(context.Context, string, string) (net.Conn, error) { return socket, nil }
	return client.ConnectWithDialer(ctx, l.config.Net, l.config.Addr, l.config.User, l.config.Passwd, "", dialed, func(c *client.Conn) error {
		c.SetTLSConfig(l.tls)
		c.SetAttributes(map[string]string{"program_name": "crossfade"})
		return nil
	})
}

// passwordGuard refuses to send the packet that is the password in clear text. The library writes one packet at a time.
type passwordGuard struct {
	net.Conn
	password string
}

func (g passwordGuard) Write(packet []byte) (int, error) {
	const header = 4
	if len(packet) > header && string(packet[header:]) == g.password+"\x00" {
		return 0, mysqldriver.ErrCleartextPassword
	}
	return g.Conn.Write(packet)
}
