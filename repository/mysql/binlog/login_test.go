package binlog

import (
	"crypto/rsa"
	"fmt"
	"math/big"
	"net"
	"strings"
	"testing"

	"github.com/go-mysql-org/go-mysql/packet"
	mysqldriver "github.com/go-sql-driver/mysql"
)

func TestPasswordGoesOnlyWhereTheDSNAllows(t *testing.T) {
	const (
		nonce     = "nnnnnnnnnnnnnnnnnnnn"
		abilities = "\x00\x82\x2d\x02\x00\x08\x00\x15" // protocol 4.1 with methods of authentication, and no TLS
		opening   = "\x0a8.4.0\x00\x01\x00\x00\x00nnnnnnnn\x00" + abilities + "\x00\x00\x00\x00\x00\x00\x00\x00\x00\x00nnnnnnnnnnnn\x00"
		greeting  = opening + "caching_sha2_password\x00"

		clearText, wantsPassword, accepted = "\xfemysql_clear_password\x00", "\x01\x04", "\x00\x00\x00\x02\x00\x00\x00"
	)
	mysqldriver.RegisterServerPubKey("pinned", &rsa.PublicKey{N: big.NewInt(77), E: 7})
	for _, c := range []struct {
		user, parameters string
		says             []string
		want             string
		sent             bool
	}{
		{"app", "", []string{greeting, clearText, accepted}, "allowCleartextPasswords", false},
		{"app", "", []string{opening + clearText[1:], accepted}, "mysql_clear_password", false},
		{"app", "allowCleartextPasswords=true", []string{greeting, clearText, accepted}, "<nil>", true},
		{"app", "", []string{greeting, "\xfemysql_native_password\x00" + nonce, accepted}, "<nil>", false},
		{password, "", []string{greeting, accepted}, "<nil>", true}, // as the account's name
		{"app", "serverPubKey=pinned", []string{greeting, wantsPassword, "\x01another key", accepted}, "serverPubKey", false},
		{"app", "tls=true", []string{greeting, accepted}, "TLS", false},
		{"app", "", []string{greeting, wantsPassword, "\x01no key"}, "protocol", false},
		{"app", "", []string{greeting[:15]}, "protocol", false},
		{"app", "", []string{"\xff\x10\x04Too many connections"}, "1040: Too many", false},
	} {
		config, err := mysqldriver.ParseDSN(c.user + ":" + password + "@tcp(server)/shop?" + c.parameters)
		if err != nil {
			t.Fatal(err)
		}
		near, far := net.Pipe()
		heard := make(chan string)
		go func() {
			server, all := packet.NewConn(far), ""
			for _, message := range c.says {
				_ = server.WritePacket(append(make([]byte, 4), message...))
				answer, _ := server.ReadPacket()
				all += string(answer)
			}
			heard <- all
		}()
		_, err = (&Log{config: config, tls: config.TLS}).logIn(t.Context(), near)
		_ = near.Close()
		if sent := strings.Contains(<-heard, password); !strings.Contains(fmt.Sprint(asDriverError(err)), c.want) || sent != c.sent {
			t.Errorf("%q, %q: want %s, got %v; the password was sent: %v", c.parameters, c.says, c.want, err, sent)
		}
	}
}
