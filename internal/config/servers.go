package config

import (
	"cmp"
	"errors"
	"slices"
	"strings"

	"github.com/go-sql-driver/mysql"
)

var (
	topicForm  = nameForm(249) // Kafka's limit
	serverForm = nameForm(64)
)

func (k *Kafka) check(s *source) {
	s.addresses(&k.Brokers, "9092")
	k.TLS.check(s)
	k.SASL.check(s)
	k.Group = cmp.Or(k.Group, "crossfade")
	s.match(&k.Group, topicForm)
	if len(k.Topics) == 0 {
		k.Topics = []string{"events"}
	}
	seen := firsts{}
	for i, topic := range k.Topics {
		if !s.match(&k.Topics[i], topicForm) {
			return
		}
		s.unique(seen, &k.Topics[i], topic)
	}
	k.DeadLetterTopic = cmp.Or(k.DeadLetterTopic, k.Topics[0]+".dead")
	if s.match(&k.DeadLetterTopic, topicForm) && slices.Contains(k.Topics, k.DeadLetterTopic) {
		s.errorf(&k.DeadLetterTopic, "%s is also one of the topics, so a bad record would go round for ever", k.DeadLetterTopic)
	}
}

func (m *MySQL) check(s *source) {
	if len(m.Servers) == 0 {
		s.errorf(&m.Servers, "is missing; list at least one, each with a name and a dsn")
		return
	}
	names, databases := firsts{}, firsts{}
	for i := range m.Servers {
		server := &m.Servers[i]
		if s.match(&server.Name, serverForm) {
			s.unique(names, &server.Name, server.Name)
		}
		if dsn, err := parseDSN(server.DSN); err != nil {
			s.errorf(&server.DSN, "%v, as in user:password@tcp(host:3306)/database", err)
		} else {
			s.unique(databases, &server.DSN, dsn.Addr+"/"+dsn.DBName)
			server.checkTLS(s, &server.DSN, dsn)
		}
		server.TLS.check(s)
		if dsn, err := parseDSN(server.Replica); err == nil {
			s.unique(databases, &server.Replica, dsn.Addr+"/"+dsn.DBName)
			server.checkTLS(s, &server.Replica, dsn)
		} else if server.Replica != "" {
			s.errorf(&server.Replica, "%v, as in user:password@tcp(host:3306)/database", err)
		}
	}
	if m.Control != "" && names[m.Control] == nil {
		s.errorf(&m.Control, "must be the name of one of mysql.servers")
	}
	m.Control = cmp.Or(m.Control, m.Servers[0].Name)
	mapped := firsts{}
	for i := range m.Tables {
		m.Tables[i].check(s, m.Servers, mapped)
	}
}

var errDSN = errors.New("must be a Go MySQL DSN with valid parameters")

// parseDSN drops the driver's errors, which quote parts of a malformed DSN.
func parseDSN(text string) (dsn *mysql.Config, err error) {
	defer func() {
		if recover() != nil { // the driver panics on the parameter "strict"
			dsn, err = nil, errDSN
		}
	}()
	switch dsn, err = mysql.ParseDSN(text); {
	case text == "":
		return nil, errors.New("is missing; give one")
	case strings.HasPrefix(text, "mysql://"), strings.HasPrefix(text, "jdbc:"):
		return nil, errors.New("must be a Go MySQL DSN and not a URL")
	case err != nil, !slices.Contains([]string{"tcp", "tcp4", "tcp6", "unix"}, dsn.Net):
		return nil, errDSN
	case dsn.DBName == "", strings.Contains(text[strings.LastIndex(text, "/"):], "@tcp"): // the last slash is the password's
		return nil, errors.New("must name a database")
	}
	if _, _, ok := splitAddress(dsn.Addr); !ok && dsn.Net != "unix" {
		return nil, errors.New("must have a valid host and port")
	}
	return dsn, nil
}
