package console

import (
	"net/http"
	"net/url"
	"strings"
	"testing"

	"github.com/crossfade/crossfade/internal/migration/phase"
	"github.com/crossfade/crossfade/internal/testenv"
	"github.com/crossfade/crossfade/repository/composite"
	"github.com/crossfade/crossfade/repository/driver"
)

const (
	markup   = `<img src=x onerror=alert(1)><b>bold</b>`
	oddUser  = `../a/b?c#d&e=%41 ` + markup
	bigCount = "9007199254740993"
	bigMoney = "1234567890123456789.0123456789012345678"
)

func (b *tab) hasNoMarkup() {
	b.t.Helper()
	if eval[bool](b, `document.querySelector(":is(main, dialog) :is(img, b)") !== null`) {
		b.t.Fatal("outside text became markup")
	}
}

func TestEventsStayTextAndKeepTheirDigits(t *testing.T) {
	t.Parallel()
	s := standIns(t, "")
	s.move(phase.At(phase.DualWrite))
	const event = `{"id":%q,"user_id":%q,"time":"2027-01-02T10:00:00.123456Z","type":%[1]q,"campaign":%[2]q,"event_version":%s,%s}`
	s.post(event, markup, oddUser, "1", `"first":true`)
	s.post(event, markup, oddUser, bigCount,
		`"n":`+bigCount+`,"deep":{"__proto__":[`+bigMoney+`]},"`+markup+`":"\u202egnp.exe","long":"`+strings.Repeat("x", 3000)+`"`)
	s.complete()
	shown := []string{"10:00:00.123456", markup, "v" + bigCount, "n " + bigCount, `{"__proto__":[` + bigMoney + `]}`, `"\u{202e}gnp.exe"`}

	b := open(t, s.url())
	b.visit("events?index=campaign&value=" + url.QueryEscape(oddUser))
	b.sees("#results", append(shown, "Lookup", "1 event")...)
	b.hasNoMarkup()
	b.fits("lookup")

	b.click("#results .where a")
	b.sees("#results", append(shown, "Timeline", "2 rows", "the stores agree", "v1 replaced", "first true", "✓ MySQL ✓ Cassandra")...)
	b.hasNoMarkup()

	history := driver.History(oddUser)
	slice, err := s.Sides[composite.New].Read(t.Context(), history, driver.Everything(1))
	must(t, err)
	must(t, s.Sides[composite.New].Delete(t.Context(), []driver.Entry{{Partition: history, Row: &slice.Rows[0]}}))
	b.visit("")
	testenv.Await(t, "a shadow read to differ", func() bool {
		s.expect(http.StatusOK, http.MethodGet, "/v1/users/"+url.PathEscape(oddUser)+"/events", "", "")
		found, err := s.Control.Mismatches(t.Context())
		return err == nil && len(found) > 0
	})
	b.sees(".attention", "found the stores to differ")
	b.click(`a.tile[href="#/findings"]`)
	b.sees("#results", oddUser, `"n":`+bigCount, "Cassandra missing", "verifier run --repair")
	b.hasNoMarkup()
	b.fits("mismatch")
	b.click("#results .entries a")
	b.sees("#results", "1 differs", "✓ MySQL missing in Cassandra")
	b.fits("timeline")
}

func TestEmbeddedSiteAndLongLists(t *testing.T) {
	t.Parallel()
	s := configured(t, usual+"embedded: {path: "+t.TempDir()+"/crossfade.db}").serve()
	for i := range 60 {
		s.post(`{"id":"e-%d.","user_id":".","time":%d,"campaign":7}`, i, 1_700_000_000+i)
	}
	b := open(t, s.url())
	b.sees(".hero", "Running on the embedded store", "All is well")
	b.sees("#written", "written")
	b.awaitTrue(`!document.querySelector(".ladder, #gates, #shadow")`)
	b.fits("embedded")

	b.visit("events?value=.")
	b.sees("#results", "50 rows", "e-59.", "✓ Embedded")
	b.click(".footnote a")
	b.sees("#results", "60 rows", "e-59.", "e-0.")
	b.visit("events?index=campaign&value=7")
	b.sees("#results", "50 events", "e-10.")
	b.click(".footnote a")
	b.sees("#results", "10 events", "e-0.")
	b.visit("events?index=campaign&value=..")
	b.sees("main", "use the command line")
	b.visit("rollups")
	b.sees("main", "No rollups")
	b.visit("findings?kind=dead-letters")
	b.sees("main", "No Kafka record waits")

	for _, query := range []string{"", "user=u&limit=0", "user=u&limit=5001", "user=" + strings.Repeat("u", 513)} {
		s.expect(http.StatusBadRequest, http.MethodGet, "/v1/console/copies?"+query, "", "")
	}
}
